"""Placement and redrawing, on a scene of signs on a textured wall."""

import pytest
import torch
from hypothesis import given
from hypothesis import settings as limits
from hypothesis import strategies as st

from stratype.glyphs import boxes
from stratype.glyphs.corners import corners_of
from stratype.glyphs.shaping import BUNDLED_FONT, shape_text
from stratype.lettering import masks
from stratype.lettering.ink import TextGeometry, find_writing, measure_geometry, stroke_width
from stratype.lettering.layout import Layout
from stratype.lettering.masks import connected_components, dilate
from stratype.lettering.painting import contrast_ratio, prior_image
from stratype.lettering.placement import WantedText, find_regions
from stratype.lettering.previews import Preview
from stratype.lettering.prior import edit_mask
from stratype.lettering.typefaces import find_regions_in_any_typeface

LAYOUT = Layout(384, 256, None)
SCALE = 4
OPEN = WantedText("OPEN", [0])
LEFT, RIGHT = (0.05, 0.1, 0.45, 0.45), (0.55, 0.55, 0.95, 0.9)
BOARD, PAINT = (torch.tensor(colour).view(3, 1, 1) for colour in ((0.7, 0.6, 0.2), (0.1, -0.8, -0.7)))


def inside(box, rows=LAYOUT.height, columns=LAYOUT.width):
    mask = torch.zeros(rows, columns, dtype=torch.bool)
    mask[boxes.slices(box, rows, columns)] = True
    return mask


def writing(sign, text="XQZW", **manner):
    return shape_text(text).placed(boxes.padded(sign, -0.06, -0.06), picture_aspect=1.5, **manner).outline


def scene(*signs, rim=False, **manner):
    """Garbled words on grainy boards, lit from one side. Token `i` attends to sign `i`."""
    grain = torch.randn(3, LAYOUT.height, LAYOUT.width, generator=torch.Generator().manual_seed(0))
    pixels = -0.5 + 0.2 * grain
    for sign in signs:
        pixels = torch.where(inside(sign), BOARD + 0.03 * grain, pixels).lerp(
            PAINT, LAYOUT.coverage(writing(sign, **manner))
        )
        if rim:
            ring = inside(boxes.padded(sign, -0.01, -0.015)) & ~inside(boxes.padded(sign, -0.025, -0.04))
            pixels = torch.where(ring, PAINT, pixels)
    attention = torch.stack([inside(writing(sign).bounds, 16, 24) for sign in signs], dim=2).float()
    return Preview(pixels + torch.linspace(-0.15, 0.15, LAYOUT.width), torch.zeros(()), attention)


@pytest.mark.parametrize("rim", [False, True])
def test_the_ink_is_the_writing_and_not_the_wall_or_the_rim(rim):
    crop = boxes.slices(boxes.padded(LEFT, 0.03, 0.04), LAYOUT.height, LAYOUT.width)
    attended = inside(boxes.padded(LEFT, -0.03, -0.04))
    ink = find_writing(scene(LEFT, rim=rim).pixels[:, crop[0], crop[1]], attended[crop]).ink
    truth = LAYOUT.coverage(writing(LEFT))[crop] > 0.5
    assert (ink & truth).sum() / (ink | truth).sum() > 0.9


@pytest.mark.parametrize("tilt", [-9, 0, 12])
def test_the_geometry_has_the_place_and_tilt_of_its_ink(tilt):
    geometry = measure_geometry(LAYOUT.coverage(writing(LEFT, "HEMN", tilt=tilt)) > 0.5)
    assert (geometry.x / LAYOUT.width, geometry.y / LAYOUT.height) == pytest.approx(boxes.centre(LEFT), abs=0.01)
    assert geometry.tilt == pytest.approx(tilt, abs=1)


def test_the_text_takes_the_weight_of_the_writing():
    def stroke(weight):
        (region,) = find_regions(scene(LEFT, weight=weight), LAYOUT, [OPEN], SCALE)
        return stroke_width(LAYOUT.coverage(region.texts[0].outline))

    assert stroke(-0.07) < 0.8 * stroke(0.02)


def test_each_text_goes_on_the_sign_that_attends_to_it():
    regions = find_regions(scene(LEFT, RIGHT), LAYOUT, [WantedText("SHUT", [1]), OPEN], SCALE)
    assert [list(region.texts) for region in regions] == [[0], [1]]
    for region, sign in zip(regions, (RIGHT, LEFT), strict=True):
        assert boxes.clipped(region.bounds, sign) == region.bounds
    assert not edit_mask(regions, (64, 96))[~(inside(LEFT, 64, 96) | inside(RIGHT, 64, 96))].any()


@pytest.mark.parametrize("reach", [0, 0.04])
def test_attention_on_a_whole_sign_does_not_make_the_sign_its_ink(reach):
    preview = scene(LEFT)
    attention = inside(boxes.padded(LEFT, reach, 2 * reach), 16, 24)[..., None].float()
    wide = Preview(preview.pixels, preview.epsilon, attention)
    (region,) = find_regions(wide, LAYOUT, [OPEN], SCALE)
    truth = LAYOUT.coverage(writing(LEFT)) > 0.5
    assert (region.ink & truth).sum() / (region.ink | truth).sum() > 0.9


def test_texts_that_want_the_same_sign_stand_one_under_the_other():
    (region,) = find_regions(scene(LEFT), LAYOUT, [OPEN, WantedText("LATE", [0])], SCALE)
    assert region.texts[0].outline.bounds[3] <= region.texts[1].outline.bounds[1]


def test_redrawing_keeps_the_colours_the_grain_and_the_rest_of_the_scene():
    preview = scene(LEFT)
    (region,) = find_regions(preview, LAYOUT, [OPEN], SCALE)
    pixels, new = prior_image(preview.pixels, [region], [OPEN], LAYOUT, SCALE), LAYOUT.coverage(region.texts[0].outline)
    assert (pixels - PAINT)[:, new == 1].abs().max() < 0.25
    assert (pixels - BOARD)[:, region.ink & (new == 0)].abs().max() < 0.3
    changed = (pixels != preview.pixels).any(0)
    assert not changed[~inside(LEFT)].any()
    assert changed[inside(LEFT)].float().mean() < 0.5


def test_a_box_on_a_blank_surface_gets_ink_that_stands_out():
    preview = Preview(BOARD.expand(3, LAYOUT.height, LAYOUT.width), torch.zeros(()), torch.ones(16, 24, 1))
    (region,) = find_regions(preview, LAYOUT, [WantedText("OPEN", place=corners_of(RIGHT))], SCALE)
    assert boxes.centre(region.bounds) == pytest.approx(boxes.centre(RIGHT))
    assert (
        prior_image(preview.pixels, [region], [OPEN], LAYOUT, SCALE)[
            :, LAYOUT.coverage(region.texts[0].outline) == 1
        ].max()
        < -0.5
    )


@limits(max_examples=15)
@given(st.floats(0, 384), st.floats(0, 256), st.floats(1, 384), st.floats(1, 256), st.floats(-20, 20))
def test_a_text_stays_in_bounds_and_large_enough_whatever_the_geometry(x, y, width, height, tilt):
    layout = Layout(384, 256, None, bounds=(0.2, 0.1, 0.7, 0.9))
    (glyphs,) = layout.set_like(["IN IT"], TextGeometry(x, y, width, height, tilt, stroke=4), min_font_size=30)
    assert boxes.clipped(glyphs.outline.bounds, layout.bounds) == glyphs.outline.bounds
    assert boxes.sides(glyphs.outlines[0].bounds)[1] * layout.height > 0.65 * 30  # A capital is 0.73 em high.


def test_a_winding_patch_has_one_label():
    labels = connected_components(LAYOUT.coverage(writing(boxes.WHOLE, "S %")) > 0.5)
    assert len(labels.unique()) == 1 + 4


def test_a_small_sign_is_told_from_the_blobs_and_the_wall_round_it():
    sign, layout = (0.4, 0.38, 0.62, 0.6), Layout(384, 256, None)
    blobs = torch.randn(1, 3, 16, 24, generator=torch.Generator().manual_seed(0))
    wall = torch.nn.functional.interpolate(blobs, (256, 384), mode="bicubic")[0].mul(0.5).clamp(-1, 1)
    old = shape_text("XQZ").placed(boxes.padded(sign, -0.025, -0.04), picture_aspect=1.5).outline
    pixels = torch.where(inside(sign), BOARD, wall).lerp(PAINT, layout.coverage(old))
    attention = inside(boxes.padded(old.bounds, -0.02, -0.02), 16, 24)[..., None].float()
    preview = Preview(pixels, torch.zeros(()), attention)
    (region,) = find_regions(preview, layout, [WantedText("TEA", [0])], SCALE)
    assert masks.bounding_box(region.ink) == pytest.approx(old.bounds, abs=0.01)
    assert boxes.clipped(region.bounds, sign) == region.bounds


@limits(max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 30))
def test_dilating_and_labelling_agree_with_their_plain_forms(seed, radius):
    def spread(values, reach):
        return torch.nn.functional.max_pool2d(values[None].float(), 2 * reach + 1, 1, reach)[0]

    noise = torch.rand(17, 23, generator=torch.Generator().manual_seed(seed))
    assert torch.equal(dilate(noise > 0.99, radius), spread(noise > 0.99, radius) > 0)
    mask = noise > 0.55
    labels = torch.arange(1, noise.numel() + 1).view_as(noise) * mask
    for _ in range(noise.numel()):
        labels = spread(labels, 1) * mask
    ranks = labels.unique(return_inverse=True)[1]  # Each component is now named by its last pixel.
    assert torch.equal(connected_components(mask).long(), ranks)


WHITE = torch.ones(3, 1, 1)
BLUE = torch.tensor([-0.7, -0.3, 0.8]).view(3, 1, 1)
MIDDLE = (0.3, 0.25, 0.7, 0.75)
ROWS, COLUMNS = torch.meshgrid(torch.arange(LAYOUT.height), torch.arange(LAYOUT.width), indexing="ij")
PATTERNS = {"stripes": ROWS % 24 < 10, "dots": (ROWS % 30 - 15) ** 2 + (COLUMNS % 30 - 15) ** 2 < 60}


def patterned_object(pattern):
    """A blue and white thing on snow. The text's token is attended everywhere, and two others part the picture."""
    pixels = torch.where(inside(MIDDLE) & ~PATTERNS[pattern], BLUE, WHITE)
    subject = inside(MIDDLE, 16, 24).float()
    attention = torch.stack([torch.full_like(subject, 0.1), 0.9 * subject, 0.9 * (1 - subject)], dim=2)
    return Preview(pixels, torch.zeros(()), attention)


def lettered(preview, text):
    """The prior's pixels, and the mask of the strokes."""
    (region,) = find_regions(preview, LAYOUT, [text], SCALE)
    return prior_image(preview.pixels, [region], [text], LAYOUT, SCALE), LAYOUT.coverage(region.texts[0].outline)


def mean_colour(pixels, mask):
    return pixels[:, mask].mean(dim=1).view(3, 1, 1)


@pytest.mark.parametrize("place", [None, corners_of(boxes.padded(LEFT, 0.03, 0.03))])
@pytest.mark.parametrize("words", ["I", "OPEN", "WONDERFUL", "OPEN\nLATE"])
def test_a_text_keeps_a_margin_within_its_board_even_if_its_box_does_not(words, place):
    preview = scene(LEFT)
    pixels, coverage = lettered(preview, WantedText(words, [0], place))
    assert masks.depth(inside(LEFT))[coverage > 0.5].min() > 5
    assert torch.equal(pixels[:, ~inside(LEFT)], preview.pixels[:, ~inside(LEFT)])


@pytest.mark.parametrize("attended", [MIDDLE, boxes.padded(MIDDLE, 0.15, 0.15)])
def test_a_board_is_not_rubbed_out_where_the_scenery_has_the_colour_of_its_letters(attended):
    old = LAYOUT.coverage(writing(MIDDLE, "XQZ"))
    sign = torch.where(inside(MIDDLE), BLUE, WHITE).lerp(WHITE, old)
    preview = Preview(sign, torch.zeros(()), inside(attended, 16, 24)[..., None].float())
    pixels, coverage = lettered(preview, OPEN)
    assert masks.distance(pixels, BLUE)[inside(MIDDLE) & (coverage == 0)].max() < 0.2
    assert pixels[:, coverage == 1].min() > 0.9


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_patterned_object_carries_the_text_and_keeps_its_pattern_away_from_it(pattern):
    preview = patterned_object(pattern)
    pixels, coverage = lettered(preview, OPEN)
    from_strokes = masks.distance_to(coverage > 0.5)
    assert inside(MIDDLE)[coverage > 0].all()
    assert torch.equal(pixels[:, from_strokes > 12], preview.pixels[:, from_strokes > 12])
    beside = (coverage == 0) & (from_strokes < 3)
    assert masks.distance(pixels, mean_colour(pixels, coverage == 1))[beside].min() > 1


@limits(max_examples=12)
@given(st.tuples(*[st.integers(0, 255)] * 3), st.tuples(*[st.floats(-1, 1)] * 3), st.booleans())
def test_ink_stands_out_from_what_is_beside_it_and_has_the_colour_that_it_was_given(colour, ground, is_given):
    wall = torch.tensor(ground).view(3, 1, 1).expand(3, LAYOUT.height, LAYOUT.width)
    text = WantedText("OPEN", place=corners_of(RIGHT), colour=colour if is_given else None)
    pixels, coverage = lettered(Preview(wall, torch.zeros(()), torch.ones(16, 24, 1)), text)
    ink = mean_colour(pixels, coverage == 1)
    beside = mean_colour(pixels, (coverage == 0) & (masks.distance_to(coverage > 0.5) < 3))
    assert contrast_ratio(ink, beside) > 1.99
    if is_given:
        assert (127.5 * (ink.flatten() + 1)).tolist() == pytest.approx(colour, abs=0.1)


def designs(text):
    """How many different outlines six lots give."""
    preview = scene(LEFT)
    outlines = set()
    for lot in range(6):
        (region,) = find_regions_in_any_typeface(preview, LAYOUT, [text], SCALE, lot)
        outlines.add(region.texts[0].outline.curves.tobytes())
    return len(outlines)


def test_the_typeface_varies_unless_it_is_given_or_only_one_can_set_the_text():
    assert designs(OPEN) == 6
    assert designs(WantedText("OPEN", [0], font=BUNDLED_FONT)) == 1
    assert designs(WantedText("שלום", [0])) == 1


def test_small_type_keeps_to_sturdy_typefaces():
    assert designs(WantedText("OPEN", place=corners_of((0.6, 0.6, 0.72, 0.65)))) == 3


def test_an_object_against_plain_scenery_is_not_taken_for_ink():
    blob = (ROWS - 128) ** 2 + (COLUMNS - 192) ** 2 < 60**2
    attention = inside(boxes.padded(MIDDLE, 0.05, 0.05), 16, 24)[..., None].float()
    pixels, coverage = lettered(Preview(torch.where(blob, BLUE, WHITE), torch.zeros(()), attention), OPEN)
    assert masks.distance(pixels, BLUE)[blob & (masks.distance_to(coverage > 0) > 12)].max() == 0


@limits(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 24), st.sampled_from([None, corners_of(LEFT)]))
def test_any_picture_takes_two_texts_within_its_edges(seed, blocks, place):
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.randn(1, 3, blocks, blocks, generator=generator).round().clamp(-1, 1)
    pixels = torch.nn.functional.interpolate(coarse, (64, 96))[0]
    attention = (4 * torch.randn(8, 12, 3, generator=generator)).softmax(dim=2)
    layout = Layout(96, 64, None)
    texts = [WantedText("I", [0], place), WantedText("GO ON", [], place and corners_of(RIGHT))]
    regions = find_regions(Preview(pixels, torch.zeros(()), attention), layout, texts, SCALE)
    assert sorted(index for region in regions for index in region.texts) == [0, 1]
    for region in regions:
        assert boxes.clipped(region.bounds) == region.bounds
    assert prior_image(pixels, regions, texts, layout, SCALE).abs().max() <= 1.001


def test_a_large_preview_is_searched_at_half_size_and_lettered_at_its_own():
    preview = scene(LEFT)
    [at_full_size] = find_regions(preview, LAYOUT, [OPEN], SCALE)
    [region] = find_regions(preview, LAYOUT, [OPEN], 2 * SCALE)
    assert region.bounds == pytest.approx(at_full_size.bounds, abs=0.01)

    pixels = prior_image(preview.pixels, [region], [OPEN], LAYOUT, 2 * SCALE)
    coverage = LAYOUT.coverage(region.texts[0].outline)
    assert masks.distance(pixels, BOARD)[inside(LEFT) & (coverage == 0)].max() < masks.GROUND_TOLERANCE
    assert masks.distance(pixels, BOARD)[coverage == 1].min() > 1
    assert torch.equal(pixels[:, ~inside(LEFT)], preview.pixels[:, ~inside(LEFT)])


def test_joint_attention_that_peaks_at_the_pictures_edge_gives_way_to_the_subject():
    on_sign = inside(LEFT, 16, 24).float()
    idle = 0.01 + 0.5 * inside((0.9, 0.95, 1, 1), 16, 24)
    attention = torch.stack([idle, on_sign, 1 - on_sign], dim=2)
    preview = Preview(scene(LEFT).pixels, torch.zeros(()), attention, has_joint_attention=True)
    [region] = find_regions(preview, LAYOUT, [OPEN], SCALE)
    assert region.ink.any()
    assert boxes.clipped(region.bounds, LEFT) == region.bounds
