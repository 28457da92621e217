"""The static background of the street scene: a house, a garden and a street, in 1280x720 canvas coordinates."""

from collections.abc import Sequence

import cv2
import numpy as np

from edgegmm.records import Pixels

CANVAS_SIZE = (1280, 720)
Point = tuple[float, float]
_FRACTION_BITS = 4


class Canvas:
    """Draws anti-aliased shapes, given in `CANVAS_SIZE` coordinates and RRGGBB colours, on an image of any size."""

    def __init__(self, image: Pixels, origin: Point = (0, 0), zoom: float = 1.0) -> None:
        self.image = image
        self._scale = np.array(image.shape[1::-1]) / CANVAS_SIZE
        self._origin = origin
        self._zoom = zoom

    def fill_polygon(self, colour: str, *points: Point) -> None:
        cv2.fillPoly(self.image, [self._to_fixed_point(points)], _parse_hex_colour(colour), cv2.LINE_AA, _FRACTION_BITS)

    def fill_rectangle(self, colour: str, x: float, y: float, width: float, height: float) -> None:
        self.fill_polygon(colour, (x, y), (x + width, y), (x + width, y + height), (x, y + height))

    def fill_ellipse(self, colour: str, x: float, y: float, radius_x: float, radius_y: float | None = None) -> None:
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        self.fill_polygon(
            colour, *zip(x + radius_x * np.cos(angles), y + (radius_y or radius_x) * np.sin(angles), strict=True)
        )

    def draw_polyline(self, colour: str, width: float, *points: Point) -> None:
        thickness = max(1, round(width * self._zoom * self._scale[0]))
        cv2.polylines(
            self.image,
            [self._to_fixed_point(points)],
            False,
            _parse_hex_colour(colour),
            thickness,
            cv2.LINE_AA,
            _FRACTION_BITS,
        )

    def fill_gradient(self, top_colour: str, bottom_colour: str, top: float, bottom: float) -> None:
        rows = self.image[round(top * self._scale[1]) : round(bottom * self._scale[1])]
        rows[:] = np.linspace(_parse_hex_colour(top_colour), _parse_hex_colour(bottom_colour), len(rows))[:, None]

    def _to_fixed_point(self, points: Sequence[Point]) -> np.ndarray:
        return np.rint((np.array(points) * self._zoom + self._origin) * self._scale * 2**_FRACTION_BITS).astype("i4")


def _parse_hex_colour(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour)[::-1])


def render_backdrop(width: int, height: int) -> Pixels:
    rng = np.random.default_rng(1)
    canvas = Canvas(np.zeros(CANVAS_SIZE[::-1] + (3,), np.uint8))
    _draw_sky(canvas)
    _draw_ground(canvas)
    for x, y, size in (120, 395, 1.15), (400, 372, 0.7), (1215, 410, 1.0):
        _draw_tree(canvas, x, y, size, rng)
    _draw_house(canvas)
    for x in (575, 640, 705, 935, 1000, 1065):
        _draw_foliage(canvas, x, 425, 34, 20, rng)
        for dx, dy in rng.uniform(-1, 1, (7, 2)):
            canvas.fill_ellipse("f7d9e3" if x % 2 else "f2c14e", x + 28 * dx, 421 + 14 * dy, 2.5)
    grain = np.asarray(cv2.GaussianBlur(rng.normal(0, 9, CANVAS_SIZE[::-1]), (0, 0), 1.0), float)
    grain[:300] *= 0.3
    textured = np.clip(canvas.image + grain[..., None], 0, 255).astype(np.uint8)
    return np.asarray(cv2.resize(textured, (width, height), interpolation=cv2.INTER_AREA))


def _draw_sky(canvas: Canvas) -> None:
    canvas.fill_gradient("5b9bd5", "e6eef0", 0, 380)
    for x, y, size in (300, 95, 1.0), (1130, 70, 0.8), (560, 45, 0.55):
        for dx, dy, radius_x, radius_y in (0, 8, 105, 17), (-35, -6, 44, 24), (20, -15, 48, 32):
            canvas.fill_ellipse("f4f8fb", x + dx * size, y + dy * size, radius_x * size, radius_y * size)
    xs = np.linspace(0, 1280, 60)
    for colour, level, wavelength in ("a9c3c9", 280, 170), ("86ad9a", 320, 115):
        canvas.fill_polygon(
            colour, (0, 380), *zip(xs, level + 24 * np.sin(xs / wavelength + level), strict=True), (1280, 380)
        )


def _draw_ground(canvas: Canvas) -> None:
    canvas.fill_gradient("8dba62", "5e9a48", 360, 540)
    for y in (348, 366):
        canvas.fill_rectangle("d9d4c7", 0, y, 1280, 4)
    for x in range(4, 1280, 20):
        canvas.fill_polygon("f3efe4", (x, 380), (x, 340), (x + 5, 333), (x + 10, 340), (x + 10, 380))
    canvas.fill_polygon("d6c8ae", (778, 430), (862, 430), (880, 542), (720, 542))
    canvas.fill_gradient("c9c5bc", "bdb8ae", 540, 590)
    for x in range(-40, 1400, 110):
        canvas.draw_polyline("a8a399", 2, (x, 541), (x + (x - 640) * 0.07, 589))
    canvas.fill_gradient("5d626b", "4a4e57", 590, 720)
    canvas.fill_rectangle("e0dcd3", 0, 586, 1280, 8)
    for x in range(30, 1280, 220):
        canvas.fill_rectangle("e8e2c8", x, 690, 110, 7)


def _draw_house(canvas: Canvas) -> None:
    canvas.fill_ellipse("689650", 810, 438, 330, 18)
    canvas.fill_rectangle("efe3cb", 545, 225, 550, 205)
    for y in range(240, 430, 15):
        canvas.draw_polyline("ddcfb4", 1, (546, y), (1094, y))
    canvas.fill_rectangle("c9b99c", 545, 225, 550, 14)
    canvas.fill_rectangle("8a5a48", 970, 85, 44, 70)
    canvas.fill_rectangle("5f4036", 964, 80, 56, 10)
    canvas.fill_polygon("a8503c", (510, 228), (605, 118), (1035, 118), (1130, 228))
    for y in range(132, 228, 16):
        inset = (228 - y) * 95 / 110
        canvas.draw_polyline("8f4031", 2, (512 + inset, y), (1128 - inset, y))
    canvas.fill_rectangle("faf6ec", 508, 224, 624, 7)
    for x in (600, 940):
        canvas.fill_rectangle("3f6470", x - 24, 272, 148, 92)
        canvas.fill_rectangle("faf6ec", x - 2, 268, 104, 100)
        for dx, dy in (4, 0), (53, 0), (4, 47), (53, 47):
            canvas.fill_rectangle("8fb8d1" if dy else "aacde0", x + dx, 274 + dy, 43, 41)
    canvas.fill_rectangle("faf6ec", 777, 273, 86, 157)
    canvas.fill_rectangle("2f5561", 785, 281, 70, 149)
    canvas.fill_rectangle("aacde0", 800, 295, 40, 36)
    canvas.fill_ellipse("e8c060", 845, 362, 4)
    canvas.fill_rectangle("b8ab94", 766, 428, 108, 11)


def _draw_tree(canvas: Canvas, x: float, y: float, size: float, rng: np.random.Generator) -> None:
    canvas.fill_ellipse("6f9f52", x - 15 * size, y, 75 * size, 11 * size)
    canvas.fill_polygon("6b4a35", (x - 13 * size, y), (x, y - 260 * size), (x + 13 * size, y))
    _draw_foliage(canvas, x, y - 175 * size, 88 * size, 82 * size, rng)


def _draw_foliage(
    canvas: Canvas, x: float, y: float, radius_x: float, radius_y: float, rng: np.random.Generator
) -> None:
    for layer, colour in enumerate(("2f6b3f", "3f8248", "569a52", "74b060")):
        layer_scale = 1 - 0.14 * layer
        for angle, area_fraction in rng.uniform(0, (2 * np.pi, 1), (60 - 12 * layer, 2)):
            dx, dy = np.cos(angle) * layer_scale * area_fraction**0.5, np.sin(angle) * layer_scale * area_fraction**0.5
            canvas.fill_ellipse(
                colour,
                x + (dx + 0.07 * layer) * radius_x,
                y + (dy - 0.1 * layer) * radius_y,
                radius_x * 0.24 * layer_scale,
            )
