"""The history page in Chromium, on stored events."""

import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from edgegmm.web.history_api import PAGE_SIZE
from tests.factories import make_rectangle
from tests.harness.mosquitto import wait_until
from tests.history.factories import SOURCE, list_media_files, make_start, make_white_jpeg
from tests.web.browser import PHONE, open_page
from tests.web.fake_backend import FakeBackend

TIME_ZONE = "Pacific/Auckland"
MARKUP_NAME = "<img src=x onerror=alert(1)> &camera=x"
READ_BRIGHTNESS_JS = """() => {
    const image = document.querySelector(".card img");
    if (!image?.complete || !image.naturalWidth) return -1;
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(image, 0, 0, 1, 1);
    return context.getImageData(0, 0, 1, 1).data[0];
}"""


def expect_cards(page, events):
    expect(page.locator(".card")).to_have_count(len(events))
    for index, event in enumerate(events):
        expect(page.locator(".card").nth(index)).to_have_attribute("data-id", event.id)


def test_history_page_says_how_to_turn_history_on(browser):
    with FakeBackend() as backend, open_page(browser, backend.port, path="history") as page:
        expect(page.locator("#history-off")).to_be_visible()
        expect(page.locator("#history-off pre")).to_contain_text("history:")
        expect(page.locator("#filters")).to_be_hidden()


def test_history_page_filters_and_pages_at_phone_width(history, backend, browser):
    history.config["cameras"][MARKUP_NAME] = {"source": SOURCE}
    history.reload()
    midnight = datetime.now(ZoneInfo(TIME_ZONE)).replace(hour=0, minute=0, second=0) - timedelta(days=2)
    before_midnight, after_midnight = (
        history.add_event(
            make_white_jpeg(), age=time.time() - midnight.timestamp() + offset, camera=MARKUP_NAME, zones=zones
        )
        for offset, zones in ((60, ("w" * 100,)), (-60, ("gate",)))
    )
    recent = [history.add_event(make_white_jpeg(), age=age, zones=("gate",)) for age in range(PAGE_SIZE)]
    history.read_events()
    with open_page(browser, backend.port, PHONE, path="history", timezone_id=TIME_ZONE) as page:
        expect_cards(page, recent)
        assert page.locator(".card img").first.bounding_box()["width"] > 320
        page.tap("#older")
        expect_cards(page, [after_midnight, before_midnight])
        expect(page.locator(".day")).to_have_count(2)
        expect(page.locator(".card").first).to_contain_text(MARKUP_NAME)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
        page.tap("#newer")
        expect_cards(page, recent)

        page.select_option("#camera-filter", MARKUP_NAME)
        expect_cards(page, [after_midnight, before_midnight])
        page.fill("#day-filter", f"{midnight - timedelta(days=1):%Y-%m-%d}")
        expect_cards(page, [before_midnight])
        page.select_option("#zone-filter", "gate")
        expect_cards(page, [])
        page.tap("#all-days")
        expect_cards(page, [after_midnight])
        page.reload()
        expect_cards(page, [after_midnight])


def test_history_page_follows_changes_and_deletes(history, backend, browser):
    event = history.add_event(make_white_jpeg(), clip=b"not a video")
    history.wait_for_clips()
    with open_page(browser, backend.port, path="history") as page:
        wait_until(lambda: page.evaluate(READ_BRIGHTNESS_JS) > 245)
        with page.expect_popup() as popup:
            page.get_by_role("link", name="Full size").click()
        expect(popup.value.locator("img")).to_have_js_property("naturalWidth", 160)
        popup.value.close()
        page.click(".play")
        expect(page.locator("#toast")).to_contain_text("Download the clip instead")

        history.config["cameras"]["drive"]["privacy"] = [make_rectangle(0, 0, 1, 1)]
        history.reload()
        wait_until(lambda: 0 <= page.evaluate(READ_BRIGHTNESS_JS) < 10)
        history.publish(start := make_start())
        expect_cards(page, [start, event])
        expect(page.get_by_role("button", name="Delete").first).to_be_disabled()

        history.config["cameras"]["drive"]["enabled"] = False
        history.reload()
        expect(page.locator(".card").last).to_contain_text("Hidden while the camera is disabled")
        expect(page.locator(".card img:visible, .play:visible, [download]:visible")).to_have_count(0)

        page.get_by_role("button", name="Delete").last.click()
        expect_cards(page, [start])
        assert not list_media_files(history.directory)

        history.directory.parent.rename(history.directory.parent.with_name("unplugged"))
        expect(page.locator("#history-banner")).to_contain_text("not mounted")
