"""Each tab from end to end, in Chromium, against `stratype studio`."""

import json
import re
from pathlib import Path

import torch
from PIL import Image
from playwright.sync_api import expect

from stratype import generate, save_concept
from stratype.generation.pictures import read_recipe
from stratype.glyphs.shaping import BUNDLED_FONT
from tests.concepts.test_pictures import with_chunk
from tests.probes import pixels, random_concept
from tests.studio.browsing import MARKUP, Tab, drop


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
