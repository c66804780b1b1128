"""Saves concepts in Stratype's own format, and loads them from that or any other tool's.

docs/concept-files.md specifies the format. Every later release must open versions 1 and 2 as written here.
"""

import json
import os

import safetensors.torch
import torch
from torch import Tensor

from stratype.concepts.arguments import as_path, check_type, checks_signature
from stratype.concepts.concept import Concept, from_stored
from stratype.concepts.containers import FORMAT
from stratype.concepts.reading import VERSION, WEIGHTS_PREFIX, read_concept_file
from stratype.errors import StratypeError
from stratype.storage import save_files


@checks_signature
def save_concept(concept: Concept, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write one safetensors file, whole or not at all. The strength is not saved, since each use has its own."""
    check_type("concept", concept, Concept, "a Concept")
    check_type("overwrite", overwrite, bool, "True or False")
    version = VERSION if concept.weights else 1
    record = {
        "version": version,
        "name": concept.name,
        "family": concept.family,
        "layers": concept.layers,
        "settings": dict(concept.settings),
    }
    try:
        # One metadata key, since safetensors writes several in a random order.
        metadata = {FORMAT: json.dumps(record, sort_keys=True)}
    except (TypeError, ValueError) as error:
        raise StratypeError(f"The settings of <{concept.name}> must be JSON values: {error}.") from error
    # Tools that take a lone or first tensor for the embedding meet a scalar, and stop.
    tensors = {FORMAT: torch.tensor(version)}
    for encoder, vectors in enumerate(concept.vectors):
        tensors[f"vectors.{encoder}"] = copy_for_saving(vectors)
    for module, (down, up) in concept.weights.items():
        tensors[f"{WEIGHTS_PREFIX}{module}.down"] = copy_for_saving(down)
        tensors[f"{WEIGHTS_PREFIX}{module}.up"] = copy_for_saving(up)
    save_files({as_path("path", path): safetensors.torch.save(tensors, metadata)}, overwrite=overwrite)


def copy_for_saving(vectors: Tensor) -> Tensor:
    """A copy in fp32 on the CPU. A view would take all of its tensor's storage into the file."""
    return vectors.detach().to("cpu", torch.float32, copy=True).contiguous()


@checks_signature
def load_concept(path: str | os.PathLike[str], name: str | None = None) -> Concept:
    """Read a concept in any known layout, without running code from the file.

    `name` replaces the concept's name. It also chooses among the embeddings of a LoRA that bundles several.
    """
    _, concept = load_with_layout(path, name)
    return concept


def load_with_layout(path: str | os.PathLike[str], name: str | None = None) -> tuple[str, Concept]:
    """The name of the file's layout, and its concept."""
    layout, stored = read_concept_file(path, name)
    return layout, from_stored(stored)
