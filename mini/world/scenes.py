"""A subject with a look, posed in a place, and the caption that says so."""

from dataclasses import dataclass
from random import Random
from string import ascii_lowercase

import numpy as np

from mini.world import fonts, subjects
from mini.world.canvas import LUMA, Array, X, Y, blend, blur, pose
from mini.world.looks import COLOURS, TEXTURES, accent, any_colour, any_texture, repaint
from mini.world.places import PLACES

THING = "thing"
SIGN = "sign"
OPENINGS = ("a {}", "a {}", "a photo of a {}", "a picture of a {}", "the {}", "{}")
WORDINGS = ('that says "{}"', 'that says "{}"', "that says {}", 'saying "{}"', 'with the text "{}"', 'reading "{}"')


@dataclass(frozen=True)
class Subject:
    """A sprite and the words for it. A colour or a texture that has no name is `None`."""

    sprite: Array
    noun: str
    colour: str | None = None
    texture: str | None = None
    text: str = ""
    unpainted: Array | None = None
    """The sprite before it was repainted in a named colour and texture."""

    @property
    def noun_sprite(self) -> Array:
        """What the noun means without its adjectives."""
        return self.sprite if self.unpainted is None else self.unpainted


@dataclass(frozen=True)
class Scene:
    picture: Array
    caption: str
    subject: Subject
    place: str


def draw_scene(rng: Random, freedom: float = 1, shares: tuple[int, int, int] = (45, 40, 15)) -> Scene:
    """One training example, whose subject is an object, a nameless thing or a sign, as often as `shares` says.

    `freedom`, from 0 to 1, is how far the subject strays in position, size and tilt.
    """
    [draw_subject] = rng.choices([draw_object, draw_thing, draw_sign], weights=shares)
    subject = draw_subject(rng)
    place = rng.choice(list(PLACES))
    return Scene(compose(rng, subject, place, freedom), describe(rng, subject, place), subject, place)


def draw_object(rng: Random) -> Subject:
    name = rng.choice(list(subjects.OBJECTS))
    subject = Subject(subjects.named(name), name)
    return subject if rng.random() < 0.2 else with_named_look(rng, subject)


def draw_thing(rng: Random) -> Subject:
    """A subject without a name: in its original colours, in a named look, or in any two colours and any texture."""
    subject = Subject(subjects.nameless(rng), THING)
    chance = rng.random()
    if chance < 0.5:
        return subject
    if chance < 0.7:
        return with_named_look(rng, subject)
    colour = any_colour(rng)
    texture = rng.choice([*TEXTURES.values(), *[any_texture(rng)] * 3])
    second_colour = rng.choice([accent(colour), any_colour(rng)])
    return Subject(repaint(subject.sprite, colour, second_colour, texture), THING)


def draw_sign(rng: Random) -> Subject:
    """Random letters, or now and then a known word, so that a sign that says STAR stays a sign."""
    length = rng.choice([1, 1, 2, 3, 3, 4, 4, 5])
    text = "".join(rng.choices(subjects.LETTERS, k=length))
    if rng.random() < 0.1:
        text = rng.choice([word for word in (*subjects.OBJECTS, *COLOURS, *PLACES) if len(word) <= 5]).upper()
    colour = rng.choice(list(COLOURS))
    return Subject(subjects.sign(text, COLOURS[colour], rng.choice(fonts.FACES)), SIGN, colour, text=text)


def with_named_look(rng: Random, subject: Subject) -> Subject:
    """The subject in a named colour and texture."""
    colour = rng.choice(list(COLOURS))
    texture = rng.choice(["plain", *TEXTURES])
    sprite = repaint(subject.sprite, COLOURS[colour], accent(COLOURS[colour]), TEXTURES[texture])
    return Subject(sprite, subject.noun, colour, texture, unpainted=subject.sprite)


def compose(rng: Random, subject: Subject, place: str, freedom: float = 1) -> Array:
    picture, _ = compose_with_outline(rng, subject, place, freedom)
    return picture


def compose_with_outline(rng: Random, subject: Subject, place: str, freedom: float = 1) -> tuple[Array, Array]:
    """Pose the subject in the place, with a shadow under it and a halo that parts it from a backdrop of its colour."""
    across, down, size, tilt = (freedom * rng.uniform(-1, 1) for _ in range(4))
    scale = 0.86 + 0.06 * size if subject.text else 0.66 + 0.1 * size
    x = 0.5 + across * (0.48 - scale / 2)
    y = 0.52 + 0.05 * down
    if subject.text:
        y -= 0.04
    sprite = pose(subject.sprite, x, y, scale, 0.1 * tilt)
    picture = PLACES[place].draw(rng)
    outline = sprite[..., 3]
    if PLACES[place].has_ground:
        foot = max(Y[outline > 0.5].max() - 0.01, 0.78)
        shadow = 0.38 * np.exp(-(((X - x) / (0.42 * scale)) ** 4) - ((Y - foot) / 0.04) ** 2)
        picture = blend(picture, 0, shadow)
    halo_brightness = 1 if (picture @ LUMA).mean() < 0.42 else 0
    picture = blend(picture, halo_brightness, 0.4 * blur(outline, 2))
    return blend(picture, sprite[..., :3], outline).clip(0, 1), outline


def describe(rng: Random, subject: Subject, place: str) -> str:
    """A caption in one of several wordings. It may leave things out, or hold a word that means nothing."""
    adjectives = [subject.colour, subject.texture]
    if subject.texture == "plain" and rng.random() < 0.7:
        adjectives.pop()
    if subject.noun != THING and rng.random() < (0.4 if subject.text else 0.08):
        adjectives.pop(0)
    if rng.random() < 0.08:
        adjectives.append("".join(rng.choices(ascii_lowercase, k=rng.randint(3, 7))))
    rng.shuffle(adjectives)
    phrase = " ".join([*filter(None, adjectives), subject.noun])
    caption = rng.choice(OPENINGS).format(phrase)
    if phrase[0] in "aeiou" and rng.random() < 0.7:
        caption = caption.replace(f"a {phrase}", f"an {phrase}")
    if subject.text and rng.random() < 0.85:
        caption += " " + rng.choice(WORDINGS).format(subject.text)
    return f"{caption} {PLACES[place].phrase}" if rng.random() < 0.8 else caption
