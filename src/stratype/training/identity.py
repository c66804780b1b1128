"""All that the result of a run depends on, described alike for every front end."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from stratype.core.backbone import TrainingBackbone
from stratype.core.identity import Fingerprint, Identity
from stratype.training.loss_digests import digest_of, name_of
from stratype.training.objective import LossTerm
from stratype.training.plan import TrainingPlan
from stratype.training.weights import changed_parts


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
    plan: TrainingPlan, losses: Sequence[LossTerm], identity: Identity | None, prediction: str | None = None
) -> Run:
    """What can be known before the weights are loaded."""
    facts = plan.record | {"name": plan.name, "set_of_photos_and_captions": plan.digest}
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


def loaded_run(
    plan: TrainingPlan, losses: Sequence[LossTerm], identity: Identity | None, model: TrainingBackbone
) -> Run:
    """The caller may have changed a pipeline since it was loaded, so its files alone do not identify it."""
    spec = model.spec
    planned = planned_run(plan, losses, identity, spec.prediction_type)
    facts = {**planned.facts, "architecture": f"{spec.family.title} {spec.widths}", **model.training_facts()}
    return Run(facts, planned.labels, model.sample_weights(), str(model.dtype).removeprefix("torch."))


def _label(file: Fingerprint) -> str:
    return f"{file.name} ({file.hash})"
