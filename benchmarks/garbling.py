"""Seeded pictures of a text that is plainly legible, or spoiled so that a person would not read it as that text."""

import string
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONT_FOLDER = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
_FONTS = "DejaVuSans-Bold DejaVuSans DejaVuSerif-Bold DejaVuSans-BoldOblique DejaVuSansMono-Bold STIXGeneralBol"
_TEXTS = """A K R 7 4 S E ? & 3 M B GO OK 42 SKI CAT BUS ZOO OIL OPEN STOP SALE EXIT 1984 Café Hello Bakery MOTEL
    Welcome R2D2 Pizza NO_WAY Fresh_bread OPEN_24_HOURS"""
EM = 64
"""Pictures are made at this many pixels to the em, and then scaled."""


@dataclass(frozen=True)
class Case:
    picture: Image.Image
    text: str
    box: tuple[float, float, float, float]
    kind: str
    label: str


class Line:
    """A text's ink on a canvas with room round it, and the ways to wear or spoil it."""

    def __init__(self, text, font, rng):
        self.text = text
        self.font = font
        self.rng = rng
        self.size = round(font.getlength(text)) + 3 * EM, 3 * EM
        self.ink = self.drawn(text)

    def drawn(self, text, left=1.5 * EM):
        canvas = Image.new("L", self.size)
        ImageDraw.Draw(canvas).text((left, 1.85 * EM), text, 255, self.font, "ls")
        return np.asarray(canvas, np.float32) / 255

    def noise(self, grain):
        """A smooth random field with a standard deviation of 1."""
        field = blurred(self.rng.normal(size=self.ink.shape).astype(np.float32), grain)
        return field / field.std()

    def displaced(self, distance, grain):
        rows, columns = np.indices(self.ink.shape, np.float32)
        columns += distance * EM * self.noise(grain)
        rows += distance * EM * self.noise(grain)
        return cv2.remap(self.ink, columns, rows, cv2.INTER_LINEAR)

    def one_character(self):
        """The columns that a random character covers."""
        index = self.rng.choice([index for index, character in enumerate(self.text) if character != " "])
        left = round(1.5 * EM + self.font.getlength(self.text[:index]))
        return slice(left, left + round(self.font.getlength(self.text[index])))

    def other_letter(self):
        return self.rng.choice(sorted(set(string.ascii_uppercase) - set(self.text.upper()) - set("ILO")))

    def clean(self):
        return self.ink

    def soft(self):
        return blurred(self.ink, self.rng.uniform(0.015, 0.035))

    def wobbly(self):
        return self.displaced(self.rng.uniform(0.01, 0.025), 0.15)

    def tilted(self):
        width, height = self.size
        limit = min(10, np.degrees(EM / width))
        turn = cv2.getRotationMatrix2D((width / 2, height / 2), self.rng.uniform(-limit, limit), 1)
        return cv2.warpAffine(self.ink, turn, self.size)

    def blurred(self):
        ink = blurred(self.ink, self.rng.uniform(0.2, 0.3))
        return ink / ink.max()

    def smudged(self):
        ink = blurred(self.displaced(0.05, 0.1), self.rng.uniform(0.11, 0.15))
        return np.clip((ink / ink.max() - 0.35) * 5, 0, 1)

    def warped(self):
        return self.displaced(self.rng.uniform(0.1, 0.14), 0.1)

    def erased(self):
        field = self.noise(0.08)
        return self.ink * (field > np.quantile(field[self.ink > 0.5], self.rng.uniform(0.6, 0.7)))

    def blotted(self):
        ink = self.ink.copy()
        columns = self.one_character()
        blot = np.zeros_like(ink)
        blot[round(1.1 * EM) : round(1.85 * EM), columns] = 1
        return np.maximum(ink, blurred(blot, 0.12) + 0.08 * self.noise(0.06) > 0.4)

    def misspelt(self):
        characters = list(self.text)
        index = self.rng.choice([index for index, character in enumerate(characters) if character != " "])
        swapped = [*characters[1::-1], *characters[2:]]
        characters[index] = self.other_letter()
        return self.drawn("".join(swapped if len(swapped) > 1 and self.rng.random() < 0.3 else characters))

    def stray(self):
        """The box holds the text, but the word runs on beside it."""
        letter = self.other_letter()
        if self.rng.random() < 0.5:
            return self.drawn(self.text + letter)
        return self.drawn(letter + self.text, 1.5 * EM - self.font.getlength(letter))

    def faint(self):
        return self.ink * self.rng.uniform(0.01, 0.025)


LEGIBLE = (Line.clean, Line.soft, Line.wobbly, Line.tilted)
GARBLED = (Line.blurred, Line.smudged, Line.warped, Line.erased, Line.blotted, Line.misspelt, Line.stray, Line.faint)


def blurred(ink, ems):
    return cv2.GaussianBlur(ink, (0, 0), ems * EM)


def make_case(seed, legible):
    rng = np.random.default_rng([seed, legible])
    font = ImageFont.truetype(FONT_FOLDER / f"{rng.choice(_FONTS.split())}.ttf", EM)
    line = Line(str(rng.choice(_TEXTS.split())).replace("_", " "), font, rng)
    treatments = LEGIBLE if legible else GARBLED
    treatment = treatments[seed % len(treatments)]
    ink = treatment(line)

    rows, columns = np.nonzero((ink if legible else line.ink) > 0.3)
    width, height = line.size
    box = columns.min() / width, rows.min() / height, (columns.max() + 1) / width, (rows.max() + 1) / height
    return Case(photographed(ink, line), line.text, box, treatment.__name__, "legible" if legible else "garbled")


def photographed(ink, line):
    """The ink in random colours on a plain or mottled background, at 20 to 96 pixels to the em, through JPEG."""
    rng = line.rng
    background, colour = rng.uniform(0, 255, (2, 3))
    while abs((background - colour) @ (0.3, 0.59, 0.11)) < 60:
        background, colour = rng.uniform(0, 255, (2, 3))
    background = background + rng.choice([0, 4, 10]) * line.noise(0.2)[..., None]
    pixels = background + ink[..., None] * (colour - background)
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    scale = rng.choice([20, 32, 48, 96]) / EM
    picture = picture.resize((round(scale * picture.width), round(scale * picture.height)), Image.Resampling.LANCZOS)
    file = BytesIO()
    picture.save(file, "JPEG", quality=90)
    return Image.open(file).convert("RGB")
