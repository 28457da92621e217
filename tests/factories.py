"""Frames and tracks built directly, for testing the stages after the detector."""

import cv2
import numpy as np

from edgegmm.records import Frame, PlanarImage, Track

EPOCH = 1_800_000_000.0
GREY = PlanarImage(np.full((120, 160), 128, np.uint8), full_range=True)


def make_frame(time, image=GREY, clock_step=0.0):
    return Frame(image, time, EPOCH + time + clock_step)


def make_track(box=(0.4, 0.4, 0.1, 0.2), id=1, moving=True, age=0.0):
    return Track(id, box, box[2] * box[3], (0.1, 0.0), moving, age)


def make_rectangle(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def make_timestamps(start, stop, fps=10):
    return [index / fps for index in range(round(start * fps), round(stop * fps))]


def decode_jpeg(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
