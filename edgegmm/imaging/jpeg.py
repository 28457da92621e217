"""JPEG encoding and decoding, with two optional segments after the JFIF header.

A comment segment holds an event's id. An APP15 segment holds the region of the frame that a crop shows, so that a
privacy area can be applied to a stored JPEG later.
"""

import struct
from typing import cast

import cv2
import numpy as np

from edgegmm.records import FULL_FRAME, Box, Pixels

DEFAULT_QUALITY = 80
APP0_MARKER = b"\xff\xe0"
COMMENT_MARKER = b"\xff\xfe"
REGION_MARKER = b"\xff\xef"
REGION_IDENTIFIER = b"edgegmm region 1\0"
REGION_FORMAT = struct.Struct(">4d")


def encode_jpeg(image: Pixels, quality: int = DEFAULT_QUALITY, comment: str = "", region: Box = FULL_FRAME) -> bytes:
    jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()
    segments = _build_segment(COMMENT_MARKER, comment.encode()) if comment else b""
    if region != FULL_FRAME:
        segments += _build_segment(REGION_MARKER, REGION_IDENTIFIER + REGION_FORMAT.pack(*region))
    offset = _get_segment_end(jpeg, 2)  # JFIF requires APP0 directly after the start-of-image marker
    return jpeg[:offset] + segments + jpeg[offset:] if segments else jpeg


def reencode_jpeg(image: Pixels, original: bytes, quality: int = DEFAULT_QUALITY) -> bytes:
    """Encode `image`, an edited or resized copy of `original`, with the same comment and region."""
    return encode_jpeg(image, quality, read_jpeg_comment(original), read_jpeg_region(original))


def decode_jpeg(jpeg: bytes) -> Pixels | None:
    """Return BGR, or None if `jpeg` is invalid."""
    return cast(Pixels | None, cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)) if jpeg else None


def read_jpeg_comment(jpeg: bytes) -> str:
    """Return the comment that `encode_jpeg` wrote, or an empty string."""
    return _read_segment(jpeg, COMMENT_MARKER).decode()


def read_jpeg_region(jpeg: bytes) -> Box:
    payload = _read_segment(jpeg, REGION_MARKER)
    is_region = payload.startswith(REGION_IDENTIFIER)
    return REGION_FORMAT.unpack_from(payload, len(REGION_IDENTIFIER)) if is_region else FULL_FRAME


def _build_segment(marker: bytes, payload: bytes) -> bytes:
    return marker + (len(payload) + 2).to_bytes(2) + payload


def _read_segment(jpeg: bytes, marker: bytes) -> bytes:
    offset = 2
    while (found_marker := jpeg[offset : offset + 2]) in (APP0_MARKER, COMMENT_MARKER, REGION_MARKER):
        end = _get_segment_end(jpeg, offset)
        if found_marker == marker:
            return jpeg[offset + 4 : end]
        offset = end
    return b""


def _get_segment_end(jpeg: bytes, offset: int) -> int:
    return offset + 2 + int.from_bytes(jpeg[offset + 2 : offset + 4])
