"""Changes of the whole view that come from the camera's optics, its motor or its transport."""

from dataclasses import dataclass

import cv2
import numpy as np

from tests.synthetic_video.disturbances.base import Disturbance, get_size, smoothstep
from tests.synthetic_video.scene import Stage


@dataclass(frozen=True)
class Pan(Disturbance):
    """The view slides by `right` and `down` over `seconds`, and stays there."""

    stage = Stage.MOUNT
    right: float = 0.3
    down: float = 0.0
    seconds: float = 2.0

    def apply(self, image, elapsed_seconds):
        shift = smoothstep(elapsed_seconds / self.seconds) * np.multiply((self.right, self.down), get_size(image))
        return cv2.warpAffine(image, np.column_stack([np.eye(2), shift]), get_size(image), borderMode=cv2.BORDER_WRAP)


@dataclass(frozen=True)
class Autofocus(Disturbance):
    """The lens hunts in and out of focus. `blur` is the largest sigma, as a fraction of the image height."""

    stage = Stage.MOUNT
    blur: float = 0.015
    period: float = 1.6

    def apply(self, image, elapsed_seconds):
        sigma = self.blur * len(image) * abs(np.sin(np.pi * elapsed_seconds / self.period))
        return cv2.GaussianBlur(image, (0, 0), sigma + 0.01)


@dataclass(frozen=True)
class WrappedFrames(Disturbance):
    """A USB camera that has lost synchronization: each frame is rotated horizontally by another offset."""

    stage = Stage.OVERLAY

    def apply(self, image, elapsed_seconds):
        return np.roll(image, round(self.make_rng(elapsed_seconds).uniform(0.1, 0.9) * image.shape[1]), axis=1)


@dataclass(frozen=True)
class BlinkingLight(Disturbance):
    """An amber lamp with a halo, such as a hazard light. `radius` is a fraction of the image height."""

    stage = Stage.LENS
    centre: tuple[float, float] = (0.5, 0.7)
    radius: float = 0.03
    period: float = 0.75

    def apply(self, image, elapsed_seconds):
        brightness = smoothstep(0.5 + 1.5 * np.sin(2 * np.pi * elapsed_seconds / self.period))
        lamp = np.zeros_like(image)
        centre = np.int32(np.multiply(self.centre, get_size(image))).tolist()
        cv2.circle(lamp, centre, round(self.radius * len(image)), (40, 170, 255), cv2.FILLED)
        halo = cv2.GaussianBlur(lamp, (0, 0), self.radius * len(image))
        return cv2.addWeighted(image, 1, cv2.add(lamp, halo), float(brightness), 0)


@dataclass(frozen=True)
class Gusts(Disturbance):
    """Whatever is within `radius` of `centre` sways in gusts, as foliage and curtains do."""

    stage = Stage.SCENERY
    centre: tuple[float, float] = (0.75, 0.3)
    radius: float = 0.2
    sway: float = 0.015

    def apply(self, image, elapsed_seconds):
        width, height = get_size(image)
        x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
        falloff = smoothstep(2 - 2 * np.hypot(x / width - self.centre[0], y / height - self.centre[1]) / self.radius)
        gust = max(0.5 + 0.6 * self.sample_oscillation(elapsed_seconds, 0.1)[0], 0.05)
        swings = self.sample_oscillation(elapsed_seconds, 0.5, 2 * 5 * 7).reshape(5, 7, 2).astype(np.float32)
        flow = cv2.resize(swings, (width, height)) * np.float32(falloff * gust * self.sway * width)[..., None]
        return cv2.remap(image, x + flow[..., 0], y + 0.4 * flow[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
