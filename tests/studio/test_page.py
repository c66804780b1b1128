"""Each tab from end to end, in Chromium, against `stratype studio`."""

import json
import re
from pathlib import Path

import torch
from PIL import ExifTags, Image
from playwright.sync_api import expect

from stratype import generate, save_concept
from stratype.generation.pictures import read_recipe
from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.pixels import open_picture
from tests.concepts.test_pictures import with_chunk
from tests.probes import pixels, random_concept
from tests.studio.browsing import MARKUP, Tab, drop


def test_layers(page, shell, mini):
    tab = Tab(page, "Layers")
    assert "--layer" in tab.try_example()
    plain, steered = tab.picture("One prompt everywhere"), tab.picture("With the other prompts")
    recipe = read_recipe(plain)
    assert (recipe["layers"], recipe["sampling"]) == ([], read_recipe(steered)["sampling"])
    assert (pixels(Image.open(plain)) != pixels(Image.open(steered))).any()
    assert tab.find("img").first.bounding_box()["width"] > 300

    save_concept(random_concept(mini, "mug"), concept := Path("mug.safetensors"))
    expect(drop(page, concept)).to_contain_text("Write <mug> in a prompt")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": f"-{MARKUP}", "Steps": "2", "Prompt 3": "a <mug>"})
    expect(tab.find(".diagram .chip")).to_have_text("Prompt 3")
    tab.drag(".layer[data-name=IN05] .name", (0.5, 0.5), (-1.6, 0.5))
    expect(tab.find(".layer:has(.ink2) .name")).to_have_text(["IN04", "IN05"])
    line = tab.run("New seed")
    expect(tab.find(".figure .chip").first).to_have_text(f"-{MARKUP}")
    assert f"--seed {tab.field('Seed').input_value()} " in line
    tab.press("Copy")
    expect(tab.find(".copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == line
    picture = tab.picture("With the other prompts")
    assert shell(line)[0].read_bytes() == picture.read_bytes()

    page.reload()
    Tab(page, "Mix")
    expect(drop(page, picture)).to_have_text(f"Restored the settings of {picture.name}.")
    expect(page.get_by_role("tab", name="Layers")).to_have_attribute("aria-selected", "true")
    tab.run("Draw")
    assert tab.picture("With the other prompts").read_bytes() == picture.read_bytes()


def test_mistakes_are_sentences_and_long_work_can_be_stopped(page, mini):
    tab = Tab(page, "Layers")
    tab.unfold("Seed and sampling")
    for values, sentence in (
        ({"Prompt": " "}, "Write something in “Prompt”."),
        ({"Prompt": "a <b>", "Steps": "<i>"}, "“Steps” must be a whole number, not '<i>'."),
        ({"Steps": "1000"}, "“Steps” must be a whole number from 1 to 999, not 1000."),
        ({"Steps": "999"}, "A prompt mentions <b>, but no such concept is loaded."),
        ({"Prompt": "a <lora:ink:1>"}, "Load a LoRA with the command that starts the studio"),
        ({"Prompt": "a [star|heart]"}, "give “in layers” a selector"),
        ({"Prompt": "a star", "Prompt 2": "a heart"}, "Say which layers read 'a heart'"),
        ({"in layers": "<u>", "Prompt 2": ""}, "Write something in “Prompt 2”."),
        ({"Prompt 2": '""'}, "There is no layer '<u>'."),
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
    expect(drop(page, lacking).locator(".warning")).to_contain_text("It needs the concept <cup>")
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
    tab.find("input[type=number]").press("End")
    tab.find("input[type=number]").press("Backspace")
    expect(tab.find(".diagram")).to_contain_text("“Range” must be a whole number from 1 to")
    tab.find("input[type=range]").fill("2")
    expect(tab.find(".outdated")).to_contain_text("“Range”")
    expect(tab.find(".layer:has(.ink1) .name")).to_have_text(["MID", "OUT03"])
    assert shell(tab.run("Mix"))[0].read_bytes() == tab.picture("The mix").read_bytes()
    expect(tab.find(".outdated")).to_have_count(0)

    *pictures, _ = shell(tab.run("Sweep"))
    expect(tab.find(".sweep img")).to_have_count(len(pictures))
    assert pictures[3].read_bytes() == tab.picture("Range 3").read_bytes()


def test_lettering(page, shell):
    tab = Tab(page, "Lettering")
    tab.try_example()
    expect(tab.find(".figure .right")).to_have_text("OCR reads “7”")
    expect(tab.find(".pad .wrong")).to_contain_text("for “7”")
    expect(tab.find(".trace img")).to_be_visible()
    expect(tab.find(".note.warning")).to_have_count(0)

    tab.unfold("Font and method")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": 'a sign that says "$<"', "Steps": "4", "Text colour": "#ffd700"})
    expect(tab.find(".found .chip")).to_have_text("$<")
    tab.find(".gr-accordion", has_text="Font and method").locator("input[type=file]").set_input_files(
        {"name": "my font.ttf", "mimeType": "font/ttf", "buffer": Path(BUNDLED_FONT).read_bytes()}
    )
    expect(tab.find(".file-preview")).to_contain_text("my font")
    tab.drag(".frame", (0.9, 0.6), (0.1, -0.1))
    expect(tab.field("Boxes")).to_have_value("0.1,0,0.9,0.6")
    expect(tab.find(".over .placed")).to_be_visible()
    line = tab.run("Draw")
    assert re.search("--font '.*/my font.ttf' --text-colour '#ffd700' --box 0.1,0,0.9,0.6", line)
    picture = tab.picture("Lettered")
    assert shell(line)[0].read_bytes() == picture.read_bytes()

    page.reload()
    expect(drop(page, picture)).to_have_text(f"Restored the settings of {picture.name}.")
    tab.run("Draw")
    assert tab.picture("Lettered").read_bytes() == picture.read_bytes()

    tab.fill({"Boxes": "0.4,0.4,0.45,0.42"})
    tab.run("Draw")
    expect(tab.find(".note.warning")).to_contain_text("without lettering")
    expect(tab.find(".pair .title")).to_have_text(["The model unaided", "Not lettered"])


def test_a_second_press_takes_the_place_of_a_running_one(page):
    tab = Tab(page, "Layers")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": "a star", "Steps": "999"})
    tab.press("Draw")
    expect(tab.find("progress")).to_have_attribute("value", re.compile("[1-9]"))
    tab.fill({"Prompt": "a heart", "Steps": "2"})
    assert "'a heart'" in tab.run("Draw")


def test_a_region_is_drawn_on_the_picture_and_restored(page, shell):
    tab = Tab(page, "Layers")
    tab.unfold("Seed and sampling")
    tab.fill({"Prompt": "a star", "Steps": "2", "Prompt 2": "a heart", "in layers": "shape", "in region": "left@0-0.9"})
    tab.drag(".frame", (0.5, 0.01), (1.1, 0.8))
    expect(tab.field("in region")).to_have_value("0.5,0,1,0.8@0-0.9")
    expect(tab.find(".over .placed.ink1")).to_be_visible()
    line = tab.run("Draw")
    assert "--region '0.5,0,1,0.8:shape@0-0.9=a heart'" in line
    picture = tab.picture("With the other prompts")
    assert shell(line)[0].read_bytes() == picture.read_bytes()

    tab.fill({"in region": "", "in layers": "MID"})
    expect(tab.find(".outdated")).to_have_text("Drawn before you changed “in layers”, “in region”")
    drop(page, picture)
    expect(tab.field("in region")).to_have_value("0.5,0,1,0.8")
    expect(tab.field("in layers")).to_have_value("shape@0-0.9")


def test_a_sign_is_mended_under_a_painted_mask_and_restored(page, shell):
    tab = Tab(page, "Lettering")
    line = tab.run("Try: Mend a sign")
    expect(tab.find(".figure .right")).to_have_text("OCR reads “TEA”")
    example = tab.picture("Mended")
    assert shell(line)[0].read_bytes() == example.read_bytes()

    photo = Image.new("RGB", (96, 192), "teal")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.save(upload := Path("my photo.jpg"), exif=exif)
    tab.find(".drop button[aria-label=Clear]").click()
    tab.find(".gr-accordion", has_text="Picture to mend").locator("input[type=file]").set_input_files(upload)
    expect(tab.find("#painter svg")).to_have_attribute("viewBox", "0 0 192 96")
    tab.press("Draw")
    expect(tab.find(".note.error")).to_contain_text("Paint over the text")
    tab.drag("#painter .frame", (0.1, 0.5), (0.4, 0.5))
    tab.drag("#painter .frame", (0.8, 0.2), (0.8, 0.8))
    tab.press("Undo")
    expect(tab.find("#painter polyline")).to_have_count(1)
    tab.unfold("Seed and sampling")
    tab.fill({"Steps": "4"})
    tab.run("Draw")
    is_changed = (pixels(Image.open(tab.picture("Mended"))) != pixels(open_picture(upload))).any(axis=-1)
    assert is_changed[40:56, 20:76].any()
    assert not is_changed[:, 90:].any()

    expect(drop(page, example)).to_have_text(f"Restored the settings of {example.name}.")
    tab.run("Draw")
    assert tab.picture("Mended").read_bytes() == example.read_bytes()
