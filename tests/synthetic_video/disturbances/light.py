"""Illumination changes, which apply to the background and to moving objects."""

from dataclasses import dataclass

import numpy as np

from tests.synthetic_video.disturbances.base import Disturbance, X, Y, apply_gain, smoothstep
from tests.synthetic_video.scene import Stage

WARM = np.float32([0.72, 0.97, 1.18])
COOL = np.float32([1.12, 1.0, 0.92])


@dataclass(frozen=True)
class LightSwitch(Disturbance):
    """A warm lamp that is on from `start` to `end`. With it off, the scene has `ambient` of its light."""

    stage = Stage.LIGHT
    ambient: float = 0.25
    power: float = 1.0
    centre: tuple[float, float] = (0.4, 0.45)
    radius: float = 2.0  # past 1, it lights the whole picture
    edge: float = 0.1

    def __call__(self, image, time):
        distance = np.hypot(X - self.centre[0], Y - self.centre[1])
        falloff = smoothstep((self.radius - distance) / self.edge) / (1 + 2 * distance**2)
        lamp = self.power * self.get_envelope(time - self.start, 0.12) * falloff
        return apply_gain(image, self.ambient + lamp[..., None] * WARM)


@dataclass(frozen=True)
class Clouds(Disturbance):
    """Soft-edged shadows that blow in from the left. Shade is bluer, since the sky still lights it."""

    stage = Stage.LIGHT
    shade: float = 0.4
    speed: float = 0.22
    softness: float = 0.9

    def apply(self, image, elapsed_seconds):
        rng = self.make_rng()
        advected_x = X - self.speed * elapsed_seconds
        waves = zip(rng.uniform(2, 8, 6), rng.uniform(-7, 7, 6), rng.uniform(0, 7, 6), strict=True)
        thickness = sum(
            np.sin(a * advected_x + b * Y + phase + 0.03 * b * elapsed_seconds) for a, b, phase in waves
        ) / np.sqrt(3)
        cloud_cover = (
            smoothstep(0.6 + thickness / (2 * self.softness))
            * smoothstep(-advected_x / 0.25)
            * self.get_envelope(elapsed_seconds, 2)
        )
        return apply_gain(image, 1 + cloud_cover[..., None] * (self.shade * COOL - 1))


@dataclass(frozen=True)
class Dusk(Disturbance):
    """Light that fades to `gain` over `seconds`, turning blue, and faster near the ground."""

    stage = Stage.LIGHT
    gain: float = 0.12
    seconds: float = 12.0

    def apply(self, image, elapsed_seconds):
        progress = min(1, elapsed_seconds / self.seconds)
        return apply_gain(image, (self.gain * (1.3 - 0.6 * Y)[..., None] * COOL**2) ** progress)


@dataclass(frozen=True)
class Headlights(Disturbance):
    """The two beams of a car that turns out of sight, sweeping a dark scene from `start` for `seconds`."""

    stage = Stage.LIGHT
    ambient: float = 0.15
    power: float = 1.3
    seconds: float = 3.0
    width: float = 0.11
    y: float = 0.55
    leftwards: bool = False

    def __call__(self, image, time):
        progress = np.clip((time - self.start) / self.seconds, 0, 1)
        x = -0.5 + 2 * (1 - progress if self.leftwards else progress)
        slanted = X - x + 0.35 * (Y - self.y)
        beams = sum(np.exp(-(((slanted + side * self.width) / self.width) ** 2)) for side in (-0.8, 0.8))
        cut_off = smoothstep((Y - self.y + 0.3) / 0.08) * np.exp(-(((Y - self.y) / 0.4) ** 2))
        glow = 0.06 * np.sin(np.pi * progress)
        return apply_gain(image, self.ambient + self.power * (beams * cut_off + glow)[..., None] * WARM**0.5)
