import threading

import pytest

from tests.synthetic_video import Scene, make_walker


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Three seconds at 20 fps with a keyframe every half second, in which no two frames are alike."""
    directory, scene = tmp_path_factory.mktemp("clips"), Scene(3, [make_walker(-0.5)], fps=20)
    return {
        codec: scene.write(directory / f"{codec}.mp4", codec=codec, keyframe_seconds=0.5) for codec in ("h264", "h265")
    }


@pytest.fixture
def clip(clips):
    return clips["h264"]


@pytest.fixture
def clock_set_back(monkeypatch):
    """As some builds of Python behave when the wall clock steps back: a wait for an Event doesn't time out."""
    wait = threading.Event.wait
    monkeypatch.setattr(threading.Event, "wait", lambda event, timeout=None: wait(event))
