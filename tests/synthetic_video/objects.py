"""People and cars that move through a scene, with their ground-truth masks."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from edgegmm.records import FOREGROUND, SHADOW
from tests.synthetic_video.textures import make_fractal_field, to_uint8

SPRITE_HEIGHT = 192
WIDTH_PER_HEIGHT = {"person": 0.5, "car": 2.25}
STRIDE_PER_HEIGHT = 0.85
BODY_COLOURS = [(150, 70, 40), (45, 45, 175), (40, 165, 205), (130, 50, 120), (215, 215, 210)]
SHADOW_BRIGHTNESS = 0.68


@dataclass(frozen=True)
class MovingObject:
    """Follows `path`, a list of (time, x, y), and exists only from its first time to its last.

    x runs from 0, just out of view on the left, to 1, just out of view on the right. y is the
    centre, as a fraction of the frame height. Repeat a position with a later time to stand still.
    """

    path: tuple
    height: float = 0.4
    shape: str = "person"  # or "car"
    contrast: float = 1.0  # below 1, its colours are blended with the background's
    shadow: bool = False
    seed: int = 0

    @property
    def entry_time(self):
        return self.path[0][0]

    @property
    def exit_time(self):
        return self.path[-1][0]

    def draw(self, image, truth, time):
        if not self.entry_time <= time <= self.exit_time:
            return
        rows, columns = truth.shape
        height = self.height * rows
        width = height * WIDTH_PER_HEIGHT[self.shape]
        times, xs, ys = np.transpose(self.path)
        left = np.interp(time, times, xs) * (columns + width) - width
        top = np.interp(time, times, ys) * rows - height / 2
        # The gait phase depends on position, so a stationary person does not change.
        sprite = self._render_sprite(swing=np.sin(2 * np.pi * (left + top) / (height * STRIDE_PER_HEIGHT)))
        if height < SPRITE_HEIGHT:
            sprite = cv2.resize(sprite, (max(1, round(width)), max(1, round(height))), interpolation=cv2.INTER_AREA)
        scale_x = width / sprite.shape[1]
        scale_y = height / sprite.shape[0]

        if self.shadow:
            slant = 0.8
            flatten = 0.35
            shadow_transform = [
                [scale_x, -slant * scale_y, left + slant * height],
                [0, -flatten * scale_y, top + (1 + flatten) * height],
            ]
            for window, _, alpha in _warp_sprite(sprite, shadow_transform, truth.shape):
                image[window] = to_uint8(image[window] * (1 - (1 - SHADOW_BRIGHTNESS) * alpha))
                truth[window][(alpha[..., 0] > 0.5) & (truth[window] == 0)] = SHADOW
        for window, colours, alpha in _warp_sprite(sprite, [[scale_x, 0, left], [0, scale_y, top]], truth.shape):
            background_colour = cv2.blur(image[window], (1 + round(height / 5),) * 2)  # its colour, without its texture
            colours = self.contrast * colours + (1 - self.contrast) * background_colour * alpha
            image[window] = to_uint8(image[window] * (1 - alpha) + colours)
            truth[window][alpha[..., 0] > 0.5] = FOREGROUND

    def _render_sprite(self, swing):
        """Return a BGRA sprite with premultiplied alpha."""
        size = (round(SPRITE_HEIGHT * WIDTH_PER_HEIGHT[self.shape]), SPRITE_HEIGHT)
        sprite = np.zeros((size[1], size[0], 4), np.uint8)
        body_colour = BODY_COLOURS[self.seed % len(BODY_COLOURS)]
        if self.shape == "car":
            _draw_car(sprite, body_colour)
        else:
            _draw_person(sprite, body_colour, swing)
        return cv2.multiply(sprite, _make_shading(size, self.seed), dtype=cv2.CV_8U)


def make_walker(entry_time, seconds=4.0, y=0.62, leftwards=False, **appearance):
    """Return a person who crosses the whole frame in `seconds`. `appearance` holds MovingObject's other fields."""
    return MovingObject(((entry_time, int(leftwards), y), (entry_time + seconds, int(not leftwards), y)), **appearance)


def _warp_sprite(sprite, transform, shape):
    """Yield the slice that the transformed sprite covers, its colours and its alpha; nothing if it is out of view."""
    transform = np.array(transform, float)
    rows, columns = sprite.shape[:2]
    corners = transform @ [[0, columns, 0, columns], [0, 0, rows, rows], [1, 1, 1, 1]]
    left, top = np.maximum(np.floor(corners.min(axis=1)), 0).astype(int)
    right, bottom = np.minimum(np.ceil(corners.max(axis=1)), shape[::-1]).astype(int)
    if left < right and top < bottom:
        transform[:, 2] -= left, top
        layer = cv2.warpAffine(sprite, transform, (right - left, bottom - top)).astype(np.float32)
        yield np.s_[top:bottom, left:right], layer[..., :3], layer[..., 3:] / 255


@lru_cache(maxsize=32)
def _make_shading(size, seed):
    shading = 1 + 0.13 * make_fractal_field(np.random.default_rng([seed, 2]), size, scales=(3, 7, 16))
    return cv2.merge([shading, shading, shading, np.ones_like(shading)])


def _draw_line(sprite, colour, start, end, thickness):
    start, end = (np.int32(np.multiply(point, SPRITE_HEIGHT)).tolist() for point in (start, end))
    cv2.line(sprite, start, end, (*colour, 255), round(thickness * SPRITE_HEIGHT))


def _draw_person(sprite, body_colour, swing):
    sleeve = tuple(0.75 * value for value in body_colour)
    for side, trousers in ((-1, (48, 40, 38)), (1, (66, 54, 48))):
        _draw_line(sprite, trousers, (0.25, 0.54), (0.25 + 0.16 * side * swing, 0.94), 0.11)
    _draw_line(sprite, sleeve, (0.25, 0.24), (0.25 + 0.17 * swing, 0.52), 0.07)
    _draw_line(sprite, body_colour, (0.25, 0.26), (0.25, 0.48), 0.24)
    _draw_line(sprite, sleeve, (0.25, 0.24), (0.25 - 0.17 * swing, 0.52), 0.07)
    _draw_line(sprite, (35, 42, 55), (0.25, 0.07), (0.25, 0.07), 0.13)
    _draw_line(sprite, (120, 145, 190), (0.255, 0.1), (0.255, 0.12), 0.1)


def _draw_car(sprite, body_colour):
    _draw_line(sprite, body_colour, (0.75, 0.28), (1.45, 0.28), 0.54)
    _draw_line(sprite, body_colour, (0.25, 0.6), (2.0, 0.6), 0.48)
    for left in (0.7, 1.25):
        _draw_line(sprite, (70, 60, 52), (left, 0.24), (left + 0.25, 0.24), 0.24)
    for axle in (0.5, 1.75):
        _draw_line(sprite, (28, 28, 28), (axle, 0.8), (axle, 0.8), 0.38)
        _draw_line(sprite, (170, 170, 170), (axle, 0.8), (axle, 0.8), 0.16)
