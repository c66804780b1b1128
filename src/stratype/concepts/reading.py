"""Reads a concept file in any known layout. Only pickles and bfloat16 files need torch."""

import json
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stratype.concepts.arguments import as_path, check_type
from stratype.concepts.bundles import choose_bundled, read_bundled
from stratype.concepts.containers import FORMAT, read_container
from stratype.concepts.layouts import read_layout
from stratype.concepts.stored import Array, StoredConcept, as_array, holds_floats, is_low_rank, not_low_rank
from stratype.core.families import SDXL
from stratype.errors import StratypeError

logger = logging.getLogger(__name__)

VERSION = 2
"""It adds tuned weights. A concept without any is still written as version 1, which every release reads."""

WEIGHTS_PREFIX = "weights."


def read_concept_file(path: str | os.PathLike[str], name: str | None = None) -> tuple[str, StoredConcept]:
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


def peek(path: str | os.PathLike[str], name: str | None = None) -> StoredConcept:
    """For a check before the file is loaded in earnest. It logs nothing, so that no message comes twice."""
    package_logger = logging.getLogger(__package__)
    level = package_logger.level
    package_logger.setLevel(logging.ERROR)
    try:
        _, concept = read_concept_file(path, name)
    finally:
        package_logger.setLevel(level)
    return concept


def second_file(path: Path) -> Path:
    """Where diffusers keeps the vectors of SDXL's second encoder: `learned_embeds_2`, before any step count."""
    return path.with_stem(re.sub(r"(-steps-\d+)?$", r"_2\1", path.stem, count=1))


def _read(path: Path, name: str | None = None) -> tuple[str, StoredConcept]:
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


def _read_stratype(entries: Mapping[str, Any], metadata: Mapping[str, str]) -> StoredConcept:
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
            if not all(key in entries and holds_floats(entries[key]) for key in keys):
                raise StratypeError("Its vectors are missing or damaged.")
            vectors = tuple(as_array(entries[key]) for key in keys)
            weights = _read_weights(entries) if version == 2 else {}
            return StoredConcept(name, vectors, tuple(layers), family, settings, weights)
    raise StratypeError("Its Stratype metadata is damaged.")


def _read_weights(entries: Mapping[str, Any]) -> dict[str, tuple[Array, Array]]:
    stems = sorted({key.rpartition(".")[0] for key in entries if key.startswith(WEIGHTS_PREFIX)})
    if not stems or not all(f"{stem}.down" in entries and f"{stem}.up" in entries for stem in stems):
        raise StratypeError("Its tuned weights are missing or damaged.")
    weights = {}
    for stem in stems:
        path = stem.removeprefix(WEIGHTS_PREFIX)
        down = entries[f"{stem}.down"]
        up = entries[f"{stem}.up"]
        if not (holds_floats(down) and holds_floats(up) and is_low_rank(down, up)):
            raise not_low_rank(path)
        weights[path] = (as_array(down), as_array(up))
    return weights


def _with_other_half(concept: StoredConcept, path: Path) -> StoredConcept:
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
    return StoredConcept(concept.name, first.vectors + second.vectors, family=SDXL.name)
