"""Works the page as a user does."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from mini.vocabulary import WORDS
from stratype.studio.examples import examples_for

MARKUP = '<img src=x onerror=alert(1)> ${alert(2)} {{value}} `*a*` "$HOME" it\'s'


class Tab:
    """One tab of the page, as a user works it."""

    def __init__(self, page, title):
        page.get_by_role("tab", name=title).click()
        self.page, self.title, self.find = page, title, page.locator(f"#{title.lower()}").locator

    def field(self, label):
        return self.find("label", has=self.page.get_by_text(label, exact=True)).locator("input, textarea").first

    def fill(self, values):
        """Gradio resets a panel's controls just after it first opens, so what was typed is checked."""
        for _ in range(5):
            for label, value in values.items():
                self.field(label).fill(value)
            self.page.wait_for_timeout(300)
            self.page.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }")
            if all(self.field(label).input_value() == value for label, value in values.items()):
                return
        pytest.fail(f"The page does not keep {values}.")

    def press(self, label):
        self.find("button").filter(has_text=re.compile(rf"^\W*{re.escape(label)}\W*$")).first.click()

    def unfold(self, label):
        self.press(label)
        expect(self.find(".gr-accordion", has_text=label).locator("label").last).to_be_visible()

    def run(self, label):
        """Press a button that gives a new result, and return its command line."""
        line = self.find(".command code").first
        earlier = line.text_content() if line.count() else ""
        self.press(label)
        expect(line).not_to_have_text(earlier)
        expect(self.find(".status.done")).to_be_attached()
        assert self.find(".note.error").all_inner_texts() == []
        return line.text_content()

    def try_example(self):
        return self.run(f"Try: {next(iter(examples_for(self.title, WORDS)))}")

    def save(self, selector):
        with self.page.expect_download() as download:
            self.find(selector).last.click()
        download.value.save_as(path := Path("downloads", download.value.suggested_filename))
        return path

    def picture(self, title):
        return self.save(f"img[alt='{title}']")

    def drag(self, selector, start, end):
        """From one point of an element to another, in fractions of its sides."""
        (element := self.find(selector).first).scroll_into_view_if_needed()
        box, mouse = element.bounding_box(), self.page.mouse
        for (x, y), act in ((start, mouse.down), (end, mouse.up)):
            mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
            act()


def drop(page, path):
    """As from a file manager, onto the page's heading."""
    carry = """([name, bytes]) => {
        const carried = new DataTransfer();
        carried.items.add(new File([new Uint8Array(bytes)], name));
        return carried;
    }"""
    expect(page.locator(".concept-list")).to_be_visible()
    carried = page.evaluate_handle(carry, [path.name, list(path.read_bytes())])
    page.dispatch_event("h1", "drop", {"dataTransfer": carried})
    return page.locator("#opened")
