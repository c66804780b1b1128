"""The Learn tab and the library, and what outlasts a reload, a cut connection and a kill, in Chromium."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from PIL import Image
from playwright.sync_api import expect

from stratype import generate, load_concept, save_concept
from tests.probes import pixels, random_concept, write_photos
from tests.studio.browsing import MARKUP, Tab, drop
from tests.studio.conftest import opened, running


def drop_from_disk(page, target, paths):
    """A real drag from outside the browser, which can carry a folder."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data, **place})


def wait_for_step(tab, least):
    script = r"least => Number(document.querySelector('#learn .stage')?.textContent.match(/step (\d+)/)?.[1]) >= least"
    tab.page.wait_for_function(script, arg=least, timeout=300_000, polling=200)
    return int(re.search(r"step (\d+)", tab.find(".stage").last.inner_text())[1])


def test_a_run_outlasts_a_reload_a_cut_connection_an_example_and_a_kill(browser, shell, tmp_path):
    old_photos = sorted(write_photos(tmp_path / "old").iterdir())[:2]
    old_photos[0] = old_photos[0].rename(old_photos[0].with_name("<img src=x onerror=alert(1)> $HOME.png"))
    folder = write_photos(tmp_path / "new")

    with running(tmp_path) as studio, opened(browser, studio) as page:
        tab = Tab(page, "Learn")
        drop_from_disk(page, tab.find(".drop"), old_photos)
        expect(tab.find(".photos img")).to_have_count(2)
        drop_from_disk(page, tab.find(".drop"), [folder])
        expect(tab.find(".photos img")).to_have_count(3)
        tab.unfold("How to learn")
        tab.fill({"Name": "toy", "A word to start from": "thing", "Batch size": "1", "Size": "32", "Steps": "100000"})
        tab.press("Learn")
        step = wait_for_step(tab, 1)

        page.reload()
        step = wait_for_step(tab, step + 1)
        expect(tab.field("Name")).to_have_value("toy")
        expect(tab.find(".photos img")).to_have_count(3)
        page.route("**/run/predict", lambda route: (page.context.set_offline(True), route.abort()), times=1)
        expect(page.locator("body.offline")).to_be_attached()  # It was cut in the middle of a request.
        page.context.set_offline(False)
        step = wait_for_step(tab, step + 1)

        tab.press("Try: Duck")
        expect(tab.find(".note.error")).to_contain_text("<toy> was still learning")
        drawing = Tab(page, "Layers")
        drawing.unfold("Seed and sampling")
        drawing.fill({"Prompt": "a star", "Steps": "1"})
        drawing.run("Draw")
        wait_for_step(Tab(page, "Learn"), max(26, step + 1))
        studio.process.kill()
        studio.process.wait()

        with running(tmp_path, urlsplit(studio.address).port):
            expect(tab.find(".offer")).to_contain_text("The run for <toy> is unfinished")
            checkpoint_step = int(re.search(r"at step (\d+)", tab.find(".offer").inner_text())[1])
            assert checkpoint_step >= 25
            expect(drawing.field("Prompt")).to_have_value("a star")
            tab.press("Continue")
            wait_for_step(tab, checkpoint_step + 1)
            line = tab.run("Stop and keep")
            expect(page.locator(".concept-list")).to_contain_text("<toy> (unfinished)")
            expect(tab.find(".offer button")).to_have_text(["Continue", "Discard"])
            tab.press("Stratype")
            kept = load_concept(tab.save(".saved"))
            points = tab.find(".each-step polyline").get_attribute("points").split()

    assert (len(points), kept.settings["photos"]) == (kept.settings["steps"], 3)
    assert load_concept(shell(f"{line} --no-previews")[0]).digest == kept.digest


def test_forms_and_results_outlast_a_cut_connection_and_a_reload(page):
    mix = Tab(page, "Mix")
    mix.unfold("Seed and sampling")
    mix.fill({"The shape of": "boat", "The look of": "star", "Steps": "1"})
    line = mix.run("Mix")
    mix.fill({"Seed": "77"})
    lettering = Tab(page, "Lettering")

    page.context.set_offline(True)
    lettering.fill({"Prompt": 'a sign that says "HI"'})
    expect(page.locator("body.offline")).to_be_attached()
    lettering.fill({"Boxes": MARKUP})
    page.context.set_offline(False)
    expect(lettering.find(".found .chip")).to_have_text("HI")

    page.reload()
    expect(page.get_by_role("tab", name="Lettering")).to_have_attribute("aria-selected", "true")
    expect(lettering.field("Boxes")).to_have_value(MARKUP)
    mix = Tab(page, "Mix")
    expect(mix.find(".command code")).to_have_text(line)
    assert Image.open(mix.picture("The mix")).size == (96, 96)
    mix.unfold("Seed and sampling")
    expect(mix.field("Seed")).to_have_value("77")


def test_the_library(page, shell, mini):
    old, new = [random_concept(mini, "snail", seed=seed) for seed in (21, 22)]
    Tab(page, "Learn")
    for index, concept in enumerate((old, new)):
        save_concept(concept, path := Path(f"{index}.safetensors"))
        drop(page, path)
        expect(page.locator(".concept:has([value=snail]) .version")).to_have_count(index + 1)
    new_name, old_name = page.locator(".concept:has([value=snail]) .chip").all_text_contents()

    [picture] = generate(mini, "a <snail>", concepts=[old], steps=1)
    picture.save(path := Path("old.png"))
    expect(drop(page, path)).to_contain_text(f"its prompts now say {old_name}")
    layers = Tab(page, "Layers")
    expect(layers.field("Prompt")).to_have_value(f"a {old_name}")
    [redrawn] = shell(layers.run("Draw"))
    assert (pixels(Image.open(redrawn)) == pixels(picture.image)).all()

    tab = Tab(page, "Learn")
    card = tab.find(".concept").first
    in_use = card.locator(".version:has(.in-use) .chip")
    expect(in_use).to_have_text(new_name)
    expect(card.locator("img")).to_have_count(2)
    tab.press("Use as <snail>")
    expect(in_use).to_have_text(old_name)
    tab.press("Stratype")
    assert load_concept(tab.save(".saved")).digest == new.digest

    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator(".concept-list")).to_contain_text("<snail>")
    for name, outcome in (("a slug", card.locator(".error")), ("slug", other.locator(".concept-list"))):
        card.locator("input").fill(name)
        card.locator("input").press("Enter")
        expect(outcome).to_contain_text("slug")
    other.close()
    expect(card.locator(".saved")).to_have_count(0)
    tab.press("kohya")
    [written] = shell(card.locator(".command code").text_content())
    exported = tab.save(".saved")
    assert (exported.name, exported.read_bytes()) == ("slug.safetensors", written.read_bytes())

    tab.press("Remove")
    expect(card.locator(".version")).to_have_count(1)
    tab.find("#library summary").click()
    tab.press("Put back")
    expect(card.locator(".version")).to_have_count(2)
