"""What is served of stored files after the settings have changed."""

import http.client

import pytest

from tests.factories import make_rectangle
from tests.history.factories import SOURCE, make_white_jpeg

OTHER_SOURCE = "rtsp://other.example/sub"
QUADRANTS = {
    "top left": (0.25, 0.25),
    "top right": (0.75, 0.25),
    "bottom left": (0.25, 0.75),
    "bottom right": (0.75, 0.75),
}
TOP_LEFT = make_rectangle(0, 0, 0.5, 0.5)
TOP_RIGHT = make_rectangle(0.5, 0, 1, 0.5)


def make_camera(*privacy, source=SOURCE, **keys):
    return {"source": source, "privacy": list(privacy), **keys}


def find_black_quadrants(backend, event):
    response = backend.send_request("/api/history/thumbnail", id=event.id)
    if response.status != 200:
        return response.status
    return [name for name, (x, y) in QUADRANTS.items() if response.image[int(y * 120), int(x * 160)].max() < 20]


def apply_cameras(history, cameras):
    history.config["cameras"] = cameras
    history.reload()


UNRELATED = {"road": make_camera(TOP_RIGHT, source="rtsp://road.example/")}
SCENARIOS = {
    "area added": ([{"drive": make_camera(TOP_LEFT)}], ["top left"]),
    "area added, then removed": ([{"drive": make_camera(TOP_LEFT)}, {"drive": make_camera()}], []),
    "rotated": ([{"drive": make_camera(TOP_LEFT, rotate=90)}], ["bottom left"]),
    "rotated, with an image": ([{"drive": make_camera("top-left.pgm", rotate=270)}], ["top right"]),
    "renamed": ([{"gate": make_camera(TOP_LEFT)}], ["top left"]),
    "new source": ([{"drive": make_camera(TOP_LEFT, source=OTHER_SOURCE)}], ["top left"]),
    "new source, without the area": (
        [{"drive": make_camera(TOP_LEFT)}, {"drive": make_camera(source=OTHER_SOURCE)}],
        ["top left"],
    ),
    "renamed, then new source": (
        [
            {"gate": make_camera()},
            {"gate": make_camera(source=OTHER_SOURCE)},
            {"yard": make_camera(TOP_LEFT, source=OTHER_SOURCE)},
        ],
        ["top left"],
    ),
    "new name and source at once": ([{"gate": make_camera(TOP_LEFT, source=OTHER_SOURCE)}], ["top left"]),
    "name taken by another camera": (
        [{"gate": make_camera(TOP_LEFT), "drive": make_camera(TOP_RIGHT, source=OTHER_SOURCE)}],
        ["top left"],
    ),
    "removed": ([{"drive": make_camera(TOP_LEFT, rotate=180), **UNRELATED}, UNRELATED], ["bottom right"]),
    "second camera on the same source": ([{"drive": make_camera(), "copy": make_camera(TOP_LEFT, enabled=False)}], []),
    "disabled": ([{"drive": make_camera(enabled=False)}], 403),
    "disabled and renamed": ([{"gate": make_camera(enabled=False)}], 403),
    "disabled, then removed": ([{"drive": make_camera(enabled=False), **UNRELATED}, UNRELATED], 403),
    "disabled, then enabled": ([{"drive": make_camera(enabled=False)}, {"drive": make_camera()}], []),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_thumbnail_follows_privacy_settings(history, backend, tmp_path, scenario):
    steps, expected = SCENARIOS[scenario]
    (tmp_path / "top-left.pgm").write_bytes(b"P5 2 2 255\n\0\xff\xff\xff")
    event = history.add_event(make_white_jpeg())
    history.read_events()
    assert find_black_quadrants(backend, event) == []
    with history.writer._store_lock:  # the changes apply before they can be written
        for cameras in steps:
            apply_cameras(history, cameras)
        assert find_black_quadrants(backend, event) == expected
    history.stop()
    history.start()
    assert find_black_quadrants(backend, event) == expected


def test_thumbnail_follows_changes_made_while_it_was_queued(history, backend):
    with history.writer._store_lock:
        event = history.add_event(make_white_jpeg())
        apply_cameras(history, {"drive": make_camera(TOP_LEFT), **UNRELATED})
        apply_cameras(history, UNRELATED)
    history.stop()
    history.start()
    assert find_black_quadrants(backend, event) == ["top left"]


def test_thumbnail_of_removed_camera_gets_default_areas(history, backend):
    apply_cameras(history, {"drive": make_camera(), **UNRELATED})
    event = history.add_event(make_white_jpeg())
    history.read_events()
    apply_cameras(history, UNRELATED)
    history.config["defaults"] = {"privacy": [TOP_LEFT]}
    history.reload()
    assert find_black_quadrants(backend, event) == ["top left"]


def test_thumbnail_crop_gets_area_at_its_position(history, backend):
    event = history.add_event(make_white_jpeg(region=(0.25, 0.0, 0.5, 0.5)))
    history.read_events()
    apply_cameras(history, {"drive": make_camera(TOP_RIGHT)})
    assert find_black_quadrants(backend, event) == ["top right", "bottom right"]


def test_clip_is_redacted_once_for_areas_that_it_lacks(history, backend):
    def redact_clip(source, target, areas):
        calls.append(areas)
        target.write(b"redacted " + source.read_bytes())

    def get_state(**headers):
        (listed,) = backend.send_request("/api/history").json["events"]
        response = backend.send_request("/api/history/clip", id=event.id, headers=headers)
        return listed["clip"], response.body if response.status < 300 else response.status

    calls = []
    backend.redact_clip = redact_clip
    apply_cameras(history, {"drive": make_camera(TOP_LEFT)})
    event = history.add_event(clip=b"clip")
    history.wait_for_clips()
    first_tag, body = get_state()
    assert body == b"clip"

    apply_cameras(history, {"drive": make_camera(TOP_LEFT, TOP_RIGHT)})
    second_tag, body = get_state()
    assert (body, get_state(Range="bytes=2-4")[1]) == (b"redacted clip", b"dac")
    assert second_tag != first_tag
    assert calls == [(tuple(map(tuple, TOP_RIGHT)),)]

    apply_cameras(history, {"drive": make_camera(TOP_LEFT, TOP_RIGHT, enabled=False)})
    assert get_state() == (None, 403)


def test_clip_is_refused_if_redaction_fails(history, backend):
    def redact_clip(source, target, areas):
        target.write(source.read_bytes())
        raise ValueError("it cannot be decoded")

    backend.redact_clip = redact_clip
    event = history.add_event(clip=b"clip")
    history.wait_for_clips()
    apply_cameras(history, {"drive": make_camera(TOP_LEFT)})
    for _ in range(2):
        response = backend.send_request("/api/history/clip", id=event.id)
        assert (response.status, response.body) == (403, b"That clip cannot be served: it cannot be decoded.")


def test_clip_download_stops_when_area_is_added(history, backend):
    event = history.add_event(clip=bytes(40_000_000))  # more than the sockets buffer
    history.wait_for_clips()
    connection = http.client.HTTPConnection("127.0.0.1", backend.port, timeout=30)
    connection.request("GET", f"/api/history/clip?id={event.id}")
    response = connection.getresponse()
    apply_cameras(history, {"drive": make_camera(TOP_LEFT)})
    with pytest.raises(http.client.IncompleteRead):
        response.read()
    connection.close()
