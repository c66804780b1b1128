"""Lettering on flow models: its timing, runs of few steps, and texts that the model has spelled right unaided."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from torch.testing import assert_close

from stratype import generate, load_pipeline, steer, verify
from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.lettering import drafts
from stratype.lettering.drafts import already_right
from stratype.lettering.settings import Lettering
from stratype.lettering.timing import RunClock
from tests.backends.flux_runs import SIZE, Recorder, draw, draw_stock
from tests.flux_models import build, shared

SIGN = 'a sign that says "A"'
BOX = "0.1,0.2,0.5,0.8"
IN_BOX = np.s_[3:9, 3:7]
WHOLE = (0, 0, 1, 1)


def board(*texts):
    picture = Image.new("RGB", (128, 96), "white")
    for line, text in enumerate(texts):
        ImageDraw.Draw(picture).text((14, 8 + 46 * line), text, "black", ImageFont.truetype(BUNDLED_FONT, 28))
    return picture


def speller(*pictures, name="dev"):
    """A narrowed model whose pictures are these boards in turn, faintly marked by its latents. The last one lasts."""
    pipe = build(name)
    waiting = list(pictures)

    def show_board(_decoder, _args, pixels):
        picture = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 150 - 0.85 + pixels / 20

    pipe.vae.decoder.register_forward_hook(show_board)
    return pipe


def test_a_flow_models_windows_are_at_stable_diffusions_noise_levels():
    clock = RunClock(is_flow=True)
    assert [clock.fraction(1 - sigma) for sigma in (1, 0.836, 0.695, 0)] == [0, 0.2, 0.4, 1]
    assert 1 - clock.progress(0.4) == pytest.approx(0.695, abs=0.005)
    part_way = RunClock(0.5, is_flow=True)
    assert part_way.fraction(0.5) == 0
    assert part_way.fraction(part_way.progress(0.3)) == 0.3


@torch.no_grad()
def test_the_priors_estimate_reaches_the_scheduler_and_leaves_the_rest_alone():
    run = Recorder()
    draw(speller(board()), SIGN, hooks=[run], steps=8, lettering=Lettering(boxes=(BOX,), hold=0.8))
    held = [index for index, step in enumerate(run.steps) if 0.36 < 1 - step.progress < 0.695]
    assert len(held) >= 2

    for index, following in enumerate(run.steps[1:]):
        step = run.edited_steps[index]
        models_x0 = step.noise_level.x0(step.latents, step.predict())
        noise = step.noise_level.epsilon(step.latents, models_x0)
        assert_close(following.latents, following.noise_level.add_noise(run.estimates[index], noise), atol=1e-4, rtol=0)

        changed = (run.estimates[index] != models_x0).any(1)[0]
        assert not changed.all()
        assert changed[IN_BOX].all() if index in held else not changed.any()


def test_where_a_run_ends_while_the_glyphs_are_held_the_model_still_finishes_them():
    pipe = shared("klein")
    sigmas = []
    with pipe.transformer.register_forward_pre_hook(
        lambda _module, _args, kwargs: sigmas.append(float(kwargs["timestep"])), with_kwargs=True
    ):
        draw(pipe, SIGN, steps=4, lettering=Lettering(boxes=(BOX,), hold=0.6))
    assert sigmas[-2:] == pytest.approx([0.7, 0.54], abs=0.02)


@pytest.mark.parametrize("name", ["schnell", "klein"])
def test_textit_moves_the_latents_only_where_the_text_goes_even_in_four_steps(name, caplog):
    pipe = speller(board(), name=name)
    run = Recorder()
    with torch.inference_mode():
        draw(pipe, SIGN, hooks=[run], steps=4, lettering=Lettering(method="textit", boxes=(BOX,)))
    moved = torch.cat(
        [edited.latents != step.latents for edited, step in zip(run.edited_steps, run.steps, strict=True)]
    )
    assert moved.any(dim=(0, 1))[IN_BOX].all()
    assert not moved.any(dim=(0, 1)).all()
    assert not moved[0].any()  # The model first lays the picture out.
    assert "Too few steps" not in caplog.text


@pytest.mark.parametrize("name", ["dev", "klein"])
def test_a_callers_own_call_is_lettered_as_ours_is(name):
    pipe = shared(name)
    guidance = 3.5 if name == "dev" else 1
    with steer(pipe, SIGN, text="auto") as inputs:
        picture = draw_stock(pipe, steps=4, guidance_scale=guidance, **inputs)
    assert picture == draw(pipe, SIGN, steps=4)
    assert picture != draw(pipe, SIGN, steps=4, text=None)


@pytest.mark.parametrize("name", ["dev", "klein"])
@pytest.mark.parametrize("mask", [None, Image.new("L", (128, 96), 255)])
def test_a_redrawn_picture_is_lettered(name, mask):
    request = {"image": Image.new("RGB", (128, 96), "teal"), "mask": mask, "steps": 4}
    assert draw(shared(name), SIGN, **request) != draw(shared(name), SIGN, text=None, **request)


@pytest.mark.parametrize(
    ("texts", "bounds", "right"),
    [
        (["OPEN", "SHUT"], [WHOLE, WHOLE], (0,)),
        (["OPEN", "OPEN"], [WHOLE, WHOLE], ()),
        (["OPEN", "OPEN"], [(0, 0.5, 1, 1), (0, 0, 1, 0.5)], (1,)),
    ],
)
def test_a_text_is_right_only_if_it_is_read_in_its_own_place(texts, bounds, right):
    assert already_right(board("OPEN", "SHOT"), texts, bounds) == right


OPEN = {"prompt": 'a sign that says "OPEN"', "seed": 0, "steps": 4, **SIZE}


def test_a_text_that_is_already_right_is_left_alone_and_redraws_without_a_reader(tmp_path, monkeypatch):
    pipe = speller(board("OPEN"))
    [plain] = generate(pipe, **OPEN, no_text=True)
    [picture] = generate(pipe, **OPEN, verify=True)
    assert picture.image == plain.image
    assert picture.recipe["left_alone"] == [0]
    assert not picture.misread
    assert verify(picture)[0].right
    with steer(pipe, OPEN["prompt"], text="auto") as inputs:
        assert draw_stock(pipe, steps=4, **inputs) == plain.image
    picture.save(tmp_path / "read.png")

    with monkeypatch.context() as without_reader:
        without_reader.setattr(drafts, "has_reader", lambda: False)
        assert generate(pipe, from_=tmp_path / "read.png")[0].image == plain.image
        assert generate(pipe, from_=tmp_path / "read.png", seed=1)[0].recipe["left_alone"] == []
        [unread] = generate(pipe, **OPEN)
    assert unread.image != plain.image
    unread.save(tmp_path / "unread.png")
    assert generate(pipe, from_=tmp_path / "unread.png")[0].image == unread.image


@pytest.mark.parametrize(
    ("pictures", "options"),
    [
        (["OPEM"], {}),
        (["OPEN", "OPEM"], {}),  # The draft is right, and the finished picture is not.
        (["OPEN"], {"text_always": True}),
        (["OPEN"], {"text_colour": "red"}),
    ],
)
def test_any_other_text_is_lettered(pictures, options):
    pipe = speller(*map(board, pictures))
    [picture] = generate(pipe, **OPEN, **options)
    assert picture.recipe["left_alone"] == []
    assert picture.image != generate(pipe, **OPEN, no_text=True)[0].image


def test_of_two_texts_only_the_wrong_one_is_lettered():
    regions = {"top": 'a sign that says "OPEN"', "bottom": 'a sign that says "SHUT"'}
    run = []
    pipe = speller(board("OPEN", "SHOT"))
    options = OPEN | {"prompt": "a", "regions": regions}
    [picture] = generate(pipe, **options, on_step=lambda step: run.append(step.latents))
    generate(pipe, **options, no_text=True, on_step=lambda step: run.append(step.latents))
    assert picture.recipe["left_alone"] == [0]
    assert len(picture.boxes) == 2
    assert any(not torch.equal(ours, plain) for ours, plain in zip(run[:4], run[4:], strict=True))


def test_textit_spells_characters_that_span_only_a_few_patches():
    pipe = load_pipeline(Path(__file__).parents[2] / "mini" / "flux", device="cpu")
    prompt = 'a purple sign that says "HI" on the beach'
    [picture] = generate(pipe, prompt, seed=1000, lettering=Lettering(method="textit", always=True, trace=True))
    assert verify(picture)[0].right
