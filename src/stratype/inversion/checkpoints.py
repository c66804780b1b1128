"""The file that lets an interrupted run go on to the very vectors that it would have reached."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch

from stratype.errors import StratypeError
from stratype.inversion.trainer import State
from stratype.storage import write_file

_VERSION = "1"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    run: Mapping[str, Any]
    """What a run must share with this one to continue it, as JSON values."""

    def save(self, state: State) -> None:
        metadata = {"stratype.checkpoint": _VERSION, "run": json.dumps(self.run)}
        write_file(self.path, safetensors.torch.save(dict(state), metadata), overwrite=True)

    def load(self) -> State:
        try:
            metadata = safetensors.safe_open(self.path, "pt").metadata() or {}
            state = safetensors.torch.load(self.path.read_bytes())
        except safetensors.SafetensorError as error:
            raise StratypeError(f"The checkpoint {self.path} is damaged: {error}.") from error
        if metadata.get("stratype.checkpoint") != _VERSION:
            raise StratypeError(f"{self.path} is not a checkpoint that this version of Stratype reads.")
        saved = json.loads(metadata["run"])
        if changed := [key for key, value in self.run.items() if saved.get(key) != value]:
            differences = "; ".join(f"its {key.replace('_', ' ')} was {saved.get(key)}" for key in changed)
            raise StratypeError(f"{self.path} belongs to another run: {differences}. Resume with the same settings.")
        return state
