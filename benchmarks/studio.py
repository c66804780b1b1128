"""Times the studio on mini, in Chromium: from pressing each button until its result is on the page.

    python -m benchmarks.studio

The times are by the clock, so run it on an idle machine. It needs `chromium` on PATH.
"""

import shutil
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from mini.vocabulary import WORDS
from stratype.studio.examples import examples_for
from tests.studio.browsing import Tab
from tests.studio.conftest import OFFLINE, opened, running

_PATIENCE = 600_000  # In milliseconds.


@contextmanager
def row(title):
    began = time.perf_counter()
    yield
    print(f"| {title} | {time.perf_counter() - began:.1f} |", flush=True)


def time_examples(tab):
    for example in examples_for(tab.title, WORDS):
        with row(f"{tab.title}: {example}"):
            tab.run(f"Try: {example}")


def time_drawing(page):
    layers = Tab(page, "Layers")
    time_examples(layers)
    layers.try_example()
    with row("Layers: Probe"):
        layers.press("Probe")
        expect(layers.find(".probed")).to_be_visible()

    mix = Tab(page, "Mix")
    time_examples(mix)
    with row("Mix: Sweep"):
        mix.run("Sweep")
    time_examples(Tab(page, "Lettering"))


def time_learning(page):
    tab = Tab(page, "Learn")
    with row("Learn: Duck"):
        tab.run("Try: Duck")
    for tool in ("kohya", "LoRA"):
        with row(f"Export: {tool}"):
            tab.press(tool)
            expect(tab.find(".concept .command code")).to_contain_text(f"--to {tool.lower()}")


def main():
    expect.set_options(timeout=_PATIENCE)
    print("| In the studio | Seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright, ExitStack() as stack:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        with row("Starting"):
            studio = stack.enter_context(running(Path(scratch)))
        with row("Opening the page"):
            page = stack.enter_context(opened(browser, studio))
        time_drawing(page)
        time_learning(page)


if __name__ == "__main__":
    main()
