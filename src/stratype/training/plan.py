"""All that one run is to learn, checked as far as it can be before a model's weights are loaded."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stratype.concepts.names import check_name, normalise_name
from stratype.core.profile import Profile
from stratype.errors import StratypeError
from stratype.training.captions import captions_for
from stratype.training.photos import find_photos
from stratype.training.settings import BATCH_SIZE, PAPER_BATCH_SIZE, PAPER_DENSITY_WEIGHT, PAPER_STEPS, TrainingConfig

_NOT_A_WORD = re.compile(
    r"[<>/\\]"  # A concept as prompts write it, or a path.
    r"|embedding\s*:"  # A concept as ComfyUI writes it.
    r"|\.(safetensors?|pth?|bin|ckpt|checkpoint|png|jpe?g|webp|avif|heic|jxl|tiff?)\b",
    re.IGNORECASE,
)


class TrainingPlan:
    """What `settings` leaves open comes from the model's profile, else from sections 4.2.1, 4.3 and 7.1 of P+."""

    def __init__(
        self, photos: Sequence[Path], name: str, like: str, settings: TrainingConfig, profile: Profile, model_size: int
    ) -> None:
        name = normalise_name(name)
        check_name(name)
        _check_starting_word(like)
        self.name = name
        self.like = like
        self.settings = settings
        self.files = find_photos(photos)
        self.captions = captions_for(self.files, name, settings.kind, profile)

        self.as_in_paper = settings.preset == "paper"
        defaults = Profile() if self.as_in_paper else profile
        self.steps = settings.steps or (defaults.learning_steps or PAPER_STEPS) * (10 if settings.method == "ti" else 1)
        self.batch_size = settings.batch_size or (PAPER_BATCH_SIZE if self.as_in_paper else BATCH_SIZE)
        self.rate = settings.learning_rate or defaults.learning_rate or (0.001 if len(self.files) == 1 else 0.005)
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

    @property
    def digest(self) -> str:
        """A hash of the photos with their masks and captions. Checkpoints store it, so it must never change."""
        data = []
        for file, captions in zip(self.files, self.captions, strict=True):
            data.append((file.digest, [caption.source for caption in captions]))
        return hashlib.sha256(repr(data).encode()).hexdigest()[:10]


def _check_starting_word(like: str) -> None:
    if not like.strip():
        raise StratypeError("Give a word to start from, such as --like toy.")
    if _NOT_A_WORD.search(like):
        raise StratypeError(
            f"--like takes an ordinary word, such as toy, and {like!r} names a concept or a file. "
            "Starting from a concept (--from) is not offered yet."
        )
