"""Expands the paths given to `replay` into recordings."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgegmm.capture.image_directory import IMAGE_SUFFIXES, get_natural_sort_key

VIDEO_SUFFIXES = {
    ".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg",
    ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv", ".y4m",
}  # fmt: skip
MIN_IMAGES_PER_VIDEO = 10  # with more, a directory is a sequence of images, and its videos were made from them


def find_recordings(paths: Sequence[Path], clip_directory: Path | None) -> list[Path]:
    """Return each file once, in order. A directory with no video is kept: it is read as images, or reported."""
    recordings: dict[str, Path] = {}
    for path in paths:
        for recording in _expand_path(path, clip_directory):
            recordings.setdefault(os.path.realpath(recording), recording)
    return list(recordings.values())


def _expand_path(path: Path, clip_directory: Path | None) -> list[Path]:
    try:
        entries = sorted(path.iterdir(), key=get_natural_sort_key)
    except OSError:  # a file, or a directory that reading will report
        return [path]
    entries = [entry for entry in entries if not entry.name.startswith(".")]
    videos = list(_find_videos(entries, os.path.realpath(clip_directory) if clip_directory else None))
    image_count = sum(entry.suffix.lower() in IMAGE_SUFFIXES for entry in entries)
    return videos if videos and image_count <= MIN_IMAGES_PER_VIDEO * len(videos) else [path]


def _find_videos(entries: Sequence[Path], excluded_directory: str | None) -> Iterator[Path]:
    """Recurse, but not into links. An unreadable directory is yielded, so that it is reported."""
    for entry in entries:
        if entry.name.startswith((".", "lost+found")):
            continue
        if not entry.is_dir():
            if entry.suffix.lower() in VIDEO_SUFFIXES and not entry.is_fifo():
                yield entry
        elif not entry.is_symlink() and os.path.realpath(entry) != excluded_directory:
            try:
                children = sorted(entry.iterdir(), key=get_natural_sort_key)
            except OSError:
                yield entry
            else:
                yield from _find_videos(children, excluded_directory)
