"""`learn --from`."""

from dataclasses import replace

import pytest
import torch

from stratype import Concept, StratypeError, learn, save_concept
from tests.probes import random_concept, write_photos

QUICK = {"name": "toy", "size": 32, "steps": 1}


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", count=2)


def embedding(pipe, count=2):
    """Plain TI, with no record of a starting word."""
    xti = random_concept(pipe)
    return Concept("old", [torch.stack([vectors[:count, 0]]) for vectors in xti.vectors])


def first_concept(pipe, photos, **options):
    seen = []
    learn(pipe, photos, on_progress=seen.append, **QUICK, **options)
    return seen[0].concept


def test_an_embedding_is_lifted_to_every_layer(any_pipe, photos):
    old = embedding(any_pipe)
    lifted = first_concept(any_pipe, photos, from_=old)
    assert (lifted.name, lifted.count, lifted.like) == ("toy", 2, "thing")
    assert lifted.layers
    for new_vectors, old_vectors in zip(lifted.vectors, old.vectors, strict=True):
        assert torch.equal(new_vectors, old_vectors.expand_as(new_vectors))


def test_an_xti_file_goes_on_from_its_own_layers_and_word(sd15, photos, tmp_path):
    old = learn(sd15, photos, like="cat", **QUICK)
    save_concept(old, tmp_path / "old.safetensors")
    start = first_concept(sd15, photos, from_=tmp_path / "old.safetensors")
    assert (start.digest, start.like) == (old.digest, "cat")


def test_the_callers_concept_is_left_as_it_was(sd15, photos):
    old = random_concept(sd15)
    digest = old.digest
    assert learn(sd15, photos, from_=old, **QUICK).digest != digest
    assert old.digest == digest


def test_at_strength_0_it_is_the_run_from_the_word(sd15, photos):
    old = replace(random_concept(sd15), strength=0, settings={"like": "cat"})
    assert learn(sd15, photos, from_=old, **QUICK).digest == learn(sd15, photos, like="cat", **QUICK).digest


@pytest.mark.parametrize(
    ("options", "message"), [({"method": "ti"}, "vectors for each layer"), ({"vectors": 5}, "a layer, not 5")]
)
def test_settings_that_would_lose_vectors_are_refused(sd15, photos, options, message):
    with pytest.raises(StratypeError, match=message):
        learn(sd15, photos, from_=random_concept(sd15), **QUICK, **options)


def test_another_familys_concept_is_refused(sd15, sdxl, photos):
    with pytest.raises(StratypeError, match="was learned for"):
        learn(sd15, photos, from_=random_concept(sdxl), **QUICK)


def test_a_run_needs_somewhere_to_start(sd15, photos):
    with pytest.raises(StratypeError, match=r"like.*or a concept as `from_`"):
        learn(sd15, photos, **QUICK)


def test_a_run_resumes_only_from_the_same_start(sd15, photos, tmp_path):
    options = {**QUICK, "like": "cat", "checkpoint": tmp_path / "run.checkpoint"}
    old = embedding(sd15, count=1)
    learn(sd15, photos, from_=old, **options)
    with pytest.raises(StratypeError, match=f"its starting concept was {old.digest}"):
        learn(sd15, photos, **options)
    resumed = learn(sd15, photos, from_=old, **options | {"steps": 2})
    assert resumed.digest == learn(sd15, photos, from_=old, **QUICK | {"steps": 2}).digest
