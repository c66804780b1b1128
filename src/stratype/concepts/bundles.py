"""Reads the embeddings that travel inside a LoRA file, under the keys `bundle_emb.NAME.*`."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from stratype.concepts.containers import BUNDLE_PREFIX, DAMAGED
from stratype.concepts.layouts import read_layout
from stratype.concepts.names import name_some, normalise_name, usable_name
from stratype.concepts.stored import StoredConcept
from stratype.errors import StratypeError, option

# A name may hold dots, so it ends where a key of one of the embedding layouts begins.
_ENTRY = re.compile(r"\.(string_to_(?:param|token)\.[^.]+|(?:clip_[lgh]|em[bp]_params|t5(?:xxl)?)(?:_out)?|emb2?)$")


def bundled_names(keys: Iterable[str]) -> list[str]:
    """The names of the embeddings among a LoRA's keys, as they are written in prompts."""
    return sorted({_split_key(key)[0] for key in keys if key.startswith(BUNDLE_PREFIX)})


def choose_bundled(keys: Iterable[str], name: str | None) -> str:
    """The embedding called `name`, or else the only one."""
    names = bundled_names(keys)
    if name is not None and normalise_name(name) in names:
        return normalise_name(name)
    if len(names) > 1:
        raise StratypeError(
            f"It is a LoRA that bundles {len(names)} embeddings: {name_some(names)}. "
            f"Choose one with {option('name', names[0])}, or as {names[0]}=FILE in a command that draws."
        )
    return names[0]


def read_bundled(path: Path, name: str) -> StoredConcept:
    """One of the file's `bundled_names`. The rest of the LoRA, which may be large, is not read."""
    entries: dict[str, Any] = {}
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            for key in keys:
                if not key.startswith(BUNDLE_PREFIX):
                    continue
                owner, entry = _split_key(key)
                if owner == name:
                    _insert(entries, entry, file.get_tensor(key))
    except (OSError, SafetensorError) as error:
        raise StratypeError(DAMAGED) from error
    _, concept = read_layout(entries, name)
    return replace(concept, name=name)


def _split_key(key: str) -> tuple[str, str]:
    """The embedding's name, and the key that the tensor would have in a separate file."""
    rest = key.removeprefix(BUNDLE_PREFIX)
    entry = _ENTRY.search(rest)
    if entry is None:
        return usable_name(rest), "emb_params"
    return usable_name(rest[: entry.start()]), entry[1]


def _insert(entries: dict[str, Any], entry: str, tensor: Any) -> None:
    """Undo the flattening of A1111's nested `string_to_param`."""
    if "." in entry:
        group, entry = entry.split(".")
        entries = entries.setdefault(group, {})
    if entry in entries:
        raise StratypeError("It bundles two embeddings whose names differ only in punctuation.")
    entries[entry] = tensor
