"""The Python API takes the commands' options and natural values, and refuses the rest in Python's words."""

import dataclasses
import inspect
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from PIL import Image

import stratype
from stratype import Lettering, StratypeError, generate, mix, steer
from stratype.api.keywords import TypedSettings
from stratype.cli.app import app
from stratype.generation.pictures import read_recipe
from stratype.generation.settings import SamplingConfig
from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.loading.settings import LoadConfig
from stratype.settings import flags
from tests.probes import pixels, seeded

TESTS = Path(__file__).parents[1]
TEAPOT = TESTS / "released" / "304ecce" / "teapot.safetensors"
MASKS = TESTS / "faults" / "masks"


def test_the_version_is_the_packages():
    assert stratype.__version__ == version("stratype")


@pytest.mark.parametrize("command", ["generate", "mix"])
def test_every_option_of_the_command_is_a_keyword(command):
    loading = {flag for field in dataclasses.fields(LoadConfig) for flag in flags(field)}
    keywords = {*inspect.signature(getattr(stratype, command)).parameters, "sweep"}
    for parameter in typer.main.get_command(app).commands[command].params:
        for flag in set(parameter.opts) - loading:
            keyword = flag.removeprefix("--").replace("-", "_").replace("from", "from_")
            if keyword not in keywords:
                TypedSettings.of({keyword: None})  # It refuses any that it does not know.


def test_natural_values_draw_the_same_picture(mini):
    teapot = dataclasses.replace(stratype.load_concept(TEAPOT), strength=0.5)
    lettering = Lettering(method="attention", boxes=("0.25,0.25,0.75,0.75",))
    plain = {"seed": 1, "guidance": 3.0, "negative_prompt": "red", "layers": {"look": "a star"}, "lettering": lettering}
    natural = {
        "seed": np.int64(1),
        "guidance": np.float32(3),
        "negative": "red",
        "layer": "look=a star",
        "box": (0.25, 0.25, 0.75, 0.75),
        "text_method": "attention",
    }
    [expected] = generate(mini, "a <teapot>", text="A", steps=3, concepts=[teapot], **plain)
    [picture] = generate(mini, "a <teapot>", text="A", steps=3, concept=f"{TEAPOT}:0.5", **natural)
    assert picture.png() == expected.png()


def test_files_stand_for_pictures_and_concepts(mini):
    options = {"steps": 2, "seed": 0}
    files = {"image": MASKS / "picture.png", "mask": str(MASKS / "comfyui.png")}
    images = {name: Image.open(path) for name, path in files.items()}
    assert generate(mini, "star", **files, **options)[0].image == generate(mini, "star", **images, **options)[0].image
    [by_file] = mix(mini, shape=str(TEAPOT), look="star", **options)
    assert by_file.image == mix(mini, shape=stratype.load_concept(TEAPOT), look="star", **options)[0].image


def test_an_image_is_turned_upright(mini):
    sideways = Image.new("RGB", (64, 32))
    sideways.getexif()[0x0112] = 6
    sideways.info["exif"] = sideways.getexif().tobytes()
    assert generate(mini, "star", image=sideways, steps=2)[0].image.size == (32, 64)


def test_a_picture_from_python_is_written_with_its_model_and_redrawn(mini, tmp_path):
    [first] = generate(mini, "a <teapot>", concepts=TEAPOT, steps=2, out=tmp_path / "out")
    [file] = (tmp_path / "out").iterdir()
    assert first.recipe["weights"]["model"]["name"] == "mini"
    assert generate(mini, from_=file, concepts=TEAPOT)[0].image == first.image
    assert generate(mini, from_=file, concepts=TEAPOT, guidance=1)[0].image != first.image
    with pytest.raises(StratypeError, match="`concepts` with the file of <teapot>"):
        generate(mini, from_=file)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 2.5}, "`steps` must be a whole number"),
        ({"num_inference_steps": 4}, "called `steps`"),
        ({"lora": "ink.safetensors"}, "load_pipeline"),
        ({"concepts": [3]}, "`concepts` takes"),
        ({"concepts": "lost.safetensors"}, "lost.safetensors"),
        ({"layers": [("shape",)]}, "`layers`"),
        ({"layers": {"shape": 3}}, "`layers`"),
        ({"text": 7}, "`text` must be a string or a list"),
        ({"text_metod": "prior"}, "Did you mean text_method"),
        ({"fnt": "a.ttf"}, "Did you mean font"),
        ({"guidance_scale": 4}, "called `guidance`"),
        ({"negative_prompt": ["red"]}, "stratype.steer takes a list"),
        ({"concepts": {"toy": TEAPOT}}, "type dict"),
        ({"concepts": [(TEAPOT, 0.5)]}, "type tuple.*dataclasses.replace"),
        ({"prompts": ["a", "b"]}, "list as `prompt`"),
        ({"out": "star.png"}, "`out` is a folder"),
        ({"text": "A", "no_text": True}, "contradict"),
        ({"text": "A", "font": "lost.ttf"}, "lost.ttf"),
        ({"lettering": "prior"}, "stratype.Lettering"),
        ({"image": np.zeros((64, 64, 3))}, "picture|image"),
        ({"mask": Image.new("L", (64, 64))}, "`image`"),
        ({"on_step": 1}, "function"),
        ({"prompts": "list.txt"}, "one of"),
    ],
)
def test_a_mistake_is_a_stratype_error_that_names_no_flag(mini, options, cause):
    with pytest.raises(StratypeError, match=cause) as raised:
        generate(mini, "a star", **options)
    assert "--" not in str(raised.value)


def test_other_mistakes(mini):
    with pytest.raises(StratypeError, match=r"lost\.txt"):
        generate(mini, prompts="lost.txt")
    with pytest.raises(StratypeError, match="`prompt`"):
        generate(mini, 7)
    with pytest.raises(StratypeError, match="not its name"):
        generate("mini", "a star")
    with pytest.raises(StratypeError, match="pipeline itself"), steer(mini, "a star", steps=4):
        pass


def test_steer_tells_an_unknown_keyword_from_the_pipelines(mini):
    with pytest.raises(StratypeError, match="no setting `foo`"), steer(mini, "a star", foo=2):
        pass
    with pytest.raises(StratypeError, match="pipeline itself"), steer(mini, "a star", guidance_scale=2):
        pass


@pytest.mark.parametrize(("function", "given"), [(generate, {"prompt": "star"}), (mix, {"shape": "a", "look": "star"})])
def test_none_is_the_default_of_every_option(mini, function, given):
    names = [*inspect.signature(function).parameters, "box", "text_method", "text_trace"]
    names += [field.name for field in dataclasses.fields(SamplingConfig)]
    nones = {name: None for name in names if name not in ("pipe", "options")}
    given = given | {"steps": 1, "seed": 0}
    assert function(mini, **nones | given)[0].png() == function(mini, **given)[0].png()


@pytest.mark.parametrize("options", [{}, {"prompt": []}, {"prompts": ""}])
def test_no_prompt_is_not_the_empty_prompt(mini, options):
    with pytest.raises(StratypeError):
        generate(mini, **options, steps=1)


def test_layers_need_no_prompt(mini):
    [picture] = generate(mini, layers={"all": "a star"}, steps=1)
    assert (picture.prompt, picture.recipe["layers"]) == ("", [["all", "a star"]])


def test_arrays_stand_for_lists(mini):
    arrays = {"layers": np.array([["look", "red"], ["shape", "car"]]), "box": torch.tensor([0.1, 0.2, 0.9, 0.8])}
    pictures = generate(mini, np.array(["star", "heart"]), text="A", steps=1, **arrays)
    assert [picture.prompt.split()[0].strip(",") for picture in pictures] == ["star", "heart"]
    assert pictures[0].recipe["lettering"]["boxes"] == ["0.1,0.2,0.9,0.8"]


def test_only_what_is_given_overrides_a_recipe(mini, tmp_path):
    lettering = {"text": "A", "box": (0.1, 0.1, 0.9, 0.9), "text_hold": 0.5, "font": BUNDLED_FONT}
    [first] = generate(mini, "a <teapot>", concepts=f"{TEAPOT}:0.5", steps=2, clip_skip=2, **lettering)
    first.save(file := tmp_path / "first.png")
    assert read_recipe(file) == first.recipe

    [same] = generate(mini, from_=file, concepts=TEAPOT, lettering=Lettering(font=BUNDLED_FONT), clip_skip=None)
    assert same.png() == first.png()
    [other] = generate(mini, from_=file, concepts=f"{TEAPOT}:1", font=BUNDLED_FONT, clip_skip=1)
    assert (other.recipe["concepts"][0]["strength"], other.recipe["sampling"]["clip_skip"]) == (1, 1)


def test_a_picture_is_not_saved_under_another_formats_name(mini, tmp_path):
    [picture] = generate(mini, "star", steps=1)
    with pytest.raises(StratypeError, match=r"star\.png"):
        picture.save(tmp_path / "star.JPG")
    assert not list(tmp_path.iterdir())


def test_a_sweep_writes_its_sheet_and_says_each_thing_once(mini, tmp_path, caplog):
    sheet = stratype.sweep(mini, shape="heart", look="star", steps=1, guidance=0.5, out=tmp_path)
    assert Image.open(tmp_path / "sheets" / "00001-sweep.png").tobytes() == sheet.tobytes()
    assert caplog.text.count("is taken as 1") == 1


@pytest.mark.parametrize(("function", "given"), [(generate, {"prompt": "star"}), (mix, {"shape": "a", "look": "star"})])
def test_an_error_in_on_step_passes_as_it_is(mini, tmp_path, function, given):
    with pytest.raises(FileNotFoundError):
        function(mini, **given, steps=1, on_step=lambda _: (tmp_path / "lost").read_bytes())


def test_watching_attention_changes_no_picture(mini):
    seen = []

    def watch(step):
        seen.append(step.attention("OUT06")["OUT06"])

    [watched] = generate(mini, "a red star in the snow", steps=4, seed=0, on_step=watch)
    assert watched.image == generate(mini, "a red star in the snow", steps=4, seed=0)[0].image
    assert [tuple(maps.shape[:3]) for maps in seen] == [(1, 12, 12)] * 4
    torch.testing.assert_close(seen[-1].sum(-1), torch.ones(1, 12, 12))


def test_a_gradient_of_the_attention_steers_the_picture(mini):
    shares = []

    @torch.enable_grad()
    def attend_to_the_left(step):
        def share(latents):
            star = step.attention("OUT06-OUT08", latents=latents)["OUT08"][..., 3]
            return star[:, :, :6].sum() / star.sum()

        latents = step.latents.requires_grad_()
        [gradient] = torch.autograd.grad(share(latents), latents)
        moved = latents + 0.05 * gradient / gradient.std()
        shares.append((share(latents).item(), share(moved).item()))
        return moved

    options = {"num_inference_steps": 2, "guidance_scale": 4}
    with steer(mini, "a red star", on_step=attend_to_the_left) as inputs:
        steered = mini(**inputs, generator=seeded(0), **options).images[0]
    assert all(after > before for before, after in shares)
    assert (pixels(steered) != pixels(mini("a red star", generator=seeded(0), **options).images[0])).any()
