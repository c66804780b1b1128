"""Writes concepts in the layouts of other tools, and says how to use them there."""

import io
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import safetensors.torch
import torch
from torch import Tensor

from stratype.concepts.arguments import as_path, check_type
from stratype.concepts.concept import Concept
from stratype.concepts.files import copy_for_saving, load_concept
from stratype.concepts.layouts import KOHYA_LAYERS, SDXL_KEYS
from stratype.concepts.lora_fit import LoraFit
from stratype.concepts.reading import second_file
from stratype.errors import StratypeError, option
from stratype.storage import prepare_file, save_files

logger = logging.getLogger(__name__)

Tool = Literal["kohya", "a1111", "diffusers", "lora"]

_SUFFIXES = (".safetensors", ".pt", ".bin")


@dataclass(frozen=True)
class Export:
    """What to write, once `plan_export` has checked all that needs no model."""

    concept: Concept
    tool: Tool
    out: Path
    overwrite: bool

    @property
    def lora_paths(self) -> tuple[Path, Path]:
        """The LoRA and its embedding, laid out as in ComfyUI's `models` folder."""
        file_name = f"{self.concept.name}.safetensors"
        return self.out / "loras" / file_name, self.out / "embeddings" / file_name

    def prepare_lora_files(self) -> None:
        for path in self.lora_paths:
            prepare_file(path, overwrite=self.overwrite)


def plan_export(
    source: Concept | str | os.PathLike[str], to: Tool, out: str | os.PathLike[str], overwrite: bool, name: str | None
) -> Export:
    out = as_path("out", out)
    check_type("overwrite", overwrite, bool, "True or False")
    if not isinstance(to, str) or to not in get_args(Tool):
        raise StratypeError(f"There is no export for {to!r}. Choose from {', '.join(get_args(Tool))}.")
    if to == "lora" and out.suffix.lower() in _SUFFIXES:
        raise StratypeError(f"{option('to', 'lora')} writes two files, so give {option('out')} a folder.")
    if to != "lora" and out.suffix.lower() not in _SUFFIXES:
        raise StratypeError(f"Other tools go by a file's extension, so end {out.name!r} in .safetensors, .pt or .bin.")

    if isinstance(source, Concept):
        export = Export(source if name is None else replace(source, name=name), to, out, overwrite)
    else:
        path = as_path("concept", source)
        export = Export(load_concept(path, name), to, out, overwrite)
        _check_source_survives(path, export)
    _check_tool_suits(export.concept, to)
    return export


def write_embedding(export: Export) -> list[Path]:
    """Write an exact export: one file, or two for SDXL in diffusers."""
    files, usage = _EXPORTERS[export.tool](export.concept, export.out)
    return _write(files, usage, export.overwrite)


def write_lora(export: Export, fit: LoraFit | None, lora: Mapping[str, Tensor]) -> list[Path]:
    """There is no `fit` for a tuned concept whose layers all have the same vectors."""
    concept = export.concept
    if fit and not fit.kept > 0:  # Also if it is NaN.
        raise StratypeError(
            f"The LoRA comes no nearer to <{concept.name}> than the mean of its layers, so nothing was written. "
            f"Learn the concept with {option('method', 'ti')}, which exports exactly."
        )
    lora_path, embedding_path = export.lora_paths
    files = {lora_path: dict(lora), embedding_path: _plain(fit.trigger if fit else concept)}
    lines = []
    if fit:
        lines.append(
            f"On prompts that were not fitted, the LoRA keeps {fit.kept:.0%} of the difference between XTI and the "
            f"mean of its layers. Doing so changes prompts without the concept by {fit.leak:.1%} of that difference."
        )
    if concept.weights:
        lines.append(
            "The tuned weights are kept whole. Other tools apply them to every prompt, so load the LoRA only for "
            "pictures that show the concept."
        )
    return _write(files, "\n".join([*lines, _lora_usage(export)]), export.overwrite)


def _check_source_survives(source: Path, export: Export) -> None:
    targets = export.lora_paths if export.tool == "lora" else [export.out]
    if os.path.realpath(source) in map(os.path.realpath, targets):
        raise StratypeError(
            f"Converting {source} onto itself would lose the original. Choose another name for {option('out')}."
        )


def _check_tool_suits(concept: Concept, tool: Tool) -> None:
    advice = f"Use {option('to', 'lora')}, for a LoRA and an embedding that A1111, ComfyUI and diffusers all load."
    if concept.weights and tool != "lora":
        raise StratypeError(f"<{concept.name}> has tuned weights, which an embedding cannot hold. {advice}")
    if concept.differs_by_layer and tool in ("a1111", "diffusers"):
        raise StratypeError(
            f"<{concept.name}> has vectors for each layer, which an embedding alone cannot hold. {advice}"
        )
    if not concept.differs_by_layer and not concept.weights and tool == "lora":
        raise StratypeError(
            f"<{concept.name}> is the same in every layer, so it needs no LoRA. "
            f"{option('to', 'a1111')} and {option('to', 'diffusers')} export it exactly."
        )


def _write(files: Mapping[Path, dict[str, Any]], usage: str, overwrite: bool) -> list[Path]:
    save_files({path: _serialise(entries, path) for path, entries in files.items()}, overwrite=overwrite)
    logger.info("%s", usage)
    return list(files)


def _lora_usage(export: Export) -> str:
    name = export.concept.name
    lora_path, embedding_path = map(str, export.lora_paths)
    lines = [
        "Always use the two files together, with the LoRA at strength 1.",
        f"ComfyUI: put them in models/loras and models/embeddings, add a Load LoRA node, and write embedding:{name}",
        f"A1111: put them in models/Lora and embeddings, and write {name} <lora:{name}:1>",
        f"diffusers: write <{name}>, after",
        f"  pipe.load_lora_weights({lora_path!r})",
    ]
    if len(export.concept.vectors) == 1:
        lines.append(f"  pipe.load_textual_inversion({embedding_path!r}, '<{name}>')")
    else:
        lines += [
            f"  vectors = safetensors.torch.load_file({embedding_path!r})",
            f"  pipe.load_textual_inversion(vectors['clip_l'], '<{name}>', pipe.tokenizer, pipe.text_encoder)",
            f"  pipe.load_textual_inversion(vectors['clip_g'], '<{name}>', pipe.tokenizer_2, pipe.text_encoder_2)",
            # With SDXL's released config, CLIP pools at the largest token id, which would now be the added token.
            "  pipe.text_encoder_2.text_model.eos_token_id = pipe.tokenizer_2.eos_token_id",
        ]
    return "\n".join(lines)


_Files = tuple[dict[Path, dict[str, Any]], str]
"""The entries of each file to write, and how to use the result."""


def _for_kohya(concept: Concept, path: Path) -> _Files:
    if not concept.layers:
        return {path: _plain(concept)}, f"Load it with --textual_inversion_embeddings. Its trigger word is {path.stem}"
    if concept.layers != KOHYA_LAYERS:
        raise StratypeError(
            f"kohya's XTI holds the 16 layers of SD 1 and SD 2, and has no SDXL form, so <{concept.name}> does not "
            f"fit it. {option('to', 'lora')} writes a LoRA and an embedding instead."
        )
    entries = {layer: copy_for_saving(row) for layer, row in zip(KOHYA_LAYERS, concept.vectors[0], strict=True)}
    return {path: entries}, f"Nothing is lost. Load it with --XTI_embeddings. Its trigger word is {path.stem}"


def _for_a1111(concept: Concept, path: Path) -> _Files:
    entries: dict[str, Any] = _plain(concept)
    if len(entries) == 1 and not _is_safetensors(path):
        entries = {"string_to_token": {"*": 265}, "string_to_param": {"*": entries["emb_params"]}, "name": path.stem}
    usage = f"Put it in the embeddings folder. Its trigger word is {path.stem}, or embedding:{path.stem} in ComfyUI."
    return {path: entries}, usage


def _for_diffusers(concept: Concept, path: Path) -> _Files:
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
