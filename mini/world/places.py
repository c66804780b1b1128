"""The backdrops. Each keeps its layout and varies its details, which a small model can afford to learn."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import numpy as np

from mini.world.canvas import Array, X, Y, blend, box, disc, inside, rgb
from mini.world.looks import any_colour


@dataclass(frozen=True)
class Place:
    phrase: str
    draw: Callable[[Random], Array]
    has_ground: bool = True


def _fade(top: str, bottom: str, start: float = 0, end: float = 1) -> Array:
    return blend(rgb(top), rgb(bottom), np.clip((Y - start) / (end - start), 0, 1))


def _hills(rng: Random, level: float, height: float, frequency: float) -> Array:
    return inside(Y - level - height * np.sin(frequency * X[0] + rng.uniform(0, 1.5) + 20 * level))


def _peaks(rng: Random, level: float) -> Array:
    return inside((Y - level - 0.5 * abs((2.2 * X[0] + rng.uniform(0.1, 0.35)) % 1 - 0.5)) * 0.7)


def _sun(rng: Random, picture: Array, x: float, colour: str, radius: float) -> Array:
    x += rng.uniform(-0.04, 0.04)
    y = rng.uniform(0.13, 0.19)
    glow = 0.5 * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * radius) ** 2)
    return blend(picture, rgb(colour), np.maximum(glow, disc(x, y, radius)))


def _specks(rng: Random, picture: Array, spots: list[tuple[float, float]], radius: float, colour: str) -> Array:
    shift = rng.uniform(-0.02, 0.02)
    return blend(picture, rgb(colour), np.max([disc(x + shift, y, radius) for x, y in spots], axis=0))


_STARS = [(0.08, 0.1), (0.3, 0.06), (0.56, 0.12), (0.93, 0.36), (0.06, 0.4), (0.2, 0.25)]


def beach(rng: Random) -> Array:
    picture = _sun(rng, _fade("4db4f2", "d6f3ff", 0, 0.5), 0.85, "fff3b0", 0.075)
    picture = blend(picture, _fade("1583c9", "55dcd5", 0.45, 0.7), inside(Y - rng.uniform(0.44, 0.48)))
    shore = _hills(rng, 0.68, 0.018, 8)
    picture = blend(picture, rgb("ffffff"), shore)
    return blend(picture, _fade("ecd095", "fbe8b8", 0.7), shore * np.roll(shore, 3, 0))


def meadow(rng: Random) -> Array:
    x = rng.uniform(0.14, 0.22)
    cloud = np.maximum(box(x, 0.18, 0.26, 0.08, 0.04), disc(x, 0.14, 0.065))
    picture = blend(_fade("7cc6f7", "ecf9f6", 0, 0.6), rgb("ffffff"), cloud)
    picture = blend(picture, rgb("79bd84"), _hills(rng, 0.53, 0.05, 6))
    picture = blend(picture, _fade("b2df6e", "66b347", 0.6), _hills(rng, 0.66, 0.035, 4))
    return _specks(rng, picture, [(0.08, 0.82), (0.19, 0.93), (0.84, 0.94), (0.93, 0.8)], 0.02, "fff8cf")


def snow(rng: Random) -> Array:
    picture = blend(_fade("7f9fd6", "f6dfe6", 0, 0.6), _fade("ffffff", "7189bd", 0.33, 0.5), _peaks(rng, 0.28))
    return blend(picture, _fade("ffffff", "cfe0f6", 0.65), _hills(rng, 0.68, 0.025, 5))


def desert(rng: Random) -> Array:
    picture = _sun(rng, _fade("e9677a", "ffd58a", 0, 0.55), 0.17, "fff0c2", 0.1)
    picture = blend(picture, rgb("b9583f"), _hills(rng, 0.56, 0.045, 7))
    return blend(picture, _fade("f5b162", "d98442", 0.65), _hills(rng, 0.69, 0.04, 4))


def city(rng: Random) -> Array:
    picture = _sun(rng, _fade("171c52", "a4559b", 0, 0.7), 0.84, "fdf6d8", 0.06)
    columns = (X[0] * 6).astype(int)
    roofs = np.array([level + rng.uniform(-0.03, 0.03) for level in (0.3, 0.45, 0.38, 0.52, 0.46, 0.36)])[columns]
    picture = blend(picture, rgb("1d1f45"), inside(Y - roofs))
    windows = (abs(X * 6 % 1 - 0.5) < 0.13) & (Y * 8 % 1 < 0.34) & (roofs + 0.03 < Y)
    picture = blend(picture, rgb("ffd873"), np.where(windows, 0.85, 0))
    return blend(picture, _fade("5b5487", "35335c", 0.74), inside(Y - 0.74))


def space(rng: Random) -> Array:
    picture = _specks(rng, _fade("0a0c2c", "3b2478"), [*_STARS, (0.1, 0.66), (0.4, 0.94)], 0.012, "ffffff")
    picture = _sun(rng, picture, 0.86, "f7a56b", 0.06)
    return blend(picture, _fade("7fe0f0", "2452b8", 0.72), disc(rng.uniform(0.85, 0.95), 1.25, 0.52))


def sea(rng: Random) -> Array:
    rays = 0.16 * (1 - Y) * (1 + np.sin(24 * (X - 0.3) / (Y + 1) + rng.uniform(0, 1.5)))
    picture = blend(_fade("2bbbd8", "0a4a8f"), rgb("e2ffff"), rays)
    picture = _specks(rng, picture, [(0.88, 0.14), (0.92, 0.27), (0.87, 0.39)], 0.022, "c4f2fb")
    sway = X + 0.015 * np.sin(24 * Y + rng.uniform(0, 1.5))
    left_weed = inside(np.minimum(0.025, 0.2 * (Y - 0.5)) - abs(sway - 0.07))
    right_weed = inside(np.minimum(0.025, 0.2 * (Y - 0.64)) - abs(sway - 0.93))
    picture = blend(picture, rgb("2fb67c"), np.maximum(left_weed, right_weed))
    return blend(picture, rgb("bdb98b"), _hills(rng, 0.92, 0.02, 6))


def table(rng: Random) -> Array:
    x = rng.uniform(0.17, 0.22)
    picture = blend(_fade("f7ead3", "dcc3a2", 0, 0.7), rgb("ffffff"), box(x, 0.24, 0.3, 0.36))
    panes = box(x, 0.24, 0.24, 0.3) * inside(np.minimum(abs(X - x), abs(Y - 0.24)) - 0.01)
    picture = blend(picture, _fade("86c9f4", "dcf3ff", 0.1, 0.4), panes)
    wood = _fade("9c6237", "c98d52", 0.65) * (1 + 0.04 * np.sin(55 * Y))[..., None]
    return blend(picture, wood, inside(Y - rng.uniform(0.64, 0.68)))


def studio(rng: Random) -> Array:
    """A lit sweep of any colour, such as lies behind the subject of many photos."""
    pale = rng.uniform(0, 0.85)
    wall = any_colour(rng) * (1 - pale) + pale
    return blend(wall, wall * 0.7, np.hypot(X - 0.5, Y - 0.45) ** 2 * 2)


PLACES = {
    "beach": Place("on the beach", beach),
    "meadow": Place("in a meadow", meadow),
    "snow": Place("in the snow", snow),
    "desert": Place("in the desert", desert),
    "city": Place("in the city", city),
    "space": Place("in space", space, has_ground=False),
    "sea": Place("under the sea", sea, has_ground=False),
    "table": Place("on a table", table),
    "studio": Place("in a studio", studio),
}
