"""Shrinking of a JPEG to fit the broker's packet limit. Its comment and region are preserved."""

from typing import cast

import cv2

from edgegmm.imaging.jpeg import decode_jpeg, reencode_jpeg
from edgegmm.records import Pixels

MIN_WIDTH = 64


def shrink_jpeg(jpeg: bytes, max_bytes: int) -> bytes | None:
    """Return `jpeg` in at most `max_bytes`, or None if it would be narrower than `MIN_WIDTH` pixels."""
    if (image := decode_jpeg(jpeg)) is None:
        return None
    scale = min(1.0, 1.5 * (max(max_bytes, 0) / len(jpeg)) ** 0.5)
    while image.shape[1] * scale >= MIN_WIDTH and image.shape[0] * scale >= 1:
        resized = cast(Pixels, cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        if len(candidate := reencode_jpeg(resized, jpeg, 60)) <= max_bytes:
            return candidate
        scale *= 0.8
    return None
