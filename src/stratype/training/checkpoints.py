"""The file that lets an interrupted run go on to the very vectors that it would have reached.

Imports torch only to read or write one, so that a run can be refused at once.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stratype.errors import StratypeError, option
from stratype.signals import uninterrupted
from stratype.storage import write_file
from stratype.training.identity import RunIdentity
from stratype.training.stopping import ProbeLosses

if TYPE_CHECKING:
    from stratype.core.trainable import State

_FORMAT = "stratype.checkpoint"
_VERSION = "2"
_WEIGHTS = "weights."


@dataclass(frozen=True)
class TrainingCheckpoint:
    identity: RunIdentity
    state: State
    goal: int
    """The most steps that the run has been asked for. Short of these, it is unfinished."""
    snapshots: tuple[str, ...] = ()
    """The digests of the concepts that were saved from this run, which it may replace as it goes on."""
    probe_losses: ProbeLosses = field(default_factory=dict)
    """What decides when the run stops by itself. The files of earlier releases have none."""

    @property
    def steps(self) -> int:
        return int(self.state["steps"])

    @classmethod
    def read(cls, path: Path) -> Self:
        import safetensors.torch

        try:
            tensors = safetensors.torch.load(path.read_bytes())
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
        except OSError as error:
            raise StratypeError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
        except safetensors.SafetensorError as error:
            raise StratypeError(f"The checkpoint {path} is damaged: {error}.") from error
        if metadata.get(_FORMAT) not in ("1", _VERSION):
            raise StratypeError(f"{path} is not a checkpoint that this version of Stratype reads.")

        state = {}
        weights = {}
        for key, tensor in tensors.items():
            if key.startswith(_WEIGHTS):
                weights[key.removeprefix(_WEIGHTS)] = tensor
            else:
                state[key] = tensor
        try:
            record = json.loads(metadata["run"])
            steps = int(state["steps"])
            if metadata[_FORMAT] == "1":
                record = _upgrade_version_1(record, steps)
            identity = RunIdentity(dict(record["facts"]), dict(record["labels"]), weights, record["precision"])
            probe_losses = {int(step): float(loss) for step, loss in record.get("probe_losses", ())}
            return cls(identity, state, int(record["goal"]), tuple(record["snapshots"]), probe_losses)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise StratypeError(f"The checkpoint {path} is damaged: its record of the run cannot be read.") from error

    def write(self, path: Path) -> None:
        import safetensors.torch

        with uninterrupted():
            record = {
                "facts": self.identity.facts,
                "labels": self.identity.labels,
                "precision": self.identity.precision,
                "goal": self.goal,
                "snapshots": self.snapshots,
                "probe_losses": list(self.probe_losses.items()),
            }
            weights = {_WEIGHTS + part: samples for part, samples in self.identity.weights.items()}
            metadata = {_FORMAT: _VERSION, "run": json.dumps(record)}
            write_file(path, safetensors.torch.save({**self.state, **weights}, metadata), overwrite=True)

    def with_snapshot(self, digest: str) -> Self:
        return replace(self, snapshots=(*self.snapshots, digest))


class CheckpointKeeper:
    """Remembers the last finished step, and writes it when asked and when the `with` block ends, however that is.

    The trainer's state would not do for that, since an interruption can land in the middle of an update.
    With no `path`, it writes nothing.
    """

    def __init__(self, path: Path | None, start: TrainingCheckpoint, *, resume: bool) -> None:
        self._path = path
        self._latest = start
        self._written_steps = start.steps
        self._holds_other_run = path is not None and not resume and path.exists()

    def __enter__(self) -> Self:
        if self._path and not self._path.exists():
            self.write()
        return self

    def __exit__(self, *_: object) -> None:
        """A run that fails before its first regular checkpoint leaves the earlier run's file alone."""
        if self._latest.steps > self._written_steps and not self._holds_other_run:
            self.write()

    def remember(self, state: State, probe_losses: ProbeLosses) -> None:
        self._latest = replace(self._latest, state=state, probe_losses=dict(probe_losses))

    def write(self) -> None:
        self._holds_other_run = False
        if self._path:
            self._latest.write(self._path)
        self._written_steps = self._latest.steps


def check_no_unfinished_run(path: Path) -> None:
    if path.exists():
        raise StratypeError(
            f"{path} holds an unfinished run. Pass {option('resume')}, or {option('overwrite')} to drop it."
        )


def check_same_run(path: Path, saved: TrainingCheckpoint, identity: RunIdentity) -> None:
    """Refuse the checkpoint that was read from `path` if it differs from this run in anything that both know."""
    differences = identity.differences_from(saved.identity)
    if differences:
        raise StratypeError(
            f"{path} belongs to another run: {'; '.join(differences)}. "
            "Resume as it was started, or keep the new run in another file."
        )


def unchecked(saved: TrainingCheckpoint, identity: RunIdentity) -> list[str]:
    """What the run depends on and could not be compared, as happens with version 1 or after a change of Python."""
    earlier = saved.identity
    names = []
    if not earlier.weights:
        if "model" not in earlier.facts or "model" not in identity.facts:
            names.append("the model's weights")
        names += ["LoRA weights", "the prediction type", "the noise schedule"]
    if "list of losses" not in earlier.facts:
        names.append("added losses")
    elif any(key.startswith("hash of the losses") and key not in earlier.facts for key in identity.facts):
        names.append("the code of the added losses")
    return names


def _upgrade_version_1(record: dict[str, Any], steps: int) -> dict[str, Any]:
    """Its `model` is an architecture, such as `SD 1 (768,)`, from Python, or hashes joined by `+` from the command."""
    facts = record | {"starting_concept": None}
    model = str(facts.pop("model"))
    if model.endswith(")"):
        facts["architecture"] = model
    else:
        model_hash, *addons = model.split("+")
        facts |= {"model": model_hash, "set of VAE and LoRA files": sorted(addons), "list of losses": []}
    # It does not say how many steps were wanted, only that the run had not ended.
    return {"facts": facts, "labels": {}, "precision": None, "goal": steps + 1, "snapshots": []}
