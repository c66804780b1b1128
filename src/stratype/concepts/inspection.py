"""Says what a concept file holds, without a model."""

import os
from typing import Any

from stratype.concepts.arguments import checks_signature
from stratype.concepts.files import load_with_layout
from stratype.core.layers import POOLED


@checks_signature
def inspect_concept(path: str | os.PathLike[str], name: str | None = None) -> dict[str, Any]:
    """What `stratype inspect --json` prints. `name` is as for `load_concept`."""
    layout, concept = load_with_layout(path, name)
    norms = []
    for vectors in concept.vectors:
        mean_norm = vectors.double().norm(dim=-1).mean().item()
        norms.append(round(mean_norm, 3))
    return {
        "name": concept.name,
        "format": layout,
        "family": concept.family,
        "layers": len(set(concept.layers) - {POOLED}) or 1,
        "layer_names": list(concept.layers),
        "vectors": concept.count,
        "widths": list(concept.widths),
        "norms": norms,
        "tuned_modules": len(concept.weights),
        "digest": concept.digest,
        "settings": dict(concept.settings),
    }
