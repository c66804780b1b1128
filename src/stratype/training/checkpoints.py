"""The file that lets an interrupted run go on to the very vectors that it would have reached."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import safetensors.torch

from stratype.errors import StratypeError
from stratype.signals import uninterrupted
from stratype.storage import write_file
from stratype.training.identity import Run
from stratype.training.trainer import State

_FORMAT = "stratype.checkpoint"
_VERSION = "2"
_WEIGHTS = "weights."


@dataclass(frozen=True)
class Checkpoint:
    run: Run
    state: State
    goal: int
    """The most steps that the run has been asked for. Short of these, it is unfinished."""
    snapshots: tuple[str, ...] = ()
    """The digests of the concepts that were saved from this run, which it may replace as it goes on."""

    @property
    def steps(self) -> int:
        return int(self.state["steps"])

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            tensors = safetensors.torch.load(path.read_bytes())
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
        except safetensors.SafetensorError as error:
            raise StratypeError(f"The checkpoint {path} is damaged: {error}.") from error
        if metadata.get(_FORMAT) not in ("1", _VERSION):
            raise StratypeError(f"{path} is not a checkpoint that this version of Stratype reads.")

        state = {key: tensor for key, tensor in tensors.items() if not key.startswith(_WEIGHTS)}
        weights = {key.removeprefix(_WEIGHTS): tensor for key, tensor in tensors.items() if key not in state}
        try:
            record = json.loads(metadata["run"])
            steps = int(state["steps"])
            if metadata[_FORMAT] == "1":
                record = _upgrade_version_1(record, steps)
            run = Run(dict(record["facts"]), dict(record["labels"]), weights, record["precision"])
            return cls(run, state, int(record["goal"]), tuple(record["snapshots"]))
        except (KeyError, TypeError, ValueError) as error:
            raise StratypeError(f"The checkpoint {path} is damaged: its record of the run cannot be read.") from error

    def write(self, path: Path) -> None:
        with uninterrupted():
            record = {
                "facts": self.run.facts,
                "labels": self.run.labels,
                "precision": self.run.precision,
                "goal": self.goal,
                "snapshots": self.snapshots,
            }
            weights = {_WEIGHTS + part: samples for part, samples in self.run.weights.items()}
            metadata = {_FORMAT: _VERSION, "run": json.dumps(record)}
            write_file(path, safetensors.torch.save({**self.state, **weights}, metadata), overwrite=True)

    def with_snapshot(self, digest: str) -> Self:
        return replace(self, snapshots=(*self.snapshots, digest))


def read_to_resume(path: Path, run: Run) -> Checkpoint:
    """The checkpoint at `path`, unless it differs from `run` in anything that both know."""
    checkpoint = Checkpoint.read(path)
    differences = run.differences_from(checkpoint.run)
    if differences:
        raise StratypeError(
            f"{path} belongs to another run: {'; '.join(differences)}. "
            "Resume as it was started, or keep the new run in another file."
        )
    return checkpoint


def unchecked(checkpoint: Checkpoint, run: Run) -> list[str]:
    """What `run` depends on and could not be compared, which happens with version 1 or after a change of Python."""
    earlier = checkpoint.run
    names = []
    if not earlier.weights:
        if "model" not in earlier.facts or "model" not in run.facts:
            names.append("the model's weights")
        names += ["LoRA weights", "the prediction type", "the noise schedule"]
    if "list of losses" not in earlier.facts:
        names.append("added losses")
    elif any(key.startswith("hash of the losses") and key not in earlier.facts for key in run.facts):
        names.append("the code of the added losses")
    return names


def _upgrade_version_1(record: dict[str, Any], steps: int) -> dict[str, Any]:
    """Its `model` is an architecture, such as `SD 1 (768,)`, from Python, or hashes joined by `+` from the command."""
    facts = dict(record)
    model = str(facts.pop("model"))
    if model.endswith(")"):
        facts["architecture"] = model
    else:
        model_hash, *addons = model.split("+")
        facts |= {"model": model_hash, "set of VAE and LoRA files": sorted(addons), "list of losses": []}
    # It does not say how many steps were wanted, only that the run had not ended.
    return {"facts": facts, "labels": {}, "precision": None, "goal": steps + 1, "snapshots": []}
