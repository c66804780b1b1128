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
from stratype.generation.settings import SamplingConfig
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
    keywords = {*inspect.signature(getattr(stratype, command)).parameters, "layer", "concept", "no_text", "sweep"}
    fields = {field.name for field in dataclasses.fields(SamplingConfig)}
    for parameter in typer.main.get_command(app).commands[command].params:
        for flag in set(parameter.opts) - loading:
            keyword = flag.removeprefix("--").replace("-", "_").replace("from", "from_")
            settings = TypedSettings.of({keyword: None})
            assert keyword in keywords or settings.lettering or settings.sampling.keys() <= fields, flag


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
        ({"text": 7}, "`text`"),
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
    with pytest.raises(StratypeError, match="not str"):
        generate("mini", "a star")
    with pytest.raises(StratypeError, match="pipeline itself"), steer(mini, "a star", steps=4):
        pass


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
