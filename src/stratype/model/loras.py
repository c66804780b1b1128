"""Merges LoRA files, in kohya's or diffusers' layout, into a freshly loaded pipeline."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor

from stratype.concepts.bundles import bundled_names, read_bundled
from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.model.families import FAMILIES, Family
from stratype.model.model import Pipeline
from stratype.model.settings import Loading, split_weight
from stratype.model.sources import locate_file
from stratype.model.weights import Header

logger = logging.getLogger(__name__)

_DOWN = r"(lora_A|[._]down)\.weight$"
_UNSUPPORTED = {
    r"dora_scale": "a DoRA in kohya's layout, which diffusers applies only in part",
    r"\.(hada|lokr)_|\.lora_mid\.": "a LyCORIS adapter (LoHa, LoKr or Tucker)",
    r"^(lora_)?transformer[._]|(double|single|joint)_blocks": "a LoRA for Flux, SD 3 or another transformer",
}


@dataclass(frozen=True)
class Lora:
    path: Path
    weight: float
    header: Header

    @classmethod
    def open(cls, text: str) -> Self:
        """Check `FILE[:WEIGHT]` from the file's header alone."""
        name, weight = split_weight(text)
        header = Header.read(path := locate_file(name, "LoRA"))
        if what := header.recognise(_UNSUPPORTED):
            raise StratypeError(f"{path} is {what}. Stratype merges plain LoRAs for SD 1, SD 2 and SDXL.")
        if not header.find(_DOWN):
            raise StratypeError(f"{path} is not a LoRA: it holds no low-rank matrices.")
        return cls(path, weight, header)

    def check(self, family: Family, widths: tuple[int, ...]) -> None:
        """Refuse a LoRA for another family, which shows in the width of the text that it reads."""
        shape = self.header.find(rf"attn2.*to_k.*{_DOWN}")
        if shape and shape[-1] != sum(widths):
            title = next(
                (other.title for other in FAMILIES.values() if sum(other.widths) == shape[-1]), "another model"
            )
            raise StratypeError(
                f"{self.path} is a LoRA for {title} (text width {shape[-1]}), "
                f"and the model is {family.title} (text width {sum(widths)})."
            )

    def merge_into(self, pipe: Pipeline) -> None:
        """Merged, it costs nothing at each step. diffusers skips layers that it cannot place, so we count them."""
        try:
            self._attach(pipe)
        except (ValueError, RuntimeError, KeyError, IndexError) as error:
            raise StratypeError(f"The LoRA {self.path} does not fit this model: {str(error)[:200].strip()}") from error
        models = [part for part in pipe.components.values() if isinstance(part, torch.nn.Module)]
        placed = sum(hasattr(layer, "lora_A") for model in models for layer in model.modules())
        held = sum(bool(re.search(_DOWN, key)) for key in self.header.shapes)
        if placed != held:
            raise StratypeError(f"The LoRA {self.path} does not fit this model: {placed} of its {held} layers match.")
        pipe.fuse_lora(lora_scale=self.weight)
        pipe.unload_lora_weights()

    def _attach(self, pipe: Pipeline) -> None:
        tensors, _ = pipe.lora_state_dict(_fold_alphas(load_file(self.path)), unet_config=pipe.unet.config)
        metadata = json.loads(self.header.metadata.get("lora_adapter_metadata", "null"))
        pipe.load_lora_into_unet(tensors, None, pipe.unet, metadata=metadata)
        for part in ("text_encoder", "text_encoder_2"):
            if part in pipe.components:
                pipe.load_lora_into_text_encoder(tensors, None, pipe.components[part], prefix=part, metadata=metadata)


def bundled_concepts(loading: Loading) -> list[Concept]:
    """The embeddings that travel inside the LoRAs. Any that cannot be used is named, and left out."""
    concepts: dict[str, Concept] = {}
    for text in loading.loras:
        lora = Lora.open(text)
        for name in bundled_names(lora.header.shapes):
            try:
                concept = read_bundled(lora.path, name)
            except StratypeError as error:
                logger.warning("The embedding <%s> in %s is left unused. %s", name, lora.path, error)
                continue
            if concepts.setdefault(name, concept).digest != concept.digest:
                logger.warning(
                    "The embedding <%s> in %s is left unused: an earlier LoRA has that name.", name, lora.path
                )
    return list(concepts.values())


def _fold_alphas(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Scale each layer by its own alpha / rank here: diffusers gives all attention layers the commonest alpha."""
    folded = {key: tensor.float() for key, tensor in tensors.items() if not key.endswith(".alpha")}
    for key, up in folded.items():
        if (layer := re.fullmatch(r"(.*)\.lora_(up|B)\.weight", key)) and f"{layer[1]}.alpha" in tensors:
            folded[key] = up * (tensors[f"{layer[1]}.alpha"].item() / up.shape[1])
    return folded
