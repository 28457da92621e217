"""A USB camera, read through FFmpeg's V4L2 input from the mock driver, beside another camera."""

import pytest

from tests.harness.daemon import BASE, Daemon
from tests.harness.rtsp import RtspServer
from tests.harness.v4l2 import MockUsbCamera, build_mock_library
from tests.synthetic_video import Scene, make_walker


@pytest.fixture(scope="module")
def images():
    return list(Scene(5, [make_walker(2.5, seconds=2.5)], fps=30).images())


def wait_for_event(subscriber, camera, event_type, after=0):
    def is_expected_type(message):
        return message.json["event_type"] == event_type

    return subscriber.wait_for_message(f"{BASE}/{camera}/event", is_expected_type, after=after).json


@pytest.mark.parametrize("usb_format", ["yuv420p", pytest.param("gray", marks=pytest.mark.slow)])
def test_daemon_survives_unplugging_during_an_event(tmp_path, broker, subscriber, motion_clip, images, usb_format):
    (tmp_path / "usb").mkdir()
    usb = MockUsbCamera(tmp_path / "usb").load(build_mock_library(tmp_path), images, usb_format)
    with RtspServer(motion_clip) as other:
        cameras = {"usb": {"source": str(usb.path), "usb": {"format": usb_format}}, "other": {"source": other.url}}
        with Daemon(tmp_path, broker, cameras, environment=usb.environment) as daemon:
            subscriber.wait_for_message(f"{BASE}/other/status", "online")
            start = wait_for_event(subscriber, "usb", "start")
            start_index = subscriber.count_messages()
            usb.unplug()
            end = wait_for_event(subscriber, "usb", "end")
            assert (end["id"], end["reason"]) == (start["id"], "source_lost")
            subscriber.wait_for_message(f"{BASE}/usb/status", "offline", after=start_index)
            assert "unplugged" in daemon.log
            subscriber.wait_for_message(f"{BASE}/other/event", after=subscriber.count_messages())
            usb.plug_in()
            assert wait_for_event(subscriber, "usb", "start", start_index)["id"] != start["id"]
            assert subscriber.get_texts(f"{BASE}/other/status", start_index) == []
            assert daemon.stop()[0] == 0
    assert "Traceback" not in daemon.log
