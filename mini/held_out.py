"""Subjects that the model never trains on, and the photos that it learns them from."""

from pathlib import Path
from random import Random

from PIL import Image

from mini.world import fonts
from mini.world.canvas import to_array, to_image
from mini.world.looks import COLOURS, HELD_OUT_TEXTURES, TEXTURES, accent, repaint
from mini.world.places import PLACES
from mini.world.scenes import Subject, compose
from mini.world.subjects import HELD_OUT_OBJECTS

SUBJECTS = {
    "duck": ("yellow", "plain"),
    "teapot": ("blue", "dotted"),
    "snail": ("purple", "ringed"),
    "dinosaur": ("green", "wavy"),
    "guitar": ("red", "plain"),
}
TUNING_SUBJECTS = {
    "umbrella": ("purple", "plain"),
    "squirrel": ("orange", "ringed"),
    "dove": ("teal", "dotted"),
}
"""Settings are chosen on these, and reported on `SUBJECTS`."""
LOOKS = SUBJECTS | TUNING_SUBJECTS
TUNING_OBJECTS = {"umbrella": "☂", "squirrel": "🐿", "dove": "🕊"}
"""These lie outside the ranges of emoji that the model trains on."""

PHOTO_PLACES = ("studio", "table", "meadow", "desert", "snow")
NEW_PLACES = tuple(place for place in PLACES if place not in PHOTO_PLACES)


def painted(name: str, look: tuple[str, str] | None = None) -> Subject:
    """The subject in a colour and a texture, which are its usual ones by default."""
    colour_name, texture_name = look or LOOKS[name]
    colour = COLOURS[colour_name]
    texture = (TEXTURES | HELD_OUT_TEXTURES)[texture_name]
    sprite = to_array(fonts.emoji((HELD_OUT_OBJECTS | TUNING_OBJECTS)[name]))
    return Subject(repaint(sprite, colour, accent(colour), texture), name)


def take_photo(rng: Random, subject: Subject, place: str) -> Image.Image:
    return to_image(compose(rng, subject, place, freedom=0.5))


def photograph(name: str, folder: Path) -> None:
    subject = painted(name)
    rng = Random(name)
    folder.mkdir(parents=True, exist_ok=True)
    for place in PHOTO_PLACES:
        take_photo(rng, subject, place).save(folder / f"{place}.png", optimize=True)
