"""Missed visits and false alarms on a directory of labelled scenes, as recorded and in variants of each."""

import argparse
from functools import partial
from itertools import groupby
from pathlib import Path

from benchmarks.evaluation.clips import load_clips, make_variants
from benchmarks.evaluation.playback import play_clip, run_in_parallel
from benchmarks.evaluation.scoring import HEADER, format_row, merge_scores, score_events


def main() -> None:
    variants = make_variants()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="each holds scenes, at any depth")
    parser.add_argument("--variant", action="append", choices=variants, help="default: all of them")
    parser.add_argument("--sensitivity", type=int, default=50)
    parser.add_argument("--details", action="store_true", help="also list each scene with a miss or a false alarm")
    arguments = parser.parse_args()
    scenes = [clip for directory in arguments.directories for clip in load_clips(directory)]
    details = []
    print(HEADER)
    for group, members in groupby(scenes, lambda clip: clip.group):
        originals = list(members)
        for variant in arguments.variant or variants:
            clips = list(map(variants[variant], originals))
            all_events = run_in_parallel(
                [partial(play_clip, clip, sensitivity=arguments.sensitivity) for clip in clips]
            )
            scores = list(map(score_events, all_events, clips, strict=True))
            print(format_row(f"{group}, {variant}", merge_scores(scores)), flush=True)
            for clip, score in zip(clips, scores, strict=True):
                details += [f"- {clip.name}, {variant}: missed the visit at {time:.1f} s" for time in score.missed]
                details += [f"- {clip.name}, {variant}: false alarm at {time:.1f} s" for time in score.false_alarms]
    if arguments.details:
        print("", *details, sep="\n")


if __name__ == "__main__":
    main()
