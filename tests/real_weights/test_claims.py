"""Each check asserts that its figure is in range, which no NaN is, and on real weights that it passes its threshold."""

import math
from dataclasses import replace

import pytest

from stratype.studies.attention import Attention
from stratype.studies.corpus import find_subjects
from stratype.studies.protocol import Protocol
from stratype.studies.subjects import Subjects
from stratype.studies.text import Text

PAPER = Protocol()
CAPTIONS = ["a red lizard", "a green lizard", "a red cube", "a green cube"]


@pytest.mark.parametrize(
    ("inner", "outer", "mixed"),
    [("green lizard", "red cube", "a red lizard"), ("red cube", "green lizard", "a green cube")],
)
def test_the_inner_layers_give_the_object_and_the_outer_its_colour(real, bench, judges, inner, outer, mixed):
    """P+ figure 3, with the layers that its section 8.1 names."""
    clip, _ = judges
    count = 16 if real else 2
    [pictures] = bench.draw([outer], count, layers={"IN08-OUT03": [inner]})
    similarities = clip.pictures(list(pictures.values())) @ clip.texts(CAPTIONS).T
    share = (similarities.argmax(1) == CAPTIONS.index(mixed)).float().mean()

    assert similarities.shape == (len(pictures), len(CAPTIONS))
    assert similarities.abs().max() <= 1
    assert 0 <= share <= 1
    if real:
        assert share > 0.5


def test_the_coarse_layers_favour_the_object(real, bench):
    bench.protocol = replace(
        PAPER.counted(1),
        attention_objects=PAPER.attention_objects[:: 6 if real else 25],
        attention_appearances=PAPER.attention_appearances[: None if real else 1],
    )
    ratio = Attention(bench).measure().results["coarse_over_fine"]
    low, high = ratio.interval

    assert 0 < low < ratio.mean < high < math.inf
    if real:
        assert low > 1


@pytest.mark.usefixtures("judges")
def test_xti_is_more_like_its_subject_than_ti_at_equal_steps(real, bench, subjects_folder):
    if real:
        bench.protocol = PAPER.counted(2)
    else:  # mini's text judge refuses a prompt in which it knows no word.
        prompts = ["A photo of {} on a beach"]
        bench.protocol = replace(PAPER.counted(1), learning_steps=1, learning_batch_size=2, subjects_prompts=prompts)
    subjects = find_subjects(bench, subjects_folder)[: 3 if real else 2]
    results = Subjects(bench, subjects, ["ti", "xti"]).measure().results
    lead = results["xti_minus"]["ti"]["subject_similarity"]

    assert lead.groups >= len(subjects)
    assert -2 <= lead.mean <= 2  # A difference of two cosines.
    if real:
        assert lead.mean > 0


@pytest.mark.usefixtures("judges")
@pytest.mark.parametrize("method", ["prior", "textit"])
@pytest.mark.parametrize(
    ("prompts", "count"), [(PAPER.text_prompts[:26], 2), (PAPER.text_prompts[26:], 16)], ids=["A to Z", "STOP"]
)
def test_lettering_spells_better_than_the_base_model(real, bench, prompts, count, method):
    bench.protocol = PAPER.counted(count if real else 1)
    study = Text(bench, prompts, [method])  # This refuses any prompt in which it finds no text.
    if not real:
        study = Text(bench, prompts[:1], [method])
    lead = study.measure().results["minus_base"][method]["exact"]

    assert lead.groups > 0
    assert -1 <= lead.mean <= 1  # A difference of two shares.
    if real:
        assert lead.mean > 0
