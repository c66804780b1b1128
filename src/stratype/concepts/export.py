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

from stratype.concepts.concept import Concept
from stratype.concepts.files import second_file
from stratype.concepts.layouts import KOHYA_LAYERS, SDXL_KEYS
from stratype.errors import StratypeError
from stratype.storage import prepare_file, write_file

logger = logging.getLogger(__name__)

Tool = Literal["kohya", "a1111", "diffusers"]


def export_concept(
    concept: Concept, tool: Tool, path: str | os.PathLike[str], *, overwrite: bool = False
) -> list[Path]:
    """Write `concept` for `tool`, and return the files: one, or two for SDXL in diffusers."""
    path = Path(path)
    if tool not in _EXPORTERS:
        raise StratypeError(f"There is no export for {tool!r}. Choose from {', '.join(_EXPORTERS)}.")
    if path.suffix.lower() not in (".safetensors", ".pt", ".bin"):
        raise StratypeError(f"Other tools go by a file's extension, so end {path.name!r} in .safetensors, .pt or .bin.")
    lossy = bool(concept.layers) and tool != "kohya"
    files, usage = _EXPORTERS[tool](single_vector(concept) if lossy else concept, path)
    for each in files:
        prepare_file(each, overwrite=overwrite)
    for each, entries in files.items():
        write_file(each, _serialise(entries, each), overwrite=overwrite)
    if lossy:
        logger.warning(
            "This format has no layers, so it holds the mean of <%s>'s, which loses much of the likeness: on the "
            "built-in model, all but a rough outline and colour. For a faithful export, learn with --method ti.",
            concept.name,
        )
    logger.info("%s", usage)
    return list(files)


def single_vector(concept: Concept) -> Concept:
    """The plain TI concept nearest to an XTI one. No other reduction in benchmarks/export.py keeps much more."""
    return replace(concept, vectors=tuple(vectors.mean(0, keepdim=True) for vectors in concept.vectors), layers=())


_Export = tuple[dict[Path, dict[str, Any]], str]
"""The entries of each file to write, and how to use the result."""


def _for_kohya(concept: Concept, path: Path) -> _Export:
    if not concept.layers:
        return {path: _plain(concept)}, f"Load it with --textual_inversion_embeddings. Its trigger word is {path.stem}"
    if concept.layers != KOHYA_LAYERS:
        raise StratypeError(
            f"kohya's XTI holds the 16 layers of SD 1 and SD 2, and has no SDXL form, so <{concept.name}> does not "
            "fit it. --to a1111 writes a single-vector concept, which kohya also reads."
        )
    entries = {layer: _copied(row) for layer, row in zip(KOHYA_LAYERS, concept.vectors[0], strict=True)}
    return {path: entries}, f"Nothing is lost. Load it with --XTI_embeddings. Its trigger word is {path.stem}"


def _for_a1111(concept: Concept, path: Path) -> _Export:
    entries: dict[str, Any] = _plain(concept)
    if len(entries) == 1 and not _is_safetensors(path):
        entries = {"string_to_token": {"*": 265}, "string_to_param": {"*": entries["emb_params"]}, "name": path.stem}
    usage = f"Put it in the embeddings folder. Its trigger word is {path.stem}, or embedding:{path.stem} in ComfyUI."
    return {path: entries}, usage


def _for_diffusers(concept: Concept, path: Path) -> _Export:
    token = f"<{concept.name}>"
    paths = (path, second_file(path))
    files = {each: {token: _copied(vectors[0])} for each, vectors in zip(paths, concept.vectors, strict=False)}
    second = f", and {paths[1].name} with text_encoder_2 and tokenizer_2" if len(files) > 1 else ""
    return files, f"Load {path.name} with load_textual_inversion{second}. Its trigger word is {token}"


_EXPORTERS = {"kohya": _for_kohya, "a1111": _for_a1111, "diffusers": _for_diffusers}


def _plain(concept: Concept) -> dict[str, Tensor]:
    """The layout of plain TI that kohya, A1111, ComfyUI and InvokeAI share."""
    keys = SDXL_KEYS if len(concept.vectors) > 1 else ("emb_params",)
    return {key: _copied(vectors[0]) for key, vectors in zip(keys, concept.vectors, strict=True)}


def _copied(rows: Tensor) -> Tensor:
    """A copy, since a view would take all of its tensor's storage into the file."""
    return rows.detach().to("cpu", torch.float32, copy=True).contiguous()


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _serialise(entries: dict[str, Any], path: Path) -> bytes:
    if _is_safetensors(path):
        return safetensors.torch.save(entries)
    # A1111's safety check knows each file that PyTorch's zip format once held, and refuses those added since.
    torch.save(entries, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
    return buffer.getvalue()
