"""Each method's bare step beside OpenCV's MOG2 and KNN, and the claims of the methods' sources."""

import argparse
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import geometric_mean, mean

import cv2
import numpy as np

import edgegmm
from benchmarks import method_claims
from benchmarks.clips import StreamFormat, make_busy_scene, read_video
from benchmarks.measurement import print_machine, print_table

BASELINE = "`stauffer_grimson`"
HUANG = "`huang`"
MOG2 = "OpenCV MOG2"
METHODS = {
    "`adaptive`": {},
    BASELINE: {"algorithm": "stauffer_grimson"},
    "`stauffer_grimson`, `rate_rule: weight`": {"algorithm": "stauffer_grimson", "rate_rule": "weight"},
    "`stauffer_grimson`, `initialise: em`": {"algorithm": "stauffer_grimson", "initialise": "em"},
    "`weight_mean`": {"algorithm": "weight_mean"},
    HUANG: {"algorithm": "huang"},
    "`huang`, `expiry_frames: 0`": {"algorithm": "huang", "expiry_frames": 0},
    "`huang`, `initialise: em`": {"algorithm": "huang", "initialise": "em"},
    "`online_em`, soft": {"algorithm": "online_em", "assignment": "soft"},
    "`online_em`, hard": {"algorithm": "online_em", "assignment": "hard"},
}
BATCH_FRAMES = 25  # consecutive frames per method: all see the same machine load, and each keeps a warm cache


def make_subtractors(fps):
    return {name: edgegmm.BackgroundSubtractor(fps=fps, clean=False, **keys) for name, keys in METHODS.items()} | {
        MOG2: cv2.createBackgroundSubtractorMOG2(detectShadows=False),
        "OpenCV KNN": cv2.createBackgroundSubtractorKNN(detectShadows=False),
    }


def read_scene(directory):
    """Return the frame rate and an iterator of (image, labels or None)."""
    fps, images = read_video(directory / "video.mp4")
    with np.load(directory / "truth.npz") as stored:
        truth = dict(zip(stored["frames"].tolist(), stored["labels"], strict=True))
    return fps, ((image, truth.get(index)) for index, image in enumerate(images))


def generate_scene():
    scene = make_busy_scene(StreamFormat((320, 240), 25), seconds=24)
    return scene.fps, (
        (sample.image, np.where(sample.truth == 255, sample.truth, 0)) for sample in scene.render_samples()
    )


def count_pixel_outcomes(mask, labels):
    detected = mask == 255
    is_foreground = labels == 255
    is_background = labels <= 50
    # Pixels that a flood fill from the border does not reach are enclosed by foreground.
    flooded = np.pad(detected.view(np.uint8), 1)
    cv2.floodFill(flooded, None, (0, 0), 1)
    return {
        "hit": np.count_nonzero(detected & is_foreground),
        "missed": np.count_nonzero(~detected & is_foreground),
        "false": np.count_nonzero(detected & is_background),
        "enclosed": np.count_nonzero(is_foreground & (flooded[1:-1, 1:-1] == 0)),
        "pixels": mask.size,
    }


def measure_scene(fps, samples):
    """Apply every method to every frame. Only the labelled frames are scored and timed."""
    models = make_subtractors(fps)
    totals = {name: Counter() for name in models}
    while batch := list(islice(samples, BATCH_FRAMES)):
        for name, model in models.items():
            masks = []
            for image, labels in batch:
                start_time = time.process_time_ns()
                masks.append(model.apply(image))
                totals[name]["ns"] += (time.process_time_ns() - start_time) * (labels is not None)
            for mask, (_, labels) in zip(masks, batch, strict=True):
                if labels is not None:
                    totals[name].update(count_pixel_outcomes(mask, labels))
            if name in METHODS:
                totals[name].update(components=float(model.components().mean()), batches=1)
    return totals


def compile_all():
    for model in make_subtractors(fps=1).values():
        for _ in range(8):  # enough frames for EM initialization
            model.apply(np.zeros((16, 16, 3), np.uint8))


def get_nanoseconds_per_pixel(scenes, name):
    return np.array([scene[name]["ns"] / scene[name]["pixels"] for scene in scenes])


def format_row(scenes, name):
    totals = [scene[name] for scene in scenes]
    speedups = get_nanoseconds_per_pixel(scenes, MOG2) / get_nanoseconds_per_pixel(scenes, name)
    f_scores = (2 * total["hit"] / max(2 * total["hit"] + total["missed"] + total["false"], 1) for total in totals)

    def compute_object_fraction(key):
        return mean(total[key] / max(total["hit"] + total["missed"], 1) for total in totals)

    return (
        name,
        f"{mean(f_scores):.3f}",
        *(f"{compute_object_fraction(key):.1%}" for key in ("missed", "enclosed")),
        f"{mean(total['components'] / total['batches'] for total in totals):.2f}" if name in METHODS else "",
        f"{geometric_mean(get_nanoseconds_per_pixel(scenes, name)):.2f}",
        f"{geometric_mean(speedups):.1f}x ({speedups.min():.1f}x)",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenes", nargs="*", type=Path, help="directories of video.mp4 and truth.npz (default: generated)"
    )
    parser.add_argument("--trees", type=Path, help="a video of Wallflower's WavingTrees, for Huang's claim about it")
    arguments = parser.parse_args()
    for directory in arguments.scenes:
        if not all((directory / name).is_file() for name in ("video.mp4", "truth.npz")):
            parser.error(f"{directory} must hold video.mp4 and truth.npz")

    def load_scenes():
        return map(read_scene, arguments.scenes) if arguments.scenes else [generate_scene()]

    print_machine()
    cv2.setNumThreads(1)
    compile_all()
    scenes = [measure_scene(*scene) for scene in load_scenes()]
    heading = ["Method", "F", "Missed", "In holes", "Components", "ns a pixel", "Against MOG2 (worst scene)"]
    print_table(f"Bare step, mean of {len(scenes)} scenes", heading, (format_row(scenes, name) for name in scenes[0]))

    speedups = get_nanoseconds_per_pixel(scenes, BASELINE) / get_nanoseconds_per_pixel(scenes, HUANG)
    huang = f"{geometric_mean(speedups):.2f}x as fast; {speedups.min():.2f}x to {speedups.max():.2f}x by scene"
    timed = [("`huang` against `stauffer_grimson`", huang), *method_claims.measure_batch_em_rows(load_scenes())]
    print_table("Timed claims", ["Measure", "Result"], timed)
    method_claims.print_generated()
    if arguments.trees:
        method_claims.print_trees(arguments.trees)


if __name__ == "__main__":
    main()
