"""For each small model: subjects that it has never seen, and how to score a concept of one."""

from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import stratype
from benchmarks import pilot
from mini import held_out
from mini.judges import Tagger
from mini.trials import Trial, draw, verdicts
from mini.world import fonts
from mini.world.canvas import to_array, to_image
from mini.world.places import PLACES
from mini.world.scenes import THING, Subject, compose
from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.loading.sources import locate_model
from stratype.pixels import open_picture
from stratype.studies.judges import Judge

_EMOJI = {"umbrella": "☂", "bulb": "💡"}
_SYMBOLS = {
    "rook": ("♜", "blue"), "notes": ("♫", "purple"), "spade": ("♠", "orange"), "phone": ("☎", "red"),
    "flag": ("⚑", "blue"), "umbrella": ("☂", "red"), "club": ("♣", "purple"),
}  # fmt: skip


def score(world, concept, photos, seed):
    """A concept's likeness in new settings, and its obedience there and in other colours. Then the pictures."""
    asked = [(None, place) for place in world.places] + list(world.recolourings)
    prompts = [world.prompt(f"{colour or ''} <{concept.name}>".strip(), place) for colour, place in asked]
    pictures = draw(world.pipe, list(map(Trial, prompts)), seed, concepts=[concept])
    pairs = zip(asked, world.read(pictures), strict=True)
    obeyed = [want == got for own, seen in pairs for want, got in zip(own, seen, strict=True) if want]
    return float(world.likeness(pictures[: len(world.places)], photos)), float(np.mean(obeyed)), pictures


class Mini:
    """Likeness is the subject judge's cosine with the photos. The text judge reads the colour and the place."""

    name, like, subjects, tuning = "mini", THING, tuple(held_out.SUBJECTS), tuple(_EMOJI)
    places, recolourings = held_out.NEW_PLACES, (("pink", "table"), ("white", "desert"))

    def __init__(self, model="mini"):
        folder, self.pipe = locate_model(model).path, stratype.load_pipeline(model, device="cpu")
        self.pipe.set_progress_bar_config(disable=True)
        self.tagger = Tagger(folder / "text_judge")
        self.matcher = Judge(str(folder / "subject_judge"), "subject", self.pipe.device)

    def photograph(self, name, folder):
        if name in self.subjects:
            held_out.photograph(name, folder)
            return
        rng, subject = Random(name), Subject(to_array(fonts.emoji(_EMOJI[name])), name)
        for place in held_out.PHOTO_PLACES:
            to_image(compose(rng, subject, place, freedom=0.5)).save(folder / f"{place}.png")

    def prompt(self, subject, place):
        return f"a {subject} {PLACES[place].phrase}"

    def likeness(self, pictures, photos):
        originals = [open_picture(path) for path in photos.iterdir()]
        return (self.matcher.pictures(pictures) @ self.matcher.pictures(originals).T).mean()

    def read(self, pictures):
        return [(seen["colour"], seen["place"]) for seen in verdicts(self.tagger, pictures)]


class Pilot:
    """Likeness is the overlap (IoU) with the subject's outline. The colours are read from the pixels."""

    name, like, subjects, tuning = "pilot", "*", tuple(_SYMBOLS)[:5], tuple(_SYMBOLS)[5:]
    places, recolourings = ("white", "black", "yellow", "green"), (("white", "black"), ("black", "yellow"))

    def __init__(self, folder):
        self.pipe = pilot.load(folder)

    def photograph(self, name, folder):
        for ground in ("white", "black", "yellow", "pink", "green"):
            photo = Image.new("RGB", (64, 64), pilot.COLOURS[ground])
            photo.paste(pilot.COLOURS[_SYMBOLS[name][1]], mask=self._outline(name))
            photo.save(folder / f"{ground}.png")

    def prompt(self, subject, ground):
        return f"a {subject} on {ground}"

    def likeness(self, pictures, photos):
        truth = np.asarray(self._outline(photos.name)) > 127
        return np.mean([(own & truth).sum() / (own | truth).sum() for own in map(pilot.figure, pictures)])

    def read(self, pictures):
        return map(pilot.colours, pictures)

    def _outline(self, name):
        """Centred, and two thirds as wide as the picture."""
        large, font = Image.new("L", (800, 800)), ImageFont.truetype(BUNDLED_FONT, 400)
        ImageDraw.Draw(large).text((400, 400), _SYMBOLS[name][0], 255, font, anchor="mm")
        left, top, right, bottom = large.getbbox()
        x, y, reach = (left + right) // 2, (top + bottom) // 2, round(0.75 * max(right - left, bottom - top))
        return large.resize((64, 64), Image.Resampling.BOX, box=(x - reach, y - reach, x + reach, y + reach))
