"""The examples in the README and in docs/python.md, run as they are printed."""

import json
import re
import select
import subprocess
import sys
import textwrap
from pathlib import Path

import cv2

from edgegmm.settings.loader.load import load_settings
from tests.harness.mosquitto import Mosquitto, wait_until
from tests.synthetic_video import Scene, make_walker

ROOT = Path(__file__).parents[1]


def read_first_example(page, language):
    return textwrap.dedent(re.search(rf"```{language}\n(.*?) *```", (ROOT / page).read_text(), re.DOTALL)[1])


def test_readme_config_has_zone_and_page(tmp_path):
    (tmp_path / "config.yaml").write_text(read_first_example("README.md", "yaml"))
    settings = load_settings(tmp_path / "config.yaml")
    assert (settings.cameras["drive"].required_zones, settings.web.port) == (("gate",), 8765)


def test_readme_subscriber_prints_events_and_saves_thumbnails(tmp_path):
    code = read_first_example("README.md", "python")
    assert len(code.splitlines()) == 10
    message = json.loads(read_first_example("docs/mqtt.md", "json"))
    with Mosquitto(tmp_path) as broker, broker.open_subscriber() as client:
        client.publish("edgegmm/pi/drive/thumbnail", b"picture", retain=True)
        command = [sys.executable, "-u", "-c", code.replace("1883", str(broker.port))]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as subscriber:
            try:
                wait_until((tmp_path / "latest.jpg").exists)
                client.publish("edgegmm/pi/drive/event", json.dumps(message))
                assert select.select([subscriber.stdout], [], [], 30)[0]
                assert subscriber.stdout.readline() == f"{message['time']} drive start ['gate']\n"
            finally:
                subscriber.kill()
    assert (tmp_path / "latest.jpg").read_bytes() == b"picture"


def test_python_example_detects_walker_and_saves_background(tmp_path, monkeypatch, capsys):
    scene = Scene(seconds=8, objects=[make_walker(entry_time=6)])
    scene.write(tmp_path / "clip.mp4")
    monkeypatch.chdir(tmp_path)
    exec(read_first_example("docs/python.md", "python"), {})
    percents = [float(line.partition("%")[0]) for line in capsys.readouterr().out.splitlines()]
    assert len(percents) == len(scene)
    assert percents[round(5 * scene.fps)] == 0 < percents[-1]
    assert cv2.imread("background.png").shape[1::-1] == scene.size
