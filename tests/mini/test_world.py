from itertools import product
from random import Random

import numpy as np
import pytest

from mini.held_out import TUNING_OBJECTS
from mini.world import fonts as sources
from mini.world.canvas import SIZE, X, Y, disc, pose
from mini.world.looks import COLOURS, HELD_OUT_TEXTURES, TEXTURES, accent, repaint
from mini.world.places import PLACES
from mini.world.scenes import draw_scene, draw_sign
from mini.world.subjects import HELD_OUT_OBJECTS, LETTERS, OBJECTS, nameless_emoji
from stratype.errors import StratypeError

BALL = np.dstack([disc(0.5, 0.5, 0.5)] * 4)


@pytest.fixture(scope="module")
def scenes(fonts):
    return [draw_scene(Random(seed)) for seed in range(80)]


def test_a_scene_is_a_function_of_its_generator(scenes):
    again = draw_scene(Random(3))
    assert again.caption == scenes[3].caption
    assert np.array_equal(again.picture, scenes[3].picture)
    assert len({scene.picture.tobytes() for scene in scenes}) == len(scenes)


def test_a_caption_names_its_subject_and_nothing_that_is_not_there(scenes):
    for scene in scenes:
        subject = scene.subject
        words = set(scene.caption.split())
        assert subject.noun in words
        assert words & {*OBJECTS, *COLOURS, *TEXTURES, *PLACES} <= {
            subject.noun,
            subject.colour,
            subject.texture,
            scene.place,
        }


def test_held_out_objects_are_not_among_the_nameless_ones(fonts):
    assert len(nameless_emoji()) > 200
    assert not {*nameless_emoji()} & {*HELD_OUT_OBJECTS.values(), *TUNING_OBJECTS.values(), *OBJECTS.values()}


def test_signs_never_carry_a_held_out_character(fonts):
    rng = Random(0)
    assert {letter for _ in range(150) for letter in draw_sign(rng).text} == set(LETTERS)
    assert not set(LETTERS) & set("JQ0123456789")


def test_every_look_differs_from_every_other_and_keeps_the_outline():
    textures = (TEXTURES | HELD_OUT_TEXTURES).values()
    looks = np.stack([repaint(BALL, c, accent(c), texture) for c, texture in product(COLOURS.values(), textures)])
    assert (looks[..., 3] == BALL[..., 3]).all()
    paint = (looks[..., :3] * BALL[..., 3:])[:, ::4, ::4]
    assert (abs(paint[:, None] - paint).mean((2, 3, 4)) + np.eye(len(paint))).min() > 0.02


def test_a_posed_sprite_has_the_place_and_size_that_were_asked_for():
    outline = pose(BALL, x=0.4, y=0.6, scale=0.5, tilt=0.3)[..., 3]
    assert [np.average(X, weights=outline), np.average(Y, weights=outline)] == pytest.approx([0.4, 0.6], abs=1 / SIZE)
    assert outline.mean() == pytest.approx(np.pi / 16, rel=0.02)


def test_a_missing_font_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "FOLDER", tmp_path)
    with pytest.raises(StratypeError, match=r"NotoColorEmoji.*apt-get install fonts-noto-color-emoji"):
        sources.require_fonts()
