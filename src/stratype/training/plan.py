"""All that one run is to learn, checked as far as it can be before a model's weights are loaded."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Self

from stratype.concepts.fitting import check_fits
from stratype.concepts.names import check_name, normalise_name
from stratype.core.profile import Profile, TuningProfile
from stratype.core.spec import ModelSpec
from stratype.distributed import num_processes
from stratype.errors import StratypeError, option
from stratype.pixels import PictureSource
from stratype.training.captions import captions_for
from stratype.training.photos import find_photos
from stratype.training.settings import BATCH_SIZE, PAPER_BATCH_SIZE, PAPER_DENSITY_WEIGHT, PAPER_STEPS, TrainingConfig

if TYPE_CHECKING:
    from stratype.concepts.concept import Concept

_LEARNING_RATE = 0.005
_ONE_PHOTO_LEARNING_RATE = 0.001
_TI_STEP_FACTOR = 10
_TUNING_STEPS_PER_PHOTO = 125
_MOST_TUNING_STEPS = 2500

# A run does not stop by itself before these.
_FEWEST_STEPS = {"xti": 64, "ti": 320}
_FEWEST_SAMPLES = 256
_LEAST_SHARE_OF_TUNING = 0.75  # A LoRA goes on adding detail after the vectors have made most of the loss's fall.

_NOT_A_WORD = re.compile(
    r"[<>/\\]"  # A concept as prompts write it, or a path.
    r"|embedding\s*:"  # A concept as ComfyUI writes it.
    r"|\.(safetensors?|pth?|bin|ckpt|checkpoint|png|jpe?g|webp|avif|heic|jxl|tiff?)\b",
    re.IGNORECASE,
)


class TrainingPlan:
    """What `config` leaves open comes from the model's profile, else from sections 4.2.1, 4.3 and 7.1 of P+.

    The vectors begin at the concept `start` if there is one, and otherwise at the word `like`.
    If the run `stops_itself`, then `steps` is only the most that it may take.
    """

    def __init__(
        self,
        photos: PictureSource | Iterable[PictureSource],
        name: str,
        like: str | None,
        config: TrainingConfig,
        spec: ModelSpec,
        start: Concept | None = None,
    ) -> None:
        name = normalise_name(name)
        check_name(name)
        if start:
            _check_start(start, config, spec)
        if like is None:
            like = _word_of(start)
        _check_starting_word(like)
        self.name = name
        self.like = like
        self.start = start
        self.vector_count = start.count if start else config.vectors or 1
        self.config = config
        self.files = find_photos(photos)
        self.captions = captions_for(self.files, name, config.kind, spec.profile)

        self.as_in_paper = config.preset == "paper"
        profile = Profile() if self.as_in_paper else spec.profile
        default_steps = profile.learning_steps or PAPER_STEPS
        if config.method == "ti":
            default_steps *= _TI_STEP_FACTOR
        paper_learning_rate = _ONE_PHOTO_LEARNING_RATE if len(self.files) == 1 else _LEARNING_RATE
        default_batch_size = PAPER_BATCH_SIZE if self.as_in_paper else max(BATCH_SIZE, num_processes())
        default_density_weight = PAPER_DENSITY_WEIGHT if config.for_mixing else 0.0
        default_learning_rate = profile.learning_rate or paper_learning_rate

        self.tuning = _tuning(config, profile.tuning, start) if config.tune else None
        if self.tuning:
            default_steps = self.tuning.steps or min(_TUNING_STEPS_PER_PHOTO * len(self.files), _MOST_TUNING_STEPS)
            default_batch_size = max(self.tuning.batch_size, num_processes())
            default_learning_rate = self.tuning.vector_learning_rate

        self.stops_itself = config.steps is None and not self.as_in_paper
        self.steps = config.steps or default_steps
        self.batch_size = config.batch_size or default_batch_size
        self.learning_rate = config.learning_rate or default_learning_rate
        self.size = config.size or spec.size
        self.density_weight = default_density_weight if config.density_weight is None else config.density_weight

    @property
    def fewest_steps(self) -> int:
        """How long a run that stops itself goes on in any case, since to stop too soon is the worse error."""
        if self.tuning:
            return math.ceil(_LEAST_SHARE_OF_TUNING * self.steps)
        return max(_FEWEST_STEPS[self.config.method], math.ceil(_FEWEST_SAMPLES / self.batch_size))

    def resuming(self, record: Mapping[str, object]) -> Self:
        """A resumed run keeps the defaults that it recorded, which vary with the process count and the profile."""
        plan = copy.copy(self)
        batch_size = record.get("batch_size")
        if self.config.batch_size is None and isinstance(batch_size, int) and batch_size > 0:
            plan.batch_size = batch_size
        learning_rate = record.get("learning_rate")
        if self.config.learning_rate is None and isinstance(learning_rate, float) and learning_rate > 0:
            plan.learning_rate = learning_rate
        return plan

    def with_fixed_vectors(self, trigger: Concept) -> Self:
        """The same run, in which the vectors stay those of a plain TI concept, and only weights are learned."""
        plan = copy.copy(self)
        plan.config = replace(self.config, method="ti")
        plan.start = trigger
        plan.vector_count = trigger.count
        plan.learning_rate = 0.0
        return plan

    @property
    def record(self) -> dict[str, object]:
        """Every choice that decides where a given number of steps leads, as JSON values."""
        record = asdict(self.config)
        for key in ("steps", "pass_size", "checkpoint_every", "rank", "tune_learning_rate"):
            del record[key]
        if self.tuning:
            recipe = json.dumps(asdict(self.tuning) | {"steps": None}, sort_keys=True)
            record["rank"] = self.tuning.rank
            record["tune_learning_rate"] = self.tuning.learning_rate
            record["tuning_recipe"] = hashlib.sha256(recipe.encode()).hexdigest()[:10]
        return record | {
            "vectors": self.vector_count,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "density_weight": self.density_weight,
            "size": self.size,
            "like": self.like,
            "starting_concept": self.start and f"{self.start.digest}:{self.start.strength:g}",
            "photos": len(self.files),
        }

    @property
    def digest(self) -> str:
        """A hash of the photos with their masks and captions. Checkpoints store it, so it must never change."""
        data = []
        for file, captions in zip(self.files, self.captions, strict=True):
            data.append((file.digest, [caption.source for caption in captions]))
        return hashlib.sha256(repr(data).encode()).hexdigest()[:10]


def _tuning(config: TrainingConfig, defaults: TuningProfile, start: Concept | None) -> TuningProfile:
    """A tuned concept goes on with the rank that it has."""
    rank = config.rank or defaults.rank
    if start and start.weights:
        rank = max(len(update.down) for update in start.weights.values())
        if config.rank not in (None, rank):
            raise StratypeError(
                f"<{start.name}> has a LoRA of rank {rank}, not {config.rank}. Leave out {option('rank')}."
            )
    return replace(defaults, rank=rank, learning_rate=config.tune_learning_rate or defaults.learning_rate)


def _word_of(start: Concept | None) -> str:
    if start is None:
        raise StratypeError(
            f"Give a word to start from, such as {option('like', 'toy')}, or a concept as {option('from_')}."
        )
    return start.like


def _check_start(start: Concept, config: TrainingConfig, spec: ModelSpec) -> None:
    check_fits(start, spec)
    if start.layers and config.method == "ti":
        raise StratypeError(
            f"<{start.name}> has vectors for each layer, which {option('method', 'ti')} cannot keep. Leave that out."
        )
    if start.weights and not config.tune:
        raise StratypeError(f"<{start.name}> has tuned weights, which would be lost. Give {option('tune')} too.")
    if config.vectors not in (None, start.count):
        raise StratypeError(
            f"<{start.name}> has {start.count} vectors a layer, not {config.vectors}. Leave out {option('vectors')}."
        )


def _check_starting_word(like: str) -> None:
    if not like.strip():
        raise StratypeError(f"Give a word to start from, such as {option('like', 'toy')}.")
    if _NOT_A_WORD.search(like):
        raise StratypeError(
            f"{option('like')} takes an ordinary word, such as toy, and {like!r} names a concept or a file. "
            f"To go on from a concept, give its file as {option('from_')}."
        )
