"""Video files as cameras encode them: main profile, no B-frames, regular keyframes, a capped bit rate."""

from fractions import Fraction
from itertools import chain
from pathlib import Path

import av

ENCODERS = {
    "h264": ("libx264", "x264-params", "scenecut=0:repeat-headers=1:threads=1"),
    "h265": ("libx265", "x265-params", "scenecut=0:repeat-headers=1:open-gop=0:pools=none:log-level=none"),
}
ENCODERS["hevc"] = ENCODERS["h265"]
BITS_PER_PIXEL = 0.15  # 512 kbit/s at 640x360 and 15 fps


def write_video(path, images, fps, codec="h264", bit_rate=None, keyframe_seconds=2.0):
    """Encode BGR images of even size into the container that the suffix of `path` names, and return the path."""
    images = iter(images)
    first = next(images)
    height, width = first.shape[:2]
    bit_rate = round(bit_rate or BITS_PER_PIXEL * width * height * fps)
    encoder, parameters_key, parameters = ENCODERS[codec]
    options = {
        "preset": "veryfast" if codec == "h264" else "ultrafast",
        "profile": "main",
        "g": str(max(1, round(keyframe_seconds * fps))),
        "maxrate": str(bit_rate),
        "bufsize": str(2 * bit_rate),
        parameters_key: parameters + ":bframes=0",
    }
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, rate=Fraction(fps).limit_denominator(1001), options=options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt, context.bit_rate = width, height, "yuv420p", bit_rate
        for image in chain([first], images):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
        container.mux(stream.encode())
    return Path(path)
