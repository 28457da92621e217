"""The clips that `bench` times. Each starts and ends on the empty scene, so they concatenate in any order."""

from pathlib import Path
from typing import NamedTuple

import av

from edgegmm.capture.video_writer import VideoWriter, build_camera_options
from edgegmm.cli.synthetic.street import StreetScene

KEYFRAME_SECONDS = 2
QUIET_SECONDS = KEYFRAME_SECONDS
BUSY_SECONDS = 2 * KEYFRAME_SECONDS


class StreamFormat(NamedTuple):
    width: int
    height: int
    fps: int
    bit_rate: int


STREAM_FORMATS = (
    StreamFormat(640, 360, 15, 512_000),
    StreamFormat(1280, 720, 15, 1_500_000),
    StreamFormat(1920, 1080, 25, 4_000_000),
)


def write_clips(stream: StreamFormat, output_directory: Path) -> tuple[Path, Path]:
    """Write a clip of the empty street and one that a pedestrian and a car cross, and return their paths."""
    scene = StreetScene(stream.width, stream.height)
    quiet_path, busy_path = (
        output_directory / f"{stream.width}x{stream.height}-{name}.mp4" for name in ("quiet", "busy")
    )
    for path, seconds in (quiet_path, QUIET_SECONDS), (busy_path, BUSY_SECONDS):
        frame_count = seconds * stream.fps
        with VideoWriter(path, stream.fps, build_camera_options(stream.fps, stream.bit_rate)) as writer:
            for index in range(frame_count):
                progress = index / frame_count if path == busy_path else 0
                writer.write(scene.render_state(walker_progress=progress, car_progress=progress), index / stream.fps)
    return quiet_path, busy_path


def repeat_clip(quiet_path: Path, count: int) -> Path:
    """Write the quiet clip `count` times over, without encoding it again, and return the new path."""
    path = quiet_path.with_stem(f"{quiet_path.stem}-repeated")
    with av.open(quiet_path) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index in range(count):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.pts is not None and packet.time_base:
                    packet.pts = packet.dts = packet.pts + round(index * QUIET_SECONDS / packet.time_base)
                    packet.stream = stream
                    target.mux(packet)
    return path
