import json

import pytest

from stratype import StratypeError
from stratype.studies.protocol import EvalProtocol, fill_slots


def test_the_defaults_have_the_sizes_that_the_paper_states():
    paper = EvalProtocol()
    assert len(paper.attention_objects) * len(paper.attention_appearances) * len(paper.attention_prompts) == 2000
    assert [len(words) for words in paper.attributes_words.values()] == [13, 11, 7]
    assert len(paper.descriptions) * len(paper.subjects_prompts) * paper.subjects_count == 6720
    assert paper.dreambooth_settings == {"steps": 400, "batch_size": 4, "learning_rate": 5e-6}


def test_a_file_replaces_what_it_names_and_leaves_the_rest(make_harness, protocol):
    bundled = make_harness().protocol
    changed = make_harness(protocol=protocol(attributes_pairs=3), count=7).protocol
    assert (changed.attributes_pairs, changed.text_count) == (3, 7)
    assert changed.attributes_words == bundled.attributes_words != EvalProtocol().attributes_words


def test_the_papers_preset_ignores_what_the_model_bundles(make_harness):
    paper = make_harness(preset="paper")
    assert (paper.protocol, paper.bundled("text_judge")) == (EvalProtocol(learning_batch_size=8), None)
    assert (paper.sampling.scheduler, paper.sampling.steps, paper.sampling.guidance) == ("pndm", 50, 7.5)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ([], "JSON object"),
        ({"version": 2}, "version 1"),
        ({"pairs": 3}, "no key 'pairs'"),
        ({"attributes_pairs": 0}, "whole number"),
        ({"attributes_pairs": True}, "whole number"),
        ({"text_prompts": "the letter A"}, "text_prompts must be a list"),
        ({"text_prompts": []}, "a list of 1 or more"),
        ({"text_prompts": [" "]}, "a text that is not blank"),
        ({"mixing_look_kind": "look"}, "subject or style"),
        ({"starts": {"mug": 3}}, "starts.mug must be a text"),
        ({"subjects_prompts": ["a cat"]}, "needs {}"),
        ({"attributes_words": {"object": ["a", "a"], "colour": ["b", "c"]}}, "two words"),
        ({"attributes_words": {"object": ["a", "b"], "size": ["b", "c"]}}, "needs {size}"),
    ],
)
def test_a_wrong_file_is_refused_with_the_reason(tmp_path, values, complaint):
    (path := tmp_path / "mine.json").write_text(json.dumps(values))
    with pytest.raises(StratypeError, match=f"mine.json is not a protocol.*{complaint}"):
        EvalProtocol().updated(path)


def test_a_template_is_only_text():
    assert fill_slots("{object} {object.__class__} {0}", {"object": "cat"}) == "cat {object.__class__} {0}"
