"""Derives `tamper` from scene changes, and gives each change that opens a state its closing message."""

import math
from collections.abc import Iterable

from edgegmm.records import SceneChange, SceneKind

CLOSING_KINDS: dict[SceneKind, SceneKind] = {"covered": "uncovered", "frozen": "unfrozen"}
MOVED_TAMPER_SECONDS = 60.0


class SceneStates:
    def __init__(self) -> None:
        self._pending_kinds: set[SceneKind] = set()  # closing messages that are still to come
        self._moved_deadline = -math.inf

    def is_tampered(self, stream_time: float) -> bool:
        return bool(self._pending_kinds) or stream_time < self._moved_deadline

    def record_changes(self, changes: Iterable[SceneChange]) -> None:
        for change in changes:
            self._pending_kinds.discard(change.kind)
            if change.kind in CLOSING_KINDS:
                self._pending_kinds.add(CLOSING_KINDS[change.kind])
            elif change.kind == "moved":
                self._moved_deadline = change.stream_time + MOVED_TAMPER_SECONDS

    def close_states(
        self, stream_time: float, wall_time: float, kinds: Iterable[SceneKind] = tuple(CLOSING_KINDS.values())
    ) -> tuple[SceneChange, ...]:
        """Return the pending closing messages among `kinds`. Call it when the detector's state is discarded."""
        changes = tuple(SceneChange(kind, stream_time, wall_time) for kind in kinds if kind in self._pending_kinds)
        self.record_changes(changes)
        return changes
