"""What the first release wrote must open, resume and redraw in every later one. Another CPU may round differently."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open

from stratype import generate, load_concept
from stratype.generation.pictures import read_recipe
from stratype.loading.sources import MINI_FOLDER
from tests.probes import SD_NAMES, pixels

RELEASE = Path(__file__).parent / "304ecce"


def test_the_concept_opens_whole():
    concept = load_concept(RELEASE / "teapot.safetensors")
    assert (concept.name, concept.family, concept.digest) == ("teapot", "sd1", "2447530f24c9")
    assert list(concept.layers) == SD_NAMES
    with safe_open(RELEASE / "teapot.safetensors", "pt") as file:
        stored = " ".join(file.metadata().values())
    assert concept.settings["like"] == "thing"
    assert json.dumps(dict(concept.settings)) in stored


@pytest.mark.parametrize("name", ["layers.png", "mix.png", "lettered.png"])
def test_the_picture_is_redrawn_with_every_setting(stratype, name):
    stored = json.loads(Image.open(RELEASE / name).text["stratype"])
    concept = f"--concept {RELEASE / 'teapot.safetensors'}" if stored["concepts"] else ""
    [redrawn] = stratype(f"generate --from {RELEASE / name} {concept} --device cpu").files

    assert np.abs(pixels(Image.open(redrawn)) - pixels(Image.open(RELEASE / name))).max() <= 2
    recipe = read_recipe(redrawn)
    assert recipe["sampling"].items() >= stored["sampling"].items()
    for key in ("prompt", "layers", "concepts", "lettering"):
        assert recipe.get(key) == stored.get(key)


def test_a_picture_whose_negative_prompt_was_none_is_redrawn(mini):
    [redrawn] = generate(mini, from_=RELEASE / "no-negative.png")
    assert np.abs(pixels(redrawn.image) - pixels(Image.open(RELEASE / "no-negative.png"))).max() <= 2


def test_an_inpainted_picture_is_cropped_as_it_was_and_so_is_its_copy(mini, tmp_path):
    files = {"image": RELEASE / "inpainted-image.png", "mask": RELEASE / "inpainted-mask.png"}
    [redrawn] = generate(mini, from_=RELEASE / "inpainted.png", **files)
    assert np.abs(pixels(redrawn.image) - pixels(Image.open(RELEASE / "inpainted.png"))).max() <= 2

    redrawn.save(tmp_path / "copy.png")
    assert generate(mini, from_=tmp_path / "copy.png", **files)[0].image == redrawn.image


def test_the_checkpoint_resumes_and_ends_where_an_unbroken_run_did(stratype):
    shutil.copyfile(RELEASE / "pot.checkpoint", "pot.checkpoint")
    photos = MINI_FOLDER / "subjects" / "teapot"
    run = stratype(f"learn {photos} --name pot --like thing --steps 60 --resume --no-previews --device cpu")
    assert "Resuming after step" in run.err
    unbroken = load_concept(RELEASE / "pot-unbroken.safetensors")
    torch.testing.assert_close(load_concept(run.files[-1]).vectors, unbroken.vectors, atol=1e-3, rtol=0)


def test_the_results_of_a_study_keep_their_layout(stratype):
    """No command reads results back, so what must hold is that a program which read these can read today's."""
    stored = json.loads((RELEASE / "attention-results.json").read_text("utf-8"))
    assert stratype("analyze attention --quick --device cpu").code == 0
    written = json.loads(Path("outputs/attention/results.json").read_text("utf-8"))
    assert_has_layout(written, stored)
    assert written["version"] == stored["version"]


def assert_has_layout(written, stored):
    if isinstance(stored, dict):
        assert written.keys() >= stored.keys()
        for key in stored:
            assert_has_layout(written[key], stored[key])
    elif stored is not None and written is not None:
        assert type(written) is type(stored)
