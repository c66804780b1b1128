"""The shipped segmenter and the scores of cut-outs, on pictures whose truth is known."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from mini.held_out import LOOKS, PHOTO_PLACES, painted, take_photo
from mini.world.canvas import Y, disc, to_image
from mini.world.places import PLACES
from mini.world.scenes import compose_with_outline
from stratype.loading.sources import MINI_FOLDER
from stratype.studies.cut_outs import cut_out, outline_overlap
from stratype.studies.mix_scores import CutOutScorer
from stratype.studies.segmenter import SEGMENTER_FILE, Segmenter


@pytest.fixture(scope="module")
def segmenter(fonts):
    return Segmenter.load(MINI_FOLDER / SEGMENTER_FILE)


def photos_of(name):
    rng = Random(name)
    return [take_photo(rng, painted(name), place) for place in PHOTO_PLACES]


def with_outline(subject, outline):
    return replace(subject, sprite=np.dstack([subject.sprite[..., :3], outline]))


@pytest.mark.parametrize("name", LOOKS)
def test_a_subject_is_cut_out_of_every_place_in_any_colour(segmenter, name):
    rng = Random(0)
    overlaps = []
    for place in PLACES:
        for subject in (painted(name), painted(name, (rng.choice(["pink", "white", "black"]), "plain"))):
            picture, outline = compose_with_outline(rng, subject, place, freedom=0.5)
            [mask] = segmenter.masks([to_image(picture)])
            truth = outline > 0.5
            overlaps.append((mask & truth).sum() / (mask | truth).sum())
    assert np.mean(overlaps) > 0.85


def test_a_blob_and_a_floating_head_score_well_below_a_duck(segmenter):
    duck = painted("duck")
    beheaded = with_outline(duck, duck.sprite[..., 3] * (abs(Y - 0.33) > 0.04))
    blob = with_outline(duck, disc(0.5, 0.5, 0.45))
    pictures = [take_photo(Random(0), subject, "city") for subject in (duck, beheaded, blob)]
    photos = cut_out(segmenter, photos_of("duck"))
    whole, floating, round_ = (outline_overlap(subject, photos) for subject in cut_out(segmenter, pictures))
    assert whole > 0.88
    assert floating < 0.75
    assert round_ < 0.6


@pytest.mark.parametrize(
    ("shape", "colour", "texture", "wrong"),
    [
        ("duck", "blue", "dotted", []),
        ("snail", "blue", "dotted", ["shape"]),
        ("duck", "red", "dotted", ["colour"]),
        ("duck", "blue", "plain", ["pattern"]),
        ("duck", "blue", "striped", ["pattern"]),
        ("guitar", "red", "wavy", ["shape", "colour", "pattern"]),
    ],
)
def test_a_mix_scores_low_on_just_what_is_wrong_with_it(segmenter, shape, colour, texture, wrong):
    scorer = CutOutScorer(segmenter, {name: photos_of(name) for name in ("duck", "teapot")})
    picture = take_photo(Random(0), painted(shape, (colour, texture)), "beach")
    scores = scorer.score(picture, "duck", "teapot")
    assert [measure for measure, score in scores.items() if score < 0.7] == wrong


def test_a_picture_with_no_subject_scores_nothing(segmenter):
    scorer = CutOutScorer(segmenter, {"duck": photos_of("duck")})
    empty = to_image(PLACES["meadow"].draw(Random(0)))
    assert scorer.score(empty, "duck", "duck") == {"shape": 0, "colour": 0, "pattern": 0}
