import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.cli.conftest import stratype  # noqa: F401

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
]


class Studio(NamedTuple):
    address: str
    folder: Path
    process: subprocess.Popen


@contextmanager
def running(folder, port=0):
    """`stratype studio` on `mini`, in an environment that was set up for a more open Gradio app."""
    (folder / "tmp").mkdir(exist_ok=True)
    open_app = {"GRADIO_ALLOWED_PATHS": str(folder), "GRADIO_ROOT_PATH": "/other", "GRADIO_VIBE_MODE": "1"}
    options = ["--model", "mini", "--device", "cpu", "--port", str(port), "--out", str(folder / "made here")]
    with subprocess.Popen(
        [sys.executable, "-m", "stratype", "studio", *options],
        cwd=folder,
        env={**os.environ, **open_app, "TMPDIR": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, "The studio did not start."
            yield Studio(address, folder, process)
        finally:
            process.send_signal(signal.SIGTERM)


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    with running(tmp_path_factory.mktemp("studio")) as started:
        yield started


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("STRATYPE_REQUIRE_BROWSER") else pytest.skip
        give_up("The studio's browser tests need chromium on PATH. On Debian: apt-get install chromium.")

    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def shell(stratype):  # noqa: F811
    """Runs a command line with the words that a real shell makes of it, and gives the files that it wrote."""

    def run(line):
        script = f"stratype() {{ printf '%s\\0' \"$@\"; }}; {line}"
        words = subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")
        return stratype(shlex.join(words[:-1])).files

    return run


@pytest.fixture
def page(browser, studio, shell):
    with opened(browser, studio) as page:
        yield page


@contextmanager
def opened(browser, studio):
    """Fails the test if the page asks another host for anything, or runs a user's text, or meets an error."""
    faults = []
    with browser.new_context(
        viewport={"width": 1280, "height": 1400}, permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("request", lambda request: request.url.startswith(studio.address) or faults.append(request.url))
        page.on("response", lambda response: response.ok or faults.append(response.url))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(studio.address)
        page.locator(".concept-list").wait_for()
        yield page
    assert faults == []
