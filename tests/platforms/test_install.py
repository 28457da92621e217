"""What a user gets from `pip install git+file://...`, which builds a wheel from the last commit."""

import json
import sys
from pathlib import Path

import pytest

from tests.platforms.tools import CHECKOUT, run_command
from tests.synthetic_video import Scene, make_walker

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """With no extras, so that an undeclared dependency shows."""
    directory = tmp_path_factory.mktemp("installed")
    run_command(sys.executable, "-m", "venv", directory)
    run_command(directory / "bin/pip", "install", "--quiet", f"git+{CHECKOUT.as_uri()}", cwd=directory)
    return directory


def test_wheel_installs_every_package_file_and_no_tests(venv):
    (site,) = venv.glob("lib/python*/site-packages")
    committed = run_command("git", "ls-tree", "-r", "--name-only", "HEAD", "edgegmm").split()
    assert any(Path(name).suffix == ".html" for name in committed)
    assert [name for name in committed if not (site / name).exists()] == []
    assert not (site / "tests").exists()


def test_replay_finds_event_outside_checkout(venv, tmp_path):
    video = Scene(12, [make_walker(6)]).write(tmp_path / "visit.mp4")
    lines = run_command(venv / "bin/edgegmm", "replay", video, "--json", cwd=tmp_path).splitlines()
    assert [event_type for line in lines if (event_type := json.loads(line)["event_type"]) != "update"] == [
        "start",
        "end",
    ]


def test_demo_saves_thumbnail_outside_checkout(venv, tmp_path):
    run_command(venv / "bin/edgegmm", "demo", cwd=tmp_path)
    assert list(tmp_path.rglob("*.jpg"))
