"""Rejoins H.264 keyframes that arrive as one packet for each slice.

GStreamer's RTP payloader can repeat the SPS and PPS before every slice of a keyframe. FFmpeg's parser takes each SPS
for the start of a frame, and so no packet holds a whole keyframe.
"""

from collections.abc import Iterator

import av

IDR_SLICE_HEADERS = tuple(b"\0\0\1" + bytes([reference_priority << 5 | 5]) for reference_priority in (1, 2, 3))


def join_split_keyframes(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Yield Annex B `packets`. Only after a split keyframe has been seen is each keyframe delayed by one packet."""
    has_split_keyframes = previous_was_keyframe = False
    keyframe: av.Packet | None = None
    for packet in packets:
        slices = _find_remaining_slices(packet) if previous_was_keyframe and packet.is_keyframe else None
        previous_was_keyframe = packet.is_keyframe
        # After a sequence gap, the first slice may instead have been lost.
        has_split_keyframes |= bool(slices) and not packet.is_corrupt
        if slices and has_split_keyframes:
            if keyframe is not None:  # otherwise its first slice has already been yielded
                keyframe = _append_slices(keyframe, packet, slices)
            continue
        if keyframe is not None:
            yield keyframe
            keyframe = None
        if has_split_keyframes and packet.is_keyframe:
            keyframe = packet
        else:
            yield packet


def _find_remaining_slices(packet: av.Packet) -> bytes | None:
    """Return the data from the first IDR slice on, or None if there is none or it starts a frame."""
    data = bytes(packet)
    offset = min((offset for header in IDR_SLICE_HEADERS if (offset := data.find(header)) >= 0), default=len(data))
    slices = data[offset:]
    # The slice header starts with first_mb_in_slice, whose Exp-Golomb code for 0 is a single 1 bit.
    return slices if len(slices) > 4 and slices[4] < 0x80 else None


def _append_slices(keyframe: av.Packet, packet: av.Packet, slices: bytes) -> av.Packet:
    joined = av.Packet(keyframe.size + len(slices))  # allocated by FFmpeg, with the padding that its decoder needs
    joined.update(bytes(keyframe) + slices)
    joined.time_base = packet.time_base
    joined.pts = packet.pts
    joined.dts = packet.dts
    joined.is_keyframe = True
    joined.is_corrupt = keyframe.is_corrupt or packet.is_corrupt
    return joined
