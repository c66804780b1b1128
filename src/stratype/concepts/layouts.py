"""Recognises the layouts in which other tools save their embeddings."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from stratype.concepts.containers import MAX_FILE_BYTES
from stratype.concepts.names import name_some, usable_name
from stratype.concepts.stored import Array, StoredConcept, as_array, holds_floats
from stratype.core.families import FAMILIES, FLUX1, SDXL
from stratype.errors import StratypeError

logger = logging.getLogger(__name__)

KOHYA_LAYERS = ("IN01", "IN02", "IN04", "IN05", "IN07", "IN08", "MID", *(f"OUT{i:02d}" for i in range(3, 12)))
SDXL_KEYS = ("clip_l", "clip_g")

_SDXL_PAIRS = (SDXL_KEYS, ("emb", "emb2"), ("text_encoders_0", "text_encoders_1"))
_T5_KEYS = {"t5", "t5xxl", "t5_out"}
_FOR_T5 = "It is an embedding for Flux or SD 3, with vectors for T5. Concepts are for SD 1, SD 2 and SDXL."
_LAYER_TOKEN = re.compile(r"<(.+)-[0-9]+-[0-9]+>")


def read_layout(entries: Mapping[str, Any], stem: str) -> tuple[str, StoredConcept]:
    """The name of the layout and its concept, which is named after the token in the file or else after `stem`."""
    keys = entries.keys()
    if "string_to_param" in keys:
        return "a1111", _a1111(entries, stem)
    if keys & {"emp_params_out", "clip_l_out", "clip_g_out"}:
        raise StratypeError("It is a OneTrainer output embedding, which replaces a text encoder's output, not a word.")
    for first, second in _SDXL_PAIRS:
        if first in keys and second in keys:
            return "sdxl", _sdxl(entries, first, second, stem)
    if keys & _T5_KEYS and len(keys) > 1:
        raise StratypeError(_FOR_T5)
    if keys == set(KOHYA_LAYERS):
        return "kohya-xti", _concept(stem, [[entries[key] for key in KOHYA_LAYERS]], KOHYA_LAYERS)
    if len(keys) == 1:
        key = next(iter(keys))
        value = entries[key]
        if key in ("emb_params", "emp_params", "emb", "emb2", *SDXL_KEYS):
            return "kohya", _concept(stem, [[value]])
        return "diffusers", _concept(key if re.search(r"\w", key) else stem, [[value]])
    matches = map(_LAYER_TOKEN.fullmatch, keys)
    tokens = {match[1] for match in matches if match}
    if tokens:
        return "promptplusplus", _promptplusplus(entries, min(tokens))
    if keys & set(KOHYA_LAYERS):
        mismatched = sorted(keys ^ set(KOHYA_LAYERS))
        raise StratypeError(
            f"It does not hold exactly the 16 layers of kohya's XTI: it differs in {name_some(mismatched)}."
        )
    raise StratypeError(f"It is in no layout that Stratype knows. It holds {name_some(sorted(keys)) or 'nothing'}.")


def _a1111(entries: Mapping[str, Any], name: str) -> StoredConcept:
    terms = entries["string_to_param"]
    if not isinstance(terms, dict) or len(terms) != 1:
        raise StratypeError("Its string_to_param does not hold exactly one term.")
    settings: dict[str, Any] = {}
    if isinstance(entries.get("step"), int):
        settings["steps"] = entries["step"]
    for key in ("sd_checkpoint", "sd_checkpoint_name"):  # The hash and the name of the model that it was learned on.
        if isinstance(entries.get(key), str):
            settings[key] = entries[key]
    return _concept(name, [list(terms.values())], settings=settings)


def _sdxl(entries: Mapping[str, Any], first: str, second: str, name: str) -> StoredConcept:
    """`first` and `second` are the keys of the two text encoders' vectors."""
    others = sorted(entries.keys() - {first, second})
    if others:
        raise StratypeError(f"Beside SDXL's {first} and {second} it holds {name_some(others)}, which SDXL cannot use.")
    return _concept(name, [[entries[first]], [entries[second]]])


def _promptplusplus(entries: Mapping[str, Any], token: str) -> StoredConcept:
    """`<token-L-J>` is vector J of layer L. The file does not say whether the plain `<token>` went before them."""
    keys = entries.keys() - {f"<{token}>"}
    count = len(keys) // len(KOHYA_LAYERS) or 1
    keys_by_layer = []
    for layer in range(len(KOHYA_LAYERS)):
        keys_by_layer.append([f"<{token}-{layer}-{vector}>" for vector in range(count)])
    mismatched = sorted(keys ^ set(chain.from_iterable(keys_by_layer)))
    if mismatched:
        raise StratypeError(f"It does not hold the 16 layers of one concept: it differs in {name_some(mismatched)}.")
    if len(keys) < len(entries):
        logger.info("Reading <%s> without its shared vector, as promptplusplus does with preserve_prefix=False.", token)
    rows = []
    for layer_keys in keys_by_layer:
        vectors = _stack([entries[key] for key in layer_keys])
        rows.append(vectors.reshape(len(vectors) * vectors.shape[1], vectors.shape[2]))
    return _concept(token, [rows], KOHYA_LAYERS)


def _concept(
    name: str, encoders: Sequence[Sequence[Any]], layers: tuple[str, ...] = (), settings: Mapping[str, Any] = {}
) -> StoredConcept:
    """`encoders` has, for each text encoder, the vectors of each layer. The widths tell the family."""
    vectors = tuple(_stack(rows) for rows in encoders)
    widths = tuple(tensor.shape[-1] for tensor in vectors)
    if FLUX1.widths[-1] in widths:
        raise StratypeError(_FOR_T5)
    families = {family.widths: family.name for family in FAMILIES.values()}
    family = SDXL.name if len(widths) == 2 else families.get(widths)
    return StoredConcept(usable_name(name), vectors, layers, family, dict(settings))


def _stack(rows: Sequence[Any]) -> Array:
    """`[rows, count, width]` in fp32, from values that should each be `[width]` or `[count, width]`."""
    for row in rows:
        if not holds_floats(row):
            raise StratypeError("It holds something other than floating-point vectors.")
        if row.ndim not in (1, 2) or math.prod(row.shape) * len(rows) > MAX_FILE_BYTES:
            raise StratypeError(f"It holds a tensor of shape {list(row.shape)}, which is not a list of word vectors.")
    if len({tuple(row.shape) for row in rows}) > 1:
        raise StratypeError("Its layers hold vectors of different shapes.")
    stacked = np.stack([as_array(row) for row in rows])
    return stacked if stacked.ndim == 3 else stacked[:, None]
