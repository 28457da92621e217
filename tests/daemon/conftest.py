import pytest

from tests.harness.daemon import SMALL, write_motion_clip
from tests.harness.mosquitto import Mosquitto
from tests.synthetic_video import Scene


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def subscriber(broker):
    with broker.open_subscriber() as subscriber:
        yield subscriber


@pytest.fixture(scope="session")
def motion_clip(tmp_path_factory):
    return write_motion_clip(tmp_path_factory.mktemp("clips") / "motion.mp4")


@pytest.fixture(scope="session")
def static_clip(tmp_path_factory):
    return Scene(4, size=SMALL).write(tmp_path_factory.mktemp("clips") / "static.mp4", keyframe_seconds=1)
