import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from stratype import StratypeError, save_concept
from stratype.backends.selection import backbone_of
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from stratype.studio.concept_store import ConceptStore
from stratype.studio.mentions import rename_mentions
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


def meanings(store):
    return {name: concept.digest for name, concept in store.by_name.items()}


def test_choices_renames_and_removals_last_and_change_no_file(mini, tmp_path):
    store = store_for(mini, tmp_path)
    first, second, third = [store.add(random_concept(mini, seed=seed)) for seed in range(3)]
    files = {path: path.read_bytes() for path in tmp_path.glob("*.safetensors")}

    store.add(first.concept)  # Its file is dropped on the page.
    assert meanings(store_for(mini, tmp_path)) == {"toy": first.digest}
    store.choose(second)
    store.rename("toy", "doll")
    assert meanings(store_for(mini, tmp_path)) == {"doll": second.digest}
    store.remove(second)
    reopened = store_for(mini, tmp_path)
    assert meanings(reopened) == {"doll": first.digest}

    reopened.put_back(*reopened.removed)
    assert meanings(reopened) == {"doll": first.digest}
    supplied = reopened.supply(Request(prompts=["a <doll.2> and a <doll.3>"])).concepts
    assert [concept.digest for concept in supplied] == [second.digest, third.digest]
    assert files == {path: path.read_bytes() for path in tmp_path.glob("*.safetensors")}


@pytest.mark.parametrize(
    ("new_name", "cause"), [("mug", "already names"), ("mug.2", "already names"), ("a b", "cannot")]
)
def test_a_rename_takes_no_name_that_is_in_use(mini, tmp_path, new_name, cause):
    store = store_for(mini, tmp_path)
    store.add(random_concept(mini))
    store.add(random_concept(mini, "mug", seed=1))
    with pytest.raises(StratypeError, match=cause):
        store.rename("toy", new_name)


def test_a_folder_of_the_released_version_opens_whole_and_keeps_its_meanings(mini, tmp_path):
    save_concept(random_concept(mini, "teapot"), tmp_path / "00001-teapot.safetensors")
    shutil.copy(
        Path(__file__).parents[1] / "released/304ecce/teapot.safetensors", tmp_path / "00002-teapot.safetensors"
    )
    store = store_for(mini, tmp_path)
    assert [version.full_name for version in store.versions] == ["teapot.1", "teapot.2"]
    store.add(random_concept(mini, "teapot", seed=1), choose=False)
    assert store_for(mini, tmp_path).chosen["teapot"].full_name == "teapot.2"


def test_each_model_keeps_its_own_choice_in_a_shared_folder(mini, sdxl, tmp_path):
    store = store_for(mini, tmp_path)
    chosen = store.add(random_concept(mini))
    store.add(random_concept(mini, seed=1), choose=False)
    store_for(sdxl, tmp_path).add(random_concept(sdxl))
    assert meanings(store_for(mini, tmp_path)) == {"toy": chosen.digest}


def test_a_picture_at_another_strength_leaves_the_name_alone(mini, tmp_path):
    store = store_for(mini, tmp_path)
    version = store.add(replace(random_concept(mini), strength=0.8))
    assert store.recall("toy", version.digest, 0.8).name == "toy"
    assert store.recall("toy", version.digest, 0.5).name == "toy.1-at-0.5"
    assert {name: concept.strength for name, concept in store.by_name.items()} == {"toy": 0.8, "toy.1-at-0.5": 0.5}


def test_only_mentions_are_renamed():
    prompt = r"toy, <toy> (embedding:toy.pt:1.2), \<toy> <toys> \\<toy>"
    assert rename_mentions(prompt, {"toy": "toy.1"}) == r"toy, <toy.1> (<toy.1>:1.2), \<toy> <toys> \\<toy.1>"
