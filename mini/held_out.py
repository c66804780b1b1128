"""Five subjects that the model never trains on, and the photos that it learns them from."""

from pathlib import Path
from random import Random

from mini.world.canvas import to_image
from mini.world.looks import COLOURS, HELD_OUT_TEXTURES, TEXTURES, accent, repaint
from mini.world.places import PLACES
from mini.world.scenes import Subject, compose
from mini.world.subjects import named

SUBJECTS = {
    "duck": ("yellow", "plain"),
    "teapot": ("blue", "dotted"),
    "snail": ("purple", "ringed"),
    "dinosaur": ("green", "wavy"),
    "guitar": ("red", "plain"),
}
PHOTO_PLACES = ("studio", "table", "meadow", "desert", "snow")
NEW_PLACES = tuple(place for place in PLACES if place not in PHOTO_PLACES)


def photograph(name: str, folder: Path) -> None:
    colour_name, texture_name = SUBJECTS[name]
    colour = COLOURS[colour_name]
    texture = (TEXTURES | HELD_OUT_TEXTURES)[texture_name]
    subject = Subject(repaint(named(name), colour, accent(colour), texture), name)
    rng = Random(name)
    folder.mkdir(parents=True, exist_ok=True)
    for place in PHOTO_PLACES:
        photo = to_image(compose(rng, subject, place, freedom=0.5))
        photo.save(folder / f"{place}.png", optimize=True)
