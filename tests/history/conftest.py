import pytest

from edgegmm.storage.history import writer
from tests.history.factories import History
from tests.web.browser import launch_chromium
from tests.web.fake_backend import FakeBackend


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    for name in ("IDLE_INTERVAL_SECONDS", "CLIP_INTERVAL_SECONDS", "RETRY_INTERVAL_SECONDS"):
        monkeypatch.setattr(writer, name, 0.05)
    monkeypatch.setattr(writer, "CLOSE_TIMEOUT_SECONDS", 20)


@pytest.fixture
def history(tmp_path):
    with History(tmp_path) as history:
        yield history


@pytest.fixture
def backend(history):
    """A web server on `history`."""
    with FakeBackend() as backend:
        backend.get_history = lambda: history.writer
        backend.get_cameras = lambda: history.settings.cameras
        yield backend


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser
