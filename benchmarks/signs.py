"""How each small model is asked for a text, and how its pictures are scored without the code that lettered them."""

import itertools
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
from PIL import Image

import stratype
from benchmarks import pilot
from mini.judges import Tagger
from mini.trials import verdicts
from mini.world import fonts, looks, subjects
from mini.world.canvas import LUMA, to_image
from mini.world.places import PLACES
from mini.world.scenes import SIGN, Subject, compose
from stratype.glyphs.shaping import shape_text
from stratype.lettering.reading import read_line
from stratype.loading.sources import MINI_FOLDER


@dataclass(frozen=True)
class Case:
    text: str
    colour: str
    ground: str
    seed: int


def bounds(mask):
    """`[[top, left], [bottom, right]]`, with stray pixels left out."""
    return np.quantile(np.argwhere(mask), [0.005, 0.995], axis=0) + np.array([[0], [1]])


class Mini:
    """A sign of some colour, in some place."""

    settings = tuple(itertools.product(looks.COLOURS, PLACES))

    def __init__(self):
        self.pipe, self.judge = stratype.load_pipeline("mini", device="cpu"), Tagger(MINI_FOLDER / "text_judge")

    def prompt(self, case):
        return f'a {case.colour} sign that says "{case.text}" {PLACES[case.ground].phrase}'

    def clean(self, case):
        sprite = subjects.sign(case.text, looks.COLOURS[case.colour], fonts.FACES[0])
        return to_image(compose(Random(case.seed), Subject(sprite, SIGN, text=case.text), case.ground))

    def ink(self, case, picture):
        """The marks that are nearer to the sign's ink than to its board, and have board all round them."""
        pixels, board = np.asarray(picture) / 255, looks.COLOURS[case.colour]
        off_board, off_ink = (np.linalg.norm(pixels - own, axis=2) for own in (board, subjects.ink_on(board)))
        count, labels = cv2.connectedComponents((off_ink < off_board).astype(np.uint8), connectivity=4)
        middle, ink = np.zeros((2, *labels.shape), bool)
        middle[12:-16, 2:-2] = True
        for mark in (labels == label for label in range(1, count)):
            ring = cv2.dilate(mark.astype(np.uint8), np.ones((5, 5), np.uint8)).astype(bool) & (labels == 0)
            if mark.sum() > 20 and middle[mark].all() and np.median(off_board[ring]) < 0.25:
                ink |= mark
        return ink if ink.any() else middle

    def read(self, case, picture):
        (top, left), (bottom, right) = bounds(self.ink(case, picture))
        return read_line(picture.crop((left - 3, top - 3, right + 3, bottom + 3)))

    def setting(self, picture):
        [seen] = verdicts(self.judge, [picture])
        return seen["colour"], seen["place"]


class Pilot:
    """Letters of one colour on a ground of another, which differ in brightness enough to be read."""

    def __init__(self, folder):
        self.pipe, luma = pilot.load(folder), {name: LUMA @ rgb for name, rgb in pilot.COLOURS.items()}
        self.settings = [pair for pair in itertools.permutations(luma, 2) if abs(luma[pair[0]] - luma[pair[1]]) > 50]

    def prompt(self, case):
        return f"the {case.colour} {'letter' if len(case.text) == 1 else 'word'} {case.text} on {case.ground}"

    def clean(self, case):
        coverage = shape_text(case.text).placed((0.08, 0.18, 0.92, 0.82)).outline.coverage(64, 64)[..., None]
        pixels = coverage * pilot.COLOURS[case.colour] + (1 - coverage) * pilot.COLOURS[case.ground]
        return Image.fromarray(pixels.astype(np.uint8))

    def ink(self, _case, picture):
        return pilot.figure(picture)

    def read(self, _case, picture):
        return read_line(picture)

    def setting(self, picture):
        return pilot.colours(picture)
