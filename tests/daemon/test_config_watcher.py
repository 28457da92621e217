import pytest

from edgegmm.daemon.config_watcher import ConfigWatcher


def save_in_place(path):
    path.write_text("new!")


def save_by_renaming(path):
    path.with_suffix(".new").write_text("new")
    path.with_suffix(".new").replace(path)


def save_by_swapping_a_symlink(path):
    path.with_suffix(".2").write_text("new")
    path.unlink()
    path.symlink_to(path.with_suffix(".2"))


@pytest.fixture
def watcher(tmp_path):
    (tmp_path / "config.yaml").write_text("old")
    return ConfigWatcher(tmp_path / "config.yaml")


@pytest.mark.parametrize("save", [save_in_place, save_by_renaming, save_by_swapping_a_symlink])
def test_config_watcher_reports_each_save_once(watcher, save):
    assert not watcher.poll_changed()
    save(watcher.path)
    assert [watcher.poll_changed() for _ in range(4)] == [False, True, False, False]


def test_config_watcher_waits_until_writing_stops(watcher):
    for length in range(5):
        watcher.path.write_text("x" * length)
        assert not watcher.poll_changed()
    assert watcher.poll_changed()
