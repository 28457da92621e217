"""Faults of cameras, of the clock and of the daemon's own code, as a subscriber sees them."""

import datetime
import urllib.parse
from contextlib import ExitStack

import pytest

from tests.harness.daemon import BASE, FAULTY_EDGEGMM, SMALL, Daemon
from tests.harness.mosquitto import Mosquitto, find_free_port
from tests.harness.rtsp import RtspServer
from tests.synthetic_video import Scene, make_walker
from tests.synthetic_video.encoding import write_video

FAST_HEARTBEAT = {"WATCHDOG_USEC": "9000000"}  # a heartbeat every 3 s


def get_events(subscriber, camera, event_type):
    return [m.json for m in subscriber.get_messages(f"{BASE}/{camera}/event") if m.json["event_type"] == event_type]


def wait_for_cause(subscriber, camera, after=0):
    return subscriber.wait_for_message(
        f"{BASE}/{camera}/stats", lambda message: message.json["cause"], after=after
    ).json


def test_daemon_names_the_cause_and_no_secret_for_each_camera_down_at_boot(tmp_path, static_clip):
    secrets = ("br0ker-pw", "cam/p@ss#w0rd", "in-url-pw", "query-t0ken")
    (tmp_path / "notes.mp4").write_text("no video here")
    (tmp_path / "vast.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1\nFRAME\n" + bytes(99))
    late_port = find_free_port()
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path, users={"box": secrets[0]}))
        subscriber = stack.enter_context(broker.open_subscriber())
        locked = stack.enter_context(RtspServer(static_clip, "admin", "another"))
        plain = stack.enter_context(RtspServer(static_clip))
        audio_only = stack.enter_context(RtspServer(None))
        cameras = {
            "refused": {"source": f"rtsp://admin:{secrets[2]}@127.0.0.1:{late_port}/camera"},
            "wrong_password": {"source": locked.url, "username": "admin", "password": secrets[1]},
            "wrong_path": {"source": f"{plain.url}s?token={secrets[3]}"},
            "no_video": {"source": audio_only.url},
            "missing": {"source": str(tmp_path / "absent.mp4")},
            "not_video": {"source": str(tmp_path / "notes.mp4")},
            "too_large": {"source": str(tmp_path / "vast.y4m")},
        }
        login = {"username": "box", "password": secrets[0]}
        all_cameras = {**cameras, "good": {"source": plain.url}}
        daemon = stack.enter_context(
            Daemon(tmp_path, broker, all_cameras, arguments=["--log-level", "debug"], mqtt=login)
        )
        subscriber.wait_for_message(f"{BASE}/good/status", "online")
        for name in cameras:
            stats = wait_for_cause(subscriber, name)
            assert stats["cause"] == name
            assert f"{name}: offline: {stats['last_error']}" in daemon.log
            assert set(subscriber.get_texts(f"{BASE}/{name}/status")) == {"offline"}
        stack.enter_context(RtspServer(static_clip, port=late_port))
        subscriber.wait_for_message(f"{BASE}/refused/status", "online", timeout=15)

    assert "Traceback" not in daemon.log
    output = daemon.log + "".join(message.topic + message.text for message in subscriber.messages)
    assert [secret for secret in secrets if secret in output or urllib.parse.quote(secret, safe="") in output] == []


@pytest.mark.parametrize("fault", ["kill", pytest.param("freeze", marks=pytest.mark.slow)])
def test_daemon_ends_the_event_of_a_lost_camera_and_reconnects(fault, tmp_path, broker, subscriber, motion_clip):
    with RtspServer(motion_clip) as bad, RtspServer(motion_clip) as good:
        cameras = {"bad": {"source": bad.url}, "good": {"source": good.url}}
        with Daemon(tmp_path, broker, cameras):
            subscriber.wait_for(
                lambda: get_events(subscriber, "bad", "start") and get_events(subscriber, "good", "start")
            )
            start_index = subscriber.count_messages()
            getattr(bad, fault)()
            subscriber.wait_for_message(f"{BASE}/bad/status", "offline", timeout=10, after=start_index)
            subscriber.wait_for_message(f"{BASE}/bad/motion", "OFF", after=start_index)
            assert subscriber.wait_for(lambda: get_events(subscriber, "bad", "end"))[0]["reason"] == "source_lost"
            assert (
                wait_for_cause(subscriber, "bad", start_index)["cause"]
                in {"kill": ("closed", "refused"), "freeze": ("stalled",)}[fault]
            )
            bad.restart()
            subscriber.wait_for_message(f"{BASE}/bad/status", "online", timeout=15, after=start_index)
            assert subscriber.get_texts(f"{BASE}/good/status", start_index) == []
            assert get_events(subscriber, "good", "end") == []


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_daemon_raises_no_event_for_a_damaged_stream_of_a_static_scene(codec, tmp_path, broker, subscriber):
    """The stream starts between keyframes, loses packets, jumps in time, and then changes size."""
    first = Scene(30, size=(320, 240)).write(tmp_path / "first.mp4", codec=codec)
    second = Scene(30, size=(480, 360)).write(tmp_path / "second.mp4", codec=codec)
    impairments = {"first_frame": 7, "lose": range(90, 400, 67), "jumps": {80: 3600, 120: -7200}}
    with RtspServer(first, **impairments) as server, Daemon(tmp_path, broker, {"a": {"source": server.url}}) as daemon:
        for video in (second, None):
            start_index = subscriber.count_messages()
            subscriber.wait_for(
                lambda start_index=start_index: (
                    sum(m.json["fps"] > 0 for m in subscriber.get_messages(f"{BASE}/a/stats", start_index)) >= 2
                ),
                60,
            )
            if video:
                server.restart(video)
        assert "online, 480x360" in daemon.log
        assert not subscriber.get_messages(f"{BASE}/a/stats")[-1].json["frozen"]
    assert subscriber.get_messages(f"{BASE}/a/event") == subscriber.get_messages(f"{BASE}/a/thumbnail") == []


@pytest.mark.slow
def test_daemon_keeps_the_background_model_through_a_short_outage(tmp_path, broker, subscriber, static_clip):
    """The visit ends before a new model would have finished learning."""
    early_visit = Scene(40, [make_walker(1, seconds=2.5)], size=SMALL).write(
        tmp_path / "prompt.mp4", keyframe_seconds=1
    )
    with RtspServer(static_clip) as server, Daemon(tmp_path, broker, {"a": {"source": server.url}}):
        subscriber.wait_for(lambda: sum(m.json["fps"] > 0 for m in subscriber.get_messages(f"{BASE}/a/stats")) >= 2, 60)
        assert subscriber.get_messages(f"{BASE}/a/event") == []
        server.restart(early_visit)
        subscriber.wait_for(lambda: get_events(subscriber, "a", "start"), 20)
    assert subscriber.get_texts(f"{BASE}/a/status").count("online") == 2


@pytest.mark.slow
def test_daemon_reports_a_hung_sensor_as_frozen_but_not_a_static_scene(tmp_path, broker, subscriber):
    scene = Scene(200, size=SMALL, fps=5)
    images = (scene.render_sample(min(index, 5 * 20)).image for index in range(len(scene)))
    hung = write_video(tmp_path / "hung.mp4", images, scene.fps)
    still = scene.write(tmp_path / "still.mp4")
    with Daemon(tmp_path, broker, {"hung": {"source": str(hung)}, "still": {"source": str(still)}}):
        assert subscriber.wait_for_message(f"{BASE}/hung/scene", timeout=180).json["kind"] == "frozen"
        start_index = subscriber.count_messages()
        assert subscriber.wait_for_message(f"{BASE}/hung/stats", after=start_index).json["frozen"]
        assert not subscriber.wait_for_message(f"{BASE}/still/stats", after=start_index).json["frozen"]
    assert subscriber.get_messages(f"{BASE}/still/scene") == subscriber.get_messages(f"{BASE}/+/event") == []


@pytest.mark.parametrize("environment", [FAST_HEARTBEAT, pytest.param({}, marks=pytest.mark.slow)], ids=str)
def test_daemon_isolates_a_hung_pipeline_and_still_stops_promptly(
    environment, tmp_path, broker, subscriber, motion_clip
):
    with RtspServer(motion_clip) as server:
        cameras = {"bad": {"source": server.url}, "good": {"source": server.url}}
        with Daemon(tmp_path, broker, cameras, FAULTY_EDGEGMM, environment=environment) as daemon:
            (start,) = subscriber.wait_for(lambda: get_events(subscriber, "bad", "start"))
            start_index = subscriber.count_messages()
            (tmp_path / "hang-bad").touch()
            subscriber.wait_for_message(f"{BASE}/bad/status", "offline", timeout=21, after=start_index)
            assert subscriber.get_texts(f"{BASE}/bad/motion", start_index) == ["OFF"]
            assert wait_for_cause(subscriber, "bad", start_index)["cause"] == "stuck"
            assert subscriber.wait_for_message(f"{BASE}/good/stats", after=subscriber.count_messages()).json["fps"] > 0
            assert subscriber.get_texts(f"{BASE}/good/status", start_index) == []
            status, seconds = daemon.stop()
    assert (status, seconds < 3) == (0, True)
    (end,) = subscriber.wait_for(lambda: get_events(subscriber, "bad", "end"))
    assert (end["id"], end["reason"]) == (start["id"], "shutdown")


def test_daemon_ends_the_event_of_a_removed_hung_worker_and_ignores_it_afterwards(
    tmp_path, broker, subscriber, motion_clip
):
    with RtspServer(motion_clip) as server:
        camera = {"source": server.url}
        with Daemon(tmp_path, broker, {"a": camera}, FAULTY_EDGEGMM, environment=FAST_HEARTBEAT) as daemon:
            (start,) = subscriber.wait_for(lambda: get_events(subscriber, "a", "start"))
            (tmp_path / "hang-a").touch()
            assert wait_for_cause(subscriber, "a")["cause"] == "stuck"
            daemon.config["cameras"] = {"b": camera}
            daemon.save()
            (end,) = subscriber.wait_for(lambda: get_events(subscriber, "a", "end"))
            assert (end["id"], end["reason"]) == (start["id"], "disabled")

            start_index = subscriber.count_messages()
            daemon.config["cameras"] = {"a": camera}
            daemon.save()
            subscriber.wait_for_message(f"{BASE}/a/status", "offline", after=start_index)
            (tmp_path / "hang-a").unlink()  # releases the old worker and the new one
            subscriber.wait_for_message(f"{BASE}/a/status", "online", after=start_index)
            subscriber.wait_for(lambda: len(get_events(subscriber, "a", "start")) == 2)
            assert subscriber.get_texts(f"{BASE}/a/status", start_index)[-1] == "online"
            assert [end["id"] for end in get_events(subscriber, "a", "end")] == [start["id"]]


def test_daemon_delivers_events_and_commands_without_a_writable_state_directory(
    tmp_path, broker, subscriber, motion_clip
):
    (tmp_path / "state").touch()  # a file at the directory's path, which also blocks root
    with Daemon(tmp_path, broker, {"a": {"source": str(motion_clip)}}) as daemon:
        subscriber.wait_for(lambda: get_events(subscriber, "a", "start"))
        subscriber.publish(f"{BASE}/a/detect/set", "OFF")
        assert subscriber.wait_for(lambda: get_events(subscriber, "a", "end"))[0]["reason"] == "disabled"
        assert "cannot write the outbox" in subscriber.wait_for_message(f"{BASE}/a/stats").json["broker_error"]
        assert daemon.stop()[0] == 0
    assert "Traceback" not in daemon.log


def test_daemon_isolates_an_exception_in_one_pipeline_and_ends_its_event(tmp_path, broker, subscriber, motion_clip):
    with RtspServer(motion_clip, "admin", "s3cret-pw") as server:
        camera = {"source": server.url, "username": "admin", "password": "s3cret-pw"}
        with Daemon(tmp_path, broker, {"bad": camera, "good": dict(camera)}, FAULTY_EDGEGMM) as daemon:
            subscriber.wait_for(
                lambda: get_events(subscriber, "bad", "start") and get_events(subscriber, "good", "start")
            )
            start_index = subscriber.count_messages()
            (tmp_path / "crash-bad").touch()
            assert "RuntimeError" in wait_for_cause(subscriber, "bad", start_index)["last_error"]
            subscriber.wait_for_message(f"{BASE}/bad/motion", "OFF", after=start_index)
            (end,) = subscriber.wait_for(lambda: get_events(subscriber, "bad", "end"))
            assert (end["id"], end["reason"]) == (get_events(subscriber, "bad", "start")[0]["id"], "interrupted")
            (tmp_path / "crash-bad").unlink()
            subscriber.wait_for_message(f"{BASE}/bad/status", "online", after=start_index)
            assert subscriber.get_texts(f"{BASE}/good/status", start_index) == []
            assert get_events(subscriber, "good", "end") == []
    assert "Traceback" in daemon.log
    assert "s3cret-pw" not in daemon.log + "".join(message.text for message in subscriber.messages)


@pytest.mark.slow
def test_daemon_ends_an_event_left_open_by_a_kill_at_the_next_start(
    tmp_path, broker, subscriber, motion_clip, static_clip
):
    with RtspServer(motion_clip) as server, Daemon(tmp_path, broker, {"a": {"source": server.url}}) as daemon:
        (start,) = subscriber.wait_for(lambda: get_events(subscriber, "a", "start"))
        daemon.kill()
        server.restart(static_clip)
        daemon.start()
        end = subscriber.wait_for(lambda: get_events(subscriber, "a", "end"))[0]
        assert (end["id"], end["reason"]) == (start["id"], "interrupted")
        assert broker.read_retained()[f"{BASE}/a/motion"] == b"OFF"


@pytest.mark.slow
@pytest.mark.parametrize("step", [86400 * 365, -86400 * 365])
def test_daemon_changes_only_reported_times_when_the_wall_clock_steps(step, tmp_path, broker, subscriber, motion_clip):
    def parse_time(event):
        return datetime.datetime.fromisoformat(event["time"]).timestamp()

    with RtspServer(motion_clip) as server:
        camera = {"source": server.url, "max_event_seconds": 8}
        with Daemon(tmp_path, broker, {"a": camera}, FAULTY_EDGEGMM):
            (start,) = subscriber.wait_for(lambda: get_events(subscriber, "a", "start"))
            start_index = subscriber.count_messages()
            (tmp_path / "clock").write_text(str(step))
            end = subscriber.wait_for(lambda: get_events(subscriber, "a", "end"))[0]
            subscriber.wait_for_message(
                f"{BASE}/a/stats", lambda message: 0 < message.json["fps"] < 11, after=start_index
            )
    assert end["reason"] == "too_long"
    assert end["duration"] == pytest.approx(8, abs=1)
    assert parse_time(end) - parse_time(start) == pytest.approx(step + 8, abs=5)
    assert "offline" not in subscriber.get_texts(f"{BASE}/a/status", start_index)[:-1]
