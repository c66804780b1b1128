"""Says what a concept file holds, without a model."""

import os
from typing import Any

import numpy as np

from stratype.concepts.arguments import checks_signature
from stratype.concepts.reading import read_concept_file
from stratype.core.layers import POOLED


@checks_signature
def inspect_concept(path: str | os.PathLike[str], name: str | None = None) -> dict[str, Any]:
    """What `stratype inspect --json` prints. `name` is as for `load_concept`."""
    layout, concept = read_concept_file(path, name)
    norms = []
    for vectors in concept.vectors:
        mean_norm = float(np.linalg.norm(vectors.astype(np.float64), axis=-1).mean())
        norms.append(round(mean_norm, 3))
    return {
        "name": concept.name,
        "format": layout,
        "family": concept.family,
        "layers": len(set(concept.layers) - {POOLED}) or 1,
        "layer_names": list(concept.layers),
        "vectors": concept.vectors[0].shape[1],
        "widths": list(concept.widths),
        "norms": norms,
        "tuned_modules": len(concept.weights),
        "digest": concept.digest,
        "settings": dict(concept.settings),
    }
