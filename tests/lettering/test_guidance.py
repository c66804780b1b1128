import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stratype
from stratype.backends.protocols import PromptBatch
from stratype.backends.selection import backbone_of
from stratype.backends.unet.sampler import make_pipeline
from stratype.backends.unet.schedulers import make_scheduler
from stratype.errors import StratypeError
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from stratype.generation.run import glyph_guidance
from stratype.glyphs import boxes
from stratype.glyphs.shaping import BUNDLED_FONT, shape_text
from stratype.lettering.alignment import align, compute_loss
from stratype.lettering.checks import check_options
from stratype.lettering.guidance import Lettered
from stratype.lettering.layout import Layout
from stratype.lettering.placement import TextRegion
from stratype.lettering.prior import default_hold_end, hold_window
from stratype.lettering.reading import read_line
from stratype.lettering.settings import Lettering
from tests import architectures
from tests.probes import contexts_seen

SEVEN = 'a red sign that says "7" in a meadow'
BOARD = (26, 24, 70, 68)


def draw(pipe, prompt, text="auto", *, seeds=(0,), bounds=boxes.WHOLE, call=(), **settings):
    """The pictures of a stock pipeline call with the lettering's hook, and what was lettered in them."""
    backbone = backbone_of(pipe)
    lettering = Lettering(**settings)
    call = {"num_inference_steps": 12, "guidance_scale": 3, **dict(call)}
    layout = Layout(call.get("width", backbone.spec.size), call.get("height", backbone.spec.size), None, bounds)

    request = Request(prompts=[prompt] if isinstance(prompt, str) else prompt, text=text)
    prompts = read_prompts(request, backbone.spec.added_tokens, None)
    guidance = glyph_guidance(backbone, prompts, {}, lettering, layout)
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    pipe.set_progress_bar_config(disable=True)
    with backbone.steering(PromptBatch(prompts, {}), [guidance] if text else []) as inputs:
        return pipe(**inputs, generator=generators, **call).images, guidance.results


def on_the_sign(picture):
    return read_line(picture.crop(BOARD))


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean(2)


@pytest.fixture(scope="module")
def base(mini):
    return draw(mini, SEVEN, None)[0][0]


@pytest.mark.parametrize("scheduler", ["ddim", "pndm", "euler", "euler-a", "dpm++"])
def test_the_model_draws_a_character_that_it_never_saw(mini, scheduler):
    (picture,), _ = draw(make_pipeline(mini, "", make_scheduler(mini.scheduler, scheduler, 20)), SEVEN)
    assert on_the_sign(picture) == "7"


def test_the_lettering_stands_where_the_model_was_writing_and_the_rest_is_kept(mini, base):
    (picture,), (result,) = draw(mini, SEVEN)
    assert on_the_sign(base) != "7"
    assert result.texts == ("7",)
    ink = (np.argwhere(np.asarray(base.crop(BOARD))[..., 1] > 160) + BOARD[1::-1]) / base.height
    assert boxes.centre(result.boxes[0]) == pytest.approx((ink.min(0) + ink.max(0))[::-1] / 2, abs=0.06)
    assert difference(picture, base)[[0, 1, -2, -1]].mean() < 10


@pytest.mark.parametrize(("method", "settled"), [("textit-paper", 0), ("textit", 0.12)])
def test_textit_lowers_its_losses_and_its_trace_shows_both(mini, monkeypatch, method, settled):
    """Each update lowers the loss, until that is a `settled` share of the first. Large updates then hop about there."""

    def loss_at(step, targets):
        attention = step.read_attention({target.layer for target in targets}, "self")
        return sum(compute_loss(target, attention[target.layer][0]).weighted_value for target in targets)

    def watched_align(step, targets, masks, *args):
        latents, results = align(step, targets, masks, *args)
        assert {target.loss for target in targets[0]} == {"attention", "points"}
        assert not ((latents - step.latents) * (1 - masks)).any()
        losses.append((loss_at(step, targets[0]), loss_at(step.with_latents(latents), targets[0])))
        return latents, results

    losses = []
    monkeypatch.setattr("stratype.lettering.guidance.align", watched_align)
    with torch.inference_mode():
        _, (result,) = draw(mini, SEVEN, method=method, trace=True)
    before, after = torch.tensor(losses).T
    assert (after < before.clamp(min=settled * before[0])).all()
    colours = {colour for _, colour in result.trace.getcolors(1 << 20)}
    assert {(0xFF, 0x55, 0x33), (0x33, 0xBB, 0xFF)} <= colours


def test_a_box_moves_the_text(mini):
    (picture,), _ = draw(mini, SEVEN, boxes=("0.5,0.3,0.73,0.68",))
    assert read_line(picture.crop((46, 26, 72, 68))) == "7"
    assert np.asarray(picture.crop((28, 26, 44, 66)))[..., 1].max() < 160


def test_pictures_in_a_batch_keep_to_themselves(mini):
    prompts, call = ["a red star", SEVEN], {"num_images_per_prompt": 2, "guidance_scale": 1}
    plain, _ = draw(mini, prompts, None, seeds=range(4), call=call)
    pictures, results = draw(mini, prompts, seeds=range(4), call=call)
    (alone,), _ = draw(mini, SEVEN, seeds=[3], call={"guidance_scale": 1})
    assert [result.texts for result in results] == [(), (), ("7",), ("7",)]
    assert pictures[:2] == plain[:2]
    assert difference(pictures[3], alone).max() <= 1


def test_img2img_mends_a_picture_from_part_way(mini, base):
    call = {"image": base, "strength": 0.5, "num_inference_steps": 20}
    (picture,), _ = draw(make_pipeline(mini, "Img2Img", mini.scheduler), SEVEN, call=call)
    assert on_the_sign(picture) == "7"


def test_a_region_confines_the_text(mini):
    region = (0.0, 0.0, 0.6, 0.6)
    _, (result,) = draw(mini, SEVEN, bounds=region, call={"num_inference_steps": 5})
    assert boxes.clipped(result.boxes[0], region) == result.boxes[0]


def test_every_family_is_lettered_in_an_oblong_picture(any_pipe):
    call = {"num_inference_steps": 4, "width": 136, "height": 72, "output_type": "latent"}
    plain, _ = draw(any_pipe, 'a sign that says "OK"', None, call=call)
    latents, (result,) = draw(any_pipe, 'a sign that says "OK"', method="prior+attention", call=call)
    assert result.texts == ("OK",)
    assert latents.isfinite().all()
    assert not torch.allclose(latents, plain, atol=0.01)


def test_half_precision_gives_a_gradient_and_no_parameter_keeps_one():
    pipe = architectures.build("sd15").to(torch.float16)
    pipe.unet.requires_grad_(True)
    call = {"num_inference_steps": 3, "output_type": "latent"}
    plain, _ = draw(pipe, "the letter A", None, call=call)
    latents, _ = draw(pipe, "the letter A", method="textit", call=call)
    assert latents.isfinite().all()
    assert not torch.allclose(latents, plain, atol=0.01)
    assert all(parameter.grad is None for parameter in pipe.unet.parameters())


@pytest.mark.parametrize(("text", "cause"), [("字", "lacks '字'"), ("Antidisestablishmentarianism", "too small")])
def test_a_text_that_cannot_be_drawn_is_an_error_if_asked_for_and_a_warning_if_inferred(mini, caplog, text, cause):
    def generate(text_option):
        [picture] = stratype.generate(mini, f'the word "{text}"', text=text_option, steps=4, seed=0)
        return picture

    with pytest.raises(StratypeError, match=cause):
        generate(text)
    inferred = generate("auto")
    assert inferred.image.tobytes() == generate(None).image.tobytes()
    assert not inferred.texts
    assert not inferred.boxes
    assert cause in caplog.text


def test_too_few_steps_are_reported(mini, caplog):
    _, results = draw(mini, SEVEN, method="textit", call={"num_inference_steps": 1})
    assert "Too few steps" in caplog.text
    assert results == [Lettered()]


@pytest.mark.parametrize(("scheduler", "steps"), [("lcm", 8), ("ddim", 4), ("euler", 2), ("ddim", 1)])
def test_the_prior_needs_few_steps(mini, caplog, scheduler, steps):
    [picture] = stratype.generate(mini, SEVEN, scheduler=scheduler, steps=steps, seed=0)
    assert on_the_sign(picture.image) == "7"
    assert "Too few steps" not in caplog.text


def ink_colour(picture, index):
    """The mean colour of what is least red in a text's box, on a red sign."""
    pixels = np.asarray(picture.image, float)[boxes.slices(picture.boxes[index], 96, 96)].reshape(-1, 3)
    from_board = np.linalg.norm(pixels - (224, 43, 48), axis=1)
    return pixels[from_board > np.quantile(from_board, 0.8)].mean(axis=0)


def test_a_text_takes_the_colour_in_the_prompt_unless_it_is_given_one(mini):
    prompt = f"{SEVEN} with black text"
    [inferred] = stratype.generate(mini, prompt, steps=6, seed=0)
    [given] = stratype.generate(mini, prompt, steps=6, seed=0, text_colour="yellow")
    assert ink_colour(inferred, 0) == pytest.approx((0, 0, 0), abs=60)
    assert ink_colour(given, 0) == pytest.approx((255, 255, 0), abs=70)


def test_fonts_colours_and_corners_are_the_same_in_steer_and_in_a_redrawn_picture(mini, tmp_path):
    fonts = [BUNDLED_FONT.with_name("RobotoSlab-Bold.otf"), BUNDLED_FONT]
    places = [((0.2, 0.3), (0.48, 0.35), (0.48, 0.62), (0.2, 0.67)), (0.52, 0.33, 0.8, 0.63)]
    options = {"text": ["7", "4"], "font": fonts, "text_colour": ["yellow", (0, 255, 255)], "box": places}
    [picture] = stratype.generate(mini, SEVEN, steps=4, seed=0, **options)
    assert ink_colour(picture, 0) == pytest.approx((255, 255, 0), abs=70)
    assert ink_colour(picture, 1) == pytest.approx((0, 255, 255), abs=70)

    picture.save(tmp_path / "sign.png")
    assert stratype.generate(mini, from_=tmp_path / "sign.png", font=fonts)[0].image == picture.image
    with pytest.raises(StratypeError, match=r"RobotoSlab-Bold.otf, then DejaVuSans-Bold.ttf"):
        stratype.generate(mini, from_=tmp_path / "sign.png", font=fonts[::-1])

    with stratype.steer(mini, SEVEN, **options) as inputs:
        output = mini(**inputs, num_inference_steps=4, guidance_scale=4, generator=torch.Generator().manual_seed(0))
    assert difference(output.images[0], picture.image).max() <= 1


@pytest.mark.parametrize("setting", [{"font": [BUNDLED_FONT] * 2}, {"text_colour": ["red", "blue"]}])
def test_fonts_and_colours_are_one_for_all_or_one_for_each(setting):
    with pytest.raises(StratypeError, match="or one for each text: there are 2"):
        check_options(["A", "B", "C"], Lettering(**setting), Layout(96, 96, None))


@given(st.none() | st.floats(0.3, 0.9), st.integers(1, 50))
def test_the_prior_is_held_for_at_least_one_step_and_no_longer_than_asked(end, steps):
    schedule = [round(index / steps, 2) for index in range(steps)]
    window = hold_window(end, schedule)
    assert any(fraction in window for fraction in schedule)
    assert window.end == (end or 0.6)


def test_small_letters_are_held_for_longer_than_large_ones():
    def hold(cells):
        glyphs = shape_text("H").placed((0, 0, 1, cells / 64))
        return default_hold_end([TextRegion({0: glyphs}, boxes.WHOLE, torch.zeros(1, 1))], (64, 64))

    assert [hold(cells) for cells in (3, 7, 10, 40)] == pytest.approx([0.9, 0.8, 0.7, 0.6])


def test_one_block_serves_several_runs_alike(sd15):
    with stratype.steer(sd15, "the letter A", text="auto") as inputs:
        first, second = (
            sd15(**inputs, num_inference_steps=4, generator=torch.Generator().manual_seed(0)).images for _ in "12"
        )
    assert first == second


def test_each_text_needs_its_own_box():
    with pytest.raises(StratypeError, match="one box for each text"):
        check_options(["A", "B"], Lettering(boxes=("0,0,1,1",)), Layout(96, 96, None))


def test_the_callers_autocast_does_not_overflow_the_losses(mini):
    with torch.autocast("cpu", torch.float16):
        _, (result,) = draw(mini, SEVEN, method="textit", call={"num_inference_steps": 2})
    assert result.texts == ("7",)


def test_placement_follows_the_text_in_the_base_prompt_whatever_the_layers_read(mini):
    call = {"num_inference_steps": 5, "output_type": "latent"}
    with (
        stratype.steer(mini, SEVEN, layers={"all": "red"}, text="auto") as inputs,
        contexts_seen(mini) as seen,
    ):
        mini(**inputs, **call)
        assert sum(torch.equal(context, inputs["prompt_embeds"]) for context in seen[0]) == 1


@pytest.mark.parametrize("method", ["prior", "attention"])
def test_a_text_that_comes_twice_is_lettered_in_two_places(mini, method):
    prompt = 'a red sign that says "GO" "GO"'
    _, (result,) = draw(mini, prompt, ["GO", "GO"], method=method, call={"num_inference_steps": 4})
    assert result.texts == ("GO", "GO")
    assert not boxes.overlap(*result.boxes)
