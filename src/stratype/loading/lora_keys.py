"""Works out which layer of a model each tensor of a LoRA belongs to, in every tool's spelling.

kohya writes the dots of a layer's path as underscores, which cannot be undone. So all paths are compared in that form.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from torch import Tensor
from torch.nn import Module

from stratype.loading.flux_names import Rows, original_layers, xlabs_layers

Role = Literal["down", "up", "alpha", "up_bias", "magnitude", "difference", "bias_difference"]

_ADAPTER = r"(?:\.[^.]+)?"  # PEFT may put the adapter's name, such as `default`, into a key.
_MATRIX = r"(?:[._]lora[._]|\.lora_linear_layer\.|(?<=_lora[12])\.)"  # The last is XLabs'.
_SUFFIXES: dict[Role, re.Pattern[str]] = {
    "down": re.compile(rf"(?:\.lora_A|{_MATRIX}down){_ADAPTER}\.weight$"),
    "up": re.compile(rf"(?:\.lora_B|{_MATRIX}up){_ADAPTER}\.weight$"),
    "alpha": re.compile(rf"(?:{_MATRIX}down\.weight|[._]lora)?\.alpha$"),
    "up_bias": re.compile(rf"\.lora_B{_ADAPTER}\.bias$"),
    "magnitude": re.compile(rf"\.lora_magnitude_vector{_ADAPTER}(?:\.weight)?$"),
    "difference": re.compile(r"\.(?:diff|w_norm)$"),
    "bias_difference": re.compile(r"\.(?:diff_b|b_norm)$"),
}

_PARTS = {
    "unet": re.compile(r"(lora_unet|unet|(model_)?diffusion_model|(lora_)?transformer(?!_blocks))_"),
    "text_encoder_2": re.compile(r"(lora_te[23]|text_encoder_2|(text_encoders_)?(clip_g|t5xxl)_transformer)_"),
    "text_encoder": re.compile(r"(lora_te1?|text_encoder(_1)?|(text_encoders_)?(clip_[lh]|qwen3_\db)_transformer)_"),
}
# PEFT and LyCORIS put one prefix before the layers of whichever model they wrapped, so their keys name no part.
_WRAPPERS = re.compile(r"base_model_model_|^lycoris_|_orig_mod_|^module_|text_model_|processor_")
_EARLY_TEXT_NAMES = re.compile(r"self_attn_to_(q|k|v|out)(_0)?$")

_ORIGINAL_NAMES = {
    "conv_in": "input_blocks.0.0",
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
}
_ORIGINAL_RESNET_NAMES = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}


class Address(NamedTuple):
    part: str | None
    """`unet` for any denoiser, `text_encoder` or `text_encoder_2`, or `None` where the key does not say."""
    path: str
    """The layer's path in that part, with underscores for dots."""


def split_key(key: str) -> tuple[str, Role] | None:
    """The layer that a key names and the tensor's role in it, or `None` if it is no key of a LoRA."""
    for role, pattern in _SUFFIXES.items():
        suffix = pattern.search(key)
        if suffix:
            return key[: suffix.start()], role
    return None


def address_of(layer: str) -> Address:
    """The same for all spellings of a layer, except that a denoiser's layers have an original name too."""
    path = _WRAPPERS.sub("", layer.replace(".", "_"))
    path = _EARLY_TEXT_NAMES.sub(r"self_attn_\1_proj", path)
    if path.endswith("_to_out"):
        path += "_0"
    for part, pattern in _PARTS.items():
        prefix = pattern.match(path)
        if prefix:
            return Address(part, path[prefix.end() :].removeprefix(f"{part}_"))
    return Address(None, path)


@dataclass(frozen=True, eq=False)
class Target:
    """A layer as a LoRA sees it. That is one of the model's, or for Flux perhaps several, one after another."""

    part: str
    name: str
    weights: list[Tensor]
    """Views of the model's parameters."""
    biases: list[Tensor]

    @classmethod
    def of(cls, part: str, name: str, model: Module, pieces: Sequence[Rows]) -> Self:
        weights = []
        biases = []
        for piece in pieces:
            module: Any = model.get_submodule(piece.name)
            weights.append(module.weight.detach()[piece.rows])
            if getattr(module, "bias", None) is not None:
                biases.append(module.bias.detach()[piece.rows])
        return cls(part, name, weights, biases)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (sum(map(len, self.weights)), *self.weights[0].shape[1:])


class Targets:
    """Every layer of a model that has a weight, under each name that a LoRA may give it."""

    def __init__(self, parts: Mapping[str, Module]) -> None:
        self._by_path: dict[str, list[Target]] = {}
        for part, model in parts.items():
            original_blocks = _original_blocks(model) if part == "unet" else None
            for name, module in model.named_modules():
                if getattr(module, "weight", None) is None:
                    continue
                target = Target.of(part, name, model, [Rows(name)])
                spellings = {name}
                if original_blocks:
                    spellings.add(_original_name(name, original_blocks))
                for spelling in spellings:
                    self._add(spelling, target)
            if part == "transformer":
                for name, pieces in (original_layers(model) | xlabs_layers(model)).items():
                    self._add(name, Target.of(part, name, model, pieces))

    def find(self, address: Address) -> list[Target]:
        """At most one layer, unless the address does not say which of SDXL's text encoders it means."""
        found = []
        for target in self._by_path.get(address.path, ()):
            part = "unet" if target.part == "transformer" else target.part
            if address.part in (None, part):
                found.append(target)
        return found

    def _add(self, spelling: str, target: Target) -> None:
        self._by_path.setdefault(address_of(spelling).path, []).append(target)


def _original_name(name: str, original_blocks: Mapping[str, str]) -> str:
    """What Stability AI's code, and so ComfyUI and kohya's SDXL scripts, call a layer of diffusers' U-Net."""
    block = re.match(r".*?\.(resnets|attentions|downsamplers|upsamplers)\.\d+", name)
    if block is None:
        return _ORIGINAL_NAMES.get(name, name)
    inner = name[block.end() + 1 :]
    if block[1] == "resnets":
        inner = _ORIGINAL_RESNET_NAMES.get(inner, inner)
    elif block[1] == "downsamplers":
        inner = "op"
    return f"{original_blocks.get(block[0], block[0])}.{inner}"


def _original_blocks(unet: Any) -> dict[str, str]:
    """The original code numbers the blocks straight through, where diffusers numbers them within each level."""
    blocks = {
        "mid_block.resnets.0": "middle_block.0",
        "mid_block.attentions.0": "middle_block.1",
        "mid_block.resnets.1": "middle_block.2",
    }
    number = 1  # The first input block is `conv_in`.
    for level, block in enumerate(unet.down_blocks):
        for index in range(len(block.resnets)):
            blocks[f"down_blocks.{level}.resnets.{index}"] = f"input_blocks.{number}.0"
            blocks[f"down_blocks.{level}.attentions.{index}"] = f"input_blocks.{number}.1"
            number += 1
        blocks[f"down_blocks.{level}.downsamplers.0"] = f"input_blocks.{number}.0"
        number += 1
    number = 0
    for level, block in enumerate(unet.up_blocks):
        for index in range(len(block.resnets)):
            blocks[f"up_blocks.{level}.resnets.{index}"] = f"output_blocks.{number}.0"
            blocks[f"up_blocks.{level}.attentions.{index}"] = f"output_blocks.{number}.1"
            number += 1
        position = 2 if hasattr(block, "attentions") else 1
        blocks[f"up_blocks.{level}.upsamplers.0"] = f"output_blocks.{number - 1}.{position}"
    return blocks
