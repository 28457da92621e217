"""Footage from a real RTSP server, through `edgegmm run`, to a subscriber on a real broker."""

import signal
import subprocess
import sys

import pytest

from edgegmm.imaging.jpeg import read_jpeg_comment
from tests.factories import decode_jpeg
from tests.harness.daemon import BASE, COLD_START_TIMEOUT, EDGEGMM, Daemon
from tests.harness.rtsp import RtspServer
from tests.platforms.tools import CHECKOUT, run_command, run_uv
from tests.synthetic_video import Scene, make_walker

VISITS = (make_walker(5, seconds=3), make_walker(11.5, seconds=3, leftwards=True, seed=1))


@pytest.fixture
def installed_command(tmp_path_factory):
    """The command from a wheel, installed in an otherwise empty environment."""
    directory = tmp_path_factory.mktemp("installed")
    run_uv("build", "--wheel", "--out-dir", directory, CHECKOUT)
    run_command(sys.executable, "-m", "venv", "--without-pip", directory / "venv")
    run_uv("pip", "install", "--python", directory / "venv/bin/python", *directory.glob("*.whl"))
    return (str(directory / "venv/bin/edgegmm"),)


def get_message_sequence(messages):
    """Return the message types in order, without updates, replacement thumbnails and repeated states."""
    steps = []
    for message in messages:
        topic_level = message.topic.rpartition("/")[2]
        step = (
            message.json["event_type"]
            if topic_level == "event"
            else message.text
            if topic_level == "motion"
            else topic_level
        )
        is_replacement = step == "thumbnail" and steps[-1:] in (["thumbnail"], ["start"])
        if step in ("ON", "thumbnail", "start", "end", "OFF") and not is_replacement and [step] != steps[-1:]:
            steps.append(step)
    return steps


@pytest.mark.parametrize("origin", ["checkout", pytest.param("wheel", marks=pytest.mark.slow)])
def test_daemon_publishes_on_thumbnail_start_end_and_off_for_each_visit(origin, request, tmp_path, broker, subscriber):
    command = request.getfixturevalue("installed_command") if origin == "wheel" else EDGEGMM
    video = Scene(40, VISITS).write(tmp_path / "visits.mp4")
    with RtspServer(video, "admin", "p@ss#1/x") as server:
        camera = {"source": server.url, "username": "admin", "password": "p@ss#1/x", "quiet_seconds": 1}
        with Daemon(tmp_path, broker, {"Front Door": camera}, command) as daemon:
            topic = f"{BASE}/front_door"
            subscriber.wait_for(
                lambda: get_message_sequence(subscriber.get_messages(f"{topic}/+")).count("OFF") == 3, timeout=60
            )
            stats = subscriber.wait_for_message(f"{topic}/stats", lambda message: message.json["fps"] > 0).json
            assert subscriber.get_texts(f"{BASE}/status")[-1] == subscriber.get_texts(f"{topic}/status")[-1] == "online"
            assert daemon.stop()[0] == 0

    assert get_message_sequence(subscriber.get_messages(f"{topic}/+")) == [
        "OFF",
        *["ON", "thumbnail", "start", "end", "OFF"] * 2,
    ]
    events = [message.json for message in subscriber.get_messages(f"{topic}/event")]
    starts = [event for event in events if event["event_type"] == "start"]
    ends = [event for event in events if event["event_type"] == "end"]
    assert [(end["id"], end["reason"]) for end in ends] == [(start["id"], "quiet") for start in starts]
    for start, visit in zip(starts, VISITS, strict=True):
        assert visit.entry_time - 0.2 <= start["stream_time"] <= visit.entry_time + 1.5
        assert start["camera"] in ("Front Door", "front_door")
    thumbnails = [message.payload for message in subscriber.get_messages(f"{topic}/thumbnail")]
    assert {read_jpeg_comment(jpeg) for jpeg in thumbnails} == {start["id"] for start in starts}
    assert all(decode_jpeg(jpeg).std() > 10 for jpeg in thumbnails)
    assert stats["cpu"] > 0
    assert stats["components"] >= 1
    assert stats["throttle"] is None
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("state", ["running", pytest.param("frozen", marks=pytest.mark.slow)])
def test_daemon_ends_the_open_event_and_exits_0_on_sigterm(state, tmp_path, broker, subscriber, motion_clip):
    with RtspServer(motion_clip) as server, Daemon(tmp_path, broker, {"a": {"source": server.url}}) as daemon:
        start = subscriber.wait_for_message(f"{BASE}/a/event").json
        if state == "frozen":
            server.freeze()
            broker.freeze()
        status, seconds = daemon.stop()
        broker.thaw()
        assert status == 0
        assert seconds < 3
        subscriber.wait_for_message(
            f"{BASE}/status", "offline", after=subscriber.messages.index(subscriber.wait_for_message(f"{BASE}/a/event"))
        )
        if state == "running":
            retained = broker.read_retained()
            assert [retained[f"{BASE}/{level}"] for level in ("a/motion", "a/status")] == [b"OFF", b"offline"]
        else:
            daemon.start()
        end = subscriber.wait_for_message(f"{BASE}/a/event", lambda message: message.json["event_type"] == "end").json
        assert (end["id"], end["reason"]) == (start["id"], "shutdown")


@pytest.mark.slow
def test_daemon_exits_0_and_stays_offline_on_sigterm_while_compiling(tmp_path, broker, subscriber):
    cold_cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    daemon = Daemon(tmp_path, broker, {"a": {"source": "absent.mp4"}}, environment=cold_cache).start(wait=False)
    try:
        subscriber.wait_for_message(f"{BASE}/status", "offline", timeout=COLD_START_TIMEOUT)
        status, seconds = daemon.stop()
    finally:
        daemon.kill()
    assert (status, seconds < 3) == (0, True)
    assert "online" not in subscriber.get_texts(f"{BASE}/status")


def test_daemon_runs_one_source_without_a_file_and_stops_on_sigint(tmp_path, broker, subscriber):
    video = Scene(7, [make_walker(4, seconds=6)]).write(tmp_path / "visit.mp4")
    with subprocess.Popen([*EDGEGMM, "run", video, "--mqtt", f"{broker.host}:{broker.port}"]) as process:
        try:
            end = subscriber.wait_for_message(
                "edgegmm/+/+/event", lambda message: "reason" in message.json, timeout=COLD_START_TIMEOUT
            )
            process.send_signal(signal.SIGHUP)
            process.send_signal(signal.SIGINT)
            process.wait(30)
        finally:
            process.kill()
    assert end.json["reason"] == "source_ended"
    assert process.returncode == 0
