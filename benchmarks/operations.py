"""Everything else that a user waits for, through the interface that they call, on a small and a large input."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import operations_live, operations_offline
from benchmarks.clips import MAIN_STREAM, SUBSTREAM, add_video_argument, write_clip
from benchmarks.measurement import print_machine

PARTS = {
    "commands": operations_offline.measure_commands,
    "compile": operations_offline.measure_first_compile,
    "methods": operations_offline.measure_methods,
    "replay": operations_offline.measure_replay,
    "thumbnails": operations_offline.measure_thumbnails,
    "crowds": operations_offline.measure_crowds,
    "reload": operations_live.measure_reload,
    "page": operations_live.measure_page,
}


class Inputs:
    """Clips are encoded when a part first asks for them."""

    def __init__(self, directory, arguments):
        self.directory = Path(directory)
        self.seconds = arguments.seconds
        self.streams = [SUBSTREAM] if arguments.small else [SUBSTREAM, MAIN_STREAM]
        self._video = arguments.video
        self._clips = {}

    def get_clip(self, stream):
        if stream not in self._clips:
            self._clips[stream] = write_clip(self.directory, stream, self._video, self.seconds)
        return self._clips[stream]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_video_argument(parser)
    parser.add_argument("--seconds", type=float, default=60, help="length of generated footage (default: 60)")
    parser.add_argument("--small", action="store_true", help="leave out 1080p")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as directory:
        inputs = Inputs(directory, arguments)
        for part in arguments.only:
            PARTS[part](inputs)


if __name__ == "__main__":
    main()
