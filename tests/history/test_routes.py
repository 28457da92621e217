"""The HTTP API under /api/history."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgegmm.web import history_api
from tests.harness.mosquitto import wait_until
from tests.history.factories import SOURCE, list_media_files, make_end, make_start
from tests.web.fake_backend import FakeBackend

CLIP = random.Random(0).randbytes(600_000)


def list_all_ids(backend, **query):
    event_ids = []
    for _ in range(100):
        page = backend.send_request("/api/history", **query).json
        event_ids += [event["id"] for event in page["events"]]
        if not page["next"]:
            return event_ids
        query["before"] = page["next"]
    raise AssertionError("the pages do not end")


def test_history_route_filters_and_pages(history, backend, monkeypatch):
    monkeypatch.setattr(history_api, "PAGE_SIZE", 4)
    monkeypatch.setattr("time.time", lambda: 1_800_000_000.123)  # so that start times coincide
    history.config["cameras"]["road"] = {"source": SOURCE}
    history.config["history"]["max_days"] = 36500
    history.reload()
    rng = random.Random(1)
    events = [
        history.add_event(
            camera=rng.choice(["drive", "road"]), age=rng.randrange(8), zones=tuple(rng.sample("abc", rng.randrange(3)))
        )
        for _ in range(60)
    ]
    history.read_events()
    newest_first = sorted(events, key=lambda event: event.started_at)[::-1]
    times = sorted({event.started_at for event in events})
    for camera, zone, (since, until) in itertools.product(["", "road"], ["", "b", "x"], [(0, 2e9), times[2:6:3]]):
        expected = [
            event.id
            for event in newest_first
            if camera in ("", event.camera) and zone in ("", *event.zones) and since <= event.started_at < until
        ]
        assert list_all_ids(backend, camera=camera, zone=zone, since=since, until=until) == expected
    page = backend.send_request("/api/history").json
    assert (page["cameras"], page["zones"]) == (["drive", "road"], ["a", "b", "c"])


@pytest.mark.parametrize("query", [{"since": "x"}, {"until": "nan"}, {"before": "1"}, {"before": f"1,{2**70}"}])
def test_history_route_refuses_bad_query(backend, query):
    assert backend.send_request("/api/history", **query).status == 400


def test_history_routes_without_history_section():
    with FakeBackend() as backend:
        page = backend.send_request("/api/history").json
        assert (page["status"], page["events"]) == (None, [])
        assert backend.send_request("/api/history/clip", id="x").status == 404
        assert backend.send_request("/api/history/delete", {}, id="x").status == 503


def test_clip_route_serves_ranges(history, backend):
    event = history.add_event(clip=CLIP)
    history.wait_for_clips()

    def request_clip(**headers):
        response = backend.send_request("/api/history/clip", id=event.id, headers=headers)
        return response.status, response.headers.get("Content-Range"), response.body

    assert request_clip() == (200, None, CLIP)
    assert request_clip(Range="bytes=0-0") == (206, "bytes 0-0/600000", CLIP[:1])
    assert request_clip(Range="bytes=10-") == (206, "bytes 10-599999/600000", CLIP[10:])
    assert request_clip(Range="bytes=-5") == (206, "bytes 599995-599999/600000", CLIP[-5:])
    assert request_clip(Range="bytes=599990-700000") == (206, "bytes 599990-599999/600000", CLIP[-10:])
    assert request_clip(Range="bytes=0-0", **{"If-Range": '"other"'}) == (200, None, CLIP)
    for header in ("bytes=600000-", "bytes=5-2", "lines=1"):
        assert request_clip(Range=header)[:2] == (416, "bytes */600000")


def test_media_routes_find_only_complete_files(history, backend):
    history.publish(start := make_start(), b"jpeg")
    clip = history.writer.open_clip(start, history.settings.cameras["drive"])
    (stored,) = history.read_events()
    (history.directory / stored.thumbnail).unlink()
    for kind, event_id in itertools.product(["clip", "thumbnail"], [start.id, "../history.sqlite", "", "\0"]):
        assert backend.send_request(f"/api/history/{kind}", id=event_id).status == 404
    clip.close()


def test_delete_route_is_guarded_and_removes_files(history, backend):
    event = history.add_event(clip=b"clip")
    history.publish(start := make_start())
    history.wait_for_clips()

    def request_deletion(event_id, data=b"{}", **headers):
        return backend.send_request("/api/history/delete", data, id=event_id, headers=headers).status

    assert request_deletion(event.id, None) == 405
    assert request_deletion(event.id, Origin="http://other.example") == 403
    assert request_deletion(event.id, **{"Content-Type": "text/plain"}) == 415
    assert request_deletion(start.id) == 404
    assert len(list_media_files(history.directory)) == 2
    assert [request_deletion(event.id), request_deletion(event.id)] == [200, 404]
    assert not list_media_files(history.directory)
    history.publish(make_end(start))
    history.wait_for_ids([start])


@pytest.mark.parametrize(
    "path", ["/history", "/overview", "/api/overview", "/api/history", "/api/history/clip", "/api/history/thumbnail"]
)
def test_history_routes_need_password_and_same_site(path):
    with FakeBackend(password="secret") as backend:
        assert backend.send_request(path).status == 401
        assert backend.send_request(path, password="secret", headers={"Sec-Fetch-Site": "cross-site"}).status == 403
        response = backend.send_request(path, password="secret")
    assert response.status in (200, 404)
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_history_route_on_hung_disk_leaves_page_responsive(history, backend, monkeypatch):
    has_started, is_responding = threading.Event(), threading.Event()
    open_reader = history_api.HistoryReader
    monkeypatch.setattr(
        history_api, "HistoryReader", lambda path: has_started.set() or (is_responding.wait(60) and open_reader(path))
    )
    with ThreadPoolExecutor() as executor:
        pending = executor.submit(backend.send_request, "/api/history")
        assert has_started.wait(20)
        assert backend.send_request("/api/overview").status == 200
        assert not pending.done()
        is_responding.set()
        assert pending.result().status == 200


def test_metrics_report_history_fault(history, backend):
    def wait_for_line(line):
        wait_until(lambda: line in backend.send_request("/metrics").body.decode().splitlines(), 20)

    backend.get_cameras = dict
    wait_for_line("edgegmm_history_healthy 1.0")
    history.directory.parent.rename(history.directory.parent.with_name("unplugged"))
    wait_for_line("edgegmm_history_healthy 0.0")
