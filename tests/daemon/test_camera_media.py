import pytest

from edgegmm.daemon.camera_media import CameraMedia
from edgegmm.records import Frame, FrameResult
from edgegmm.settings.schema.camera import CameraSettings
from tests.factories import make_rectangle
from tests.recording.factories import (
    FakeClipStore,
    PacketFeeder,
    decode_clip,
    encode_video,
    make_indexed_images,
    make_start_event,
)


@pytest.mark.parametrize(("removal_time", "is_black"), [(3, False), (4.3, True), (6, True)])
def test_camera_media_keeps_a_removed_privacy_area_black_if_the_pre_roll_predates_its_removal(
    tmp_path, removal_time, is_black
):
    """The pre-roll starts at 4.5 s, so a copied clip would start at the keyframe at 4 s."""
    settings = CameraSettings(clips={"pre_seconds": 2}, privacy=[make_rectangle(0, 0.5, 0.25, 1)])
    store = FakeClipStore(tmp_path)
    media = CameraMedia("drive", settings, store, lambda: True, lambda _: None)
    media.configure(settings)
    feeder = PacketFeeder(media._sub_buffer, encode_video(tmp_path / "sub.mp4", make_indexed_images(9)))
    feeder.feed_until(removal_time)
    media.configure(settings.model_copy(update={"privacy": ()}))
    feeder.feed_until(7.6)
    media.record_events(Frame(feeder.image, 7.5, 0.0), FrameResult(True, events=(make_start_event(7.5, 1),)))
    (job,) = media._jobs
    media.record_events(None, FrameResult(False))
    job.join(30)
    clip = decode_clip(store.path)
    width, height = clip.size
    assert (clip.lumas[0][height // 2 :, : width // 4].max() < 20) == is_black
