import io
import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from stratype import StratypeError, generate
from stratype.generation.init_image import prepare_init_image
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from stratype.loading.pipelines import describe
from stratype.loading.settings import LoadConfig
from stratype.pixels import decode_picture, open_picture
from tests.probes import pixels

FOLDER = Path(__file__).parents[1] / "faults" / "masks"
PICTURE = open_picture(FOLDER / "picture.png")
SQUARE = Image.open(FOLDER / "a1111_rgba.png").convert("L")
MINI = describe(LoadConfig(model="mini"))
CLEAR = (0, 0, 0, 0)


def redrawn(mask, picture=PICTURE, redraws=None):
    request = Request(prompts=["a"], image=picture, mask=mask, mask_redraws=redraws)
    return np.asarray(prepare_init_image(request, MINI).inpainting.mask)


def painted(paint, ground, where=SQUARE):
    return Image.composite(Image.new("RGBA", where.size, paint), Image.new("RGBA", where.size, ground), where)


def erased(picture, where=SQUARE, keep_colours=True):
    rgba = picture.convert("RGBA")
    if not keep_colours:
        rgba.paste(CLEAR, mask=where)
    rgba.putalpha(ImageOps.invert(where))
    return rgba


def saved(mask, kind, **options):
    mask.save(file := io.BytesIO(), kind, **options)
    return Image.open(file)


def with_alpha(mask, level):
    mask.putalpha(level)
    return mask


def line_art():
    picture = Image.new("RGB", (96, 96), "white")
    ImageDraw.Draw(picture).ellipse((5, 5, 90, 90), outline="black", width=4)
    return picture


@pytest.mark.parametrize("name", ["one_pixel", "clear_edge", "comfyui", "red_on_black", "white_on_clear", "a1111_rgba"])
def test_a_tools_mask_redraws_the_square(name):
    assert np.array_equal(redrawn(decode_picture(FOLDER / f"{name}.png")), SQUARE)


MEANS_THE_SQUARE = {
    "one bit": SQUARE.convert("1"),
    "zeros and ones": SQUARE.point(lambda level: level // 255),
    "a class number": SQUARE.point(lambda level: level // 17),
    "grey on black": painted("#666", "black"),
    "dark blue on black": painted("navy", "black"),
    "white on dark grey": painted("white", "#333"),
    "red on clear": painted("red", CLEAR),
    "half-transparent paint": painted((255, 0, 0, 100), CLEAR),
    "white hidden under the clear part": painted("white", (255, 255, 255, 0)),
    "a half-transparent layer": with_alpha(painted("white", "black"), 200),
    "grey and alpha": painted("white", CLEAR).convert("LA"),
    "a palette": saved(painted("white", CLEAR), "GIF"),
    "a hole with no colours left": erased(PICTURE, keep_colours=False),
    "a hole in another version of the picture": erased(ImageOps.mirror(PICTURE)),
    "a hole in lossy WebP": saved(erased(PICTURE), "WEBP", quality=80),
}


@pytest.mark.parametrize("kind", MEANS_THE_SQUARE)
def test_other_ways_to_mark_the_square(kind):
    assert np.array_equal(redrawn(MEANS_THE_SQUARE[kind]), SQUARE)


@pytest.mark.parametrize(
    "picture",
    [PICTURE.convert("L").convert("RGB"), line_art(), ImageOps.posterize(PICTURE, 1)],
    ids=["grey", "line art", "flat colours"],
)
def test_a_hole_is_redrawn_whatever_the_picture_shows(picture):
    assert np.array_equal(redrawn(erased(picture), picture), SQUARE)


def test_a_hole_in_line_art_is_found_at_another_size():
    picture = line_art().resize((192, 192), Image.Resampling.LANCZOS)
    assert (redrawn(erased(line_art()), picture) > 127).mean() == pytest.approx((pixels(SQUARE) > 0).mean())


def test_an_erased_product_is_told_from_a_plain_sheet():
    product = painted("brown", "white").convert("RGB")
    assert np.array_equal(redrawn(erased(product), product), SQUARE)


def test_a_hole_may_be_most_of_the_picture():
    assert np.array_equal(redrawn(erased(PICTURE, ImageOps.invert(SQUARE))), ImageOps.invert(SQUARE))


def test_a_white_object_on_black_is_not_taken_for_its_own_mask():
    assert np.array_equal(redrawn(SQUARE, SQUARE.convert("RGB")), SQUARE)


def test_the_ringing_of_a_jpeg_redraws_nothing():
    assert np.array_equal(redrawn(saved(SQUARE, "JPEG", quality=75)), SQUARE)


@pytest.mark.parametrize("paint", ["white", "red"])
def test_a_soft_edge_stays_soft(paint):
    soft = SQUARE.filter(ImageFilter.GaussianBlur(4))
    assert np.abs(redrawn(painted(paint, "black", soft)) - pixels(soft)).max() < 32
    assert 0 < redrawn(painted(paint, "black", soft))[48, soft.getbbox()[0] + 10] < 255


@pytest.mark.parametrize(
    ("mask", "redraws"),
    [
        (decode_picture(FOLDER / "black_erased.png"), "transparent"),
        (decode_picture(FOLDER / "black_on_clear.png"), "opaque"),
        (painted(CLEAR, "white"), "transparent"),
        (with_alpha(painted("white", "black"), 0), None),
        (painted("red", "white"), "black"),
        (painted("grey", "white"), "black"),
        (painted("pink", "white"), "black"),
        (painted("yellow", "#440154"), "white"),
        (painted((0, 0, 0, 110), CLEAR), "opaque"),
        (erased(line_art()), "transparent"),
        (PICTURE, None),
        (Image.composite(Image.new("RGB", (96, 96), "white"), PICTURE, SQUARE), None),
    ],
)
def test_a_mask_that_cannot_tell_stops_the_run_until_it_is_told(mask, redraws):
    with pytest.raises(StratypeError, match="mask_redraws"):
        redrawn(mask)
    if redraws:
        assert np.array_equal(redrawn(mask, redraws=redraws), SQUARE)


def test_invokeais_black_and_white_is_not_taken_for_a1111s():
    mask = ImageOps.invert(SQUARE)
    mask.info["invokeai_graph"] = "{}"
    with pytest.raises(StratypeError, match="InvokeAI"):
        redrawn(mask)
    assert np.array_equal(redrawn(mask, redraws="black"), SQUARE)


def test_a_mask_that_the_latents_would_lose_is_refused(mini):
    mask = Image.new("L", (96, 96))
    mask.paste(255, (1, 1, 3, 3))
    with pytest.raises(StratypeError, match="too small"):
        generate(mini, "a star", image=PICTURE, mask=mask, dry_run=True)


@pytest.mark.parametrize(("size", "options"), [((100, 75), {}), ((1001, 750), {}), ((200, 150), {"width": 64})])
def test_pixels_outside_the_mask_come_back_unchanged_and_at_full_size(mini, caplog, size, options):
    caplog.set_level(logging.INFO, "stratype")
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))
    mask = Image.new("L", size)
    mask.paste(255, (0, 0, size[0] // 2, size[1]))
    [picture] = generate(mini, "a star", image=photo, mask=mask, steps=2, seed=0, **options)
    changed = (pixels(picture.image) != pixels(photo)).any(axis=2)
    assert not changed[np.asarray(mask) == 0].any()
    assert changed[np.asarray(mask) > 0].mean() > 0.99
    assert "The mask redraws 50% of the picture" in caplog.text


def test_two_sides_never_crop_an_inpainted_picture():
    photo = PICTURE.resize((192, 96))
    request = Request(
        prompts=["a"], image=photo, mask=SQUARE.resize((192, 96)), sampling=SamplingConfig(width=96, height=96)
    )
    assert prepare_init_image(request, MINI).image.size == (96, 48)


def test_one_comfyui_file_serves_as_both_picture_and_mask(mini):
    both = decode_picture(FOLDER / "comfyui.png")
    [from_one] = generate(mini, "a star", image=both, mask=both, steps=2, seed=0)
    [from_two] = generate(mini, "a star", image=PICTURE, mask=SQUARE, steps=2, seed=0)
    assert from_one.image == from_two.image


def test_a_pictures_own_transparency_survives_outside_the_mask(mini):
    corner = Image.new("L", (96, 96))
    corner.paste(255, (0, 0, 9, 9))
    [picture] = generate(mini, "a star", image=erased(PICTURE, corner), mask=SQUARE, steps=2, seed=0)
    assert picture.image.getchannel("A") == ImageOps.invert(corner)
