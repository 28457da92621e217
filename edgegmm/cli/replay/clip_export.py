"""The files of `replay --clips`: a clip and an image for each event."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgegmm.recording.file_clips import ClipRange, Recording, cut_clips
from edgegmm.records import Event, Frame, FrameResult
from edgegmm.settings.schema.camera import ClipSettings

MAX_STEM_BYTES = 200


def assign_stems(recordings: Sequence[Path]) -> dict[Path, str]:
    """Return a distinct start of file names for each recording: its path below the directory common to all."""
    absolute_paths = [path.resolve() for path in recordings]
    root = os.path.commonpath([path.parent for path in absolute_paths])
    stems: dict[Path, str] = {}
    used_stems = set()
    for recording, path in zip(recordings, absolute_paths, strict=True):
        name = "_".join([*path.parent.relative_to(root).parts, path.stem])
        stem = base = os.fsencode(name)[-MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".")
        number = 1
        while stem.casefold() in used_stems:
            number += 1
            stem = f"{base}~{number}"
        used_stems.add(stem.casefold())
        stems[recording] = stem
    return stems


class ClipExporter:
    """Names an event's files after the offset of its start in the recording."""

    def __init__(self, recording: Recording, directory: Path, stem: str) -> None:
        self._recording = recording
        self._directory = directory
        self._stem = stem
        self._pre_seconds = (recording.settings.clips or ClipSettings()).pre_seconds
        self._jpegs: dict[str, bytes] = {}  # by event id
        self._clips: list[ClipRange] = []
        self._rotation = 0

    def record_result(self, frame: Frame | None, result: FrameResult) -> FrameResult:
        """Write the image of each event that ends, and return `result` with `clip` set in those messages."""
        if frame:
            self._rotation = frame.image.rotation
        for thumbnail in filter(None, (result.previous_event_thumbnail, result.thumbnail)):
            self._jpegs[thumbnail.event_id] = thumbnail.jpeg
        return replace(result, events=tuple(map(self._record_event, result.events))) if result.events else result

    def write_clips(self) -> None:
        cut_clips(self._recording, self._clips)

    def _record_event(self, event: Event) -> Event:
        if event.event_type != "end":
            return event
        start_time = max(event.stream_time - event.duration, 0.0)
        minutes, milliseconds = divmod(round(start_time * 1000), 60_000)
        name = f"{self._stem}-{minutes // 60:02}h{minutes % 60:02}m{milliseconds / 1000:06.3f}s"
        if jpeg := self._jpegs.pop(event.id, None):
            (self._directory / f"{name}.jpg").write_bytes(jpeg)
        path = self._directory / f"{name}.mp4"
        self._clips.append(ClipRange(path, max(start_time - self._pre_seconds, 0.0), event.stream_time, self._rotation))
        return replace(event, clip=path.name)
