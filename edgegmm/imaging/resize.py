"""Resizing, rotation and range expansion of decoded planes, with OpenCV."""

import cv2
import numpy as np

from edgegmm.records import Pixels, PlanarImage

_ROTATE_CODES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
# The (gain, offset) that expands limited-range video levels to 0..255.
LUMA_RANGE = (255 / 219, -16 * 255 / 219)
CHROMA_RANGE = (255 / 224, 128 - 128 * 255 / 224)


def resize_image(image: Pixels, width: int, height: int) -> Pixels:
    """Resize by repeated halving, for which INTER_AREA has a fast path, and then bilinearly."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        rows, columns = image.shape[0] // 2, image.shape[1] // 2
        image = np.asarray(cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA))
    return image if image.shape[:2] == (height, width) else np.asarray(cv2.resize(image, (width, height)))


def to_upright_planes(image: PlanarImage, width: int, height: int) -> Pixels:
    """Return `image` as upright, full-range YCbCr, uint8 (3, height, width)."""
    planes = np.empty((3, height, width), np.uint8)
    unrotated_size = (height, width) if image.rotation % 180 else (width, height)
    ranges = (LUMA_RANGE, CHROMA_RANGE, CHROMA_RANGE)
    for plane, source, (gain, offset) in zip(planes, (image.y, image.cb, image.cr), ranges, strict=True):
        if source is None:
            plane[:] = 128
            continue
        resized_plane = resize_image(source, *unrotated_size)
        if image.rotation:
            resized_plane = np.asarray(cv2.rotate(resized_plane, _ROTATE_CODES[image.rotation]))
        if image.full_range:
            plane[:] = resized_plane
        else:
            cv2.addWeighted(resized_plane, gain, resized_plane, 0, offset, dst=plane)
    return planes
