"""Tells whether a concept was learned on the model that it is being used with."""

import logging
from collections.abc import Mapping
from typing import Any

from stratype.concepts.concept import Concept
from stratype.concepts.names import normalise_name
from stratype.core.identity import Fingerprint, Identity

logger = logging.getLogger(__name__)


def warn_if_learned_elsewhere(concept: Concept, identity: Identity | None) -> None:
    """Say in one line that `concept` records another model than this one. One that records none passes."""
    if identity is None:
        return
    model = identity.model
    learned_on = _other_model(concept.settings, model)
    if learned_on is None:
        return
    if learned_on == model.name:
        difference = f"another version of {model.name!r}"
    else:
        difference = f"{learned_on[:100]!r}, and this model is {model.name!r}"
    logger.warning("<%s> was learned on %s. It may look different here.", concept.name, difference)


def _other_model(settings: Mapping[str, Any], model: Fingerprint) -> str | None:
    """The name of the model that a concept's settings record, unless that is `model`."""
    name = settings.get("model")
    if settings.get("model_hash"):
        return None if settings["model_hash"] == model.hash else str(name or settings["model_hash"])
    if name:
        return None if normalise_name(str(name)) == normalise_name(model.name) else str(name)

    # A1111's hash differs between the .ckpt and the .safetensors of one model, so the name counts too.
    checkpoint = str(settings.get("sd_checkpoint_name") or "")
    if not checkpoint or settings.get("sd_checkpoint") == model.hash:
        return None
    is_same_file = f"_{checkpoint}".endswith(f"_{model.name}")  # It puts any subfolder before the name.
    is_sd15 = model.name.endswith("/stable-diffusion-v1-5") and "v1-5-pruned" in checkpoint
    return None if is_same_file or is_sd15 else checkpoint
