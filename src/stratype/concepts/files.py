"""Saves concepts in Stratype's own format, and loads them from that or any other tool's.

docs/concept-files.md specifies the format. Every later release must open versions 1 and 2 as written here.
"""

import json
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from stratype.concepts.arguments import as_path, check_type, checks_signature
from stratype.concepts.bundles import choose_bundled, read_bundled
from stratype.concepts.concept import Concept
from stratype.concepts.containers import FORMAT, read_container
from stratype.concepts.layouts import read_layout
from stratype.core.families import SDXL
from stratype.core.lora import LowRank, TunedWeights
from stratype.errors import StratypeError
from stratype.storage import save_files

logger = logging.getLogger(__name__)

VERSION = 2
"""It adds tuned weights. A concept without any is still written as version 1, which every release reads."""

_WEIGHTS = "weights."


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
        tensors[f"{_WEIGHTS}{module}.down"] = copy_for_saving(down)
        tensors[f"{_WEIGHTS}{module}.up"] = copy_for_saving(up)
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
    path = as_path("path", path)
    check_type("name", name, str | None, "a string")
    try:
        layout, concept = _read(path, name)
        if layout == "diffusers":
            concept = _with_other_half(concept, path)
        if concept.widths == SDXL.widths[1:]:
            raise StratypeError("It is half of an SDXL concept. The first text encoder's vectors are missing.")
    except StratypeError as error:
        raise StratypeError(f"Cannot load {path} as a concept. {error}") from error
    if name is not None:
        concept = replace(concept, name=name)
    return layout, concept


def second_file(path: Path) -> Path:
    """Where diffusers keeps the vectors of SDXL's second encoder: `learned_embeds_2`, before any step count."""
    return path.with_stem(re.sub(r"(-steps-\d+)?$", r"_2\1", path.stem, count=1))


def _read(path: Path, name: str | None = None) -> tuple[str, Concept]:
    container = read_container(path)
    entries = container.entries
    if container.bundled_keys:
        return "lora-bundle", read_bundled(path, choose_bundled(container.bundled_keys, name))
    if container.is_picture:  # A1111 takes a picture's trigger from inside it, and any other file's from its stem.
        recorded_name = entries.get("name")
        _, concept = read_layout(entries, recorded_name if isinstance(recorded_name, str) else path.stem)
        return "a1111-picture", concept
    if FORMAT in container.metadata or "vectors.0" in entries:
        return FORMAT, _read_stratype(entries, container.metadata)
    return read_layout(entries, path.stem)


def _read_stratype(entries: Mapping[str, Any], metadata: Mapping[str, str]) -> Concept:
    try:
        record = json.loads(metadata[FORMAT])
    except (KeyError, ValueError, RecursionError) as error:
        raise StratypeError("Its Stratype metadata is missing or damaged.") from error
    match record:
        case {"version": int(version)} if version > VERSION:
            raise StratypeError(f"It is in format version {version}, newer than this release reads. Upgrade Stratype.")
        case {
            "version": 1 | 2 as version,
            "name": str(name),
            "family": str() | None as family,
            "layers": list(layers),
            "settings": dict(settings),
        } if all(isinstance(layer, str) for layer in layers):
            keys = ["vectors.0"]
            if family == SDXL.name or "vectors.1" in entries:
                keys.append("vectors.1")
            if not all(key in entries and entries[key].is_floating_point() for key in keys):
                raise StratypeError("Its vectors are missing or damaged.")
            vectors = tuple(entries[key].float() for key in keys)
            weights = _read_weights(entries) if version == 2 else {}
            return Concept(name, vectors, tuple(layers), family, settings, weights=weights)
    raise StratypeError("Its Stratype metadata is damaged.")


def _read_weights(entries: Mapping[str, Any]) -> TunedWeights:
    stems = sorted({key.rpartition(".")[0] for key in entries if key.startswith(_WEIGHTS)})
    if not stems or not all(f"{stem}.down" in entries and f"{stem}.up" in entries for stem in stems):
        raise StratypeError("Its tuned weights are missing or damaged.")
    return {stem.removeprefix(_WEIGHTS): LowRank(entries[f"{stem}.down"], entries[f"{stem}.up"]) for stem in stems}


def _with_other_half(concept: Concept, path: Path) -> Concept:
    """Join the two files of a diffusers SDXL concept, given either. They hold one token, at SDXL's two widths."""
    if concept.widths == SDXL.widths[:1]:
        other = second_file(path)
    else:
        other = path.with_name(re.sub(r"_2(?=(-steps-\d+)?$)", "", path.stem) + path.suffix)
    if other == path or not other.is_file():
        return concept
    try:
        layout, half = _read(other)
    except StratypeError as error:
        logger.warning("%s could be the other half of %s, but cannot be read. %s", other, path.name, error)
        return concept
    first, second = sorted((concept, half), key=lambda either: either.widths)
    if layout != "diffusers" or half.name != concept.name or first.widths + second.widths != SDXL.widths:
        return concept
    return Concept(concept.name, first.vectors + second.vectors, family=SDXL.name)
