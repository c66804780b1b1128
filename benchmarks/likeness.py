"""Subjects that mini has never seen, and how to score a concept of one."""

from random import Random

import numpy as np

import stratype
from mini import held_out
from mini.judges import Tagger
from mini.trials import Trial, draw, verdicts
from mini.world import fonts
from mini.world.canvas import to_array, to_image
from mini.world.places import PLACES
from mini.world.scenes import THING, Subject, compose
from stratype.loading.sources import locate_model
from stratype.pixels import open_picture
from stratype.studies.judges import Judge

TUNING_SUBJECT = "umbrella"
"""Settings are chosen on this subject, and reported on `Mini.subjects`."""
_TUNING_EMOJI = "☂"
_RECOLOURINGS = (("pink", "table"), ("white", "desert"))


def score(world, concept, photos, seed):
    """A concept's likeness in new places, its obedience to prompts for places and colours, and the pictures."""
    mention = f"<{concept.name}>"
    trials = [Trial(world.prompt(mention, place), {"place": place}) for place in held_out.NEW_PLACES]
    for colour, place in _RECOLOURINGS:
        trials.append(Trial(world.prompt(f"{colour} {mention}", place), {"colour": colour, "place": place}))
    pictures = draw(world.pipe, trials, seed, concepts=[concept])

    obeyed = []
    for trial, seen in zip(trials, verdicts(world.tagger, pictures), strict=True):
        obeyed += [seen[key] == label for key, label in trial.expected.items()]
    likeness = world.likeness(pictures[: len(held_out.NEW_PLACES)], photos)
    return float(likeness), float(np.mean(obeyed)), pictures


class Mini:
    """The model and its judges. The text judge reads a picture's colour and place."""

    like = THING
    subjects = tuple(held_out.SUBJECTS)

    def __init__(self):
        self.pipe = stratype.load_pipeline("mini", device="cpu")
        self.pipe.set_progress_bar_config(disable=True)
        folder = locate_model("mini").path
        self.tagger = Tagger(folder / "text_judge")
        self.matcher = Judge(str(folder / "subject_judge"), "subject", self.pipe.device)

    def photograph(self, name, folder):
        if name != TUNING_SUBJECT:
            held_out.photograph(name, folder)
            return
        rng = Random(name)
        subject = Subject(to_array(fonts.emoji(_TUNING_EMOJI)), name)
        folder.mkdir(parents=True, exist_ok=True)
        for place in held_out.PHOTO_PLACES:
            to_image(compose(rng, subject, place, freedom=0.5)).save(folder / f"{place}.png")

    def prompt(self, subject, place):
        return f"a {subject} {PLACES[place].phrase}"

    def likeness(self, pictures, photos):
        """The mean cosine similarity between the pictures and the photos, as the subject judge embeds them."""
        originals = [open_picture(path) for path in photos.iterdir()]
        return (self.matcher.pictures(pictures) @ self.matcher.pictures(originals).T).mean()
