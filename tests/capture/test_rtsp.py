"""Against a real RTSP server."""

import logging
import socket
import threading
import time
import traceback
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgegmm.capture import decode_loop, frame_queue
from edgegmm.capture import reader as reader_module
from edgegmm.capture.errors import CaptureError
from edgegmm.capture.probe import probe_camera
from edgegmm.capture.sources import container
from edgegmm.capture.sources import resolve as resolve_module
from edgegmm.pipeline import Pipeline
from edgegmm.records import Frame
from edgegmm.settings.schema.camera import CameraSettings
from tests.capture.certificates import check_tls_server_name, create_certificate
from tests.capture.clips import (
    encode_video,
    hash_frame,
    open_reader,
    read_all_frames,
    read_error,
    read_frame,
    read_frames_for,
    read_until,
)
from tests.harness.mosquitto import wait_until
from tests.harness.rtsp import RtspServer
from tests.synthetic_video import Scene, make_walker

PASSWORD = "p@ss/w#rd?%41+ :é"
both_codecs = pytest.mark.parametrize("codec", ["h264", "h265"])


def find_frame_indices(frames, clip):
    """Return each frame's index in the clip. Fails on a frame that differs from the clip's by even one pixel."""
    frame_indices = {hash_frame(frame): index for index, frame in enumerate(read_all_frames(clip))}
    found = [frame_indices.get(hash_frame(frame)) for frame in frames]
    assert None not in found
    return found


@both_codecs
@pytest.mark.parametrize("transports", ["tcp", "udp"])
def test_reader_delivers_exact_frames_over_either_transport(clips, codec, transports):
    with (
        RtspServer(clips[codec], transports=transports, audio=True) as camera,
        open_reader(camera.url, rotate=90) as reader,
    ):
        frames = read_frames_for(reader, 0.5)
    assert len(set(find_frame_indices(frames, clips[codec]))) > 1
    assert frames[0].image.size == (240, 320)


def test_reader_joins_keyframes_with_parameter_sets_before_each_slice(tmp_path):
    images = list(Scene(1, [make_walker(-0.5)]).images())
    options = {"preset": "ultrafast", "g": "5", "x264-params": "slices=4"}
    clip = encode_video(tmp_path / "slices.mp4", images, "libx264", options=options)
    with RtspServer(clip) as camera, open_reader(camera.url) as reader:
        frames = read_frames_for(reader, 1.2)
    assert len(set(find_frame_indices(frames, clip))) > 1
    assert reader.counts.damaged == 0


@both_codecs
@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_reader_delivers_no_garbled_frame_after_lost_packets(clips, codec, transport):
    lose = {4, *np.random.default_rng(1).choice(np.arange(30, 110), 4, replace=False).tolist()}
    with RtspServer(clips[codec], lose=lose) as camera, open_reader(camera.url, transport=transport) as reader:
        frames = read_frames_for(reader, 3)
    originals = [frame.image.y for frame in read_all_frames(clips[codec])]
    for frame in frames:  # concealment leaves errors only around the walker
        assert min(np.mean(cv2.absdiff(frame.image.y, original) > 30) for original in originals) < 0.03
    assert reader.counts.damaged > 0 and reader.counts.reconnects == 0
    assert any(frame.after_gap for frame in frames)


@both_codecs
def test_pipeline_raises_no_event_on_a_lossy_empty_scene(tmp_path, codec):
    scene, pipeline = Scene(12, fps=15), Pipeline("test", CameraSettings())
    video = scene.write(tmp_path / "empty.mp4", codec=codec, keyframe_seconds=1)
    impairments = {"first_frame": 4, "lose": range(100, 9999, 31), "jumps": {90: 700, 120: -2000}}
    with RtspServer(video, **impairments) as camera, open_reader(camera.url, pipeline.should_analyse_frame) as reader:
        frames = read_frames_for(reader, 10)
    analyses = [pipeline.step(frame) for frame in frames]
    assert reader.counts.damaged > 10 and not analyses[-1].detector_output.learning
    assert not any(analysis.motion or analysis.events or analysis.thumbnail for analysis in analyses)


@both_codecs
def test_reader_waits_for_the_first_keyframe(clips, codec):
    with RtspServer(clips[codec], first_frame=3) as camera, open_reader(camera.url) as reader:
        frames = read_until(reader, lambda item: isinstance(item, Frame))
    assert len(frames) == 1 and find_frame_indices(frames, clips[codec])[0] >= 10


def test_reader_smooths_timestamp_jumps(clip):
    with RtspServer(clip, jumps={8: 5000, 16: -9000, 24: -0.5}) as camera, open_reader(camera.url) as reader:
        start_time = time.monotonic()
        times = [frame.stream_time for frame in read_frames_for(reader, 2)]
        assert times[-1] < time.monotonic() - start_time + 1.5
    assert (np.diff(times) > 0).all() and reader.counts.reconnects == 0


def test_reader_reconnects_to_a_restarted_camera_with_another_size(clip, tmp_path):
    camera = RtspServer(clip).start()
    camera.kill()
    with open_reader(camera.url) as reader:
        assert read_error(reader).cause == "refused"
        with camera:
            before = read_frame(reader)
            camera.kill()
            assert read_error(reader).cause == "closed"
            camera.restart(Scene(1, size=(160, 120)).write(tmp_path / "small.mp4"))
            after = read_frame(reader)
            assert reader.counts.reconnects == 1 and reader.get_cpu_seconds() > 0
    assert after.stream_time > before.stream_time + 0.4
    assert after.image.size == (160, 120)


@pytest.fixture
def short_timeouts(monkeypatch):
    for module, name in [(container, "READ_TIMEOUT_SECONDS"), (container, "OPEN_TIMEOUT_SECONDS")]:
        monkeypatch.setattr(module, name, 2.0)
    monkeypatch.setattr(decode_loop, "DAMAGE_REPORT_SECONDS", 1.0)


def test_reader_reports_a_stall_and_recovers(clip, short_timeouts):
    with RtspServer(clip) as camera, open_reader(camera.url) as reader:
        read_frame(reader)
        camera.freeze()
        assert read_error(reader).cause == "stalled"
        assert read_error(reader).cause == "no_answer"
        camera.thaw()
        assert read_frame(reader).after_gap


def test_reader_reports_stalled_video_despite_audio(tmp_path, short_timeouts):
    video = Scene(0.5).write(tmp_path / "short.mp4")
    with RtspServer(video, loop=False, audio=True) as camera, open_reader(camera.url) as reader:
        read_frame(reader)
        assert read_error(reader).cause == "stalled"


def test_reader_reports_a_stream_with_no_intact_frame(clip, short_timeouts):
    with RtspServer(clip, lose=range(3, 9999, 4)) as camera, open_reader(camera.url) as reader:
        assert reader.read(30).cause == "damaged"


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["tcp", "udp"])
@pytest.mark.parametrize("how", ["kill", "freeze"])
def test_reader_is_offline_within_10_s_and_online_within_15_s(clip, how, transport):
    with RtspServer(clip) as camera, open_reader(camera.url, transport=transport) as reader:
        read_frame(reader)
        getattr(camera, how)()
        start_time = time.monotonic()
        read_error(reader)
        assert time.monotonic() - start_time < 10
        time.sleep(8)
        camera.restart() if how == "kill" else camera.thaw()
        start_time = time.monotonic()
        read_frames_for(reader, 0.5)
        assert time.monotonic() - start_time < 15


def test_probe_accepts_a_password_with_reserved_characters(clip):
    with RtspServer(clip, "admin", PASSWORD, shared=False) as camera:
        assert probe_camera(CameraSettings(source=camera.url, username="admin", password=PASSWORD), 0).width == 320
    with RtspServer(clip, "admin", "a@b/c#d?e") as camera:
        assert probe_camera(CameraSettings(source=camera.url.replace("//", "//admin:a@b/c#d?e@")), 0).width == 320


@pytest.mark.parametrize(
    ("cause", "server", "path", "settings"),
    [
        ("wrong_password", {"username": "admin", "password": "other"}, "/camera", {}),
        ("wrong_path", {}, "/hunter2?token=hunter2", {}),
        ("transport", {"transports": "udp"}, "/camera", {"transport": "tcp"}),
        ("no_video", {"video": None}, "/camera", {}),
    ],
)
def test_reader_reports_each_cause_without_secrets(clip, caplog, capfd, cause, server, path, settings):
    caplog.set_level(logging.DEBUG)
    with RtspServer(**{"video": clip, **server}, shared=False) as camera:
        source = f"rtsp://admin:hunter2@127.0.0.1:{camera.port}{path}"
        with open_reader(source, **settings) as reader:
            error = read_error(reader)
        with pytest.raises(CaptureError) as probed:
            probe_camera(CameraSettings(source=source, **settings))
    assert error.cause == probed.value.cause == cause
    shown = "".join(traceback.format_exception(error) + traceback.format_exception(probed.value))
    assert "hunter2" not in shown + caplog.text + "".join(capfd.readouterr())


def test_reader_backs_off_after_a_refused_login_until_it_changes(clip, monkeypatch):
    attempts, resolve = [], reader_module.resolve_source
    monkeypatch.setattr(reader_module, "resolve_source", lambda settings: attempts.append(1) or resolve(settings))
    with (
        RtspServer(clip, "admin", "right") as camera,
        open_reader(camera.url, username="admin", password="no") as reader,
    ):
        read_error(reader)
        assert reader.read(1.5) is None and len(attempts) == 1
        reader.configure(CameraSettings(source=camera.url, username="admin", password="right"))
        read_frame(reader)
        reader.configure(CameraSettings(source=camera.url, username="admin", password="right", sensitivity=9))
        read_frames_for(reader, 0.3)
    assert len(attempts) == 2


def test_probe_verifies_the_rtsps_certificate(clip, tmp_path, monkeypatch):
    certificate, key = create_certificate(tmp_path, "IP:127.0.0.1")
    with RtspServer(clip, certificate=key, shared=False) as camera:
        with pytest.raises(CaptureError, match="`ca_file`") as raised:
            probe_camera(CameraSettings(source=camera.url), 0)
        assert raised.value.cause == "certificate"
        assert probe_camera(CameraSettings(source=camera.url, ca_file=certificate), 0).width == 320
        assert probe_camera(CameraSettings(source=camera.url, tls_verify=False), 0).width == 320
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setattr(resolve_module, "DEBIAN_CA_BUNDLE", str(certificate))
        assert probe_camera(CameraSettings(source=camera.url), 0).width == 320


def test_probe_verifies_a_certificate_against_tls_server_name(clip, tmp_path):
    certificate, key = create_certificate(tmp_path, "DNS:camera.example")
    with RtspServer(clip, certificate=key, shared=False) as camera:
        check_tls_server_name(camera.url, certificate)


def test_reader_returns_no_old_frame_after_its_source_changes(clip, tmp_path):
    small_clip = Scene(1, size=(160, 120)).write(tmp_path / "small.mp4")
    with open_reader(clip) as reader:
        wait_until(lambda: reader.counts.dropped > 0, 30)
        reader.configure(CameraSettings(source=str(small_clip)))
        assert read_frame(reader).image.size == (160, 120)


def test_frame_queue_reports_a_blocked_read(monkeypatch):
    monkeypatch.setattr(frame_queue, "STALL_TIMEOUT_SECONDS", 0.3)
    silent = socket.create_server(("127.0.0.1", 0))
    with open_reader(f"rtsp://127.0.0.1:{silent.getsockname()[1]}/") as reader, silent:
        assert read_error(reader).cause == "stalled"


def test_reader_keeps_the_latest_frame_and_leaks_nothing_on_reconnect(clip):
    def count_resources():
        return threading.active_count(), len(list(Path("/proc/self/fd").iterdir()))

    with RtspServer(clip) as camera:
        before = count_resources()
        with open_reader(camera.url) as reader:
            first = read_frame(reader)
            wait_until(lambda: reader.counts.dropped >= 10, 30)
            assert read_frame(reader).stream_time > first.stream_time + 0.4
            for rotation in (90, 180, 270):
                reader.configure(CameraSettings(source=camera.url, rotate=rotation))
                read_until(
                    reader, lambda item, rotation=rotation: isinstance(item, Frame) and item.image.rotation == rotation
                )
        assert all(now <= then for now, then in zip(count_resources(), before, strict=True))


def test_probe_measures_the_stream_and_advises_a_substream(clip, tmp_path):
    with RtspServer(clip) as camera:
        found = probe_camera(CameraSettings(source=camera.url), 0.6)
    assert (str(found), found.advice) == ("h264, 320x240, 20.0 fps, over TCP", ())
    with RtspServer(
        Scene(0.4, size=(1280, 720)).write(tmp_path / "main.mp4"), transports="udp", shared=False
    ) as camera:
        found = probe_camera(CameraSettings(source=camera.url), 0)
        assert found.transport == "udp" and "substream, at about 640x360" in found.advice[0]
        assert "substream" not in str(probe_camera(CameraSettings(source=camera.url, min_area=0.0001), 0).advice)
