"""The parts of `benchmarks.methods` that each test one claim."""

import time
import tracemalloc

import cv2
import numpy as np

from benchmarks.clips import read_video
from benchmarks.measurement import print_table
from edgegmm.background.em.initializer import EmInitializer
from edgegmm.imaging.colour import bgr_to_planes
from edgegmm.settings.schema.model import AdaptiveModel, StaufferGrimsonModel
from tests.background.published.cases import METHODS, run_mixture
from tests.background.published.claims import measure_flicker_foreground, measure_ghost, measure_slow_object_recall

EM_SIZE = (320, 180)
COMPARED = METHODS | {"stauffer_grimson, rate_rule: weight": StaufferGrimsonModel(rate_rule="weight")}
# In WavingTrees: frames with nobody in view, the frame in Huang's figure, and a model-labelled box round its man.
EMPTY_FRAMES = slice(200, 240)
FIGURE_FRAME = 247
PERSON_BOX = np.s_[12:, 52:150]


def measure_batch_em_cost(fps, images):
    """Return the fit's CPU seconds, the peak megabytes of sampling and fitting, and the frame count."""
    tracemalloc.start()
    initializer = EmInitializer(AdaptiveModel())
    for image in images:
        if initializer.add_frame(bgr_to_planes(cv2.resize(image, EM_SIZE, interpolation=cv2.INTER_AREA)), 1 / fps):
            break
    start_time = time.process_time()
    initializer.fit()
    cost = time.process_time() - start_time, tracemalloc.get_traced_memory()[1] / 1e6, initializer.frame_count
    tracemalloc.stop()
    return cost


def measure_batch_em_rows(scenes):
    noise = np.random.default_rng(0).integers(0, 256, (80, *EM_SIZE[::-1], 3), np.uint8)
    costs = {
        "slowest scene": max(measure_batch_em_cost(fps, (image for image, _ in samples)) for fps, samples in scenes),
        "pure noise": measure_batch_em_cost(25, noise),
    }
    for name, (seconds, megabytes, frames) in costs.items():
        yield (
            f"Batch EM at 320x180, 4 components, {name}",
            f"{seconds:.2f} s and {megabytes:.0f} MB for {frames} frames",
        )


def print_generated():
    def format_row(name, settings):
        ghosts = (
            measure_ghost(settings.model_copy(update={"initialise": initialization}))
            for initialization in ("first_frame", "em")
        )
        flickers = (f"{measure_flicker_foreground(settings, frames, frames):.0%}" for frames in (1, 2))
        return name, *flickers, f"{measure_slow_object_recall(settings):.0%}", *(f"{a:.0%}, {b:.0%}" for a, b in ghosts)

    heading = ["Flicker marked, 1 frame", "2 frames", "Slow car found", "Ghost in mask, background", "With an EM start"]
    print_table("Generated footage", ["Method", *heading], (format_row(*item) for item in COMPARED.items()))


def print_trees(video):
    images = list(read_video(video)[1])

    def format_row(name, settings):
        foreground = run_mixture(settings, (bgr_to_planes(image, settings.colour_space) for image in images))[1] > 0
        outside_box = np.ones_like(foreground[FIGURE_FRAME])
        outside_box[PERSON_BOX] = False
        return name, f"{foreground[FIGURE_FRAME][outside_box].mean():.2%}", f"{foreground[EMPTY_FRAMES].mean():.2%}"

    heading = ["Method", "Marked around the man, frame 247", "Marked in frames 200 to 239"]
    print_table("Waving trees", heading, (format_row(*item) for item in COMPARED.items()))
