"""Writes concepts in the layouts of other tools, and says how to use them there and what was lost."""

import io
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from torch import Tensor

from stratype.concepts.arguments import as_path, check_type, checks_signature
from stratype.concepts.concept import Concept
from stratype.concepts.files import copy_for_saving, load_concept, second_file
from stratype.concepts.layouts import KOHYA_LAYERS, SDXL_KEYS
from stratype.errors import StratypeError, option
from stratype.storage import save_files

logger = logging.getLogger(__name__)

Tool = Literal["kohya", "a1111", "diffusers"]


@checks_signature
def export_concept(
    concept: Concept | str | os.PathLike[str],
    to: Tool,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    name: str | None = None,
) -> list[Path]:
    """Write a concept, or the one in a file, for another tool. Return the files: one, or two for SDXL in diffusers.

    `name` is as for `load_concept`.
    """
    out = as_path("out", out)
    check_type("overwrite", overwrite, bool, "True or False")
    if not isinstance(to, str) or to not in _EXPORTERS:
        raise StratypeError(f"There is no export for {to!r}. Choose from {', '.join(_EXPORTERS)}.")
    if out.suffix.lower() not in (".safetensors", ".pt", ".bin"):
        raise StratypeError(f"Other tools go by a file's extension, so end {out.name!r} in .safetensors, .pt or .bin.")
    concept = _source_concept(concept, name, out)

    loses_layers = bool(concept.layers) and to != "kohya"
    files, usage = _EXPORTERS[to](single_vector(concept) if loses_layers else concept, out)
    save_files({path: _serialise(entries, path) for path, entries in files.items()}, overwrite=overwrite)
    if loses_layers:
        logger.warning(
            "This format has no layers, so it holds the mean of <%s>'s, which loses much of the likeness: on the "
            "built-in model, all but a rough outline and colour. For a faithful export, learn with %s.",
            concept.name,
            option("method", "ti"),
        )
    logger.info("%s", usage)
    return list(files)


def _source_concept(source: Concept | str | os.PathLike[str], name: str | None, out: Path) -> Concept:
    if isinstance(source, Concept):
        return source if name is None else replace(source, name=name)
    path = as_path("concept", source)
    concept = load_concept(path, name)
    if os.path.realpath(path) == os.path.realpath(out):
        raise StratypeError(
            f"Converting {path} onto itself would lose the original. Choose another name for {option('out')}."
        )
    return concept


def single_vector(concept: Concept) -> Concept:
    """The plain TI concept nearest to an XTI one: the mean over its layers."""
    means = tuple(vectors.mean(0, keepdim=True) for vectors in concept.vectors)
    return replace(concept, vectors=means, layers=())


_Export = tuple[dict[Path, dict[str, Any]], str]
"""The entries of each file to write, and how to use the result."""


def _for_kohya(concept: Concept, path: Path) -> _Export:
    if not concept.layers:
        return {path: _plain(concept)}, f"Load it with --textual_inversion_embeddings. Its trigger word is {path.stem}"
    if concept.layers != KOHYA_LAYERS:
        raise StratypeError(
            f"kohya's XTI holds the 16 layers of SD 1 and SD 2, and has no SDXL form, so <{concept.name}> does not "
            f"fit it. {option('to', 'a1111')} writes a single-vector concept, which kohya also reads."
        )
    entries = {layer: copy_for_saving(row) for layer, row in zip(KOHYA_LAYERS, concept.vectors[0], strict=True)}
    return {path: entries}, f"Nothing is lost. Load it with --XTI_embeddings. Its trigger word is {path.stem}"


def _for_a1111(concept: Concept, path: Path) -> _Export:
    entries: dict[str, Any] = _plain(concept)
    if len(entries) == 1 and not _is_safetensors(path):
        entries = {"string_to_token": {"*": 265}, "string_to_param": {"*": entries["emb_params"]}, "name": path.stem}
    usage = f"Put it in the embeddings folder. Its trigger word is {path.stem}, or embedding:{path.stem} in ComfyUI."
    return {path: entries}, usage


def _for_diffusers(concept: Concept, path: Path) -> _Export:
    token = f"<{concept.name}>"
    files = {path: {token: copy_for_saving(concept.vectors[0][0])}}
    usage = f"Load {path.name} with load_textual_inversion"
    if len(concept.vectors) > 1:
        second = second_file(path)
        files[second] = {token: copy_for_saving(concept.vectors[1][0])}
        usage += f", and {second.name} with text_encoder_2 and tokenizer_2"
    return files, f"{usage}. Its trigger word is {token}"


_EXPORTERS = {"kohya": _for_kohya, "a1111": _for_a1111, "diffusers": _for_diffusers}


def _plain(concept: Concept) -> dict[str, Tensor]:
    """The layout of plain TI that kohya, A1111, ComfyUI and InvokeAI share."""
    keys = SDXL_KEYS if len(concept.vectors) > 1 else ("emb_params",)
    return {key: copy_for_saving(vectors[0]) for key, vectors in zip(keys, concept.vectors, strict=True)}


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _serialise(entries: dict[str, Any], path: Path) -> bytes:
    if _is_safetensors(path):
        return safetensors.torch.save(entries)
    # A1111's safety check refuses the members that PyTorch has since added to its zip format, so we use the older one.
    buffer = io.BytesIO()
    torch.save(entries, buffer, _use_new_zipfile_serialization=False)
    return buffer.getvalue()
