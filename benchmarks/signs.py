"""How `mini` is asked for a sign, and how its pictures are measured without the code that lettered them."""

import functools
import itertools
from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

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
        text = self.text.replace("\n", r"\n")
        return f'a {self.colour} sign that says "{text}" {PLACES[self.place].phrase}'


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
    """Whether all the ink on the board spells the text. Two lines are parted at the emptiest row near their middle."""
    ink = ink_mask(sign, picture)
    lines = [ink]
    if "\n" in sign.text:
        (top, _), (bottom, _) = bounds(ink)
        rows, columns = np.indices(ink.shape)
        cuts = []
        for slope, shift in itertools.product(np.linspace(-0.15, 0.15, 13), np.linspace(-0.15, 0.15, 7)):
            height = rows - (top + bottom) / 2 - shift * (bottom - top) - slope * (columns - picture.width / 2)
            cuts.append(height)
        height = min(cuts, key=lambda height: ink[np.abs(height) < 1.5].sum())
        lines = [ink & (height < 0), ink & (height >= 0)]

    read = []
    for line in lines:
        (top, left), (bottom, right) = bounds(line if line.any() else ink)
        room = 3 if len(lines) == 1 else 1
        read.append(_read(picture.crop((left - 3, top - room, right + 3, bottom + room))))
    return "\n".join(read) == sign.text


def reads_right_in(box, label, picture):
    """Whether a box, in fractions of the picture, spells the text. With no box, the middle of the picture is read."""
    left, top, right, bottom = np.multiply(box or (0.15, 0.3, 0.85, 0.7), picture.width)
    return _read(picture.crop((left - 3, top - 3, right + 3, bottom + 3))) == label.text


def contrast_in(box, picture):
    """WCAG's contrast ratio between the darkest and the lightest tenth of a box."""
    srgb = np.asarray(picture)[_mask_of(box, picture, 1)] / 255
    luminance = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4) @ (0.2126, 0.7152, 0.0722)
    dark, light = np.quantile(luminance, [0.1, 0.9])
    return (light + 0.05) / (dark + 0.05)


def board_mask(sign, picture):
    """The convex hull of the patch of the sign's colour that has the most of the picture's middle."""
    is_board_colour = np.linalg.norm(np.asarray(picture) / 255 - looks.COLOURS[sign.colour], axis=2) < 0.2
    labels, _ = ndimage.label(is_board_colour, np.ones((3, 3)))
    areas = np.bincount(labels[_mask_of((0.2, 0.3, 0.8, 0.66), picture)], minlength=2)
    points = np.argwhere(labels == areas[1:].argmax() + 1)[:, ::-1]
    canvas = Image.new("1", picture.size)
    if len(points) > 20:
        ImageDraw.Draw(canvas).polygon(points[ConvexHull(points).vertices].ravel().tolist(), fill=1)
    return np.asarray(canvas)


def margin_in(box, sign, picture):
    """How many pixels of board lie between its edge and the nearest ink in the text's box."""
    board_colour = looks.COLOURS[sign.colour]
    pixels = np.asarray(picture) / 255
    board = board_mask(sign, picture)
    is_inked = np.linalg.norm(pixels - subjects.ink_on(board_colour), axis=2) < 0.3
    ink = is_inked & _mask_of(box, picture) & ndimage.binary_dilation(board)
    return ndimage.distance_transform_edt(board)[ink].min() - 1 if ink.any() else 0


def keeps_board(sign, picture, base_picture):
    """Whether nine tenths of the board in the base model's picture are still there."""
    base_board = board_mask(sign, base_picture)
    return (board_mask(sign, picture) & base_board).sum() >= 0.9 * base_board.sum()


def changed_share_round(box, picture, base_picture):
    """The share of the pixels from 4 to 16 away from a text that differ plainly from the base model's picture."""
    changes = np.linalg.norm(np.asarray(picture) / 255 - np.asarray(base_picture) / 255, axis=2)
    return (changes[_mask_of(box, picture, 16) & ~_mask_of(box, picture, 4)] > 0.3).mean()


def has_colour_and_place(sign, picture):
    [seen] = verdicts(_judge(), [picture])
    return seen["colour"] == sign.colour and seen["place"] == sign.place


def _read(picture):
    return read_line(picture).replace(" ", "").upper()


def _mask_of(box, picture, padding=0):
    left, top, right, bottom = np.multiply(box, picture.width).round().astype(int)
    mask = np.zeros((picture.height, picture.width), bool)
    mask[max(0, top - padding) : bottom + padding, max(0, left - padding) : right + padding] = True
    return mask


@functools.cache
def _judge():
    return Tagger(MINI_FOLDER / "text_judge")
