from dataclasses import replace

import pytest
import torch

from stratype.backends.selection import backbone_of
from stratype.concepts.concept import Concept, check_fits
from stratype.core.families import SD1, SD2, SDXL
from stratype.core.layers import Layer, LayerMap
from stratype.errors import StratypeError

PLAIN = Concept("cat", (torch.ones(1, 2, 768),), family="sd1")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "a cat"}, "cannot be named"),
        ({"vectors": ()}, "shape"),
        ({"vectors": (torch.ones(2, 768),)}, "shape"),
        ({"vectors": (torch.tensor(1.0),)}, "shape"),
        ({"vectors": (torch.ones(1, 0, 768),)}, "shape"),
        ({"vectors": (torch.ones(1, 2, 768), torch.ones(1, 3, 1280))}, "same count"),
        ({"layers": ("IN01", "MID")}, r"needs \[2, count, width\]"),
        ({"layers": ("MID", "MID"), "vectors": (torch.ones(2, 1, 8),)}, "twice"),
        ({"family": "flux"}, "flux"),
        ({"vectors": (torch.full((1, 1, 8), torch.inf),)}, "NaN or infinite"),
        ({"strength": float("nan")}, "strength"),
    ],
)
def test_a_concept_cannot_be_malformed(change, cause):
    with pytest.raises(StratypeError, match=cause):
        replace(PLAIN, **change)


def test_the_digest_follows_the_vectors_and_nothing_else():
    assert replace(PLAIN, name="dog", strength=0.5, settings={"like": "toy"}).digest == PLAIN.digest
    assert replace(PLAIN, vectors=(PLAIN.vectors[0] + 1e-6,)).digest != PLAIN.digest
    assert replace(PLAIN, vectors=(PLAIN.vectors[0].view(1, 1, -1),)).digest != PLAIN.digest


@pytest.fixture
def spec_of(sd15):
    def build(family, widths, names):
        layers = LayerMap([Layer(name, name, name, 0) for name in names], {"shape": "MID", "coarse": "MID"})
        return replace(backbone_of(sd15).spec, family=family, widths=tuple(widths), layers=layers)

    return build


@pytest.mark.parametrize("family", [SD2, SDXL])
def test_a_concept_of_another_family_is_an_error_that_names_both(family, spec_of):
    check_fits(PLAIN, spec_of(SD1, [768], ["MID"]))
    with pytest.raises(StratypeError, match=f"<cat> was learned for SD 1, and this model is {family.title}"):
        check_fits(PLAIN, spec_of(family, family.widths, ["MID"]))


@pytest.mark.parametrize("family", ["sd1", None])
def test_a_concept_of_another_width_is_an_error_that_names_both(family, spec_of):
    with pytest.raises(StratypeError, match=r"768 wide, and this SD 1 model's are 64 wide"):
        check_fits(replace(PLAIN, family=family), spec_of(SD1, [64], ["MID"]))


def test_an_xti_concept_needs_the_layers_that_it_was_learned_for(spec_of):
    concept = Concept("cat", (torch.ones(2, 1, 8),), ("IN01", "MID"))
    check_fits(concept, spec_of(SD1, [8], ["IN01", "MID"]))
    with pytest.raises(StratypeError, match=r"IN01, MID, and .* IN01, IN02, MID"):
        check_fits(concept, spec_of(SD1, [8], ["IN01", "IN02", "MID"]))
