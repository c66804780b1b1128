"""All that the result of a run depends on, described alike for every front end."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stratype.core.identity import Fingerprint, Identity
from stratype.training.loss_digests import digest_of, qualified_name
from stratype.training.plan import TrainingPlan

if TYPE_CHECKING:
    from torch import Tensor

    from stratype.core.backbone import TrainingBackbone
    from stratype.training.objective import LossTerm


@dataclass(frozen=True)
class RunIdentity:
    facts: Mapping[str, Any]
    """JSON values, by the words that a message names them with. Whatever is not known is left out."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What to show for a fact that is a hash. Labels are not compared, so a file may be renamed."""
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    """Samples of the loaded model's weights, by part."""
    precision: str | None = None

    def differences_from(self, earlier: RunIdentity, wording: str = "its {} was {}, and is now {}") -> list[str]:
        """A clause for each thing that both runs know, and that differs. `wording` takes its name and both values."""
        from stratype.training.weights import changed_parts  # It imports torch, which a new run's checks do without.

        clauses = []
        for key, value in self.facts.items():
            if key in earlier.facts and earlier.facts[key] != value:
                clauses.append(wording.format(key.replace("_", " "), earlier._show(key), self._show(key)))
        parts = changed_parts(earlier.weights, self.weights)
        if parts:
            clauses.append(f"its model had other values in the {', the '.join(parts)}")
        return clauses

    def _show(self, key: str) -> str:
        value = self.labels.get(key, self.facts[key])
        if isinstance(value, list):
            return ", ".join(map(str, value)) or "none"
        return "none" if value is None else str(value)


def identify_plan(
    plan: TrainingPlan, losses: Sequence[LossTerm], model_files: Identity | None, prediction: str | None = None
) -> RunIdentity:
    """What can be known of a run before the weights are loaded."""
    facts = plan.record | {"name": plan.name, "set_of_photos_and_captions": plan.digest}
    facts["list of losses"] = [qualified_name(term) for term in losses]
    if losses:
        facts[f"hash of the losses' code and numbers in Python 3.{sys.version_info.minor}"] = digest_of(losses)
    if prediction:
        facts["prediction type"] = prediction
    if model_files is None:
        return RunIdentity(facts)

    loras = sorted(model_files.loras, key=lambda lora: (lora[0].hash, lora[1]))
    addons = [lora for lora, _ in loras]
    if model_files.vae:
        addons.append(model_files.vae)
    facts["model"] = model_files.model.hash
    facts["set of VAE and LoRA files"] = sorted(addon.hash for addon in addons)
    facts["LoRA weight"] = [weight for _, weight in loras]
    labels = {
        "model": _label(model_files.model),
        "set of VAE and LoRA files": ", ".join(map(_label, addons)) or "none",
    }
    return RunIdentity(facts, labels)


def identify_run(plan: TrainingPlan, losses: Sequence[LossTerm], backbone: TrainingBackbone) -> RunIdentity:
    """The caller may have changed a pipeline since it was loaded, so its files alone do not identify it."""
    spec = backbone.spec
    planned = identify_plan(plan, losses, spec.identity, spec.prediction_type)
    facts = {**planned.facts, "architecture": f"{spec.family.title} {spec.widths}", **backbone.training_facts()}
    precision = str(backbone.dtype).removeprefix("torch.")
    return RunIdentity(facts, planned.labels, backbone.sample_weights(), precision)


def _label(file: Fingerprint) -> str:
    return f"{file.name} ({file.hash})"
