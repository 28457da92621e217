"""`edgegmm replay`: analyse recordings, one on each core, and print their results in order."""

import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Never

from tqdm import tqdm

from edgegmm.cli.replay.analysis import ReplayOptions, replay_recording
from edgegmm.cli.replay.inputs import find_recordings
from edgegmm.errors import UserError, describe_os_error
from edgegmm.settings.schema.camera import ThumbnailSettings
lazy from edgegmm.cli.replay.clip_export import assign_stems

log = logging.getLogger(__name__)

BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s of video, {remaining} left"
COUNTER_FORMAT = "{n:.0f} s of video"
SCAN_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} files, {remaining} left"
REFRESH_SECONDS = 0.2


def run_replay(paths: Sequence[Path], options: ReplayOptions) -> bool:
    """Return False if any of several recordings failed. The error of a single recording is raised."""
    recordings = find_recordings(paths, options.clip_directory)
    if options.output and len(recordings) > 1:
        raise UserError(f"--output takes one video, and {len(recordings)} were given", status=2)
    stems = dict.fromkeys(recordings, "")
    if directory := options.clip_directory:
        if any(path.is_dir() and directory.is_dir() and path.samefile(directory) for path in paths):
            raise UserError(f"{directory} is being replayed; give --clips another directory", status=2)
        directory.mkdir(parents=True, exist_ok=True)
        stems = assign_stems(recordings)
        thumbnail = options.settings.thumbnail or ThumbnailSettings()
        options = replace(options, settings=options.settings.model_copy(update={"thumbnail": thumbnail}))
    if len(recordings) > 1:
        return _scan_recordings(stems, replace(options, has_several_files=True))
    console = _DirectConsole()
    try:
        replay_recording(recordings[0], options, console, stems[recordings[0]])
    finally:
        console.close()
    return True


def _print_line(line: str, is_error_stream: bool = False) -> None:
    stream = sys.stderr if is_error_stream else sys.stdout
    tqdm.write(line, stream)
    stream.flush()


class _DirectConsole:
    def __init__(self) -> None:
        self._bar: tqdm[Never] | None = None

    def print_line(self, line: str, is_error_stream: bool = False) -> None:
        _print_line(line, is_error_stream)

    def report_progress(self, position: float, duration: float | None) -> None:
        if self._bar is None:
            bar_format = BAR_FORMAT if duration else COUNTER_FORMAT
            self._bar = tqdm(total=duration or None, bar_format=bar_format, leave=False, disable=None)
        self._bar.update(min(position, duration or position) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _BufferedConsole:
    """Holds a recording's lines until those of the recordings before it have been printed."""

    def __init__(self, cancelled: threading.Event) -> None:
        self.fraction = 0.0
        self._lines = deque[tuple[str, bool]]()
        self._cancelled = cancelled

    def print_line(self, line: str, is_error_stream: bool = False) -> None:
        self._lines.append((line, is_error_stream))

    def report_progress(self, position: float, duration: float | None) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self.fraction = min(position / duration, 1.0) if duration else 0.0

    def flush_lines(self) -> None:
        while self._lines:
            _print_line(*self._lines.popleft())


def _scan_recordings(stems: dict[Path, str], options: ReplayOptions) -> bool:
    """Threads suffice: decoding and the kernels release the GIL."""
    cancelled = threading.Event()
    consoles = {path: _BufferedConsole(cancelled) for path in stems}
    pool = ThreadPoolExecutor(os.process_cpu_count())
    event_count = failure_count = 0
    try:
        futures = [pool.submit(replay_recording, path, options, consoles[path], stems[path]) for path in stems]
        with tqdm(total=len(stems), bar_format=SCAN_BAR_FORMAT, leave=False, disable=None) as bar:
            for number, (path, future) in enumerate(zip(stems, futures, strict=True), 1):
                _print_line(f"[{number}/{len(stems)}] {path}", options.is_json_output)
                while not wait([future], REFRESH_SECONDS).done:
                    consoles[path].flush_lines()
                    bar.update(sum(console.fraction for console in consoles.values()) - bar.n)
                consoles[path].flush_lines()
                consoles[path].fraction = 1.0
                count = _get_event_count(path, future)
                event_count += count or 0
                failure_count += count is None
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
    summary = f"{event_count} event{'s' * (event_count != 1)} in {len(stems)} files"
    _print_line(f"{summary}; {failure_count} failed" if failure_count else summary, options.is_json_output)
    return not failure_count


def _get_event_count(path: Path, future: Future[int]) -> int | None:
    """Print the error and return None if the recording failed."""
    try:
        return future.result()
    except UserError as error:
        _print_line(error.format_message(), is_error_stream=True)
    except OSError as error:
        _print_line(UserError(describe_os_error(error)).format_message(), is_error_stream=True)
    except Exception:
        log.exception("%s could not be analysed", path)
    return None
