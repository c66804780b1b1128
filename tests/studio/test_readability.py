"""The page on a small laptop and on a phone, in light and dark."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.studio.browsing import Tab

MEASURE = Path(__file__).with_name("readability.js").read_text()
TRACE_FONT_SIZE = 10  # Pillow's default.


def assert_readable(page):
    for is_dark in (True, False):
        page.evaluate("(isDark) => document.body.classList.toggle('dark', isDark)", is_dark)
        texts = page.evaluate(MEASURE)
        assert len(texts) > 20
        assert [text for text in texts if text["size"] < 12 or text["contrast"] < 4.5] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(
        "[...document.querySelectorAll('.tile')].every((tile) => tile.scrollWidth <= tile.clientWidth)"
    )
    assert not re.search(r"(?<![\w-])--[a-z]", " ".join(page.locator(".note, .info-text").all_text_contents()))


def assert_readable_at_both_sizes(page):
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 720})
        assert_readable(page)


def test_all_text_is_large_and_clear_and_an_error_comes_into_view(page):
    page.add_style_tag(content="* { transition: none !important; }")
    tab = Tab(page, "Layers")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": "a red pear", "Prompt 2": "a blue pear", "Steps": "2"})
    tab.press("Probe")
    expect(tab.find(".note")).to_contain_text("These change the picture most: ")
    expect(tab.find(".change")).to_have_count(16)
    assert_readable_at_both_sizes(page)

    tab.fill({"Prompt 2": "a green pear"})
    expect(tab.find(".change")).to_have_count(0)
    for _ in range(2):  # The same message, again.
        tab.field("Clip skip").evaluate("(field) => field.scrollIntoView()")
        expect(tab.find(".actions")).not_to_be_in_viewport()
        tab.field("Clip skip").press("Enter")
        expect(tab.find(".note.error")).to_be_in_viewport(ratio=1)

    tab = Tab(page, "Lettering")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": 'a sign that says "7"', "Steps": "4"})
    tab.run("Draw")
    tab.fill({"Steps": "5"})
    expect(tab.find(".outdated")).to_be_visible()
    tab.unfold("Mend the text in a picture")
    assert_readable_at_both_sizes(page)
    trace = tab.find(".trace img")
    assert TRACE_FONT_SIZE * trace.bounding_box()["width"] / trace.evaluate("(image) => image.naturalWidth") >= 12

    for title in ("Mix", "Learn"):
        Tab(page, title)
        assert_readable_at_both_sizes(page)


def test_a_touch_scrolls_over_the_diagram_and_selects_only_sideways(page):
    page.set_viewport_size({"width": 390, "height": 720})
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    tab = Tab(page, "Layers")

    def swipe(selector, right, down):
        element = tab.find(selector).first
        element.evaluate("(element) => element.scrollIntoView({ block: 'center' })")
        box = element.bounding_box()
        x = box["x"] + box["width"] / 2
        y = box["y"] + box["height"] / 2
        start = page.evaluate("scrollY")
        session.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
        for share in (0.25, 0.5, 0.75, 1):
            point = {"x": x + share * right, "y": y + share * down}
            session.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        if down:
            page.wait_for_function(f"scrollY < {start}")

    swipe("[data-name=IN01]", right=110, down=0)
    expect(tab.field("in layers")).to_have_value("IN01-IN04")
    swipe("[data-name=MID]", right=20, down=150)
    swipe(".frame", right=20, down=150)
    tab.press("Draw")
    expect(tab.find(".note.error")).to_be_visible()
    expect(tab.field("in layers")).to_have_value("IN01-IN04")
    expect(tab.field("in region")).to_have_value("")
