"""The calls on concepts take natural Python values, and raise only `StratypeError`."""

import pickle

import numpy as np
import pytest
import torch

from stratype import Concept, StratypeError, export_concept, load_concept, save_concept
from stratype.backends.selection import backbone_of
from stratype.concepts.embedding import concept_vectors
from stratype.concepts.inspection import inspect_concept

ONES = torch.ones(1, 1, 8)
CAT = Concept("cat", ONES)


@pytest.mark.parametrize("vectors", [ONES, [ONES], (ONES.half(),), np.ones((1, 1, 8))])
def test_vectors_may_be_a_tensor_an_array_or_a_list(vectors):
    concept = Concept("cat", vectors, layers=["MID"])
    assert concept.layers == ("MID",)
    assert concept.digest == CAT.digest


def test_a_concept_can_be_pickled():
    assert pickle.loads(pickle.dumps(CAT)).digest == CAT.digest


@pytest.mark.parametrize("strength", [1, 0.5])
def test_vectors_that_require_gradients_get_them_and_are_saved(strength, sd15, tmp_path):
    vectors = torch.nn.Parameter(torch.ones(1, 1, 32))
    concept = Concept("cat", vectors, strength=strength)
    concept_vectors(backbone_of(sd15), [concept])["cat"][0].sum().backward()
    assert (vectors.grad == strength).all()
    save_concept(concept, tmp_path / "cat.safetensors")
    assert load_concept(tmp_path / "cat.safetensors").digest == concept.digest


def test_a_file_is_exported_and_inspected_from_python(tmp_path):
    save_concept(CAT, tmp_path / "cat.safetensors")
    (path,) = export_concept(tmp_path / "cat.safetensors", to="a1111", out=tmp_path / "kitten.pt")
    facts = inspect_concept(path)
    assert (facts["name"], facts["format"], facts["digest"]) == ("kitten", "a1111", CAT.digest)


WRONG_CALLS = {
    "missing a required argument": lambda: Concept("cat"),
    "no setting `weight`": lambda: Concept("cat", ONES, weight=1),
    "`name` must be": lambda: Concept(3, ONES),
    "`vectors` must be a floating": lambda: Concept("cat", [[1.0]]),
    "`vectors` must be dense": lambda: Concept("cat", ONES.long()),
    "`layers` must be": lambda: Concept("cat", ONES, "MID"),
    "`family` must be": lambda: Concept("cat", ONES, family=["sd1"]),
    "`settings` must be": lambda: Concept("cat", ONES, settings=None),
    "`strength` must be": lambda: Concept("cat", ONES, strength="1"),
    "`path` must be": lambda: load_concept(None),
    "null character": lambda: load_concept("a\0"),
    "no setting `token`": lambda: load_concept("cat.pt", token="cat"),
    "`concept` must be": lambda: save_concept("cat.safetensors", CAT),
    "JSON values": lambda: save_concept(Concept("cat", ONES, settings={"like": ONES}), "cat.safetensors"),
    "Cannot write": lambda: save_concept(CAT, "c" * 300),
    "no export for": lambda: export_concept(CAT, ["kohya"], "cat.pt"),
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_a_wrong_argument_is_our_own_error(message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StratypeError, match=message):
        WRONG_CALLS[message]()
    assert not list(tmp_path.iterdir())
