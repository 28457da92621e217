"""A synthetic street with sensor noise, two moving objects and an illumination change, for `demo` and `bench`."""

import math

import cv2
import numpy as np

from edgegmm.cli.synthetic.backdrop import Canvas, render_backdrop
from edgegmm.records import Pixels

DURATION_SECONDS = 29.0  # the last frame matches the first, so the scene loops
WALKER_INTERVAL = (5.0, 12.0)
CLOUD_TIMES = (15.0, 16.5, 18.0, 19.5)  # start and end of dimming, then of brightening
CAR_INTERVAL = (21.0, 25.0)
NOISE_SIGMA = 2.0  # grey levels
ZONES = {
    "path": [[0.6, 0.6], [0.68, 0.6], [0.69, 0.74], [0.56, 0.74]],
    "street": [[0, 0.86], [1, 0.86], [1, 1], [0, 1]],
}
CAPTIONS = (
    (0.0, "an empty street, while the background is learnt"),
    (WALKER_INTERVAL[0], "someone walks past"),
    (CLOUD_TIMES[0], "a cloud dims the whole picture, which is no visitor"),
    (CAR_INTERVAL[0], "a car drives by"),
)


class StreetScene:
    def __init__(self, width: int, height: int) -> None:
        self._backdrop = render_backdrop(width, height)
        self._rng = np.random.default_rng(0)
        # Each frame takes its noise from a random offset in one buffer, which is much cheaper than sampling it.
        noise_buffer = self._rng.standard_normal(self._backdrop.size + 2**16, np.float32)
        self._noise = np.rint(noise_buffer * NOISE_SIGMA + 128).astype(np.uint8)

    def render_frame(self, seconds: float) -> Pixels:
        """Return the BGR frame at time `seconds`."""
        seconds %= DURATION_SECONDS
        walker_progress, car_progress = (
            np.interp(seconds, interval, (0, 1)) for interval in (WALKER_INTERVAL, CAR_INTERVAL)
        )
        return self.render_state(
            float(walker_progress), float(car_progress), gain=float(np.interp(seconds, CLOUD_TIMES, (1, 0.7, 0.7, 1)))
        )

    def render_state(self, walker_progress: float = 0, car_progress: float = 0, gain: float = 1) -> Pixels:
        """Return a BGR frame. Each progress is a fraction of the crossing; at 0 and 1 the object is out of view."""
        image = self._backdrop.copy()
        if 0 < walker_progress < 1:
            _draw_walker(
                Canvas(image, (-60 + 1400 * walker_progress, 566), zoom=1.12),
                gait_phase=walker_progress * 2 * math.pi * 7,
            )
        if 0 < car_progress < 1:
            _draw_car(Canvas(image, (1520 - 1760 * car_progress, 672)), wheel_angle=-car_progress * 45)
        offset = self._rng.integers(2**16)
        noise = self._noise[offset : offset + image.size].reshape(image.shape)
        return np.asarray(cv2.addWeighted(image, gain, noise, 1, -128))


def _draw_walker(canvas: Canvas, gait_phase: float) -> None:
    """Facing right, with the feet at the origin."""
    vertical_offset = 2 * math.cos(2 * gait_phase)

    def draw_limb(
        colour: str, width: float, top: float, length: float, upper_angle: float, lower_angle: float
    ) -> tuple[float, float]:
        joint = (length * math.sin(upper_angle), top - vertical_offset + length * math.cos(upper_angle))
        end = (joint[0] + length * math.sin(lower_angle), joint[1] + length * math.cos(lower_angle))
        canvas.draw_polyline(colour, width, (0, top - vertical_offset), joint, end)
        return end

    def draw_leg(colour: str, phase: float) -> None:
        swing = 0.45 * math.sin(phase)
        x, y = draw_limb(colour, 14, -84, 40, swing, swing - 0.7 * max(0, math.cos(phase)))
        canvas.draw_polyline("2b2622", 9, (x - 2, y + 2), (x + 12, y + 2))

    def draw_arm(colour: str, phase: float) -> None:
        swing = 0.5 * math.sin(phase)
        canvas.fill_ellipse("c98f6b", *draw_limb(colour, 11, -135, 27, swing, swing + 0.45), 6)

    canvas.fill_ellipse("9d998f", 0, 2, 38, 6)
    draw_arm("9e2f28", gait_phase)
    draw_leg("1f2d4a", gait_phase + math.pi)
    draw_leg("2c4069", gait_phase)
    canvas.draw_polyline("e0a92e", 20, (-20, -130 - vertical_offset), (-21, -104 - vertical_offset))
    canvas.draw_polyline("d1453b", 29, (1, -132 - vertical_offset), (0, -92 - vertical_offset))
    canvas.fill_ellipse("33241d", 1, -166 - vertical_offset, 14)
    canvas.fill_ellipse("c98f6b", 6, -161 - vertical_offset, 11, 12)
    draw_arm("b5372f", gait_phase + math.pi)


def _draw_car(canvas: Canvas, wheel_angle: float) -> None:
    """Facing left, with the road at the origin."""
    canvas.fill_ellipse("363941", 0, 0, 215, 10)
    canvas.fill_polygon("eeb02f", (-112, -88), (-58, -146), (95, -148), (135, -140), (186, -88))
    canvas.fill_polygon(
        "eeb02f", (-208, -30), (-206, -64), (-186, -80), (-112, -92), (186, -92), (204, -70), (204, -30)
    )
    canvas.fill_rectangle("c98d1d", -206, -42, 410, 14)
    canvas.fill_polygon("2d4a5e", (-92, -92), (-52, -136), (14, -137), (14, -92))
    canvas.fill_polygon("2d4a5e", (24, -92), (24, -137), (92, -138), (126, -131), (160, -92))
    canvas.draw_polyline("c98d1d", 2, (19, -90), (19, -42))
    for x in (-12, 92):
        canvas.draw_polyline("7a5612", 4, (x, -78), (x + 18, -78))
    canvas.fill_ellipse("fff6d6", -194, -64, 11, 7)
    canvas.fill_ellipse("c23a2e", 197, -68, 6, 10)
    for x in (-128, 126):
        canvas.fill_ellipse("1d1e22", x, -33, 35)
        canvas.fill_ellipse("c4c8ce", x, -33, 20)
        for spoke in range(5):
            angle = wheel_angle + spoke * 2 * math.pi / 5
            canvas.draw_polyline("6d727a", 4, (x, -33), (x + 17 * math.cos(angle), -33 + 17 * math.sin(angle)))
