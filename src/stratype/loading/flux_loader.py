"""Builds the pipelines of FLUX.1 and FLUX.2 klein, from a diffusers folder or a single file."""

import logging
import re
from typing import Any

import diffusers
import torch
import transformers
from safetensors import safe_open
from torch import nn

from stratype.backends.protocols import Pipeline
from stratype.concepts.names import name_some
from stratype.core.families import FLUX1
from stratype.errors import StratypeError
from stratype.loading.components import load_vae
from stratype.loading.flux_files import FLUX_CLASSES, FluxFile, FluxFolder
from stratype.loading.folders import build_scheduler, class_of
from stratype.loading.fp8 import read_widened
from stratype.loading.original_keys import to_diffusers_keys
from stratype.loading.settings import LoadConfig
from stratype.loading.weights import assign_weights, empty_model, load_parts, load_tokenizer

logger = logging.getLogger(__name__)

_NEVER_READ = re.compile(r"\.logit_scale$|\.text_projection(\.weight)?$|\.position_ids$")
"""ComfyUI saves these with every text encoder, and no Flux pipeline reads them."""


class FluxLoader:
    """Implements `pipelines.Loader`, whose docstrings say what each method does."""

    denoiser_name = "transformer"

    def __init__(self, files: FluxFolder | FluxFile, loading: LoadConfig) -> None:
        self._loading = loading
        self._classes = FLUX_CLASSES[files.family]
        self._file = files if isinstance(files, FluxFile) else None
        self._folder = files.companion if isinstance(files, FluxFile) else files
        self._configs = dict(self._folder.configs)
        if self._file:
            self._configs["transformer"] = self._configs["transformer"] | self._file.transformer_config

    def empty_part(self, part: str) -> nn.Module:
        model: nn.Module = empty_model(class_of(part, self._classes), self._configs[part])
        return model

    def lora_parts(self) -> list[str]:
        return [part for part in self._classes if part != "vae"]

    def load(self, dtype: torch.dtype) -> Pipeline:
        folder = self._folder
        scheduler_class = diffusers.FlowMatchEulerDiscreteScheduler
        components = {"scheduler": build_scheduler(scheduler_class, folder.scheduler_config, folder.folder.name)}
        for part in self._classes:
            if part.startswith("text_encoder"):
                tokenizer = part.replace("text_encoder", "tokenizer")
                components[tokenizer] = self._load_tokenizer(tokenizer)
        if self._loading.vae:
            components["vae"] = load_vae(self._loading.vae, self._configs["vae"], dtype)

        wanted = [part for part in self._classes if part not in components]
        in_file = [part for part in wanted if self._file and part in self._file.prefixes]
        in_folder = {part: class_of(part, self._classes) for part in wanted if part not in in_file}
        if self._file and in_folder:
            logger.info("Taking what %s lacks from %s: %s.", self._file.path, folder.folder.name, ", ".join(in_folder))
        components |= load_parts(in_folder, folder.folder, dtype)
        if self._file:
            components |= self._read_parts(self._file, in_file, dtype)

        if folder.family is FLUX1:
            return diffusers.FluxPipeline(**components)
        return diffusers.Flux2KleinPipeline(**components, is_distilled=bool(folder.index.get("is_distilled")))

    def check_loaded(self, pipe: Pipeline) -> None:
        """Flux has no fault that shows only when it runs."""

    def _load_tokenizer(self, part: str) -> Any:
        named = self._folder.index.get(part)
        match named:
            case ["transformers", str(name)] if "Tokenizer" in name:
                tokenizer_class = getattr(transformers, name, None)
                if isinstance(tokenizer_class, type) and issubclass(tokenizer_class, transformers.TokenizersBackend):
                    return load_tokenizer(tokenizer_class, self._folder.folder, part)
        raise StratypeError(f"The {part} of {self._folder.folder.name} is {named}, which is not one of transformers'.")

    def _read_parts(self, file: FluxFile, parts: list[str], dtype: torch.dtype) -> dict[str, nn.Module]:
        keys_by_part, unused = _keys_by_part(file)
        loaded = {}
        with safe_open(file.path, "pt") as stored:
            for part in parts:
                what = f"The {part} in {file.path}"
                model = self.empty_part(part)
                # The tensors are handed over without a name, so that each is freed once it has been converted.
                state = to_diffusers_keys(
                    read_widened(stored, keys_by_part[part], dtype), file.prefixes[part], model, what
                )
                loaded[part] = assign_weights(model, state, dtype, what)
                unused += [file.prefixes[part] + key for key in sorted(state.keys() - model.state_dict().keys())]
        unused = [key for key in unused if not _NEVER_READ.search(key)]
        if unused:
            logger.warning("%s has no use for part of %s: %s.", file.family.title, file.path, name_some(unused))
        return loaded


def _keys_by_part(file: FluxFile) -> tuple[dict[str, list[str]], list[str]]:
    """Also returns the keys that belong to no part. The transformer's prefix may be empty, so the longest counts."""
    keys_by_part: dict[str, list[str]] = {part: [] for part in file.prefixes}
    strays = []
    for key in file.header.shapes:
        owners = [part for part, prefix in file.prefixes.items() if key.startswith(prefix)]
        if owners:
            keys_by_part[max(owners, key=lambda part: len(file.prefixes[part]))].append(key)
        else:
            strays.append(key)
    return keys_by_part, strays
