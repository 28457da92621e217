"""Fits edgegmm/tracking/confirmation_model.json to a directory of labelled scenes and to generated ones.

The score decides which tracks are kept out of the background, which changes their features. So each round records
the tracks under the previous round's model, and fits the next to them.
"""

import argparse
import json
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.evaluation.augmentation import make_training_clips
from benchmarks.evaluation.clips import Clip, load_clips, make_variants
from benchmarks.evaluation.fitting import FitOptions, Recording, fit_parameters, make_null_parameters, record_clip
from benchmarks.evaluation.playback import play_clip, run_in_parallel
from benchmarks.evaluation.scoring import HEADER, format_row, merge_scores, score_events
from edgegmm.tracking.confirmation import MODEL_FILE, ConfirmationParameters, load_parameters
from edgegmm.tracking.features import Features

VALIDATION_VARIANTS = ("original", "reversed", "1 fps")


def record_clips(clips: list[Clip], parameters: ConfirmationParameters) -> list[Recording]:
    results = run_in_parallel([partial(record_clip, clip, parameters) for clip in clips])
    return [Recording(clip, *result) for clip, result in zip(clips, results, strict=True)]


def format_model(parameters: ConfirmationParameters) -> str:
    """Return JSON with one feature on each line."""
    terms = (
        f'    "{name}": {json.dumps({"range": bounds.round(3).tolist(), "scores": scores.round(3).tolist()})}'
        for name, bounds, scores in zip(Features._fields, parameters.ranges, parameters.scores, strict=True)
    )
    return f'{{\n  "bias": {parameters.bias:.3f},\n  "features": {{\n{",\n".join(terms)}\n  }}\n}}\n'


def print_cross_validation(scenes: list[Clip], recordings: list[Recording]) -> None:
    """Score each source's scenes through the pipeline, with a model that was fitted without any of them."""
    scenes = [scene for scene in scenes if scene.group != "masks"]  # these have no empty time
    sources = sorted({scene.source for scene in scenes})
    training_sets = ([each for each in recordings if each.clip.source != source] for source in sources)
    models = dict(
        zip(
            sources,
            run_in_parallel([partial(fit_parameters, each, FitOptions()) for each in training_sets]),
            strict=True,
        )
    )
    scores = defaultdict(list)
    for variant in VALIDATION_VARIANTS:
        clips = list(map(make_variants()[variant], scenes))
        all_events = run_in_parallel([partial(play_clip, clip, models[clip.source]) for clip in clips])
        for clip, events in zip(clips, all_events, strict=True):
            scores[f"{clip.group}, {variant}"].append(score_events(events, clip))
    print(f"\nLeaving out each of {len(sources)} sources in turn:\n\n{HEADER}")
    for label in sorted(scores):
        print(format_row(label, merge_scores(scores[label])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the scenes, at any depth")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--resume", action="store_true", help="start from the present model, not from an empty one")
    parser.add_argument("--validate", action="store_true", help="also cross-validate by source")
    arguments = parser.parse_args()
    scenes = load_clips(arguments.directory)
    clips = make_training_clips(scenes)
    parameters = load_parameters() if arguments.resume else make_null_parameters()
    print(HEADER)
    for round_index in range(arguments.rounds):
        recordings = record_clips(clips, parameters)
        print(
            format_row(f"Before round {round_index + 1}", merge_scores(each.score for each in recordings)), flush=True
        )
        parameters = fit_parameters(recordings, FitOptions())
    Path(str(MODEL_FILE)).write_text(format_model(parameters))
    if arguments.validate:
        print_cross_validation(scenes, recordings)


if __name__ == "__main__":
    main()
