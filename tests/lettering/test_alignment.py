import pytest
import torch

import stratype
from benchmarks.letterforms import stray_colour
from benchmarks.signs import Sign, ink_mask, reads_right
from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.step import UNetStep
from stratype.glyphs.shaping import shape_text
from stratype.lettering.alignment import align, compute_loss, focal_loss, loss_targets
from stratype.lettering.methods import METHODS
from stratype.lettering.placement import TextRegion


def blank_step(sd15, side=64):
    """A step on noise, with an empty prompt."""
    latents = torch.randn(1, 4, side, side, generator=torch.Generator().manual_seed(0))
    context = {"encoder_hidden_states": torch.zeros(1, 77, sd15.unet.config.cross_attention_dim)}
    return UNetStep(UNetBackbone(sd15), sd15.unet, latents, torch.tensor(500), context, context)


def region_with(text, box):
    """A region in which the model has written nothing."""
    return TextRegion({0: shape_text(text).placed(box)}, box, torch.zeros(512, 512, dtype=torch.bool))


def test_the_focal_loss_is_equation_1():
    ink, glyph, true_class = torch.tensor([0.9, 0.3]), torch.tensor([1.0, 0.0]), torch.tensor([0.9, 0.7])
    assert focal_loss(ink, glyph) == pytest.approx((-((1 - true_class) ** 2) * true_class.log()).mean())


@pytest.mark.parametrize(
    ("text", "box", "expected"),
    [
        ("A", (0.2, 0.2, 0.8, 0.8), [("attention", "16.up.2"), ("points", "64.up.2")]),
        ("GO", (0.1, 0.2, 0.9, 0.8), [("attention", "16.up.2")] * 2),
        ("STOP", (0.05, 0.3, 0.95, 0.7), [("attention", "32.up.2")] * 4),
        ("STOP", (0.3, 0.4, 0.7, 0.6), [("attention", "64.up.2")] * 4),
    ],
    ids=["both losses for a character", "the first for each of a word's", "finer for small letters", "the finest"],
)
def test_the_papers_layers_are_used_at_512_pixels(sd15, text, box, expected):
    targets = loss_targets(blank_step(sd15), [region_with(text, box)], METHODS["textit-paper"])
    assert [(target.loss, target.layer.paper_name) for target in targets] == expected


@pytest.mark.parametrize(
    ("text", "box", "resolution"),
    [("A", (0.1, 0.1, 0.9, 0.9), 16), ("GO", (0.1, 0.2, 0.9, 0.8), 32), ("STOP", (0.2, 0.4, 0.8, 0.6), 64)],
)
def test_textit_reads_three_layers_for_each_loss_however_many_letters_there_are(sd15, text, box, resolution):
    targets = loss_targets(blank_step(sd15), [region_with(text, box)], METHODS["textit"])
    expected = [("attention", f"{resolution}.up.{index}") for index in range(3)]
    expected += [("points", f"64.up.{index}") for index in range(3)]
    assert [(target.loss, target.layer.paper_name) for target in targets] == expected


@pytest.mark.parametrize("method", ["textit", "attention", "points", "textit-paper"])
def test_an_update_lowers_the_losses_and_keeps_to_its_mask(sd15, method):
    step = blank_step(sd15, side=16)
    targets = loss_targets(step, [region_with("A", (0.2, 0.2, 0.8, 0.8))], METHODS[method])
    mask = torch.zeros(1, 1, 16, 16)
    mask[..., 3:13, 3:13] = 1

    def loss_at(latents):
        attention = step.with_latents(latents).read_attention({target.layer for target in targets}, "self")
        return sum(compute_loss(target, attention[target.layer][0]).weighted_value for target in targets)

    with torch.inference_mode():
        latents, _ = align(step, [targets], mask, step_count=20)
        assert loss_at(latents) < loss_at(step.latents)
    assert not ((latents - step.latents) * (1 - mask)).any()


def test_a_longer_run_takes_smaller_updates_and_none_is_larger_than_the_noise(sd15):
    step = blank_step(sd15, side=16)
    targets = loss_targets(step, [region_with("A", (0.2, 0.2, 0.8, 0.8))], METHODS["textit"])
    sizes = []
    for step_count in (1, 20, 50):
        latents, _ = align(step, [targets], torch.ones(1, 1, 16, 16), step_count)
        sizes.append(float((latents - step.latents).square().mean().sqrt() / step.noise_level.sigma))
    assert sizes == pytest.approx([1, 0.3, 0.12], rel=1e-3)


def test_each_region_is_updated_in_a_colour_of_its_own(sd15):
    step = blank_step(sd15, side=16)
    regions = [region_with("A", (0.1, 0.1, 0.4, 0.9)), region_with("B", (0.6, 0.1, 0.9, 0.9))]
    latents, _ = align(step, [loss_targets(step, regions, METHODS["textit"])], torch.ones(1, 1, 16, 16), 20)
    update = (latents - step.latents)[0]
    for columns in (slice(1, 7), slice(9, 15)):
        variances = torch.linalg.svdvals(update[:, 5:11, columns].flatten(1)).square()
        assert variances[0] > 0.85 * variances.sum()


@pytest.mark.parametrize("sign", [Sign("7", "red", "meadow", 0), Sign("BOX", "blue", "beach", 1)], ids=["7", "BOX"])
def test_textit_spells_in_clean_ink(mini, sign):
    [picture] = stratype.generate(mini, sign.prompt, seed=sign.seed, lettering=stratype.Lettering(method="textit"))
    assert reads_right(sign, picture.image)
    assert stray_colour(picture.image, ink_mask(sign, picture.image)) < 0.02
