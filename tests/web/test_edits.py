"""Edits and undo through /api/edit, with several clients."""

import random

import pytest

from tests.factories import make_rectangle

LEFT = make_rectangle(0, 0, 0.5, 1)
RIGHT = make_rectangle(0.6, 0, 1, 0.5)


def get_values(backend):
    return backend.send_request("/api/settings").json["values"]


def make_random_edit(rng, values):
    """Return an edit such as the page makes when it shows `values`."""
    polygon = make_rectangle(0, 0, rng.randrange(1, 1000) / 1000, rng.randrange(1, 1000) / 1000)
    name = f"zone {rng.randrange(10**9)}"
    key = rng.choice(["sensitivity", "masks", "privacy", "privacy", "zones", "zones"])
    if key == "sensitivity":
        return {"key": key, "before": values[key], "after": values[key] % 100 + 1}
    entries = values[key]
    action = rng.choice(["add", "change", "change", "delete"]) if entries else "add"
    if action == "add":
        after = {"name": name, "coordinates": polygon} if key == "zones" else polygon
        return {"key": key, "index": len(entries), "before": None, "after": after}
    index = rng.randrange(len(entries))
    entry = entries[index]
    if action == "delete" or key != "zones":
        return {"key": key, "index": index, "before": entry, "after": None if action == "delete" else polygon}
    sensitivity = rng.choice([value for value in (None, 10, 90) if value != entry.get("sensitivity")])
    field, value = rng.choice([("name", name), ("coordinates", polygon), ("sensitivity", sensitivity)])
    identity = {"name": entry["name"]}
    return {"key": key, "before": identity | {field: entry.get(field)}, "after": identity | {field: value}}


def list_facts(values):
    """Flatten `values` into a set, in which a zone's name and its threshold are tied to its coordinates."""
    facts = {("sensitivity", values["sensitivity"])}
    facts |= {(key, str(polygon)) for key in ("masks", "privacy") for polygon in values[key]}
    for zone in values["zones"]:
        facts.add(("zones", zone["name"], str(zone["coordinates"]), zone.get("sensitivity")))
    return facts


@pytest.mark.parametrize("seed", range(6))
def test_undo_restores_every_earlier_state(backend, seed):
    rng = random.Random(seed)
    history = []
    for _ in range(40):
        values = get_values(backend)
        history.append((values, backend.send_request("/api/edit", make_random_edit(rng, values)).json["undo"]))
    for expected, undo in reversed(history):
        assert backend.send_request("/api/edit", undo).json["values"] == expected
    assert backend.get_overrides("drive") == {}


@pytest.mark.parametrize("seed", range(6))
def test_edit_and_undo_never_overwrite_another_client(backend, seed):
    """Two clients edit from outdated views. A request changes only the entry that it names, or nothing."""
    rng = random.Random(seed)
    views = [get_values(backend), get_values(backend)]
    undo_stacks = [[], []]
    statuses = set()
    for _ in range(120):
        client = rng.randrange(2)
        is_undo = undo_stacks[client] and rng.random() < 0.35
        edit, own_facts = undo_stacks[client].pop() if is_undo else (make_random_edit(rng, views[client]), None)
        known_facts = own_facts if is_undo else list_facts(views[client])
        old_facts = list_facts(get_values(backend))
        response = backend.send_request("/api/edit", edit)
        views[client] = get_values(backend)
        new_facts = list_facts(views[client])
        statuses.add(response.status)
        if response.status != 200:
            assert new_facts == old_facts
            continue
        removed = old_facts - new_facts
        added = new_facts - old_facts
        assert len(removed) <= 1 and len(added) <= 1
        if edit["key"] == "zones" and removed and added:
            # Two clients may change different fields of one zone; each changed field held a value that was known.
            (old,), (new,) = removed, added
            (field,) = [index for index in range(4) if old[index] != new[index]]
            assert any(fact[:2] == old[:2] and fact[field] == old[field] for fact in known_facts)
        else:
            assert removed <= known_facts
        if not is_undo:
            undo_stacks[client].append((response.json["undo"], added))
    assert statuses == {200, 409}


def test_undo_inverts_the_normalised_value(backend):
    edit = {"key": "privacy", "before": None, "after": "0,0,1.05,0,0,1"}
    undo = backend.send_request("/api/edit", edit).json["undo"]
    assert undo["before"] == [[0, 0], [1, 0], [0, 1]]
    assert backend.send_request("/api/edit", undo).json["values"]["privacy"] == []


def test_undo_restores_order_among_identical_areas(backend):
    backend.apply_changes("drive", {"masks": [LEFT, RIGHT, LEFT]})
    form = backend.send_request("/api/edit", {"key": "masks", "index": 2, "before": LEFT, "after": None}).json
    assert form["values"]["masks"] == [LEFT, RIGHT]
    assert backend.send_request("/api/edit", form["undo"]).json["values"]["masks"] == [LEFT, RIGHT, LEFT]


def test_revert_refuses_outdated_revision(backend):
    revision = backend.send_request("/api/settings", {"sensitivity": 7}).json["revision"]
    backend.apply_changes("drive", {"privacy": [LEFT]})
    assert backend.send_request("/api/revert", {"revision": revision}).status == 409
    assert get_values(backend)["privacy"] == [LEFT]
    assert backend.send_request("/api/revert", {}).json["overridden"] == []


@pytest.mark.parametrize(
    "edit",
    [
        [],
        {"key": "source", "before": "0.mp4", "after": "other.mp4"},
        {"key": "sensitivity", "after": 5},
        {"key": "sensitivity", "before": 50, "after": 500},
        {"key": "masks", "before": None, "after": LEFT, "index": -1},
        {"key": "masks", "before": None, "after": "mask.png"},
        {"key": "zones", "before": None, "after": 7},
        {"key": "zones", "before": None, "after": {"name": "", "coordinates": LEFT}},
    ],
)
def test_edit_route_refuses_invalid_edit(backend, edit):
    assert backend.send_request("/api/edit", edit).status == 400
    assert backend.get_overrides("drive") == {}


def test_settings_keep_required_zone_unless_request_changes_it(backend):
    def set_values(**values):
        return backend.send_request("/api/settings", values).json["values"]["required_zones"]

    gate, lawn = ({"name": name, "coordinates": LEFT} for name in ("gate", "lawn"))
    assert set_values(zones=[gate, lawn], required_zones=["gate"]) == ["gate"]
    assert set_values(zones=[gate | {"sensitivity": 70}, lawn]) == ["gate"]
    edit = {"key": "required_zones", "before": None, "after": "lawn"}
    undo = backend.send_request("/api/edit", edit).json["undo"]
    assert set_values(zones=[lawn]) == ["lawn"]
    assert backend.send_request("/api/edit", undo).json["values"]["required_zones"] == []
    for values in {"required_zones": ["gate"]}, {"zones": [lawn | {"required": "no"}]}, {"lines": [lawn]}:
        assert backend.send_request("/api/settings", values).status == 400
