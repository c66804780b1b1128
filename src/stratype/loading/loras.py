"""Merges LoRA files into the weights of a freshly loaded model, so that they cost nothing at each step."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import Module

from stratype.concepts.bundles import bundled_names, read_bundled
from stratype.concepts.concept import Concept, from_stored
from stratype.concepts.containers import BUNDLE_PREFIX
from stratype.concepts.names import name_some
from stratype.core.families import FAMILIES, Family
from stratype.errors import StratypeError
from stratype.file_kinds import LORA, OTHER_NETWORK, TRANSFORMER_LORA, UNSUPPORTED_ADAPTERS, kind_of
from stratype.headers import Header
from stratype.loading.lora_keys import Address, Role, Target, Targets, address_of, split_key
from stratype.loading.lora_scales import CONFIG_FILE, AdapterConfig, is_from_peft
from stratype.loading.settings import LoadConfig, split_weight
from stratype.loading.sources import locate_file

logger = logging.getLogger(__name__)

Keys = dict[Role, str]
"""The keys of the tensors that change one layer."""


@dataclass(frozen=True)
class Lora:
    path: Path
    weight: float
    header: Header
    layers: Mapping[Address, Keys]
    config: AdapterConfig

    @classmethod
    def open(cls, text: str) -> Self:
        """Check `FILE[:WEIGHT]` from the file's header alone."""
        name, weight = split_weight(text)
        path = locate_file(name, "LoRA")
        header = Header.read(path)
        unsupported = kind_of(header.shapes, UNSUPPORTED_ADAPTERS)
        if unsupported:
            raise StratypeError(f"{path} is {unsupported.title}. Stratype merges plain LoRAs.")
        layers = _group_by_layer(path, header)
        if not layers:
            kind = kind_of(header.shapes)
            if kind is None or kind in (LORA, TRANSFORMER_LORA, OTHER_NETWORK):
                raise StratypeError(f"{path} is not a LoRA. It holds no low-rank matrices.")
            raise StratypeError(f"{path} is not a LoRA. It is {kind.describe()}.")
        return cls(path, weight, header, layers, AdapterConfig.read(path, header))

    def check(self, family: Family, widths: tuple[int, ...]) -> None:
        """Refuse a LoRA for another family, which shows in its keys, or in the width of the text that it reads."""
        has_unet = family.name in FAMILIES
        if has_unet and kind_of(self.header.shapes, [TRANSFORMER_LORA]):
            raise StratypeError(f"{self.path} is {TRANSFORMER_LORA.title}, and the model is {family.title}.")
        for address, keys in self.layers.items():
            if not (address.path.endswith("attn2_to_k") and "down" in keys):
                continue
            width = math.prod(self.header.shapes[keys["down"]][1:])
            if width != sum(widths) or not has_unet:
                titles = {sum(other.widths): other.title for other in FAMILIES.values()}
                model = f"{family.title} (text width {sum(widths)})" if has_unet else family.title
                raise StratypeError(
                    f"{self.path} is a LoRA for {titles.get(width, 'another model')} (text width {width}), "
                    f"and the model is {model}."
                )

    def match_layers(self, parts: Mapping[str, Module]) -> list[tuple[Target, Keys]]:
        """Pair each of its layers with the model's, or refuse. It reads only shapes, so empty models will do."""
        targets = Targets(parts)
        matched: dict[Target, Keys] = {}
        missing = []
        for address, keys in self.layers.items():
            candidates = targets.find(address)
            if candidates:
                target = self._target_that_fits(candidates, keys)
                if target in matched:
                    raise _duplicate_error(self.path, _main_key(matched[target]), _main_key(keys))
                matched[target] = keys
            elif address.path != "text_projection":  # Only SDXL's second encoder uses its projection.
                missing.append(_main_key(keys))
        if missing or not matched:
            lacking = f" The model has no layer for {name_some(missing)}." if missing else ""
            raise self._misfit_error(f"{len(matched)} of its {len(self.layers)} layers match.{lacking}")
        self._refuse_unknown_changes(targets)
        return list(matched.items())

    @torch.no_grad()
    def merge_into(self, parts: Mapping[str, Module]) -> None:
        """Change the weights of `parts`, which are the denoiser and the text encoders by name, a layer at a time."""
        used: set[str] = set()
        with safe_open(self.path, "pt") as file:
            for target, keys in self.match_layers(parts):
                device = target.weights[0].device
                tensors = {role: file.get_tensor(key).float().to(device) for role, key in keys.items()}
                self._merge_layer(target, tensors)
                used.update(keys.values())
        self._report_unused(used)

    def _merge_layer(self, target: Target, tensors: Mapping[Role, Tensor]) -> None:
        """`W + weight * alpha / rank * up @ down` (Hu et al. 2021), summed in fp32 and rounded once."""
        merged = torch.cat(target.weights).float()
        if "down" in tensors:
            rank = len(tensors["down"])
            scale = tensors["alpha"].item() / rank if "alpha" in tensors else self.config.scale(target, rank)
            product = tensors["up"].flatten(1) @ tensors["down"].flatten(1)
            merged = merged + self.weight * scale * product.reshape(merged.shape)
            if "up_bias" in tensors:
                self._add_to_bias(self.weight * scale * tensors["up_bias"], target)
        if "difference" in tensors:
            merged = merged + self.weight * tensors["difference"].reshape(merged.shape)
        if "bias_difference" in tensors:
            self._add_to_bias(self.weight * tensors["bias_difference"], target)
        if "magnitude" in tensors:  # DoRA (Liu et al. 2024) learns the length of each row apart from its direction.
            rows = merged.flatten(1)
            rows = rows * tensors["magnitude"].reshape(-1, 1) / rows.norm(dim=1, keepdim=True)
            merged = rows.reshape(merged.shape)
        self._assign(target.weights, merged, target)

    def _add_to_bias(self, change: Tensor, target: Target) -> None:
        self._assign(target.biases, torch.cat(target.biases) + change, target)

    def _assign(self, parameters: list[Tensor], values: Tensor, target: Target) -> None:
        pieces = values.split([len(parameter) for parameter in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.copy_(piece)
        if not all(parameter.isfinite().all() for parameter in parameters):
            raise StratypeError(
                f"With the LoRA {self.path}, the {target.part}'s {target.name} holds NaN or infinite values. "
                "Its training may have diverged, or its weight is too high for this precision."
            )

    def _target_that_fits(self, candidates: list[Target], keys: Keys) -> Target:
        """The layer whose shape the tensors have, which also tells SDXL's two text encoders apart."""
        shapes = {role: self.header.shapes[key] for role, key in keys.items()}
        for target in candidates:
            if _fits(target, shapes):
                return target
        found = " and ".join(str(list(shape)) for role, shape in shapes.items() if role != "alpha")
        expected = list(candidates[0].weight_shape)
        key = name_some([_main_key(keys)])
        raise self._misfit_error(f"at {key} it holds {found}, and the layer's shape is {expected}.")

    def _refuse_unknown_changes(self, targets: Targets) -> None:
        """A tensor that we cannot read would have changed the picture if its key begins with a layer of the model."""
        for key in self.header.shapes:
            if split_key(key) or ".base_layer." in key:  # PEFT's copy of the model's own weight.
                continue
            layer = key
            for _ in range(3):
                layer = layer.rpartition(".")[0]
                if targets.find(address_of(layer)):
                    raise StratypeError(
                        f"The LoRA {self.path} would be applied only in part: "
                        f"{name_some([key])} changes a layer in a way that Stratype does not merge."
                    )

    def _report_unused(self, used: set[str]) -> None:
        unused = [key for key in self.header.shapes if key not in used and not key.startswith(BUNDLE_PREFIX)]
        if unused:
            logger.warning("The model has no use for part of the LoRA %s: %s.", self.path, name_some(unused))
        bundled = bundled_names(self.header.shapes)
        if bundled:
            logger.info("The LoRA %s bundles %s.", self.path, ", ".join(f"<{name}>" for name in bundled))
        has_alphas = self.config.values or any("alpha" in keys for keys in self.layers.values())
        if is_from_peft(self.header) and not has_alphas:
            logger.warning(
                "The LoRA %s has no %s beside it, so its alpha is taken to equal its rank.", self.path, CONFIG_FILE
            )

    def _misfit_error(self, reason: str) -> StratypeError:
        return StratypeError(f"The LoRA {self.path} does not fit this model: {reason}")


def bundled_concepts(loading: LoadConfig) -> list[Concept]:
    """The embeddings that travel inside the LoRAs. Any that cannot be used is named, and left out."""
    concepts: dict[str, Concept] = {}
    for text in loading.loras:
        lora = Lora.open(text)
        for name in bundled_names(lora.header.shapes):
            try:
                concept = from_stored(read_bundled(lora.path, name))
            except StratypeError as error:
                logger.warning("The embedding <%s> in %s is left unused. %s", name, lora.path, error)
                continue
            earlier = concepts.setdefault(name, concept)
            if earlier.digest != concept.digest:
                logger.warning(
                    "The embedding <%s> in %s is left unused: an earlier LoRA has that name.", name, lora.path
                )
    return list(concepts.values())


def _group_by_layer(path: Path, header: Header) -> dict[Address, Keys]:
    layers: dict[Address, Keys] = {}
    for key in header.shapes:
        split = split_key(key)
        if split is None or key.startswith(BUNDLE_PREFIX):
            continue
        layer, role = split
        keys = layers.setdefault(address_of(layer), {})
        if role in keys:
            raise _duplicate_error(path, keys[role], key)
        keys[role] = key
    for keys in layers.values():
        needs_matrices = keys.keys() & {"down", "up", "up_bias", "magnitude"}
        if needs_matrices and not keys.keys() >= {"down", "up"}:
            raise StratypeError(
                f"The LoRA {path} is incomplete: {name_some([_main_key(keys)])} lacks its other matrix."
            )
    return {address: keys for address, keys in layers.items() if keys.keys() != {"alpha"}}


def _fits(target: Target, shapes: Mapping[Role, tuple[int, ...]]) -> bool:
    """Only sizes are compared, since tools write a 1 x 1 convolution with and without its two last axes."""
    rows = target.weight_shape[0]
    weight_size = math.prod(target.weight_shape)
    bias_size = rows if target.biases else 0
    rank = shapes["down"][0] if shapes.get("down") else 0
    sizes: dict[Role, int] = {
        "down": rank * weight_size // rows,
        "up": rows * rank,
        "alpha": 1,
        "up_bias": bias_size,
        "magnitude": rows,
        "difference": weight_size,
        "bias_difference": bias_size,
    }
    if "down" in shapes and (len(shapes["down"]) < 2 or shapes["up"][:2] != (rows, rank)):
        return False
    return all(0 < math.prod(shape) == sizes[role] for role, shape in shapes.items())


def _main_key(keys: Keys) -> str:
    """A key by which to name the layer in a message."""
    return keys.get("down") or next(iter(keys.values()))


def _duplicate_error(path: Path, first: str, second: str) -> StratypeError:
    return StratypeError(
        f"The LoRA {path} holds two adapters for one layer: {name_some([first, second])}. Save each in its own file."
    )
