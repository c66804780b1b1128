import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch

import stratype
from stratype import StratypeError
from stratype.concepts.containers import MAX_FILE_BYTES
from tests.probes import named_concept, seeded


def tuned(inputs=8):
    generator = seeded(0)
    weights = {
        "mid.to_q": (torch.randn(2, inputs, generator=generator), torch.randn(4, 2, generator=generator)),
        "mid.conv1": (torch.randn(2, 4, 3, 3, generator=generator), torch.randn(4, 2, generator=generator)),
    }
    return replace(named_concept("toy"), weights=weights)


def version_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["stratype"])["version"]


@pytest.mark.parametrize("inputs", [8, MAX_FILE_BYTES // 8], ids=["small", "larger than any embedding"])
def test_a_tuned_concept_is_one_file_that_opens_whole(inputs, tmp_path):
    concept = tuned(inputs)
    path = tmp_path / "toy.safetensors"
    stratype.save_concept(concept, path)
    assert stratype.load_concept(path).digest == concept.digest != replace(concept, weights={}).digest
    assert stratype.inspect_concept(path)["tuned_modules"] == 2


def test_only_a_tuned_concept_has_the_version_that_older_releases_refuse(tmp_path):
    stratype.save_concept(tuned(), tmp_path / "tuned.safetensors")
    stratype.save_concept(named_concept("toy"), tmp_path / "plain.safetensors")
    assert version_of(tmp_path / "tuned.safetensors") == 2
    assert version_of(tmp_path / "plain.safetensors") == 1


@pytest.mark.parametrize(
    "change",
    [
        {"weights.mid.to_q.up": None},
        dict.fromkeys(f"weights.mid.{module}.{end}" for module in ("to_q", "conv1") for end in ("up", "down")),
        {"weights.mid.to_q.up": torch.ones(4, 3)},
        {"weights.mid.to_q.up": torch.ones(4, 2, dtype=torch.int32)},
        {"weights.mid.to_q.up": torch.full((4, 2), torch.nan)},
    ],
)
def test_damaged_weights_are_refused(change, tmp_path):
    path = tmp_path / "toy.safetensors"
    stratype.save_concept(tuned(), path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(path.read_bytes()) | change
    safetensors.torch.save_file({key: value for key, value in tensors.items() if value is not None}, path, metadata)
    with pytest.raises(StratypeError, match=r"weights|NaN"):
        stratype.load_concept(path)


@pytest.mark.parametrize("tool", ["kohya", "a1111", "diffusers"])
def test_no_export_drops_the_weights(tool, tmp_path):
    with pytest.raises(StratypeError, match=r"tuned weights.*lora"):
        stratype.export_concept(tuned(), tool, tmp_path / "toy.safetensors")
