"""How much pictures look like a subject that mini has never seen, and whether they obey their prompts.

Likeness is measured on the cut-out subject, in the places that its photos do not show: by the overlap of its outline
with the photos', and by DINOv2's cosine similarity. The floor is a plain description in the subject's colour. The
ceiling is the subject itself, drawn by code and passed through the VAE.
"""

from dataclasses import dataclass
from functools import cached_property
from random import Random

import numpy as np
import torch

import stratype
from mini import held_out
from mini.held_out import LOOKS, NEW_PLACES
from mini.judges import Tagger
from mini.protocol import PROTOCOL
from mini.training import pixels
from mini.trials import Trial, draw, share_right, verdicts
from mini.world.canvas import to_array, to_image
from mini.world.places import PLACES
from mini.world.scenes import THING
from stratype.loading.sources import MINI_FOLDER
from stratype.pixels import open_picture
from stratype.studies.cut_outs import cut_out, outline_overlap
from stratype.studies.judges import Judge
from stratype.studies.segmenter import SEGMENTER_FILE, Segmenter

RECOLOURINGS = (("pink", "table"), ("white", "desert"), ("black", "beach"), ("pink", "space"))
"""No subject has any of these colours."""


@dataclass(frozen=True)
class Score:
    outline: float
    dino: float
    place: float
    """The share of all the pictures that show the place that was asked for."""
    colour: float
    """The share of the recoloured pictures that have the new colour."""
    recoloured_outline: float
    """Their outline overlap, which falls if the subject is lost in changing its colour."""
    pictures: list
    """Those in the new places, then the recoloured ones."""


class Mini:
    """The model, with what scores its pictures. The text judge reads a picture's colour and place."""

    like = THING

    def __init__(self):
        self.pipe = stratype.load_pipeline("mini", device="cpu")
        self.pipe.set_progress_bar_config(disable=True)
        self.tagger = Tagger(MINI_FOLDER / "text_judge")
        self.segmenter = Segmenter.load(MINI_FOLDER / SEGMENTER_FILE)
        self._references = {}

    @cached_property
    def dino(self):
        return Judge(PROTOCOL["subject_judge"], "subject", self.pipe.device)

    def prompt(self, subject, place):
        return f"a {subject} {PLACES[place].phrase}"

    def score(self, photos, words, concepts=(), seed=0, count=1):
        """Draw `words` in each new place and each new colour, `count` times, and compare with the folder `photos`."""
        trials = self._trials(words, f"{{}} {words}", count)
        return self._score(photos, trials, draw(self.pipe, trials, seed, concepts=concepts))

    def floor(self, photos, seed=0, count=1):
        """The folder `photos` has the subject's name."""
        colour, _ = LOOKS[photos.name]
        trials = self._trials(f"{colour} {THING}", f"{{}} {THING}", count)
        return self._score(photos, trials, draw(self.pipe, trials, seed))

    def ceiling(self, photos, seed=0, count=1):
        name = photos.name
        colour, texture = LOOKS[name]
        trials = self._trials("", "", count)
        rng = Random(seed)
        pictures = []
        for trial in trials:
            subject = held_out.painted(name, (trial.expected["colour"] or colour, texture))
            pictures.append(held_out.take_photo(rng, subject, trial.expected["place"]))
        return self._score(photos, trials, self.through_vae(pictures))

    def likeness(self, pictures, photos):
        """The pictures' mean outline overlap with the folder `photos`, and DINOv2's mean cosine similarity."""
        _, photo_features = self._reference(photos)
        subjects = cut_out(self.segmenter, pictures)
        return self._overlap(subjects, photos), float((self._features(subjects) @ photo_features.T).mean())

    @torch.no_grad()
    def through_vae(self, pictures):
        decoded = self.pipe.vae(pixels([to_array(picture) for picture in pictures])).sample
        return [to_image(picture.permute(1, 2, 0).numpy() / 2 + 0.5) for picture in decoded]

    def _trials(self, words, recoloured_words, count):
        trials = []
        for place in NEW_PLACES * count:
            trials.append(Trial(self.prompt(words, place), {"colour": None, "place": place}))
        for colour, place in RECOLOURINGS * count:
            trials.append(
                Trial(self.prompt(recoloured_words.format(colour), place), {"colour": colour, "place": place})
            )
        return trials

    def _score(self, photos, trials, pictures):
        expected = [trial.expected for trial in trials]
        seen = verdicts(self.tagger, pictures)
        unchanged = sum(labels["colour"] is None for labels in expected)
        outline, dino = self.likeness(pictures[:unchanged], photos)
        return Score(
            outline=outline,
            dino=dino,
            place=share_right(expected, seen, "place"),
            colour=share_right(expected, seen, "colour"),
            recoloured_outline=self._overlap(cut_out(self.segmenter, pictures[unchanged:]), photos),
            pictures=pictures,
        )

    def _overlap(self, subjects, photos):
        originals, _ = self._reference(photos)
        return float(np.mean([outline_overlap(subject, originals) for subject in subjects]))

    def _features(self, subjects):
        return self.dino.pictures([subject.on_grey() for subject in subjects])

    def _reference(self, photos):
        if photos not in self._references:
            originals = cut_out(self.segmenter, [open_picture(path) for path in sorted(photos.glob("*.png"))])
            self._references[photos] = (originals, self._features(originals))
        return self._references[photos]


def photograph(names, folder):
    """Put each subject's photos in a subfolder of its name, and return those."""
    for name in names:
        held_out.photograph(name, folder / name)
    return [folder / name for name in names]
