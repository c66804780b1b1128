"""Each tab from end to end, in Chromium, against `stratype studio`."""

import json
import re
from pathlib import Path

import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from safetensors.torch import load_file

from stratype import generate, load_concept, save_concept
from stratype.generation.pictures import read_recipe
from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.loading.settings import MINI
from stratype.studio.examples import examples_for
from tests.concepts.test_pictures import with_chunk
from tests.probes import pixels, random_concept, write_photos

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
        return self.run(f"Try: {next(iter(examples_for(self.title, MINI)))}")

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


@pytest.fixture
def page(browser, studio, shell):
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
        expect(page.locator(".concept-list")).to_be_visible()
        yield page
    assert faults == []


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


def test_layers(page, shell, mini):
    tab = Tab(page, "Layers")
    assert "--layer" in tab.try_example()
    plain, steered = tab.picture("One prompt in every layer"), tab.picture("With the layer prompts")
    recipe = read_recipe(plain)
    assert (recipe["layers"], recipe["sampling"]) == ([], read_recipe(steered)["sampling"])
    assert (pixels(Image.open(plain)) != pixels(Image.open(steered))).any()
    assert tab.find("img").first.bounding_box()["width"] > 300

    save_concept(random_concept(mini, "mug"), concept := Path("mug.safetensors"))
    expect(drop(page, concept)).to_contain_text("Write <mug> in a prompt")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": f"-{MARKUP}", "Steps": "2", "Prompt 3": "a <mug>"})
    expect(tab.find(".unet .chip")).to_have_text("Prompt 3")
    tab.drag(".layer[data-name=IN05] text", (0.5, 0.5), (-1.6, 0.5))
    expect(tab.find(".layer:has(.ink2) text")).to_have_text(["IN04", "IN05"])
    line = tab.run("New seed")
    expect(tab.find(".figure .chip").first).to_have_text(f"-{MARKUP}")
    assert f"--seed {tab.field('Seed').input_value()} " in line
    tab.press("Copy")
    expect(tab.find(".copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == line
    picture = tab.picture("With the layer prompts")
    assert shell(line)[0].read_bytes() == picture.read_bytes()

    page.reload()
    Tab(page, "Mix")
    expect(drop(page, picture)).to_have_text(f"Restored the settings of {picture.name}.")
    expect(page.get_by_role("tab", name="Layers")).to_have_attribute("aria-selected", "true")
    tab.run("Draw")
    assert tab.picture("With the layer prompts").read_bytes() == picture.read_bytes()


def test_mistakes_are_sentences_and_long_work_can_be_stopped(page, mini):
    tab = Tab(page, "Layers")
    tab.unfold("Seed and sampling")
    for values, sentence in (
        ({"Prompt": "a <b>", "Steps": "<i>"}, "“Steps” must be a whole number, not '<i>'."),
        ({"Steps": "1000"}, "“Steps” must be a whole number from 1 to 999, not 1000."),
        ({"Steps": "999"}, "A prompt mentions <b>, but no such concept is loaded."),
        ({"Prompt": "a [star|heart]"}, "give “in layers” a selector"),
        ({"Prompt": "a star", "Prompt 2": "a heart"}, "Say which layers read 'a heart'"),
        ({"in layers": "<u>"}, "There is no layer '<u>'."),
    ):
        tab.fill(values)
        tab.field("Prompt").press("Enter")
        expect(tab.find(".note.error")).to_contain_text(sentence)

    tab.fill({"in layers": "MID"})
    tab.press("Draw")
    expect(tab.find("progress")).to_have_attribute("value", re.compile("[1-9]"))
    waiting = Tab(page, "Mix")
    waiting.press("Mix")
    expect(waiting.find(".stage")).to_have_text("Waiting for the model")
    Tab(page, "Layers").press("Stop")
    expect(tab.find(".note")).to_have_text("Stopped.")
    expect(tab.find("img")).to_have_count(0)
    expect(waiting.find(".note.error")).to_contain_text("Say what gives the shape")

    Image.new("RGB", (8, 8)).save(foreign := Path("<img src=x onerror=alert(1)>.png"))
    expect(drop(page, foreign).locator(".error")).to_contain_text(".png carries no Stratype recipe")
    [picture] = generate(mini, "a <cup>", concepts=[random_concept(mini, "cup", seed=9)], steps=1)
    picture.save(lacking := Path("cup.png"))
    expect(drop(page, lacking).locator(".warning")).to_contain_text("--concept with the file of <cup>")
    expect(tab.field("Prompt")).to_have_value("a <cup>")


def test_an_a1111_embedding_picture_is_dropped_in_as_a_concept(page, mini):
    vectors = torch.ones(1, mini.text_encoder.config.hidden_size)
    embedding = {"string_to_param": {"*": {"TORCHTENSOR": vectors.tolist()}}, "name": "ink"}
    path = Path("preview.png")
    path.write_bytes(with_chunk(json.dumps(embedding).encode()))
    expect(drop(page, path)).to_contain_text("Write <ink> in a prompt")
    expect(page.locator(".concept-list")).to_contain_text("<ink>")


def test_learn(page, shell, tmp_path):
    tab = Tab(page, "Learn")
    photos = sorted(write_photos(tmp_path / "photos").iterdir())
    photos[0] = photos[0].rename(photos[0].with_name("<img src=x onerror=alert(1)> $HOME.png"))
    tab.find("input[type=file]").set_input_files(photos)
    expect(tab.find(".photos img")).to_have_count(3)
    tab.unfold("How to learn")
    tab.fill({"Name": "toy", "A word to start from": "thing", "Batch size": "1", "Steps": "100000"})
    tab.press("Learn")
    expect(tab.find(".curve circle").nth(1)).to_be_attached()
    expect(tab.find(".figure img").first).to_be_visible()
    line = tab.run("Stop and keep")
    expect(page.locator(".concept-list")).to_contain_text("<toy>")
    expect(tab.find("input[aria-label=Concept]")).to_have_value("toy")

    tab.press("Export")
    kept = load_concept(tab.save(".saved"))
    assert 80 <= kept.settings["steps"] < 100000
    assert load_concept(shell(f"{line} --no-previews")[0]).digest == kept.digest
    for tool, note in (("kohya", "Nothing is lost"), ("lora", "<lora:toy:1>")):
        tab.find("input[aria-label=Format]").click()
        page.get_by_role("option", name=tool).click()
        tab.press("Export")
        expect(converting := tab.find(".command code").last).to_contain_text(f"--to {tool}")
        expect(tab.find(".stack")).to_contain_text(note)
        for index, written in enumerate(shell(converting.text_content())):
            exported = tab.save(f".saved >> nth={index}")
            assert load_file(exported)
            assert written.read_bytes() == exported.read_bytes()
    tab.find("input[aria-label=Format]").click()
    page.get_by_role("option", name="a1111").click()
    tab.press("Export")
    expect(tab.find(".stack .error")).to_contain_text("for a LoRA and an embedding")


def test_closing_the_page_stops_its_learning_and_keeps_the_concept(page, studio):
    other = page.context.new_page()
    other.goto(studio.address)
    expect(other.locator(".concept-list")).to_be_visible()
    tab = Tab(other, "Learn")
    label, example = next(iter(examples_for("Learn", MINI).items()))
    tab.press(f"Try: {label}")
    expect(tab.find(".stage")).to_have_text(re.compile("Step [1-9]"), timeout=300_000)
    steps = int(tab.find(".stage").inner_text().split()[-1])
    other.close()
    tab = Tab(page, "Mix")
    tab.press("Mix")
    expect(tab.find(".note.error")).to_be_visible()  # Its turn has come.
    [file] = studio.folder.glob(f"*/concepts/*-{example['name']}.safetensors")
    assert 0 < load_concept(file).settings["steps"] < steps


def test_mix(page, shell, mini):
    tab = Tab(page, "Mix")
    assert "--shape-layers" in tab.try_example()
    save_concept(random_concept(mini, "jug", seed=5), concept := Path("jug.safetensors"))
    expect(drop(page, concept)).to_contain_text("<jug>")
    tab.unfold("Seed and sampling")
    tab.fill({"The shape of": "<jug>", "The look of": f"-{MARKUP}", "Steps": "1"})
    tab.find("input[type=range]").fill("2")
    expect(tab.find(".layer:has(.ink1) text")).to_have_text(["MID", "OUT03"])
    assert shell(tab.run("Mix"))[0].read_bytes() == tab.picture("The mix").read_bytes()

    *pictures, _ = shell(tab.run("Sweep"))
    expect(tab.find(".sweep img")).to_have_count(len(pictures))
    assert pictures[3].read_bytes() == tab.picture("Range 3").read_bytes()


def test_lettering(page, shell):
    tab = Tab(page, "Lettering")
    tab.try_example()
    expect(tab.find(".figure .right")).to_have_text("OCR reads “7”")
    expect(tab.find(".figure").first.locator(".wrong")).to_contain_text("for “7”")
    expect(tab.find(".trace img")).to_be_visible()
    expect(tab.find(".note.warning")).to_have_count(0)

    tab.unfold("Font and method")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": 'a sign that says "$<"', "Steps": "4"})
    expect(tab.find(".found .chip")).to_have_text("$<")
    tab.find("input[type=file]").set_input_files(
        {"name": "my font.ttf", "mimeType": "font/ttf", "buffer": Path(BUNDLED_FONT).read_bytes()}
    )
    expect(tab.find(".file-preview")).to_contain_text("my font")
    tab.drag(".frame", (0.9, 0.6), (0.1, -0.1))
    expect(tab.field("Boxes")).to_have_value("0.10,0.00,0.90,0.60")
    expect(tab.find(".over .placed")).to_be_visible()
    line = tab.run("Draw")
    assert re.search("--font '.*/my font.ttf' --box 0.10,0.00,0.90,0.60", line)
    picture = tab.picture("Lettered")
    assert shell(line)[0].read_bytes() == picture.read_bytes()

    page.reload()
    expect(drop(page, picture)).to_have_text(f"Restored the settings of {picture.name}.")
    tab.run("Draw")
    assert tab.picture("Lettered").read_bytes() == picture.read_bytes()
