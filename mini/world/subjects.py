"""What a picture is of: an object with a name, a thing without one, or a sign."""

from functools import cache
from random import Random

import numpy as np
from PIL import Image

from mini.world import fonts
from mini.world.canvas import LUMA, Array, X, Y, blend, box, disc, inside, rgb, to_array
from mini.world.looks import TEXTURES, any_colour, repaint

OBJECTS = {
    "apple": "🍎", "pear": "🍐", "mushroom": "🍄", "cactus": "🌵", "tree": "🌲", "cat": "🐈",
    "rabbit": "🐇", "elephant": "🐘", "whale": "🐳", "fish": "🐟", "turtle": "🐢", "butterfly": "🦋",
    "bird": "🐦", "car": "🚗", "rocket": "🚀", "boat": "⛵", "house": "🏠", "bell": "🔔",
    "star": "⭐", "heart": "❤", "crown": "👑", "boot": "👢", "shirt": "👕", "ghost": "👻",
}  # fmt: skip
HELD_OUT_OBJECTS = {"duck": "🦆", "teapot": "🫖", "snail": "🐌", "dinosaur": "🦕", "guitar": "🎸"}

LETTERS = "ABCDEFGHIKLMNOPRSTUVWXYZ"
"""No sign carries any other character: J, Q, digits, symbols and lower case are held out."""

# Unicode's ranges of plants, food, animals, clothes, tools and vehicles. They leave out faces, flags and keycaps.
_EMOJI_RANGES = (
    (0x1F330, 0x1F393), (0x1F3A0, 0x1F3C1), (0x1F400, 0x1F43E), (0x1F451, 0x1F462), (0x1F525, 0x1F52E),
    (0x1F680, 0x1F6A4), (0x1F950, 0x1F96F), (0x1F980, 0x1F9AE), (0x1F9E2, 0x1F9FD), (0x1FA90, 0x1FAB7),
)  # fmt: skip


def named(name: str) -> Array:
    return to_array(fonts.emoji((OBJECTS | HELD_OUT_OBJECTS)[name]))


def nameless(rng: Random) -> Array:
    """A subject of several colours: another emoji, mirrored, turned and with its hues swapped, or an invented toy."""
    if rng.random() < 0.25:
        return _toy(rng)
    image = fonts.emoji(rng.choice(nameless_emoji()))
    if rng.random() < 0.6:
        image = image.transpose(rng.choice([*Image.Transpose, *[Image.Transpose.FLIP_LEFT_RIGHT] * 5]))
    channels = rng.sample(range(3), 3) if rng.random() < 0.5 else range(3)
    return to_array(image)[..., [*channels, 3]]


@cache
def nameless_emoji() -> list[str]:
    """The emoji that are solid enough to paint, and whose outline is unlike any named or held-out object's."""
    known = np.stack([named(name)[..., 3] > 0.5 for name in OBJECTS | HELD_OUT_OBJECTS])

    def is_usable(character: str) -> bool:
        outline = np.asarray(fonts.emoji(character))[..., 3] > 127
        iou = (known & outline).sum((1, 2)) / (known | outline).sum((1, 2))
        return bool(outline.mean() > 0.25 and iou.max() < 0.82)

    characters = []
    for first, last in _EMOJI_RANGES:
        characters += [chr(code) for code in range(first, last + 1)]
    return list(filter(is_usable, characters))


def sign(text: str, colour: Array, face: str) -> Array:
    """A framed board on a post. The board is in the middle of the sprite."""
    height = 0.66 if len(text) == 1 else 0.54
    width = 0.7 if len(text) == 1 else 1.0
    board = box(0.5, 0.5, width, height, 0.07)
    paint = blend(rgb("8a5a34"), colour * 0.62, board)
    paint = blend(paint, colour * (1.2 - 0.4 * Y[..., None]), box(0.5, 0.5, width - 0.07, height - 0.07, 0.04))
    paint = blend(paint, ink_on(colour), fonts.lettering(text, face, width - 0.15, height - 0.18))
    return np.dstack([paint, np.maximum(board, box(0.5, 0.75, 0.1, 0.5))])


def ink_on(board: Array) -> Array:
    return rgb("20222c") if board @ LUMA > 0.6 else rgb("fffdf5")


def _toy(rng: Random) -> Array:
    """A lumpy body with a few round parts stuck on it."""
    angle = np.arctan2(Y - 0.5, X - 0.5)
    distance = np.hypot(X - 0.5, Y - 0.5)
    reach = 0.34 + sum(rng.uniform(0, 0.05) * np.cos(lobes * angle + rng.uniform(0, 7)) for lobes in (2, 3, 5))
    outline = inside(reach - distance)
    body_colour = any_colour(rng)
    sprite = repaint(np.dstack([outline] * 4), body_colour, body_colour, TEXTURES["plain"])
    for _ in range(rng.randint(1, 3)):
        radius = rng.uniform(0.12, 0.26)
        colour = rng.choice([body_colour, any_colour(rng)])
        x = rng.uniform(radius, 1 - radius)
        y = rng.uniform(radius, 1 - radius)
        part = disc(x, y, radius, rng.uniform(1, 1.8))
        sprite = blend(sprite, repaint(np.dstack([part] * 4), colour, colour, TEXTURES["plain"]), part)
    return sprite
