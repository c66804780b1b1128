"""All that one run is to learn, checked as far as it can be before a model's weights are loaded."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stratype.concepts.names import check_name
from stratype.errors import StratypeError
from stratype.inversion.captions import captions_for
from stratype.inversion.checkpoints import Checkpoint
from stratype.inversion.photos import find_photos
from stratype.inversion.settings import PAPER_DENSITY_WEIGHT, Learning
from stratype.model.profile import Profile


class Lesson:
    """What `settings` leaves open comes from the model's profile, else from sections 4.2.1, 4.3 and 7.1 of P+."""

    def __init__(
        self, photos: Sequence[Path], name: str, like: str, settings: Learning, profile: Profile, model_size: int
    ) -> None:
        check_name(name)
        if not like.strip():
            raise StratypeError("Give a word to start from, such as --like toy.")
        self.name, self.like, self.settings = name, like, settings
        self.files = find_photos(photos)
        self.captions = captions_for(self.files, name, settings.kind, profile)

        self.as_in_paper = settings.preset == "paper"
        own = Profile() if self.as_in_paper else profile
        self.steps = settings.steps or (own.learning_steps or 500) * (10 if settings.method == "ti" else 1)
        self.batch_size = settings.batch_size or (8 if self.as_in_paper else 2)
        self.rate = settings.learning_rate or own.learning_rate or (0.001 if len(self.files) == 1 else 0.005)
        self.size = settings.size or model_size
        pull = PAPER_DENSITY_WEIGHT if settings.for_mixing else 0.0
        self.density_weight = pull if settings.density_weight is None else settings.density_weight

    @property
    def record(self) -> dict[str, Any]:
        """Every choice that decides where a given number of steps leads."""
        record = asdict(self.settings)
        for key in ("steps", "pass_size", "checkpoint_every"):
            del record[key]
        record |= {"batch_size": self.batch_size, "learning_rate": self.rate, "density_weight": self.density_weight}
        return record | {"size": self.size, "like": self.like, "photos": len(self.files)}

    def checkpoint(self, path: Path, model: str) -> Checkpoint:
        """A checkpoint that only this lesson can resume, on the model that `model` identifies."""
        data = [(file.digest, [own.source for own in self.captions[i]]) for i, file in enumerate(self.files)]
        digest = hashlib.sha256(repr(data).encode()).hexdigest()[:10]
        return Checkpoint(path, self.record | {"model": model, "set_of_photos_and_captions": digest})
