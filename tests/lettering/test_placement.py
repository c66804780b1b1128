"""Placement and redrawing, on a scene of signs on a textured wall."""

import pytest
import torch
from hypothesis import given
from hypothesis import settings as limits
from hypothesis import strategies as st

from stratype.glyphs import boxes
from stratype.glyphs.shaping import shape_text
from stratype.lettering.ink import Hand, dilate, find_ink, label_patches, measure_hand, stroke_width
from stratype.lettering.layout import Layout
from stratype.lettering.placement import Draft, find_sites
from stratype.lettering.prior import corrected, editable_cells

PAGE, CELL = Layout(384, 256, None), 4
LEFT, RIGHT = (0.05, 0.1, 0.45, 0.45), (0.55, 0.55, 0.95, 0.9)
BOARD, PAINT = (torch.tensor(colour).view(3, 1, 1) for colour in ((0.7, 0.6, 0.2), (0.1, -0.8, -0.7)))


def inside(box, rows=PAGE.height, columns=PAGE.width):
    mask = torch.zeros(rows, columns, dtype=torch.bool)
    mask[boxes.cells(box, rows, columns)] = True
    return mask


def writing(sign, text="XQZW", **manner):
    return shape_text(text).placed(boxes.padded(sign, -0.06, -0.06), picture_aspect=1.5, **manner).outline


def scene(*signs, rim=False, **manner):
    """Garbled words on grainy boards, lit from one side. Token `i` attends to sign `i`."""
    grain = torch.randn(3, PAGE.height, PAGE.width, generator=torch.Generator().manual_seed(0))
    pixels = -0.5 + 0.2 * grain
    for sign in signs:
        pixels = torch.where(inside(sign), BOARD + 0.03 * grain, pixels).lerp(
            PAINT, PAGE.coverage(writing(sign, **manner))
        )
        if rim:
            ring = inside(boxes.padded(sign, -0.01, -0.015)) & ~inside(boxes.padded(sign, -0.025, -0.04))
            pixels = torch.where(ring, PAINT, pixels)
    attention = torch.stack([inside(writing(sign).bounds, 16, 24) for sign in signs], dim=2).float()
    return Draft(pixels + torch.linspace(-0.15, 0.15, PAGE.width), torch.zeros(()), attention)


@pytest.mark.parametrize("rim", [False, True])
def test_the_ink_is_the_writing_and_not_the_wall_or_the_rim(rim):
    crop = boxes.cells(boxes.padded(LEFT, 0.03, 0.04), PAGE.height, PAGE.width)
    ink = find_ink(scene(LEFT, rim=rim).pixels[:, crop[0], crop[1]], inside(boxes.padded(LEFT, -0.03, -0.04))[crop])
    truth = PAGE.coverage(writing(LEFT))[crop] > 0.5
    assert (ink & truth).sum() / (ink | truth).sum() > 0.9


@pytest.mark.parametrize("tilt", [-9, 0, 12])
def test_a_hand_has_the_place_and_tilt_of_its_ink(tilt):
    hand = measure_hand(PAGE.coverage(writing(LEFT, "HEMN", tilt=tilt)) > 0.5)
    assert (hand.x / PAGE.width, hand.y / PAGE.height) == pytest.approx(boxes.centre(LEFT), abs=0.01)
    assert hand.tilt == pytest.approx(tilt, abs=1)


def test_the_text_takes_the_weight_of_the_writing():
    def stroke(weight):
        (site,) = find_sites(scene(LEFT, weight=weight), PAGE, ["OPEN"], [[0]], [], CELL)
        return stroke_width(PAGE.coverage(site.texts[0].outline))

    assert stroke(-0.07) < 0.8 * stroke(0.02)


def test_each_text_goes_on_the_sign_that_attends_to_it():
    sites = find_sites(scene(LEFT, RIGHT), PAGE, ["SHUT", "OPEN"], [[1], [0]], [], CELL)
    assert [list(site.texts) for site in sites] == [[0], [1]]
    for site, sign in zip(sites, (RIGHT, LEFT), strict=True):
        assert boxes.clipped(site.region, sign) == site.region
    assert not editable_cells(sites, (64, 96))[~(inside(LEFT, 64, 96) | inside(RIGHT, 64, 96))].any()


@pytest.mark.parametrize("reach", [0, 0.04])
def test_attention_on_a_whole_sign_does_not_make_the_sign_its_ink(reach):
    draft = scene(LEFT)
    wide = Draft(draft.pixels, draft.noise, inside(boxes.padded(LEFT, reach, 2 * reach), 16, 24)[..., None].float())
    (site,) = find_sites(wide, PAGE, ["OPEN"], [[0]], [], CELL)
    truth = PAGE.coverage(writing(LEFT)) > 0.5
    assert (site.ink & truth).sum() / (site.ink | truth).sum() > 0.9


def test_texts_that_want_the_same_sign_stand_one_under_the_other():
    (site,) = find_sites(scene(LEFT), PAGE, ["OPEN", "LATE"], [[0], [0]], [], CELL)
    assert site.texts[0].outline.bounds[3] <= site.texts[1].outline.bounds[1]


def test_redrawing_keeps_the_colours_the_grain_and_the_rest_of_the_scene():
    draft = scene(LEFT)
    (site,) = find_sites(draft, PAGE, ["OPEN"], [[0]], [], CELL)
    pixels, new = corrected(draft.pixels, [site], PAGE), PAGE.coverage(site.texts[0].outline)
    assert (pixels - PAINT)[:, new == 1].abs().max() < 0.25
    assert (pixels - BOARD)[:, site.ink & (new == 0)].abs().max() < 0.3
    changed = (pixels != draft.pixels).any(0)
    assert not changed[~inside(LEFT)].any()
    assert changed[inside(LEFT)].float().mean() < 0.5


def test_a_box_on_a_blank_surface_gets_ink_that_stands_out():
    draft = Draft(BOARD.expand(3, PAGE.height, PAGE.width), torch.zeros(()), torch.ones(16, 24, 1))
    (site,) = find_sites(draft, PAGE, ["OPEN"], [[]], [RIGHT], CELL)
    assert boxes.centre(site.region) == pytest.approx(boxes.centre(RIGHT))
    assert corrected(draft.pixels, [site], PAGE)[:, PAGE.coverage(site.texts[0].outline) == 1].max() < -0.5


@limits(max_examples=15)
@given(st.floats(0, 384), st.floats(0, 256), st.floats(1, 384), st.floats(1, 256), st.floats(-20, 20))
def test_a_text_stays_in_bounds_and_large_enough_whatever_the_hand(x, y, width, height, tilt):
    layout = Layout(384, 256, None, bounds=(0.2, 0.1, 0.7, 0.9))
    (glyphs,) = layout.set_by_hand(["IN IT"], Hand(x, y, width, height, tilt, stroke=4), smallest=30)
    assert boxes.clipped(glyphs.outline.bounds, layout.bounds) == glyphs.outline.bounds
    assert boxes.sides(glyphs.outlines[0].bounds)[1] * layout.height > 0.65 * 30  # A capital is 0.73 em high.


def test_a_winding_patch_has_one_label():
    labels = label_patches(PAGE.coverage(writing(boxes.WHOLE, "S %")) > 0.5)
    assert len(labels.unique()) == 1 + 4


def test_a_small_sign_is_told_from_the_blobs_and_the_wall_round_it():
    sign, layout = (0.4, 0.38, 0.62, 0.6), Layout(384, 256, None)
    blobs = torch.randn(1, 3, 16, 24, generator=torch.Generator().manual_seed(0))
    wall = torch.nn.functional.interpolate(blobs, (256, 384), mode="bicubic")[0].mul(0.5).clamp(-1, 1)
    old = shape_text("XQZ").placed(boxes.padded(sign, -0.025, -0.04), picture_aspect=1.5).outline
    pixels = torch.where(inside(sign), BOARD, wall).lerp(PAINT, layout.coverage(old))
    draft = Draft(pixels, torch.zeros(()), inside(boxes.padded(old.bounds, -0.02, -0.02), 16, 24)[..., None].float())
    (site,) = find_sites(draft, layout, ["TEA"], [[0]], [], CELL)
    assert site.region == pytest.approx(old.bounds, abs=0.02)


@limits(max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 30))
def test_dilating_and_labelling_agree_with_their_plain_forms(seed, radius):
    def spread(values, reach):
        return torch.nn.functional.max_pool2d(values[None].float(), 2 * reach + 1, 1, reach)[0]

    noise = torch.rand(17, 23, generator=torch.Generator().manual_seed(seed))
    assert torch.equal(dilate(noise > 0.99, radius), spread(noise > 0.99, radius) > 0)
    labels = torch.arange(1, noise.numel() + 1).view_as(noise) * (mask := noise > 0.55)
    for _ in range(noise.numel()):
        labels = spread(labels, 1) * mask
    assert torch.equal(label_patches(mask).float(), labels)
