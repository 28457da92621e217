import os

import av
import numpy as np
import pytest

from edgegmm.capture.video_writer import VideoWriter
from edgegmm.errors import UserError


def test_video_writer_accepts_odd_sizes_and_uneven_times(tmp_path):
    with VideoWriter(tmp_path / "out.mp4", 10, {"preset": "ultrafast"}) as writer:
        for seconds, shape in (0, (61, 81)), (0.01, (61, 81)), (0.01, (120, 160)), (3, (30, 30)):
            writer.write(np.zeros((*shape, 3), np.uint8), seconds)
    with av.open(str(tmp_path / "out.mp4")) as written:
        frames = [(round(each.time, 3), each.width, each.height) for each in written.decode(video=0)]
    assert frames == [(0, 82, 62), (0.01, 82, 62), (0.01, 82, 62), (3, 82, 62)]


def test_video_writer_reports_a_broken_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    with (
        os.fdopen(write_end, "wb", buffering=0) as pipe,
        pytest.raises(UserError, match="video pipe"),
        VideoWriter(pipe, 10, {"tune": "zerolatency"}) as writer,
    ):
        for index in range(20):
            writer.write(np.zeros((60, 80, 3), np.uint8), index / 10)
