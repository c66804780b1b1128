"""All that the result of a run depends on, described alike for every front end."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from stratype.inversion.lesson import Lesson
from stratype.inversion.losses import digest_of, name_of
from stratype.inversion.objective import LossTerm
from stratype.inversion.weights import changed_parts, sample_weights
from stratype.model.identity import Fingerprint, Identity
from stratype.model.model import Model


@dataclass(frozen=True)
class Run:
    facts: Mapping[str, Any]
    """JSON values, by the words that a message names them with. Whatever is not known is left out."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What to show for a fact that is a hash. Labels are not compared, so a file may be renamed."""
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    precision: str | None = None

    def differences_from(self, earlier: "Run") -> list[str]:
        """A clause for each thing that both runs know, and that differs."""
        clauses = []
        for key, value in self.facts.items():
            if key in earlier.facts and earlier.facts[key] != value:
                clauses.append(f"its {key.replace('_', ' ')} was {earlier._show(key)}, and is now {self._show(key)}")
        parts = changed_parts(earlier.weights, self.weights)
        if parts:
            clauses.append(f"its model had other values in the {', the '.join(parts)}")
        return clauses

    def _show(self, key: str) -> str:
        value = self.labels.get(key, self.facts[key])
        if isinstance(value, list):
            return ", ".join(map(str, value)) or "none"
        return "none" if value is None else str(value)


def planned_run(
    lesson: Lesson, losses: Sequence[LossTerm], identity: Identity | None, prediction: str | None = None
) -> Run:
    """What can be known before the weights are loaded."""
    facts = lesson.record | {"name": lesson.name, "set_of_photos_and_captions": lesson.digest}
    facts["list of losses"] = [name_of(term) for term in losses]
    if losses:
        facts[f"hash of the losses' code and numbers in Python 3.{sys.version_info.minor}"] = digest_of(losses)
    if prediction:
        facts["prediction type"] = prediction
    if identity is None:
        return Run(facts)

    loras = sorted(identity.loras, key=lambda lora: (lora[0].hash, lora[1]))
    addons = [lora for lora, _ in loras]
    if identity.vae:
        addons.append(identity.vae)
    facts["model"] = identity.model.hash
    facts["set of VAE and LoRA files"] = sorted(addon.hash for addon in addons)
    facts["LoRA weight"] = [weight for _, weight in loras]
    labels = {"model": _label(identity.model), "set of VAE and LoRA files": ", ".join(map(_label, addons)) or "none"}
    return Run(facts, labels)


def loaded_run(lesson: Lesson, losses: Sequence[LossTerm], identity: Identity | None, model: Model) -> Run:
    """The caller may have changed a pipeline since it was loaded, so its files alone do not identify it."""
    planned = planned_run(lesson, losses, identity, model.pipe.scheduler.config.prediction_type)
    freeu = [getattr(model.unet.up_blocks[0], factor, None) for factor in ("s1", "s2", "b1", "b2")]
    facts = {
        **planned.facts,
        "architecture": f"{model.family.title} {model.widths}",
        "VAE scaling factor": model.pipe.vae.config.scaling_factor,
        "text encoder activation": [encoder.config.hidden_act for _, encoder in model.encoders],
        "padding token": [tokenizer.pad_token_id for tokenizer, _ in model.encoders],
        "FreeU setting": freeu if all(freeu) else None,
    }
    return Run(facts, planned.labels, sample_weights(model), str(model.unet.dtype).removeprefix("torch."))


def _label(file: Fingerprint) -> str:
    return f"{file.name} ({file.hash})"
