"""A mock USB camera, which a process that is started with its `environment` reads through FFmpeg's V4L2 input."""

import subprocess
from pathlib import Path

import av
import cv2

from tests.harness.rtsp import read_clip
from tests.synthetic_video.encoding import write_video

FOURCC_BY_FORMAT = {
    "yuv420p": "YU12",
    "gray": "GREY",
    "nv12": "NV12",
    "yuyv422": "YUYV",
    "uyvy422": "UYVY",
    "mjpeg": "MJPG",
    "h264": "H264",
}


def build_mock_library(directory):
    library = directory / "v4l2_device.so"
    source = Path(__file__).with_name("v4l2_device.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True, timeout=120)
    return library


def encode_frames(images, usb_format, directory):
    if usb_format == "mjpeg":
        return [cv2.imencode(".jpg", image)[1].tobytes() for image in images]
    if usb_format == "h264":
        return [data for _, data in read_clip(write_video(directory / "source.mp4", images, 30))[2]]
    encoder = av.CodecContext.create("rawvideo", "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt = usb_format
    return [bytes(encoder.encode(av.VideoFrame.from_ndarray(image, "bgr24"))[0]) for image in images]


class MockUsbCamera:
    """Loops over 320x240 BGR `images` at 30 fps, from the first each time that it is opened."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.path = self.directory / "video0"
        self.environment = {}

    def load(self, library, images, usb_format):
        for index, data in enumerate(encode_frames(images, usb_format, self.directory)):
            (self.directory / f"frame{index}").write_bytes(data)
        self.environment = {
            "LD_PRELOAD": str(library),
            "MOCK_V4L2_DIRECTORY": str(self.directory),
            "MOCK_V4L2_FOURCC": FOURCC_BY_FORMAT[usb_format],
            "MOCK_V4L2_FRAME_COUNT": str(len(images)),
        }
        self.plug_in()
        return self

    def plug_in(self):
        self.path.symlink_to("/dev/zero")

    def unplug(self):
        self.path.unlink()

    def hang(self):
        """Block reads until streaming is restarted."""
        (self.directory / "hang").touch()
