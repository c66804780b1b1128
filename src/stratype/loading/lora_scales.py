"""Reads the alphas that PEFT and diffusers keep in a config, where kohya keeps them as tensors."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from stratype.errors import StratypeError
from stratype.headers import Header
from stratype.loading.lora_keys import Target

CONFIG_FILE = "adapter_config.json"

_WEIGHTS_FILE = "adapter_model.safetensors"
_METADATA_KEY = "lora_adapter_metadata"


@dataclass(frozen=True)
class AdapterConfig:
    path: Path
    """The LoRA's file."""
    values: Mapping[str, Any]
    """The fields of PEFT's `LoraConfig`. diffusers puts the part before each, as in `unet.lora_alpha`."""

    @classmethod
    def read(cls, path: Path, header: Header) -> Self:
        """From the file's metadata, or else from PEFT's config beside it. It is empty if there is neither."""
        config_file = path.with_name(CONFIG_FILE)
        could_be_its_config = is_from_peft(header) and not path.with_name(_WEIGHTS_FILE).exists()
        try:
            if _METADATA_KEY in header.metadata:
                values = json.loads(header.metadata[_METADATA_KEY])
            elif config_file.is_file() and (path.name == _WEIGHTS_FILE or could_be_its_config):
                values = json.loads(config_file.read_bytes())
            elif "lora_alpha" in header.metadata:
                values = {"lora_alpha": float(header.metadata["lora_alpha"])}
            else:
                values = {}
        except (OSError, ValueError, RecursionError) as error:
            raise StratypeError(f"Cannot read the adapter config of the LoRA {path}: {error}.") from error
        if not isinstance(values, dict):
            raise StratypeError(f"Cannot read the adapter config of the LoRA {path}: it is not a JSON object.")
        return cls(path, values)

    def scale(self, target: Target, rank: int) -> float:
        """The factor on `up @ down`: alpha / rank, or alpha / sqrt(rank) for a rank-stabilised LoRA."""
        alpha = self._alpha(target)
        if alpha is None:
            return 1.0
        if not isinstance(alpha, int | float):
            raise StratypeError(f"The adapter config of the LoRA {self.path} gives an alpha that is not a number.")
        return alpha / (math.sqrt(rank) if self._get(target.part, "use_rslora") else rank)

    def _alpha(self, target: Target) -> object:
        patterns = self._get(target.part, "alpha_pattern") or {}
        if not isinstance(patterns, dict):
            raise StratypeError(f"The alpha_pattern of the LoRA {self.path} is not a JSON object.")
        name = target.name.removeprefix("text_model.")
        for pattern, alpha in patterns.items():
            if fnmatchcase(f".{name}", self._as_wildcard(pattern)):
                return alpha
        return self._get(target.part, "lora_alpha")

    def _as_wildcard(self, pattern: str) -> str:
        """PEFT matches a regular expression to the end of a layer's name. One from a file could run for ever."""
        start = "." if pattern.startswith("^") else "*."
        wildcard = pattern.strip("^$").replace(".*", "*").replace("\\.", ".").removeprefix("text_model.")
        if not re.fullmatch(r"[\w.*]+", wildcard):
            raise StratypeError(
                f"The LoRA {self.path} sets an alpha by the regular expression {pattern[:100]!r}. "
                "Stratype reads only layer names and .* in an alpha_pattern."
            )
        return start + wildcard

    def _get(self, part: str, field: str) -> Any:
        return self.values.get(f"{part}.{field}", self.values.get(field))


def is_from_peft(header: Header) -> bool:
    """Whether PEFT itself wrote the file, which leaves alpha out of it."""
    return any(key.startswith("base_model.model.") for key in header.shapes)
