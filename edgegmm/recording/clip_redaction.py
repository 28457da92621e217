"""Blacks out privacy areas that were added after a clip was stored."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import av

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.file_reader import VideoFileReader
from edgegmm.payloads import format_timestamp
from edgegmm.recording.alignment import SAME_VIEW, ViewScale, reframe_image
from edgegmm.recording.mp4 import MAX_ENCODED_SIDE, EncodingWriter
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.polygons import Area

BUSY_POLL_SECONDS = 0.05
MAX_CPU_WAIT_SECONDS = 1.0  # for each frame, so that a clip completes even if analysis takes the whole budget


def build_clip_metadata(start_wall_time: float, scale: ViewScale = SAME_VIEW) -> dict[str, str]:
    """A clip that was copied from a main stream with another field of view records `scale`, for `redact_clip`."""
    metadata = {"creation_time": format_timestamp(start_wall_time)}
    return metadata if scale == SAME_VIEW else metadata | {"comment": json.dumps({"view_scale": scale})}


def redact_clip(
    source: Path, target: BinaryIO, areas: Sequence[Area], has_spare_cpu: Callable[[], bool] = lambda: True
) -> None:
    """Encode `source` upright into the seekable `target`, with `areas` black. Raise OSError or ValueError."""
    writer = None
    try:
        with av.open(f"file:{source}", format="mp4") as container:
            metadata = dict(container.metadata)
        scale = ViewScale(*json.loads(metadata.pop("comment"))["view_scale"]) if "comment" in metadata else SAME_VIEW
        writer = EncodingWriter(target, metadata, MAX_ENCODED_SIDE)
        with VideoFileReader(source, CameraSettings(fast_decoding=False)) as reader:
            for frame in reader.read_frames():
                deadline = time.monotonic() + MAX_CPU_WAIT_SECONDS
                while not has_spare_cpu() and time.monotonic() < deadline:
                    time.sleep(BUSY_POLL_SECONDS)
                writer.write_image(reframe_image(frame.image, scale), frame.stream_time, tuple(areas))
        writer.close()
    except (CaptureError, av.FFmpegError, KeyError, TypeError) as error:
        raise ValueError(f"the clip cannot be decoded: {error}") from None
    finally:
        if writer:
            writer.abort()
