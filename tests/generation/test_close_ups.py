import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stratype import Lettering, StratypeError, generate
from stratype.generation.canvases import Canvas, first_canvas
from stratype.generation.close_ups import CloseUp, close_up_of_text
from stratype.generation.mending import find_old_lettering
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from stratype.generation.resolve import resolve
from stratype.generation.settings import SamplingConfig
from stratype.glyphs import boxes
from stratype.glyphs.corners import corners_of
from stratype.glyphs.shaping import shape_text
from stratype.lettering.reading import read_line
from stratype.lettering.settings import parse_colour
from stratype.loading.pipelines import describe
from stratype.loading.settings import LoadConfig
from tests.probes import pixels

MINI = describe(LoadConfig(model="mini"))
SIGN = 'a red sign that says "CAT" in the snow'
SMALL_BOX = (0.4, 0.45, 0.6, 0.52)


def photo_and_mask(box, text="BOX"):
    noise = np.random.default_rng(0).integers(256, size=(1024, 1024, 3), dtype=np.uint8)
    photo = Image.fromarray(noise)
    photo.paste((220, 40, 40), boxes.padded(box, 40, 40))
    place = boxes.padded(np.divide(box, 1024), *[-(box[3] - box[1]) / 6144] * 2)
    if text:
        ink = shape_text(text).placed(place).outline.coverage(1024, 1024)
        photo.paste("white", mask=Image.fromarray((255 * ink).astype(np.uint8)))
    mask = Image.new("L", photo.size)
    mask.paste(255, box)
    return photo, mask


def text_at(picture):
    edges = boxes.padded(np.multiply(picture.boxes[0], picture.image.width), 3, 3)
    return read_line(picture.image.crop([round(edge) for edge in edges]))


@pytest.mark.parametrize("box", [(700, 100, 860, 170), (994, 1010, 1024, 1024)])
def test_a_large_picture_comes_back_whole_with_its_small_sign_mended(mini, box, caplog):
    caplog.set_level(logging.INFO, "stratype")
    photo, mask = photo_and_mask(box)
    [picture] = generate(mini, SIGN, image=photo, mask=mask, seed=0)
    changed = (pixels(picture.image) != pixels(photo)).any(axis=2)
    assert not changed[np.asarray(mask) == 0].any()
    assert text_at(picture) == "CAT"
    assert "close-up" in caplog.text
    assert np.abs(pixels(picture.image)[box[1], box[0] : box[2]] - (220, 40, 40)).mean() < 4


@pytest.mark.parametrize(
    ("text", "margin", "strength", "expected"),
    [("BOX", 0, None, 0.4), ("BOX", 0, 1, 1), ("", 0, None, 1), ("BOX", 100, None, 1)],
    ids=["mended", "asked to paint afresh", "nothing written there", "more than the board"],
)
def test_only_a_mask_on_old_lettering_keeps_the_board(text, margin, strength, expected):
    box = (400, 400, 560, 470)
    photo, mask = photo_and_mask(box, text)
    mask.paste(255, boxes.padded(box, margin, margin))
    request = Request(prompts=[SIGN], image=photo, mask=mask, sampling=SamplingConfig(strength=strength))
    checked = resolve(request, MINI)
    whole = Canvas(checked.layout, request.lettering, checked.init_image)
    assert first_canvas(whole, request, MINI, ["CAT"]).init_image.strength == expected


@pytest.mark.parametrize(
    ("options", "is_mending"),
    [
        ({"sampling": SamplingConfig(steps=4)}, True),
        ({"sampling": SamplingConfig(strength=0.41)}, True),
        ({"sampling": SamplingConfig(steps=4, strength=1)}, False),
        ({"lettering": Lettering(method="textit")}, False),
        ({"lettering": Lettering(method="edges")}, False),
        ({"layers": [("all@0-0.3", "a blue sign")]}, False),
        ({"regions": [("left", "a blue sign")]}, False),
    ],
)
def test_what_mending_could_not_honour_is_painted_afresh(options, is_mending):
    photo, mask = photo_and_mask((400, 400, 560, 470))
    request = Request(prompts=[SIGN], image=photo, mask=mask, **options)
    checked = resolve(request, MINI)
    whole = Canvas(checked.layout, request.lettering, checked.init_image)
    assert first_canvas(whole, request, MINI, ["CAT"]).is_mending == is_mending


def test_a_mended_picture_redraws_exactly_and_is_still_mended_with_other_steps(mini, tmp_path, caplog):
    caplog.set_level(logging.INFO, "stratype")
    photo, mask = photo_and_mask((400, 400, 560, 470))
    [picture] = generate(mini, SIGN, image=photo, mask=mask, seed=0, steps=4)
    picture.save(tmp_path / "mended.png")
    assert generate(mini, from_=tmp_path / "mended.png", image=photo, mask=mask)[0].image == picture.image
    caplog.clear()
    generate(mini, from_=tmp_path / "mended.png", image=photo, mask=mask, steps=6)
    assert "its board is kept" in caplog.text


def test_a_close_up_reads_the_prompts_as_they_stand_at_the_end(mini, caplog):
    early = {"all@0-0.3": "a blue sign"}
    [picture] = generate(mini, "a [green:red:0.5] sign", layers=early, text="CAT", box=SMALL_BOX, steps=10, seed=0)
    assert picture.texts == ("CAT",)
    assert "never made" not in caplog.text


def test_old_lettering_is_erased_and_gives_its_colour_and_its_tilt():
    ink = shape_text("OPEN").placed((0.2, 0.3, 0.8, 0.7), tilt=10).outline.coverage(96, 96)
    board = Image.new("RGB", (96, 96), (20, 60, 200))
    sign = Image.composite(Image.new("RGB", board.size, (250, 220, 0)), board, Image.fromarray(np.uint8(255 * ink)))
    mask = Image.new("L", board.size)
    mask.paste(255, (12, 24, 84, 72))
    old = find_old_lettering(sign, mask)
    assert np.abs(pixels(old.erased) - pixels(board)).max() < 8
    assert parse_colour(old.colour) == pytest.approx((250, 220, 0), abs=8)
    across, down = np.subtract(old.place[1], old.place[0])
    assert np.degrees(np.arctan2(-down, across)) == pytest.approx(10, abs=2)


def test_type_too_small_for_the_latents_is_read_right_and_its_recipe_redraws_it(mini, tmp_path):
    [picture] = generate(mini, SIGN, box=SMALL_BOX, seed=0)
    assert text_at(picture) == "CAT"
    assert boxes.area(boxes.clipped(picture.boxes[0], SMALL_BOX)) == pytest.approx(
        boxes.area(picture.boxes[0]), rel=0.1
    )
    picture.save(tmp_path / "small.png")
    assert generate(mini, from_=tmp_path / "small.png")[0].image == picture.image


def test_only_the_small_text_of_two_gets_a_close_up(mini):
    steps = []
    options = {"text": ["A", "CAT"], "box": [(0.3, 0.1, 0.7, 0.4), SMALL_BOX], "text_colour": ["white", "black"]}
    [picture] = generate(
        mini, "a red sign", steps=4, seed=0, on_step=lambda step: steps.append(step.progress), **options
    )
    assert picture.texts == ("A", "CAT")
    assert (np.diff(steps) < 0).sum() == 1


def test_a_batch_of_close_ups_and_whole_pictures_draws_each_as_it_is_alone(mini, tmp_path):
    photo, mask = photo_and_mask((400, 400, 700, 560))
    files = {"image": photo, "mask": mask}
    for picture in generate(mini, [SIGN, "a star"], count=2, batch_size=4, steps=5, seed=0, **files)[1:3]:
        picture.save(tmp_path / picture.file_name)
        [alone] = generate(mini, from_=tmp_path / picture.file_name, **files)
        assert np.abs(pixels(alone.image) - pixels(picture.image)).max() <= 2


def test_a_given_width_keeps_the_whole_picture_in_view(mini, caplog):
    caplog.set_level(logging.INFO, "stratype")
    photo, mask = photo_and_mask((300, 400, 700, 560))
    generate(mini, SIGN, image=photo, mask=mask, width=128, dry_run=True)
    assert "1024×1024 picture is redrawn at 128×128" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"text": "CAT", "box": (0.4, 0.45, 0.6, 0.48)}, "too small to read.* needs 6"),
        ({"text": "M" * 200, "width": 2048, "height": 32}, "too long for a close-up"),
    ],
)
def test_type_that_no_close_up_can_draw_is_refused_before_sampling(mini, options, cause):
    with pytest.raises(StratypeError, match=cause):
        generate(mini, "a sign", dry_run=True, **options)


def test_a_close_up_shows_its_part_of_each_region():
    request = Request(prompts=["a sign"], regions=[("0,0,0.5,1", "a cat"), ("0.9,0,1,1", "a star")])
    [prompt] = read_prompts(request)
    [route] = CloseUp((100, 100), (40, 0, 80, 40), (96, 96)).prompt(prompt).regions
    assert (route.prompt.source, route.region) == ("a cat", (0, 0, 0.25, 1))


@given(st.integers(32, 4096), st.integers(32, 4096), st.floats(0, 1), st.floats(0, 1), st.integers(1, 30))
def test_a_window_holds_its_text_lies_in_the_picture_and_is_not_distorted(width, height, x, y, length):
    box_width = min(1, 6 * length / width)
    box_height = 6 / height
    left = x * (1 - box_width)
    top = y * (1 - box_height)
    box = (left, top, left + box_width, top + box_height)
    close_up = close_up_of_text((width, height), corners_of(box), 8, 1, MINI)

    window = close_up.in_picture(boxes.WHOLE)
    assert boxes.clipped(window) == window
    assert boxes.clipped(box, window) == pytest.approx(box)
    assert all(side % MINI.side_multiple == 0 for side in close_up.size)
    assert np.prod(close_up.size) <= 4.5 * MINI.size**2
    across, down = np.divide(close_up.size, boxes.sides(close_up.window))
    assert across == pytest.approx(down, rel=0.12)
