import pytest

from stratype import StratypeError
from stratype.backends.selection import backbone_of
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from stratype.studio.concept_store import ConceptStore
from tests.probes import random_concept


def store_for(pipe, folder):
    return ConceptStore(folder, backbone_of(pipe).spec)


def test_a_name_stands_for_its_latest_concept_and_no_file_is_replaced(mini, tmp_path):
    store = store_for(mini, tmp_path)
    first = random_concept(mini)
    second = random_concept(mini, seed=1)
    assert store.add(first) == store.add(first) != store.add(second)
    reopened = store_for(mini, tmp_path)
    [supplied] = reopened.supply(Request(prompts=["a <toy>"])).concepts
    assert supplied.digest == second.digest
    assert reopened.recall("toy", first.digest, 1.0).name == "toy.1"
    assert reopened.by_name["toy"].digest == second.digest


@pytest.mark.parametrize(
    ("prompt", "options", "is_mentioned"),
    [
        ("a (embedding:toy.pt:1.2)", {}, True),
        ("a star", {"layers": [("shape", "a <toy>")]}, True),
        ("a star", {"sampling": SamplingConfig(negative_prompt="embedding:toy")}, True),
        (r"a toy, \<toy>", {}, False),
        (r"a \\<toy>", {}, True),
        ("a sign with <toy> on it", {"text": ["<toy>"]}, False),
        ("embedding:toy", {"sampling": SamplingConfig(plain=True)}, False),
    ],
)
def test_mentions_are_read_as_on_the_command_line(mini, tmp_path, prompt, options, is_mentioned):
    store = store_for(mini, tmp_path)
    store.add(random_concept(mini))
    assert bool(store.supply(Request(prompts=[prompt], **options)).concepts) == is_mentioned


def test_concepts_of_another_model_are_left_out(mini, sdxl, tmp_path):
    store_for(sdxl, tmp_path).add(random_concept(sdxl))
    store = store_for(mini, tmp_path)
    assert store.by_name == {}
    with pytest.raises(StratypeError, match="learned for SDXL"):
        store.add(random_concept(sdxl))
