"""Photos, drawn by code, of subjects that the built-in model has never seen."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

_SIDE = 256
_GROUNDS = ((245, 245, 245), (20, 20, 20), (245, 220, 50), (250, 150, 200), (40, 170, 60))


def hourglass() -> Image.Image:
    mask = Image.new("L", (_SIDE, _SIDE))
    corners = [(52, 40), (204, 40), (204, 66), (146, 128), (204, 190), (204, 216)]
    ImageDraw.Draw(mask).polygon(corners + [(_SIDE - x, y) for x, y in reversed(corners)], 255)
    return mask


def mushroom() -> Image.Image:
    mask = Image.new("L", (_SIDE, _SIDE))
    pen = ImageDraw.Draw(mask)
    pen.pieslice((32, 42, 224, 230), 180, 360, 255)
    pen.rounded_rectangle((98, 110, 158, 218), 18, 255)
    return mask


def photograph(outline: Image.Image, colour: tuple[int, int, int], folder: Path) -> list[Image.Image]:
    """Save the subject on five grounds, a little turned and moved in each, and return the pictures."""
    folder.mkdir()
    chance, photos = random.Random(0), []
    for index, ground in enumerate(_GROUNDS):
        shift = chance.randint(-6, 6), chance.randint(-6, 6)
        posed = outline.rotate(chance.uniform(-3, 3), Image.Resampling.BICUBIC, translate=shift)
        photo = Image.new("RGB", posed.size, ground)
        photo.paste(colour, mask=posed)
        photo.save(folder / f"{index}.png")
        photos.append(photo)
    return photos
