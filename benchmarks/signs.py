"""How `mini` is asked for a sign, and how its pictures are measured without the code that lettered them."""

import functools
import itertools
from dataclasses import dataclass
from random import Random

import numpy as np
from scipy import ndimage

from mini.judges import Tagger
from mini.trials import verdicts
from mini.world import fonts, looks, subjects
from mini.world.canvas import to_image
from mini.world.places import PLACES
from mini.world.scenes import SIGN, Subject, compose
from stratype.lettering.reading import read_line
from stratype.loading.sources import MINI_FOLDER


@dataclass(frozen=True)
class Sign:
    text: str
    colour: str
    place: str
    seed: int

    @property
    def prompt(self):
        return f'a {self.colour} sign that says "{self.text}" {PLACES[self.place].phrase}'


def random_sign(text, seed):
    colour, place = Random(seed).choice(list(itertools.product(looks.COLOURS, PLACES)))
    return Sign(text, colour, place, seed)


def rendered(sign):
    """The sign as `mini`'s training pictures show it, with no model involved."""
    sprite = subjects.sign(sign.text, looks.COLOURS[sign.colour], fonts.FACES[0])
    return to_image(compose(Random(sign.seed), Subject(sprite, SIGN, text=sign.text), sign.place))


def bounds(mask):
    """`[[top, left], [bottom, right]]`, with stray pixels left out."""
    return np.quantile(np.argwhere(mask), [0.005, 0.995], axis=0) + np.array([[0], [1]])


def ink_mask(sign, picture):
    """The marks that are nearer to the sign's ink than to its board, and have board all round them.

    Where there are none, it is the whole middle of the picture.
    """
    pixels = np.asarray(picture) / 255
    board_colour = looks.COLOURS[sign.colour]
    distance_to_board = np.linalg.norm(pixels - board_colour, axis=2)
    distance_to_ink = np.linalg.norm(pixels - subjects.ink_on(board_colour), axis=2)
    labels, count = ndimage.label(distance_to_ink < distance_to_board)

    middle = np.zeros(labels.shape, bool)
    middle[12:-16, 2:-2] = True
    ink = np.zeros_like(middle)
    for label in range(1, count + 1):
        mark = labels == label
        surroundings = ndimage.maximum_filter(mark, size=5) & (labels == 0)
        if mark.sum() > 20 and middle[mark].all() and np.median(distance_to_board[surroundings]) < 0.25:
            ink |= mark
    return ink if ink.any() else middle


def reads_right(sign, picture):
    (top, left), (bottom, right) = bounds(ink_mask(sign, picture))
    text = read_line(picture.crop((left - 3, top - 3, right + 3, bottom + 3)))
    return text.replace(" ", "").upper() == sign.text


def has_colour_and_place(sign, picture):
    [seen] = verdicts(_judge(), [picture])
    return seen["colour"] == sign.colour and seen["place"] == sign.place


@functools.cache
def _judge():
    return Tagger(MINI_FOLDER / "text_judge")
