"""Colours and textures, and how a sprite is repainted in them while it keeps its shading."""

from collections.abc import Callable
from random import Random

import numpy as np

from mini.world.canvas import LUMA, Array, X, Y, blend, blur, rgb

COLOURS = {
    "red": rgb("e02b30"),
    "orange": rgb("fb8418"),
    "yellow": rgb("fdd92e"),
    "green": rgb("3fae3a"),
    "teal": rgb("10b5b5"),
    "blue": rgb("2a62e2"),
    "purple": rgb("8a3fd0"),
    "pink": rgb("fb7fbb"),
    "white": rgb("f6f6f4"),
    "black": rgb("292a31"),
}

Texture = Callable[[Array], Array]
"""From a sprite's outline to the mask of its second colour."""


def _wave(angle: float, cycles: float) -> Array:
    return np.cos(2 * np.pi * cycles * ((X - 0.5) * np.cos(angle) + (Y - 0.5) * np.sin(angle)))


def _above(field: Array, level: float = 0) -> Array:
    return np.clip((field - level) * 4 + 0.5, 0, 1)


TEXTURES: dict[str, Texture] = {
    "plain": np.zeros_like,
    "striped": lambda _: _above(_wave(np.pi / 2, 4.5), 0.2),
    "dotted": lambda _: _above(sum((_wave(turn * np.pi / 3, 4.2) for turn in range(3)), np.zeros_like(X)), 1.2),
    "checkered": lambda _: _above(_wave(np.pi / 4, 3.6) - _wave(-np.pi / 4, 3.6)),
    "outlined": lambda outline: _above(4 * blur(outline, 5), 3.6),
}
HELD_OUT_TEXTURES: dict[str, Texture] = {
    "wavy": lambda _: _above(np.cos(28 * Y + 1.6 * np.cos(22 * X))),
    "ringed": lambda _: _above(np.cos(30 * np.hypot(X - 0.5, Y - 0.5))),
}


def any_colour(rng: Random) -> Array:
    return np.array([rng.random() for _ in range(3)], np.float32)


def any_texture(rng: Random) -> Texture:
    """One wave or two crossing ones, cut at some level: stripes, spots, checks and all that lies between them."""
    angle = rng.uniform(0, np.pi)
    cycles = rng.uniform(2, 5)
    second_amplitude = rng.choice([0, 1])
    second_angle = angle + rng.uniform(1, np.pi / 2)
    field = _wave(angle, cycles) + second_amplitude * _wave(second_angle, cycles)
    mask = _above(field, rng.uniform(0, 0.7))
    return lambda _: mask


def accent(colour: Array) -> Array:
    """The second colour of a texture: a shade of a light colour, or a tint of any other."""
    return colour * 0.6 if colour @ LUMA > 0.75 else colour * 0.3 + 0.7


def repaint(sprite: Array, colour: Array, second: Array, texture: Texture) -> Array:
    """Eyes, windows and folds survive as departures from the sprite's usual brightness. Light falls from top left."""
    outline = sprite[..., 3]
    brightness = sprite[..., :3] @ LUMA
    detail = brightness - np.median(brightness[outline > 0.5])
    height = blur(outline, 5)
    light = 0.45 * (np.roll(height, (-3, -2), (0, 1)) - height) + 0.16 * (0.5 - Y)
    relief = np.clip(detail * (0.35 + 1.3 * abs(detail)) + light, -0.75, 0.5)
    paint = blend(colour, second, texture(outline))
    white_or_black = (relief > 0)[..., None]
    return np.dstack([blend(paint, white_or_black, abs(relief)), outline])
