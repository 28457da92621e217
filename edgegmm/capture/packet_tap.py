"""The interface through which a decode loop shares its compressed packets."""

from collections.abc import Callable
from typing import Protocol

import av

from edgegmm.capture.sources.connection import Connection


class PacketTap(Protocol):
    """Observes one connection. Its methods are called on the reader thread, and must not block."""

    def add_packet(self, packet: av.Packet, arrival_time: float, /) -> None:
        """Called once for each demuxed packet, in order, whether or not it is decoded."""

    def mark_frame(self, pts: int | None, stream_time: float, /) -> None:
        """Called before the frame with `pts` is delivered for analysis."""


type PacketTapFactory = Callable[[Connection], PacketTap]
