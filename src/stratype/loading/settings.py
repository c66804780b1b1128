"""Which model to load, and how. Imports no torch, so that `--help` answers at once."""

import re
from dataclasses import dataclass
from typing import Literal

from stratype.errors import StratypeError
from stratype.settings import Settings, setting

DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"
MINI = "mini"
MAX_LORA_WEIGHT = 100


@dataclass(frozen=True, kw_only=True)
class LoadConfig(Settings):
    model: str = setting(
        DEFAULT_MODEL, "A Hub name, a diffusers folder, a .safetensors checkpoint, or mini, the built-in miniature."
    )
    device: str | None = setting(None, "Such as cuda, cuda:1, mps or cpu. The default is the best at hand.")
    dtype: Literal["float32", "float16", "bfloat16"] | None = setting(
        None, "The precision of the weights. The default is float16 on a GPU and float32 on a CPU."
    )
    compile: bool = setting(False, "Compile the U-Net's transformer blocks, which costs a minute or two at the start.")
    offload: bool = setting(False, "Move each part of the model to the GPU only while it draws, to save its memory.")
    loras: tuple[str, ...] = setting((), "A LoRA to apply, as FILE or FILE:WEIGHT. Repeat for several.", flag="--lora")
    vae: str | None = setting(None, "A VAE to use instead of the model's: a Hub name, a folder or a .safetensors file.")
    config: str | None = setting(
        None, "For a single-file checkpoint, a diffusers folder or Hub name to take the configs and tokenizers from."
    )
    prediction: Literal["epsilon", "v_prediction"] | None = setting(
        None, "What the U-Net predicts, for a model that does not say or says wrongly."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.loras, str):
            raise StratypeError(f"Give the LoRAs as a list, such as [{self.loras!r}].")
        for lora in self.loras:
            split_weight(lora)


def split_weight(lora: str) -> tuple[str, float]:
    """The two halves of `FILE[:WEIGHT]`. Any other colon, such as a Windows drive's, is part of the name."""
    if not (match := re.fullmatch(r"(.+\.safetensors):([^/\\:]*)", str(lora), re.IGNORECASE | re.DOTALL)):
        return str(lora), 1.0
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)", match[2]) or abs(float(match[2])) > MAX_LORA_WEIGHT:
        raise StratypeError(
            f"A LoRA's weight is a number from -{MAX_LORA_WEIGHT} to {MAX_LORA_WEIGHT}, such as 0.8, not {match[2]!r}."
        )
    return match[1], float(match[2])
