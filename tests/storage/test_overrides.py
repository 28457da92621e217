import errno
import json
import os
import random
import shutil
from pathlib import Path

import pytest

from edgegmm.settings.loader.load import load_settings
from edgegmm.settings.runtime import format_yaml
from edgegmm.storage.overrides import Overrides

SHARED = [[0, 0], [0.2, 0], [0.2, 0.2]]
DRAWN = [[0.5, 0.5], [1, 0.5], [1, 1]]
EDITED = [[0, 1], [0.3, 1], [0, 0.7]]


def make_url(index):
    return f"rtsp://admin:hunter2x@127.0.0.1/{index}?password=hunter2x"


@pytest.fixture
def load_config(tmp_path):
    """Each keyword is a camera: its source index, or a dict of its keys (source index 0 by default)."""

    def load_cameras(defaults=None, **cameras):
        cameras = {
            name: keys if isinstance(keys, dict) else {"source": make_url(keys)} for name, keys in cameras.items()
        }
        config = {"defaults": defaults, "cameras": {n: {"source": make_url(0)} | keys for n, keys in cameras.items()}}
        path = tmp_path / "config.yaml"
        path.write_text(json.dumps(config, ensure_ascii=False))
        return load_settings(path)

    return load_cameras


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "state" / "overrides.json"


@pytest.fixture(params=["reload", "restart"])
def apply_config(request, store_path):
    def apply_settings(overrides, settings):
        if request.param == "restart":
            return Overrides(store_path, settings)
        overrides.rebase(settings)
        return overrides

    return apply_settings


def get_camera(overrides, name="drive"):
    return overrides.settings.cameras[name]


def get_privacy(overrides, name="drive"):
    return [[list(point) for point in area] for area in get_camera(overrides, name).privacy]


def list_unique(areas):
    return [json.loads(text) for text in dict.fromkeys(map(json.dumps, areas))]


def test_overrides_persist_for_their_camera_only(store_path, load_config):
    settings = load_config(drive=0, yard=0)
    zones = {"gate": {"coordinates": DRAWN, "min_area": 0.01}}
    first = Overrides(store_path, settings)
    first.set_values("drive", {"sensitivity": 80, "detect": False, "zones": zones, "masks": [DRAWN]})
    second = Overrides(store_path, settings)
    camera = get_camera(second)
    assert camera == get_camera(first)
    assert (camera.sensitivity, camera.detect, camera.zones["gate"].min_area) == (80, False, 0.01)
    assert get_camera(second, "yard") == settings.cameras["yard"]
    assert "hunter2x" not in store_path.read_text()


@pytest.mark.parametrize("edit", [{"drive": {"sensitivity": 40}}, {"drive": 0, "defaults": {"sensitivity": 40}}])
def test_overrides_drop_value_when_its_key_changes_in_file(store_path, load_config, apply_config, edit, caplog):
    overrides = Overrides(store_path, load_config(drive=0))
    overrides.set_values("drive", {"sensitivity": 80, "quiet_seconds": 3})
    camera = get_camera(apply_config(overrides, load_config(**edit)))
    assert (camera.sensitivity, camera.quiet_seconds) == (40, 3)
    assert "drive: sensitivity changed in the file" in caplog.text
    assert get_camera(Overrides(store_path, load_config(drive=0))).sensitivity == 50


def test_overrides_add_privacy_to_current_defaults(store_path, load_config, apply_config):
    overrides = Overrides(store_path, load_config({"privacy": [SHARED]}, drive=0))
    overrides.set_values("drive", {"privacy": [DRAWN]})
    assert get_privacy(overrides) == [SHARED, DRAWN]
    assert get_privacy(apply_config(overrides, load_config(drive=0))) == [DRAWN]


@pytest.mark.parametrize(
    ("file_areas", "expected"),
    [([SHARED, EDITED], [SHARED, EDITED, DRAWN]), ([], [DRAWN]), ([DRAWN, SHARED], [DRAWN, SHARED])],
)
def test_overrides_keep_drawn_privacy_when_file_list_changes(
    store_path, load_config, apply_config, file_areas, expected
):
    overrides = Overrides(store_path, load_config(drive={"privacy": [SHARED]}))
    overrides.set_values("drive", {"privacy": [SHARED, DRAWN]})
    settings = load_config(drive={"privacy": file_areas})
    assert get_privacy(apply_config(overrides, settings)) == get_privacy(Overrides(store_path, settings)) == expected


def test_overrides_rotate_drawn_privacy_with_the_image(store_path, load_config, apply_config):
    overrides = Overrides(store_path, load_config(drive={"rotate": 270}))
    overrides.set_values("drive", {"privacy": [SHARED]})  # at the top left
    overrides = apply_config(overrides, load_config(front=0))
    assert get_privacy(overrides, "front") == [[[1, 0], [1, 0.2], [0.8, 0.2]]]
    assert get_privacy(apply_config(overrides, load_config(drive={"rotate": 270}))) == [SHARED]


def test_overrides_keep_drawn_privacy_beside_a_full_file_list(store_path, load_config):
    Overrides(store_path, load_config(drive=0)).set_values("drive", {"privacy": [DRAWN]})
    settings = load_config(drive={"privacy": [SHARED] * 200})
    for _restart in range(2):
        assert get_privacy(Overrides(store_path, settings))[-1] == DRAWN


@pytest.mark.parametrize(
    ("cameras", "owner", "warning"),
    [
        pytest.param({"front": 0, "yard": 1}, "front", "front has the source that drive had", id="renamed"),
        pytest.param({"drive": 1, "yard": 0}, "yard", "yard has the source that drive had", id="swapped"),
        pytest.param({"drive": 2, "front": 0}, "front", "front has the source that drive had", id="name reused"),
        pytest.param({"drive": 2, "yard": 1}, "drive", "drive: the source changed", id="source changed"),
        pytest.param({"copy": 0, "drive": 0}, "drive", "", id="source shared"),
        pytest.param(
            {"front": {"source": make_url(0).replace("admin:hunter2x", "a:b")}}, "front", "", id="renamed, new login"
        ),
    ],
)
def test_overrides_follow_camera(store_path, load_config, apply_config, caplog, cameras, owner, warning):
    overrides = Overrides(store_path, load_config(drive=0, yard=1))
    values = {"privacy": [DRAWN], "sensitivity": 80}
    overrides.set_values("drive", values)
    settings = load_config(**cameras)
    for result in (apply_config(overrides, settings), Overrides(store_path, settings)):
        assert {name: result.get_values(name) for name in cameras} == {name: {} for name in cameras} | {owner: values}
        assert get_privacy(result, owner) == [DRAWN]
    assert warning in caplog.text


@pytest.mark.parametrize("new_names", [["b", "a"], ["a"], ["a", "b", "c"]])
def test_overrides_give_indistinguishable_cameras_all_privacy(store_path, load_config, apply_config, new_names):
    overrides = Overrides(store_path, load_config(drive=0, yard=0))
    overrides.set_values("drive", {"privacy": [DRAWN]})
    overrides.set_values("yard", {"privacy": [EDITED]})
    overrides = apply_config(overrides, load_config(**dict.fromkeys(new_names, 0)))
    assert [sorted(get_privacy(overrides, name)) for name in new_names] == [[EDITED, DRAWN]] * len(new_names)


@pytest.mark.parametrize(("rotate", "expected"), [(0, SHARED), (90, [[1, 0], [1, 0.2], [0.8, 0.2]])])
def test_overrides_keep_drawn_privacy_when_name_and_source_change_together(
    store_path, load_config, apply_config, caplog, rotate, expected
):
    overrides = Overrides(store_path, load_config(drive={"privacy": [DRAWN]}, yard=1))
    overrides.set_values("drive", {"privacy": [DRAWN, SHARED], "detect": False})
    front = {"source": make_url(2), "rotate": rotate, "privacy": [EDITED]}
    overrides = apply_config(overrides, load_config(front=front, yard=3))
    assert get_privacy(overrides, "front") == [EDITED, expected]
    assert get_camera(overrides, "front").detect
    assert get_privacy(overrides, "yard") == []
    assert "front may be drive under another name and source" in caplog.text
    overrides.revert_values("front")
    overrides = apply_config(overrides, load_config(front=front, yard=3, shed=4))
    assert (get_privacy(overrides, "front"), get_privacy(overrides, "shed")) == ([EDITED], [])


def test_overrides_clear_removed_camera_except_privacy(store_path, load_config, apply_config, caplog):
    overrides = Overrides(store_path, load_config(drive=0, yard=1))
    overrides.set_values("drive", {"detect": False, "privacy": [DRAWN]})
    overrides = apply_config(overrides, load_config(yard=1))
    assert "dropped its detect" in caplog.text
    assert "its privacy set live no longer applies" in caplog.text
    settings = load_config(drive=0, yard=1)
    overrides.rebase(settings)
    assert overrides.get_values("drive") == Overrides(store_path, settings).get_values("drive") == {"privacy": [DRAWN]}


@pytest.mark.parametrize("invalid", [{"min_area": 7}, {"source": "other.mp4"}, {"nonsense": 1}, {"masks": "x"}])
def test_overrides_reject_whole_change_for_one_invalid_value(store_path, load_config, invalid):
    overrides = Overrides(store_path, load_config(drive=0))
    with pytest.raises(ValueError, match=next(iter(invalid))):
        overrides.set_values("drive", {"sensitivity": 80, **invalid})
    assert overrides.settings == load_config(drive=0)
    assert not store_path.exists()


def test_overrides_are_removed_by_revert_or_file_value(store_path, load_config):
    settings = load_config(drive={"sensitivity": 30})
    overrides = Overrides(store_path, settings)
    overrides.set_values("drive", {"sensitivity": 80, "detect": False})
    overrides.set_values("drive", {"sensitivity": 30})
    assert overrides.get_values("drive") == {"detect": False}
    overrides.revert_values("drive")
    assert Overrides(store_path, settings).get_values("drive") == {}


@pytest.mark.parametrize("key", ["masks", "privacy"])
def test_overrides_preserve_image_masks(store_path, load_config, tmp_path, key):
    (tmp_path / "mask.pgm").write_bytes(b"P5 2 1 255 \x00\xff")
    overrides = Overrides(store_path, load_config(drive={key: ["mask.pgm", SHARED]}))
    overrides.set_values("drive", {key: [DRAWN]})
    with pytest.raises(ValueError, match="only be set in the configuration file"):
        overrides.set_values("drive", {key: [str(tmp_path / "mask.pgm")]})
    (tmp_path / "mask.pgm").write_bytes(b"P5 2 1 255 \xff\x00")
    camera = get_camera(Overrides(store_path, load_config(drive={key: ["mask.pgm", SHARED]})))
    assert getattr(camera, key)[0].to_array().tolist() == [[0, 255]]
    assert "- mask.pgm\n      - [[0.5, 0.5], [1, 0.5], [1, 1]]\n" in format_yaml("drive", camera, [key])


def test_overrides_open_file_written_by_0_1_0(store_path, load_config):
    store_path.parent.mkdir()
    shutil.copy(Path(__file__).parent / "data/overrides-0.1.0.json", store_path)
    stored = json.loads(store_path.read_text())["cameras"]
    drive = {"sensitivity": 30, "masks": "0,0,1,0,1,1"}
    Overrides(store_path, load_config({"privacy": [SHARED]}, drive=drive))  # the other camera is another config's
    overrides = Overrides(store_path, load_config({"privacy": [SHARED]}, drive=drive, Entrée=1))
    assert [len(entries) for entries in stored.values()] == [5, 3]
    for name, entries in stored.items():
        assert overrides.get_values(name) == {key: entry["value"] for key, entry in entries.items()}
    assert (get_privacy(overrides), get_camera(overrides).masks) == ([SHARED, DRAWN], ())


def test_overrides_drop_only_the_invalid_stored_keys(store_path, load_config):
    store_path.parent.mkdir()
    entries = {"fps": {"value": 3, "file": 10}, "gone": {"value": 1, "file": 2}, "masks": {"value": 1, "file": []}}
    store_path.write_text(json.dumps({"version": 1, "cameras": {"drive": entries}}))
    assert Overrides(store_path, load_config(drive=0)).get_values("drive") == {"fps": 3}


@pytest.mark.parametrize("content", [b"", b"\0" * 99, b"[]", b"{}", b'{"version": 2, "cameras": {}}', b"[" * 10_000])
def test_overrides_quarantine_damaged_file_and_restore_backup(store_path, load_config, content, caplog):
    settings = load_config(drive=0)
    Overrides(store_path, settings).set_values("drive", {"privacy": [DRAWN]})
    store_path.write_bytes(content)
    for _restart in range(2):
        assert get_privacy(Overrides(store_path, settings)) == [DRAWN]
    assert store_path.with_suffix(".unreadable").read_bytes() == content
    assert "overrides.unreadable" in caplog.text
    for path in (store_path, store_path.with_suffix(".backup")):
        path.write_bytes(content)
    assert Overrides(store_path, settings).settings == settings
    assert "including privacy areas" in caplog.text


def test_overrides_are_reset_by_deleting_the_file(store_path, load_config):
    Overrides(store_path, load_config(drive=0)).set_values("drive", {"detect": False})
    store_path.unlink()
    assert get_camera(Overrides(store_path, load_config(drive=0))).detect


def test_overrides_flush_when_disk_space_returns(store_path, load_config, caplog, monkeypatch):
    def raise_no_space(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    settings = load_config(drive=0)
    overrides = Overrides(store_path, settings)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_no_space)
        overrides.set_values("drive", {"sensitivity": 80})
        overrides.flush()
    assert get_camera(overrides).sensitivity == 80
    assert caplog.text.count("No space left") == 1
    assert list(store_path.parent.iterdir()) == []
    overrides.flush()
    assert get_camera(Overrides(store_path, settings)).sensitivity == 80


@pytest.mark.parametrize("seed", range(12))
def test_overrides_match_model_over_random_operations(store_path, load_config, seed):
    """The model keys values by source. No name is reused, except by a swap or by the same camera."""
    rng = random.Random(seed)
    sources = {"c0": 0, "c1": 1}
    removed = {}
    file_privacy = {0: [], 1: []}
    expected = {0: {}, 1: {}}

    def load_current():
        return load_config(**{n: {"source": make_url(s), "privacy": file_privacy[s]} for n, s in sources.items()})

    overrides = Overrides(store_path, load_current())
    loaded_sources = [0, 1]
    known_sources = {0, 1}
    for step in range(2, 50):
        name = rng.choice(list(sources))
        source = sources[name]
        area = [[0, 0], [step / 100, 0], [1, 1]]
        match rng.choice(["set", "draw", "edit", "add", "remove", "restore", "rename", "swap", "stop", "start"]):
            case "set" if overrides:
                expected[source]["sensitivity"] = step
                overrides.set_values(name, {"sensitivity": step})
            case "draw" if overrides:
                expected[source].setdefault("drawn", []).append(area)
                overrides.set_values(name, {"privacy": [*get_privacy(overrides, name), area]})
            case "edit":
                file_privacy[source] = rng.choice([[], [area], [*file_privacy[source], area]])
            case "add":
                sources[f"c{step}"] = step
                file_privacy[step] = []
                expected[step] = {}
            case "remove" if len(sources) > 1:
                del sources[name]
                removed[f"c{step}"] = source
            case "restore" if removed:
                sources.update([removed.popitem()])
            case "rename":
                sources[f"c{step}"] = sources.pop(name)
            case "swap":
                other = rng.choice(list(sources))
                sources[name], sources[other] = sources[other], source
            case "stop":
                overrides = None
            case "start":
                overrides = Overrides(store_path, load_current())
        if overrides is None:
            continue
        overrides.rebase(load_current())
        lost_sources = [source for source in loaded_sources if source not in sources.values()]
        for new_source in set(sources.values()) - known_sources:
            expected[new_source]["drawn"] = list_unique(
                area for source in lost_sources for area in expected[source].get("drawn", [])
            )
        loaded_sources = list(sources.values())
        known_sources = {*loaded_sources, *(source for source in expected if expected[source].get("drawn"))}
        for removed_source in removed.values():
            expected[removed_source].pop("sensitivity", None)
        for name, source in sources.items():
            assert get_camera(overrides, name).sensitivity == expected[source].get("sensitivity", 50)
            assert get_privacy(overrides, name) == file_privacy[source] + expected[source].get("drawn", [])
