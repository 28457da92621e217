"""Live values of zones, and their conflicts with a changed file."""

import pytest

from edgegmm.settings.runtime import to_plain_value, with_zone_value
from edgegmm.settings.schema.root import Settings
from edgegmm.storage.overrides import Overrides
from tests.factories import make_rectangle

LEFT = {"coordinates": make_rectangle(0, 0, 0.5, 1)}
RIGHT = {"coordinates": make_rectangle(0.5, 0, 1, 1)}


def make_settings(**keys):
    return Settings(cameras={"drive": {"source": "a.mp4", **keys}})


def get_value(overrides, key):
    return to_plain_value(overrides.settings.cameras["drive"], key)


@pytest.fixture
def open_overrides(tmp_path):
    return lambda **keys: Overrides(tmp_path / "overrides.json", make_settings(**keys))


@pytest.mark.parametrize(
    ("new_zones", "expected"),
    [
        ({"gate": RIGHT, "lawn": LEFT}, {"gate": RIGHT | {"sensitivity": 70}, "lawn": LEFT}),
        ({"gate": LEFT | {"detect": False}}, {"gate": LEFT | {"detect": False, "sensitivity": 70}}),
        ({"gate": LEFT | {"sensitivity": 20}}, {"gate": LEFT | {"sensitivity": 20}}),
        ({"lawn": LEFT}, {"lawn": LEFT}),
    ],
    ids=["other zones", "other key", "same key", "zone removed"],
)
def test_zone_value_lasts_until_it_changes_in_file(open_overrides, new_zones, expected):
    overrides = open_overrides(zones={"gate": LEFT})
    camera = with_zone_value(overrides.settings.cameras["drive"], "gate", "sensitivity", b"70")
    overrides.set_values("drive", {"zones": to_plain_value(camera, "zones")})
    overrides.rebase(make_settings(zones=new_zones))
    assert get_value(overrides, "zones") == get_value(open_overrides(zones=new_zones), "zones") == expected


def test_zone_switched_on_live_stays_on_after_edit_of_another_zone(open_overrides):
    off = LEFT | {"detect": False}
    open_overrides(zones={"gate": off}).set_values("drive", {"zones": {"gate": LEFT}})
    assert get_value(open_overrides(zones={"gate": off, "lawn": RIGHT}), "zones") == {"gate": LEFT, "lawn": RIGHT}


@pytest.mark.parametrize("changes", [{"required_zones": ["lawn"]}, {"zones": {}}, {"min_area": 0.6}])
def test_set_values_refuses_conflict_and_changes_nothing(open_overrides, changes):
    overrides = open_overrides(zones={"gate": LEFT}, required_zones=["gate"], max_area=0.5)
    with pytest.raises(ValueError, match=r"has no zone|is below"):
        overrides.set_values("drive", changes)
    assert overrides.get_values("drive") == {}


@pytest.mark.parametrize(("live_names", "expected"), [(["gate", "lawn"], ["gate"]), (["lawn"], [])])
def test_rebase_drops_live_requirement_of_removed_zone(open_overrides, live_names, expected, caplog):
    open_overrides(zones={"gate": LEFT, "lawn": RIGHT}).set_values("drive", {"required_zones": live_names})
    assert get_value(open_overrides(zones={"gate": LEFT}), "required_zones") == expected
    assert "conflicts with the file" in caplog.text


def test_rebase_restores_zone_that_file_now_requires(open_overrides):
    open_overrides(zones={"gate": LEFT}).set_values("drive", {"zones": {}, "sensitivity": 70})
    overrides = open_overrides(zones={"gate": LEFT}, required_zones=["gate"])
    assert (get_value(overrides, "zones"), overrides.get_values("drive")) == ({"gate": LEFT}, {"sensitivity": 70})
