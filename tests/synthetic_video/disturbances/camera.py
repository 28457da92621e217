"""Sensor, exposure and overlay effects, and camera movement or occlusion."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import cv2
import numpy as np

from tests.synthetic_video.disturbances.base import Disturbance, X, Y, apply_gain, get_size, smoothstep
from tests.synthetic_video.scene import Stage, add_noise
from tests.synthetic_video.textures import make_smooth_field, to_uint8

# In near infrared, leaves are bright and most dyes are pale: brightness is another mix of the visible colours.
INFRARED_MIX = np.float32([[-0.35, 0.85, 0.35, 28]] * 3)


@dataclass(frozen=True)
class Infrared(Disturbance):
    """Night mode: grey, lit from the camera, and noisy. Exposure overshoots after each switch."""

    stage = Stage.SENSOR
    overshoot: float = 2.5
    settling_seconds: float = 0.4
    falloff: float = 4.0
    noise: float = 3.0

    def __call__(self, image, time):
        if time >= self.end:
            return apply_gain(image, self.overshoot ** -np.exp((self.end - time) / self.settling_seconds))
        return super().__call__(image, time)

    def apply(self, image, elapsed_seconds):
        lamp = 1.5 / (1 + self.falloff * ((X - 0.5) ** 2 + (Y - 0.65) ** 2)) ** 2
        image = apply_gain(
            cv2.transform(image, INFRARED_MIX),
            lamp * self.overshoot ** np.exp(-elapsed_seconds / self.settling_seconds),
        )
        grey = cv2.cvtColor(add_noise(image, self.noise, self.make_rng(elapsed_seconds)), cv2.COLOR_BGR2GRAY)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)


@dataclass(frozen=True)
class ExposureHunt(Disturbance):
    """Automatic exposure that swings about its target in small steps, and white balance with it."""

    stage = Stage.SENSOR
    stops: float = 0.6
    frequency: float = 0.55

    def apply(self, image, elapsed_seconds):
        exposure, balance = self.get_envelope(elapsed_seconds, 0.5) * self.sample_oscillation(
            elapsed_seconds, self.frequency, 2
        )
        return apply_gain(image, 2 ** (np.round(6 * self.stops * exposure) / 6 + 0.05 * balance * np.array([1, 0, -1])))


@dataclass(frozen=True)
class NightNoise(Disturbance):
    """A sensor at high gain: grain, and the coloured blotches that its noise filter leaves."""

    stage = Stage.SENSOR
    spread: float = 9.0
    ramp: float = 3.0

    def apply(self, image, elapsed_seconds):
        rng = self.make_rng(elapsed_seconds)
        spread = self.spread * self.get_envelope(elapsed_seconds, self.ramp)
        blotches = cv2.resize(rng.standard_normal((45, 60, 3), np.float32), get_size(image))
        return add_noise(cv2.addWeighted(image, 1, blotches, 0.4 * spread, 0, dtype=cv2.CV_8U), spread, rng)


@dataclass(frozen=True)
class Shake(Disturbance):
    """A pole in the wind."""

    stage = Stage.MOUNT
    amplitude: float = 0.008
    frequency: float = 2.3

    def apply(self, image, elapsed_seconds):
        right, down, roll = (
            self.amplitude
            * self.get_envelope(elapsed_seconds, 0.3)
            * self.sample_oscillation(elapsed_seconds, self.frequency, 3)
        )
        return _warp_image(image, right, down, degrees=15 * roll)


@dataclass(frozen=True)
class Knock(Disturbance):
    """The camera is pushed, and stays pointing elsewhere."""

    stage = Stage.MOUNT
    right: float = 0.22
    down: float = -0.12
    degrees: float = 5.0

    def apply(self, image, elapsed_seconds):
        return _warp_image(image, *smoothstep(elapsed_seconds / 0.3) * np.array([self.right, self.down, self.degrees]))


@dataclass(frozen=True)
class Cover(Disturbance):
    """A cloth or paint over the lens, too near to show any detail."""

    stage = Stage.LENS
    level: float = 25.0

    def apply(self, image, elapsed_seconds):
        cloth = to_uint8(self.level * (1 + 0.1 * make_smooth_field(self.make_rng(), get_size(image), 3)))
        alpha = self.get_envelope(elapsed_seconds, 0.2)
        return cv2.addWeighted(image, 1 - alpha, cv2.cvtColor(cloth, cv2.COLOR_GRAY2BGR), alpha, 0)


@dataclass(frozen=True)
class Timestamp(Disturbance):
    """An outlined clock. Twelve seconds in, the year turns and every digit changes."""

    stage = Stage.OVERLAY
    height: float = 0.045
    corner: tuple[float, float] = (0.03, 0.08)

    def apply(self, image, elapsed_seconds):
        image = image.copy()
        text = f"{datetime(2029, 12, 31, 23, 59, 48) + timedelta(seconds=elapsed_seconds):%Y-%m-%d %H:%M:%S}"
        pitch = 0.95 * self.height * len(image)
        outline_width = max(1, len(image) // 240)
        left, bottom = np.multiply(self.corner, get_size(image))
        for index, character in enumerate(text):
            for offset_x, down, level in (
                (-outline_width, -outline_width, 0),
                (outline_width, outline_width, 0),
                (0, 0, 255),
            ):
                position = round(left + index * pitch) + offset_x, round(bottom) + down
                cv2.putText(
                    image, character, position, cv2.FONT_HERSHEY_SIMPLEX, pitch / 21, (level,) * 3, outline_width
                )
        return image


def _warp_image(image, right, down, degrees):
    width, height = get_size(image)
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), float(degrees), 1)
    transform[:, 2] += right * width, down * height
    return cv2.warpAffine(image, transform, (width, height), borderMode=cv2.BORDER_REFLECT)
