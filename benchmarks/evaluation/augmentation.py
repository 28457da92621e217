"""The clips that the confirmation model is fitted to: labelled scenes, distortions of them, and generated scenes."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from benchmarks.evaluation.clips import (
    LOW_BITS_PER_PIXEL,
    Clip,
    cache_frames,
    reencode_clip,
    reverse_clip,
    subsample_clip,
    trim_clip,
)
from edgegmm.imaging.colour import planes_to_bgr
from edgegmm.records import Frame
from tests.synthetic_video import MovingObject, Scene, make_walker, to_frame
from tests.synthetic_video import disturbances as kinds
from tests.synthetic_video.disturbances import view
from tests.synthetic_video.scene import apply_disturbances

GENERATED_COUNT = 96
ONSET_COUNT = 96
ONSET_CLIP_SECONDS = 4.5
OBJECT_LIKE_KINDS = (8, 10, 13, 16, 19, 8, 10, 13, 16, 11, 12, 9)  # indices for `make_disturbances`
OVERLAYS_PER_SCENE = 4
CLIP_SECONDS = 22.0
EXCERPT_SECONDS = 12.0
MAX_EXCERPT_COUNT = 6
ORIGINAL_WEIGHT = 2.0
REPEATED_WEIGHT = 0.6
FIRST_SEED = 1000  # above the tests' seeds


def make_disturbances(rng: np.random.Generator, index: int) -> list:
    """One kind of disturbance, chosen by `index`, with random parameters and onset."""
    seed = int(rng.integers(FIRST_SEED, 10**6))
    onset = float(rng.choice([-9.0, rng.uniform(3, 9), rng.uniform(3, 9)]))
    late_onset = rng.uniform(3, 9)

    def vary(value: float) -> float:
        return value * 2 ** rng.uniform(-0.7, 0.7)

    def pick_position() -> tuple[float, float]:
        return tuple(rng.uniform(0.2, 0.8, 2))

    night = [kinds.LightSwitch(ambient=vary(0.25), power=0)] if rng.random() < 0.6 else []
    left, top = rng.uniform(0.1, 0.6, 2)
    choices = [
        [kinds.LightSwitch(late_onset, late_onset + 4, ambient=vary(0.25))],
        [kinds.LightSwitch(late_onset, late_onset + 4, ambient=vary(0.35), centre=pick_position(), radius=vary(0.3))],
        [kinds.Infrared(late_onset - 2, late_onset + 4, seed)],
        [kinds.ExposureHunt(onset, seed=seed, stops=vary(0.6))],
        [kinds.Clouds(onset, seed=seed, shade=vary(0.4), softness=vary(0.8))],
        [kinds.Dusk(late_onset - 2), kinds.NightNoise(onset, seed=seed, spread=vary(5), ramp=8)],
        [kinds.Headlights(late_onset, seconds=vary(3.5), power=vary(1.2), leftwards=bool(seed % 2))],
        [*night, kinds.Rain(onset, seed=seed, streak_count=round(vary(60)), opacity=vary(0.5))],
        [*night, kinds.Snow(onset, seed=seed, flake_count=round(vary(70)), speed=vary(0.35), size=vary(0.01))],
        [*night, kinds.Insects(onset, seed=seed, count=1 + seed % 3, size=vary(0.035), frequency=vary(0.8))],
        [*night, kinds.Cobweb(seed=seed, hub=pick_position(), sway=vary(0.02))],
        [kinds.Tree(seed=seed, centre=pick_position(), sway=vary(0.012))],
        [kinds.Water(seed=seed, contrast=vary(18))],
        [kinds.Screen(seed=seed, area=(left, top, left + vary(0.17), top + vary(0.2)))],
        [*night, kinds.NightNoise(onset, seed=seed, spread=vary(8))],
        [kinds.Shake(onset, seed=seed, amplitude=vary(0.008))],
        [kinds.Timestamp(height=vary(0.045))],
        [view.Autofocus(late_onset, late_onset + 3.2, blur=vary(0.012))],
        [view.Pan(late_onset - 2, right=vary(0.2) * rng.choice([-1, 1]), seconds=vary(1.5))],
        [view.BlinkingLight(onset, centre=pick_position(), radius=vary(0.025), period=vary(0.8))],
        [view.Gusts(seed=seed, centre=pick_position(), sway=vary(0.01))],
        [kinds.Tree(seed=seed), kinds.Water(seed=seed), kinds.Rain(-9, seed=seed), kinds.NightNoise(-9, spread=5)],
        [kinds.Knock(late_onset - 2, right=rng.uniform(-0.25, 0.25), degrees=rng.uniform(-5, 5))],
        [*night, kinds.Insects(late_onset, seed=seed, count=2, size=vary(0.06), frequency=vary(1))],
    ]
    return choices[index % len(choices)]


def make_object(rng: np.random.Generator, entry_time: float) -> MovingObject:
    height = float(np.exp(rng.uniform(np.log(0.08), np.log(0.9))))
    is_car = rng.random() < 0.25
    speed = height * np.exp(rng.uniform(np.log(0.3), np.log(2.5)))  # frame widths per second
    return make_walker(
        entry_time,
        seconds=max(1 / speed, 1.2),
        y=rng.uniform(0.45, 0.7),
        leftwards=rng.random() < 0.5,
        height=height * (0.6 if is_car else 1),
        shape="car" if is_car else "person",
        contrast=rng.choice([1.0, 1.0, 0.6, 0.35]),
        seed=int(rng.integers(FIRST_SEED, 10**6)),
    )


def cache_scene(name: str, scene: Scene) -> Clip:
    planes_path, times = cache_frames(repr(scene), scene.frames)
    visits = tuple((each.entry_time, min(each.exit_time, scene.seconds)) for each in scene.objects)
    return Clip(name, "generated", name, planes_path, np.arange(len(times)), times, scene.seconds, visits)


def make_generated_clip(index: int) -> Clip:
    rng = np.random.default_rng([FIRST_SEED, index])
    moving_object = make_object(rng, rng.uniform(15, 17))
    scene = Scene(CLIP_SECONDS, [moving_object], make_disturbances(rng, index), seed=FIRST_SEED + index)
    return cache_scene(f"generated {index}", scene)


def make_onset_clip(index: int) -> Clip:
    """Return a short empty scene with one of the disturbances that most resemble an object when they begin."""
    rng = np.random.default_rng([FIRST_SEED, 1, index])
    disturbances = make_disturbances(rng, OBJECT_LIKE_KINDS[index % len(OBJECT_LIKE_KINDS)])
    onset = disturbances[-1].start
    scene = Scene(max(onset, 0) + ONSET_CLIP_SECONDS, (), disturbances, seed=2 * FIRST_SEED + index)
    return cache_scene(f"onset {index}", scene)


def overlay_disturbance(clip: Clip, rng: np.random.Generator) -> Clip:
    """Lay a random disturbance over an excerpt of `clip`."""
    excerpt = subsample_clip(
        trim_clip(clip, start := rng.uniform(0, clip.duration - CLIP_SECONDS), start + CLIP_SECONDS), 10
    )
    disturbances = make_disturbances(rng, int(rng.integers(1000)))

    def make_frames() -> Iterator[Frame]:
        for frame in excerpt.read_frames():
            image = planes_to_bgr(np.stack([frame.image.y, frame.image.cb, frame.image.cr]))
            yield to_frame(apply_disturbances(image, frame.stream_time, disturbances), frame.stream_time)

    planes_path, times = cache_frames(f"{clip.planes_path} {start} {disturbances}", make_frames)
    name = f"{clip.name} {type(disturbances[-1]).__name__} {start:.0f}"
    return replace(excerpt, name=name, planes_path=planes_path, frame_indices=np.arange(len(times)), variant="overlay")


def zoom_clip(clip: Clip, rng: np.random.Generator) -> Clip:
    """Enlarge a random part, and so its clutter. The visits may fall outside it, and are not scored."""
    left, top = rng.uniform(0, 0.4, 2)

    def zoom_planes(planes: np.ndarray) -> np.ndarray:
        _, height, width = planes.shape
        part = planes[:, int(top * height) : int((top + 0.6) * height), int(left * width) : int((left + 0.6) * width)]
        return np.stack([cv2.resize(plane, (width, height)) for plane in part])

    return replace(clip, transform=zoom_planes, visits=(), unscored=clip.visits + clip.unscored, variant="zoomed")


def make_infrared_clip(clip: Clip, gain: float) -> Clip:
    """Remove the colour and scale the contrast. A negative `gain` makes dark objects bright, as infrared light does."""

    def convert_planes(planes: np.ndarray) -> np.ndarray:
        converted = np.full_like(planes, 128)
        converted[0] = cv2.convertScaleAbs(planes[0], alpha=gain, beta=110 - 128 * gain)
        return converted

    return replace(clip, transform=convert_planes, variant=f"infrared {gain}")


def is_repeated(clip: Clip) -> bool:
    """These scenes lay many simulated disturbances over the same two recordings."""
    return clip.name.startswith(("lawn_", "room_"))


def make_scene_variants(clip: Clip) -> Iterator[Clip]:
    if is_repeated(clip):
        clip = replace(clip, weight=REPEATED_WEIGHT)
    rng = np.random.default_rng(zlib.crc32(f"{clip.group}/{clip.name}".encode()))
    backwards = replace(reverse_clip(clip), variant="reversed")
    yield replace(clip, weight=ORIGINAL_WEIGHT * clip.weight)
    for fps in (0.5, 1, 2):
        if fps < 0.7 * len(clip.times) / clip.duration:
            yield replace(subsample_clip(clip, fps), variant=f"{fps} fps")
            yield replace(subsample_clip(backwards, fps), variant=f"reversed {fps} fps")
    if not is_repeated(clip):
        yield backwards
        starts = rng.permutation(np.arange(1, clip.duration - 4, EXCERPT_SECONDS / 2))[:MAX_EXCERPT_COUNT].tolist()
        starts += [
            start + 2 for start, end in clip.visits[:MAX_EXCERPT_COUNT] if end - start > 5
        ]  # the object is in view
        for start in starts:
            excerpt = replace(trim_clip(clip, start, start + EXCERPT_SECONDS), variant=f"from {start:.0f} s")
            yield excerpt
            yield replace(subsample_clip(excerpt, 1), variant=f"{excerpt.variant} at 1 fps")
    if clip.group == "real":
        yield replace(subsample_clip(reencode_clip(clip, 2.0, LOW_BITS_PER_PIXEL), 5), variant="low bit rate")
    if not is_repeated(clip) and clip.group in ("real", "events") and len(clip.times) > 3 * clip.duration:
        yield replace(subsample_clip(reencode_clip(clip, 1.0), 5), variant="frequent keyframes")
    if clip.group == "real":
        yield subsample_clip(make_infrared_clip(clip, 0.6), 5)
        yield subsample_clip(make_infrared_clip(backwards, -0.8), 5)
        yield subsample_clip(make_infrared_clip(clip, -0.7), 1)
        yield subsample_clip(zoom_clip(clip, rng), 5)


def make_training_clips(scenes: list[Clip]) -> list[Clip]:
    clips = [variant for scene in scenes for variant in make_scene_variants(scene)]
    synthetic = [make_generated_clip(index) for index in range(GENERATED_COUNT)]
    for scene in scenes:
        has_empty_time = sum(end - start for start, end in scene.visits + scene.unscored) < 0.7 * scene.duration
        if has_empty_time and scene.duration > CLIP_SECONDS and not is_repeated(scene):
            rng = np.random.default_rng(zlib.crc32(scene.name.encode()))
            synthetic += [overlay_disturbance(scene, rng) for _ in range(OVERLAYS_PER_SCENE)]
    slow = [
        replace(subsample_clip(clip, 1 + index % 3), variant=f"{1 + index % 3} fps")
        for index, clip in enumerate(synthetic)
    ]
    return clips + synthetic + slow + [make_onset_clip(index) for index in range(ONSET_COUNT)]
