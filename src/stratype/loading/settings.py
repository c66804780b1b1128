"""Which model to load, and how. Imports no torch, so that `--help` answers at once."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

from stratype.errors import StratypeError, option
from stratype.settings import Settings, setting

DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"
MINI = "mini"
MAX_LORA_WEIGHT = 100
PICKLE_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin", ".pkl")

_WEIGHTS_SUFFIX = "|".join(map(re.escape, (".safetensors", *PICKLE_SUFFIXES)))
_FILE_AND_WEIGHT = re.compile(rf"(.+(?:{_WEIGHTS_SUFFIX})):([^/\\:]*(?::[^/\\:]*){{0,2}})", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)")


def _path_as_text(value: object) -> object:
    """A `Path` is made absolute, so that it is never taken for a Hub name or for `mini`."""
    if isinstance(value, os.PathLike):
        return str(Path(os.path.expanduser(value)).absolute())  # noqa: PTH111 - pathlib raises on an unknown ~user.
    return value


def _torch_name(value: object) -> object:
    """The name of a `torch.device` or a `torch.dtype`. A caller who has one has imported torch already."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.device | torch.dtype):
        return str(value).removeprefix("torch.")
    return value


def _loras_as_text(value: object) -> tuple[str, ...]:
    """`FILE[:WEIGHT]` for each LoRA, from one LoRA, a list of them, or a dict of weights by file."""
    if value is None:
        return ()
    if isinstance(value, Mapping):
        value = list(value.items())
    if not isinstance(value, list | tuple) or _is_file_and_weight(value):
        return (_lora_as_text(value),)
    return tuple(_lora_as_text(lora) for lora in value)


def _lora_as_text(lora: Any) -> str:
    if isinstance(lora, str | os.PathLike):
        return os.fsdecode(lora)
    if not _is_file_and_weight(lora):
        raise StratypeError(
            f"Each of {option('loras')} is a file, or a pair such as ('ink.safetensors', 0.8), not {lora!r:.100}."
        )
    file = os.fsdecode(lora[0])
    if not file.lower().endswith((".safetensors", *PICKLE_SUFFIXES)):
        raise StratypeError(f"The LoRA {file} is not a .safetensors file.")
    weight = Decimal(repr(float(lora[1])))
    return f"{file}:{weight:f}"  # All of its digits, with no exponent.


def _is_file_and_weight(value: object) -> bool:
    if not isinstance(value, list | tuple) or len(value) != 2:
        return False
    file, weight = value
    return isinstance(file, str | os.PathLike) and isinstance(weight, Real) and not isinstance(weight, bool)


@dataclass(frozen=True, kw_only=True)
class LoadConfig(Settings):
    model: str = setting(
        DEFAULT_MODEL,
        "A Hub name, a diffusers folder, a .safetensors checkpoint, or mini, the built-in miniature.",
        respell=_path_as_text,
    )
    device: str | None = setting(
        None, "Such as cuda, cuda:1, mps or cpu. The default is the best available.", respell=_torch_name
    )
    dtype: Literal["float32", "float16", "bfloat16"] | None = setting(
        None,
        "The precision of the weights. The default is float16 on a GPU, or bfloat16 for Flux. "
        "On a CPU it is float32, or bfloat16 for a full-size model where that is native.",
        respell=_torch_name,
    )
    compile: bool = setting(False, "Compile the transformer blocks, which costs a minute or two at the start.")
    offload: bool = setting(False, "Move each part of the model to the GPU only while it draws, to save its memory.")
    loras: tuple[str, ...] = setting(
        (), "A LoRA to apply, as FILE or FILE:WEIGHT. Repeat for several.", flag="--lora", respell=_loras_as_text
    )
    vae: str | None = setting(
        None, "A VAE to use instead of the model's: a Hub name, a folder or a .safetensors file.", respell=_path_as_text
    )
    config: str | None = setting(
        None,
        "For a single-file checkpoint, a diffusers folder or Hub name to take the configs, the tokenizers and "
        "Flux's missing parts from.",
        respell=_path_as_text,
    )
    prediction: Literal["epsilon", "v_prediction"] | None = setting(
        None, "What the U-Net predicts, for a model that does not say or says wrongly."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for lora in self.loras:
            split_weight(lora)

    @classmethod
    def from_keywords(cls, **values: Any) -> Self:
        """Also takes `lora`, as the command's option is named. Those come after any in `loras`."""
        if "lora" in values:
            values["loras"] = _loras_as_text(values.get("loras")) + _loras_as_text(values.pop("lora"))
        return super().from_keywords(**values)


def split_weight(lora: str) -> tuple[str, float]:
    """The two halves of `FILE[:WEIGHT]`. Any other colon, such as a Windows drive's, is part of the name."""
    match = _FILE_AND_WEIGHT.fullmatch(lora)
    if not match:
        return lora, 1.0
    file, weight = match.groups()
    if ":" in weight:
        raise StratypeError(
            f"The LoRA {file} is given {weight}, which in A1111 are separate weights for the text encoder and the "
            "U-Net. Stratype applies one weight to both, so give one."
        )
    if not _NUMBER.fullmatch(weight) or abs(float(weight)) > MAX_LORA_WEIGHT:
        raise StratypeError(
            f"A LoRA's weight is a number from -{MAX_LORA_WEIGHT} to {MAX_LORA_WEIGHT}, such as 0.8, not {weight!r}."
        )
    return file, float(weight)
