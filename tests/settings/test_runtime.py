import json

import pytest

from edgegmm.settings.errors import SettingsError
from edgegmm.settings.runtime import (
    format_state,
    format_yaml,
    parse_model_settings,
    to_plain_value,
    with_value,
    with_values,
)
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.fields import Change, get_required_change

CAMERA = CameraSettings(source="rtsp://camera.example/", password="hunter2", masks="0,0,1,0,1,1")


@pytest.mark.parametrize(
    ("key", "payload", "state"),
    [
        ("detect", b"OFF", "OFF"),
        ("detect", b"on\n", "ON"),
        ("sensitivity", b"70.0", "70"),
        ("sensitivity", 100, "100"),
        ("min_area", b"1e-05", "0.00001"),
        ("quiet_seconds", b" 2.5 ", "2.5"),
    ],
)
def test_with_value_changes_one_key(key, payload, state):
    changed = with_value(CAMERA, key, payload)
    assert format_state(changed, key) == state
    assert changed.model_copy(update={key: getattr(CAMERA, key)}) == CAMERA


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("sensitivity", b"101", "sensitivity: 101 is out of range; write a whole number from 1 to 100"),
        ("sensitivity", b"", "whole number"),
        ("sensitivity", b"\xff", "whole number"),
        ("sensitivity", True, "whole number"),
        ("sensitivity", None, "a value is needed"),
        ("sensitivity", b"${PATH}", "this value is not valid"),
        ("sensitivity", b"0" * 300 + b"1", "at most 256 bytes"),
        ("min_area", float("nan"), "write a number"),
        ("detect", b"toggle", "true or false"),
        ("masks", json.loads("[" * 30 + "]" * 30), "nested at most"),
        ("zones", {name: {"coordinates": "0,0,1,0,1,1"} for name in ("a b", "a_b")}, "topic level"),
        ("source", "/dev/video0", "only be changed in the file"),
        ("password_file", "secret.txt", "only be changed in the file"),
        ("sensitivty", 3, "did you mean `sensitivity`"),
    ],
)
def test_with_value_rejects_invalid_value(key, value, expected):
    with pytest.raises(SettingsError, match=expected):
        with_value(CAMERA, key, value)


def test_with_values_round_trips_through_json_and_yaml(load_config):
    zones = {name: {"coordinates": "0,0,1,0,1,1", "min_area": 1e-5} for name in ("off", "a: b", " x", "${HOME}", "<<")}
    values = {"zones": zones, "thumbnail": False, "detect": False, "privacy": ["0,0,1,0,0.25,1"], "fps": 0.5}
    changed = with_values(CAMERA, values)
    assert with_values(CAMERA, json.loads(json.dumps({key: to_plain_value(changed, key) for key in values}))) == changed
    pasted = load_config("defaults: {source: a}\n" + format_yaml("007", changed, list(values))).cameras["007"]
    assert [getattr(pasted, key) for key in values] == [getattr(changed, key) for key in values]


def test_format_yaml_writes_one_line_per_key_and_polygon():
    assert format_yaml(
        "drive", with_value(CAMERA, "min_area", 2e-5), ["min_area", "masks", "privacy"]
    ).splitlines() == [
        "cameras:",
        "  drive:",
        "    min_area: 0.00002",
        "    masks:",
        "      - [[0, 0], [1, 0], [1, 1]]",
        "    privacy: []",
    ]


def test_parse_model_settings_uses_loader_messages():
    assert parse_model_settings({"algorithm": "huang", "expiry_frames": 0}).expiry_frames == 0
    with pytest.raises(ValueError, match="expiry_frames: not used by the algorithm adaptive"):
        parse_model_settings({"expiry_frames": 0})


@pytest.mark.parametrize(
    ("update", "change"),
    [
        ({}, Change.NONE),
        ({"sensitivity": 60, "min_area": 0.1, "masks": []}, Change.LIVE),
        ({"model": {"max_components": 2}}, Change.LIVE),
        ({"model": {"algorithm": "huang"}, "fps": 1}, Change.LIVE),
        ({"password": "other"}, Change.REOPEN),
        ({"usb": {"width": 320}, "sensitivity": 60}, Change.REOPEN),
    ],
)
def test_get_required_change_returns_costliest_action(update, change):
    assert get_required_change(CAMERA, CameraSettings(**CAMERA.model_dump() | update)) is change
