from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from stratype.errors import StratypeError
from stratype.training.photo_masks import looks_like_mask, open_subject_mask

MASKS = Path(__file__).parents[1] / "faults/masks"
SQUARE = np.asarray(Image.open(MASKS / "white_on_clear.png").getchannel("A")) > 127
NOISE = np.random.default_rng(0).integers(0, 256, (*SQUARE.shape, 3), np.uint8)


def painted(subject, background):
    return Image.fromarray(np.where(SQUARE[..., None], subject, background).astype(np.uint8).squeeze())


@pytest.mark.parametrize(
    "name", ["one_pixel", "clear_edge", "red_on_black", "white_on_clear", "a1111_rgba", "black_on_clear"]
)
def test_a_mask_marks_what_its_maker_painted(name):
    assert np.array_equal(open_subject_mask(MASKS / f"{name}.png"), SQUARE * 255)
    assert looks_like_mask(MASKS / f"{name}.png")


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("labels.png", painted(1, 0)),
        ("voc.png", painted((128, 0, 0), 0).quantize()),
        ("blue.jpg", painted((0, 0, 255), 0)),
        ("feathered.png", painted(255, 0).filter(ImageFilter.GaussianBlur(1))),
        ("cut-out.png", Image.fromarray(np.dstack([NOISE, np.uint8(SQUARE * 255)]))),
    ],
)
def test_other_kinds_of_mask_mark_their_subject(name, picture, tmp_path):
    picture.save(tmp_path / name)
    assert np.abs(np.asarray(open_subject_mask(tmp_path / name)) / 255 - SQUARE).mean() < 0.03


def test_grey_counts_in_part(tmp_path):
    painted(255, 60).save(tmp_path / "a.png")
    assert np.array_equal(open_subject_mask(tmp_path / "a.png"), painted(255, 60))


@pytest.mark.parametrize("name", ["comfyui", "black_erased"])
def test_an_erased_hole_could_mean_either_part(name):
    with pytest.raises(StratypeError, match="hole erased"):
        open_subject_mask(MASKS / f"{name}.png")


@pytest.mark.parametrize("picture", [painted((255, 0, 0), 255), painted(NOISE, 0), Image.fromarray(NOISE)])
def test_colours_that_do_not_tell_the_subject_are_refused(picture, tmp_path):
    picture.save(tmp_path / "a.png")
    assert not looks_like_mask(tmp_path / "a.png")
    with pytest.raises(StratypeError, match="white on black"):
        open_subject_mask(tmp_path / "a.png")


@pytest.mark.parametrize("shadow", [0, 20])
def test_a_photo_in_shades_of_one_colour_is_not_a_mask(shadow, tmp_path):
    wood = np.linspace(0.7, 1, len(SQUARE))[:, None, None] * [170, 110, 60]
    painted(shadow, wood).save(tmp_path / "a.jpg")
    assert not looks_like_mask(tmp_path / "a.jpg")


@pytest.mark.parametrize("colour", [255, (255, 0, 0)])
def test_a_feathered_mask_is_a_mask(colour, tmp_path):
    painted(colour, 0).filter(ImageFilter.GaussianBlur(len(SQUARE) / 25)).save(tmp_path / "a.png")
    assert looks_like_mask(tmp_path / "a.png")
