import errno
import io
import shutil
import threading

import numpy as np
import pytest

from edgegmm.recording import clip_job, packet_buffer
from edgegmm.recording.clip_job import ClipJob, ClipSources
from edgegmm.recording.clip_redaction import redact_clip
from edgegmm.recording.main_stream import MainStream
from edgegmm.recording.packet_buffer import PacketBuffer, Retention
from edgegmm.settings.schema.camera import CameraSettings
from tests.factories import make_rectangle
from tests.harness.mosquitto import wait_until
from tests.recording.factories import (
    FPS,
    SIZE,
    FakeClipStore,
    PacketFeeder,
    decode_clip,
    encode_video,
    make_indexed_images,
    make_start_event,
)
from tests.web.browser import launch_chromium

RETENTION = Retention(6, 12)
LOWER_LEFT = CameraSettings(privacy=[make_rectangle(0, 0.5, 0.25, 1)]).privacy


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr(clip_job, "POLL_SECONDS", 0.02)


class Recorder:
    """An event that is confirmed at 7.5 s, began at 6.5 s and ends at 12 s, with 2 s of pre-roll."""

    def __init__(self, directory, name="sub.mp4", jumps=None, **encoding):
        self.directory = directory
        self.store = FakeClipStore(directory)
        self.buffer = PacketBuffer()
        self.buffer.configure(True, RETENTION)
        self.video = encode_video(directory / name, make_indexed_images(14), **encoding)
        self.feeders = [PacketFeeder(self.buffer, self.video, jumps=jumps)]
        self.image = self.feeders[0].image
        self.main = None

    def add_main_stream(self, images):
        self.main = MainStream("drive", CameraSettings(), lambda: True)
        self.main.buffer.configure(True, RETENTION)
        video = encode_video(self.directory / "main.mp4", images)
        self.feeders.append(PacketFeeder(self.main.buffer, video, self.feeders[0].start_time))

    def feed_until(self, seconds):
        for feeder in self.feeders:
            feeder.feed_until(seconds)

    def start(self, has_spare_cpu=lambda: True, **settings):
        self.feed_until(7.6)
        settings = CameraSettings(clips={"pre_seconds": 2}, **settings)
        sources = ClipSources(self.buffer, self.main, self.image)
        self.job = ClipJob(make_start_event(7.5, 1), settings, sources, self.store, has_spare_cpu)
        return self

    def wait_for_fragment(self):
        wait_until(lambda: self.store.path.exists() and self.store.path.read_bytes().count(b"moof") > 0)

    def stop(self):
        self.feed_until(14)
        self.job.finish(12)
        self.job.join(30)
        assert not self.job.is_running

    def finish(self):
        self.stop()
        assert self.job.has_video and not self.store.errors
        return decode_clip(self.store.path)


def assert_complete(clip, first_index=40):
    assert clip.indices[: 121 - first_index] == list(range(first_index, 121))
    assert np.allclose(np.diff(clip.times)[: 120 - first_index], 0.1, atol=0.002)
    assert 0 <= clip.times[0] < 0.01
    assert clip.duration == pytest.approx(len(clip.times) / 10, abs=0.45)


def assert_lower_left_is_black(clip):
    width, height = clip.size
    for luma in clip.lumas:
        assert luma[height // 2 :, : width // 4].max() < 20
        assert luma[height // 2 :, width // 4 + width // 16 : width // 2].mean() > 100


@pytest.mark.parametrize(("encoder", "tag"), [("libx264", "avc1"), ("libx265", "hvc1")])
@pytest.mark.parametrize(("name", "b_frames"), [("sub.mp4", 0), ("sub.ts", 3)])
def test_clip_job_copies_from_the_keyframe_before_the_pre_roll(tmp_path, encoder, tag, name, b_frames):
    recorder = Recorder(tmp_path, name, encoder=encoder, b_frames=b_frames).start()
    clip = recorder.finish()
    assert_complete(clip)
    assert clip.tag == tag
    original = decode_clip(recorder.video)
    assert all((luma == original.lumas[index]).all() for index, luma in zip(clip.indices, clip.lumas, strict=True))


def test_clip_job_starts_earlier_with_rare_keyframes(tmp_path):
    assert_complete(Recorder(tmp_path, keyframe_seconds=60).start().finish(), first_index=0)


@pytest.mark.parametrize("jump_seconds", [-5000, -3, 30, 5000])
def test_clip_job_removes_timestamp_jumps(tmp_path, jump_seconds):
    assert_complete(Recorder(tmp_path, jumps={55: jump_seconds, 93: jump_seconds}).start().finish())


@pytest.mark.parametrize(
    ("name", "encoder", "pixel_format"),
    [("sub.mkv", "mjpeg", "yuvj422p"), ("sub.nut", "rawvideo", "yuyv422"), ("sub.mp4", "libx264", "yuv444p")],
)
def test_clip_job_encodes_what_browsers_cannot_play(tmp_path, name, encoder, pixel_format):
    clip = Recorder(tmp_path, name, encoder=encoder, pixel_format=pixel_format).start().finish()
    assert clip.tag == "avc1"
    assert clip.indices[0] in (45, 46)
    assert_complete(clip, clip.indices[0])


@pytest.mark.parametrize("b_frames", [0, 2])
def test_clip_job_blacks_out_privacy_in_every_frame(tmp_path, b_frames):
    clip = Recorder(tmp_path, b_frames=b_frames).start(privacy=LOWER_LEFT).finish()
    assert_complete(clip, clip.indices[0])
    assert_lower_left_is_black(clip)


@pytest.mark.parametrize("initial_privacy", [[], [make_rectangle(0.8, 0.5, 1, 1)]])
def test_clip_job_rewrites_earlier_frames_when_privacy_is_added(tmp_path, initial_privacy):
    recorder = Recorder(tmp_path).start(privacy=initial_privacy)
    recorder.wait_for_fragment()
    recorder.job.add_privacy(LOWER_LEFT)
    clip = recorder.finish()
    assert clip.indices[0] <= 46 and clip.indices[-1] >= 120
    assert_lower_left_is_black(clip)


def test_clip_job_stops_copying_at_new_privacy_if_its_start_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(packet_buffer, "SOFT_MAX_BYTES", 0)
    recorder = Recorder(tmp_path).start()
    recorder.wait_for_fragment()
    recorder.buffer.configure(True, Retention(1, 1))
    recorder.feed_until(10.1)
    recorder.job.add_privacy(LOWER_LEFT)
    clip = recorder.finish()
    assert clip.indices[0] == 40 and clip.indices[-1] <= 100


def test_clip_job_tags_rotation_when_copying_and_applies_it_when_encoding(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.image = recorder.image.__replace__(rotation=90)
    copied = recorder.start().finish()
    assert (copied.size, copied.rotation) == (SIZE, -90)
    with (tmp_path / "redacted.mp4").open("w+b") as target:
        redact_clip(recorder.store.path, target, LOWER_LEFT)
    redacted = decode_clip(tmp_path / "redacted.mp4")
    assert (redacted.size, redacted.rotation, len(redacted.times)) == (SIZE[::-1], 0, len(copied.times))
    assert_lower_left_is_black(redacted)
    assert abs(redacted.lumas[0][:70].astype(int) - np.rot90(copied.lumas[0], -1)[:70]).mean() < 5


def test_clip_job_encodes_across_a_reconnect_at_another_size(tmp_path):
    recorder = Recorder(tmp_path).start()
    recorder.wait_for_fragment()
    video = encode_video(tmp_path / "other.mp4", make_indexed_images(6, (320, 192)), "libx265")
    recorder.feeders = [PacketFeeder(recorder.buffer, video, recorder.feeders[0].start_time + 8)]
    recorder.feed_until(6)
    recorder.job.finish(None)
    clip = recorder.finish()
    assert clip.indices[-61:] == [75, *range(60)] and clip.size == SIZE


def test_clip_job_prefers_the_main_stream(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.add_main_stream(make_indexed_images(14, (320, 192)))
    clip = recorder.start().finish()
    assert clip.size == (320, 192)
    assert_complete(clip)


def test_clip_job_keeps_the_main_stream_when_privacy_is_added(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.add_main_stream(make_indexed_images(14, (320, 192)))
    recorder.start().wait_for_fragment()
    recorder.job.add_privacy(LOWER_LEFT)
    clip = recorder.finish()
    assert clip.size == (320, 192)
    assert_lower_left_is_black(clip)


def test_clip_job_rewrites_from_the_substream_when_the_main_stream_fails(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.add_main_stream(make_indexed_images(8, (320, 192)))
    recorder.start().wait_for_fragment()
    recorder.main.reader.cause = "closed"
    clip = recorder.finish()
    assert clip.size == SIZE
    assert_complete(clip)


MAIN_VIEWS = {
    "stretched": lambda: make_indexed_images(14, (320, 256)),
    "wider": lambda: (
        np.pad(image, [(0, 0), (60, 60), (0, 0)], "wrap") for image in make_indexed_images(14, (320, 192))
    ),
    "narrower": lambda: (image[:, 40:-40].copy() for image in make_indexed_images(14, (320, 192))),
}


@pytest.mark.parametrize("view", MAIN_VIEWS)
@pytest.mark.parametrize("is_added_later", [False, True])
def test_clip_job_masks_a_main_stream_of_another_aspect_ratio(tmp_path, view, is_added_later):
    recorder = Recorder(tmp_path)
    recorder.add_main_stream(MAIN_VIEWS[view]())
    clip = recorder.start(privacy=() if is_added_later else LOWER_LEFT).finish()
    if is_added_later:
        with (tmp_path / "redacted.mp4").open("w+b") as target:
            redact_clip(recorder.store.path, target, LOWER_LEFT)
        clip = decode_clip(tmp_path / "redacted.mp4")
    assert clip.size == ((320, 256) if view == "stretched" else (320, 192))
    assert_lower_left_is_black(clip)
    expected = next(make_indexed_images(1, clip.size))[40:, 100:270].mean(axis=2)
    assert np.corrcoef(expected.ravel(), clip.lumas[0][40:, 100:270].ravel())[0, 1] > 0.8


def test_clip_job_uses_the_substream_if_privacy_cannot_be_placed(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.add_main_stream(image[::-1, ::-1].copy() for image in make_indexed_images(14, (320, 192)))
    assert recorder.start(privacy=LOWER_LEFT).finish().size == SIZE
    assert recorder.main.get_status().cause == "misaligned"


def test_clip_job_encodes_only_keyframes_without_spare_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(clip_job, "COMPLETION_SECONDS", 2)
    clip = Recorder(tmp_path).start(lambda: False, privacy=LOWER_LEFT).finish()
    assert clip.indices == list(range(50, 121, 10))


@pytest.mark.parametrize(("capacity", "has_video"), [(0, False), (9000, True)])
def test_clip_job_reports_a_full_disk_and_keeps_what_plays(tmp_path, capacity, has_video):
    class FullFile(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > capacity:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    recorder = Recorder(tmp_path)
    recorder.store.open_file = lambda: FullFile(recorder.store.path, "w+")
    recorder.start().stop()
    assert [error.errno for error in recorder.store.errors] == [errno.ENOSPC]
    assert recorder.job.has_video == has_video != recorder.store.clip.is_discarded
    assert not has_video or decode_clip(recorder.store.path).indices[:10] == list(range(40, 50))


def test_clip_job_bounds_memory_while_the_disk_stalls(tmp_path, monkeypatch):
    resumed = threading.Event()

    class StalledFile(io.FileIO):
        def write(self, data):
            resumed.wait(30)
            return super().write(data)

    recorder = Recorder(tmp_path)
    recorder.store.open_file = lambda: StalledFile(recorder.store.path, "w+")
    recorder.start()
    wait_until(lambda: recorder.job._has_frames)
    monkeypatch.setattr(packet_buffer, "MAX_BYTES", max_bytes := recorder.buffer.byte_count // 3)
    recorder.feed_until(13)
    assert recorder.buffer.byte_count <= max_bytes
    resumed.set()
    indices = recorder.finish().indices
    assert indices[:36] == list(range(40, 76)) and indices[36] in (110, 120)


def test_clip_job_output_plays_and_seeks_in_chromium_also_when_cut_short(tmp_path):
    recorder = Recorder(tmp_path, b_frames=2).start()
    recorder.feed_until(11)
    wait_until(lambda: recorder.store.path.exists() and recorder.store.path.read_bytes().count(b"moof") >= 6)
    shutil.copy(recorder.store.path, tmp_path / "killed.mp4")
    assert decode_clip(tmp_path / "killed.mp4").indices[:45] == list(range(40, 85))
    recorder.finish()
    with launch_chromium() as browser:
        page = browser.new_page()
        for name, min_duration in ("killed.mp4", 5), ("clip.mp4", 8):
            page.goto((tmp_path / name).as_uri())
            page.wait_for_function("document.querySelector('video').currentTime > 0.2")
            assert min_duration <= page.evaluate("document.querySelector('video').duration") < 9
            page.evaluate("const video = document.querySelector('video'); video.currentTime = video.duration - 0.5")
            page.wait_for_function(
                "(video => video.ended && video.played.length === 2)(document.querySelector('video'))"
            )


@pytest.mark.parametrize("content", [b"", b"not a video" * 100])
def test_redact_clip_rejects_a_damaged_file(tmp_path, content):
    (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises((OSError, ValueError)):
        redact_clip(tmp_path / "clip.mp4", io.BytesIO(), LOWER_LEFT)


def test_redact_clip_waits_for_spare_cpu_before_each_frame(tmp_path):
    source = encode_video(tmp_path / "clip.mp4", make_indexed_images(3 / FPS))
    answers = iter([False, False, True, True, False, True])
    with (tmp_path / "redacted.mp4").open("w+b") as target:
        redact_clip(source, target, LOWER_LEFT, lambda: next(answers))
    assert next(answers, None) is None
    assert len(decode_clip(tmp_path / "redacted.mp4").times) == 3
