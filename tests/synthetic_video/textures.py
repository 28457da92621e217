"""Static textures: multi-scale random fields, and the yard background that uses them."""

from functools import lru_cache

import cv2
import numpy as np

HORIZON = 0.42


def make_smooth_field(rng, size, cell_count):
    """Return a random field of about unit variance, with `cell_count` cells across its width."""
    width, height = size
    coarse = rng.standard_normal((max(2, round(cell_count * height / width)), max(2, round(cell_count))), np.float32)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def make_fractal_field(rng, size, scales=(5, 12, 30, 70, 160)):
    return sum(make_smooth_field(rng, size, cell_count) for cell_count in scales) / np.float32(np.sqrt(len(scales)))


def to_uint8(image):
    return np.clip(image + 0.5, 0, 255).astype(np.uint8)


@lru_cache(maxsize=8)
def render_yard(size, seed):
    """Sky, a brick wall with windows and a door, a hedge, a lawn and a path. The same view at any size."""
    rng = np.random.default_rng([seed, 1])
    image = np.empty((size[1], size[0], 3), np.uint8)

    def fill_polygon(colour, *corners):
        tinted = np.add(colour, rng.uniform(-8, 8, 3))
        cv2.fillPoly(image, [np.int32(np.multiply(corners, size))], tinted.tolist())

    def fill_rectangle(colour, left, top, right, bottom):
        fill_polygon(colour, (left, top), (right, top), (right, bottom), (left, bottom))

    fill_rectangle((205, 185, 165), 0, 0, 1, HORIZON)
    fill_rectangle((70, 125, 95), 0, HORIZON, 1, 1)
    fill_rectangle((48, 84, 58), 0.6, 0.24, 1, HORIZON + 0.04)
    fill_rectangle((140, 145, 150), 0, 0.06, 0.62, HORIZON + 0.06)
    for row, top in enumerate(np.arange(0.06, HORIZON + 0.04, 0.03)):
        for left in np.arange(-0.025 * (row % 2), 0.58, 0.05):
            fill_rectangle((88, 104, 146), left + 0.003, top + 0.004, left + 0.047, top + 0.026)
    for left in (0.06, 0.42):
        fill_rectangle((210, 212, 212), left, 0.14, left + 0.13, 0.33)
        fill_rectangle((84, 68, 58), left + 0.01, 0.155, left + 0.12, 0.315)
    fill_rectangle((104, 72, 52), 0.26, 0.18, 0.35, HORIZON + 0.06)
    fill_polygon((138, 142, 146), (0.25, HORIZON + 0.06), (0.37, HORIZON + 0.06), (0.72, 1), (0.3, 1))
    for left in np.arange(0.66, 1, 0.07):
        fill_rectangle((150, 170, 180), left, 0.36, left + 0.012, HORIZON + 0.08)

    grain = 1 + 0.08 * make_fractal_field(rng, size)
    textured = image * grain[..., None]
    for channel in range(3):
        textured[..., channel] += 2.5 * make_smooth_field(rng, size, 40)
    blurred = cv2.GaussianBlur(to_uint8(textured), (0, 0), 0.6)  # lens blur
    blurred.flags.writeable = False
    return blurred
