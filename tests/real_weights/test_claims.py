"""Each check asserts that its figure is in range, which no NaN is, and on real weights that it passes its threshold."""

import math
from dataclasses import replace

import pytest

from stratype.studies.attention import AttentionStudy
from stratype.studies.harness import open_pictures
from stratype.studies.protocol import EvalProtocol
from stratype.studies.subject_photos import find_subjects
from stratype.studies.subjects import SubjectsStudy
from stratype.studies.text import TextStudy

PAPER = EvalProtocol()
CAPTIONS = ["a red lizard", "a green lizard", "a red cube", "a green cube"]


@pytest.mark.parametrize(
    ("inner", "outer", "mixed"),
    [("green lizard", "red cube", "a red lizard"), ("red cube", "green lizard", "a green cube")],
)
def test_the_inner_layers_give_the_object_and_the_outer_its_colour(real, harness, judges, inner, outer, mixed):
    """P+ figure 3, with the layers that its section 8.1 names."""
    clip, _ = judges
    count = 16 if real else 2
    [files] = harness.draw([outer], count, layers={"IN08-OUT03": [inner]})
    pictures = open_pictures(files)
    similarities = clip.pictures(pictures) @ clip.texts(CAPTIONS).T
    share = (similarities.argmax(1) == CAPTIONS.index(mixed)).float().mean()

    assert similarities.shape == (len(pictures), len(CAPTIONS))
    assert similarities.abs().max() <= 1
    assert 0 <= share <= 1
    if real:
        assert share > 0.5


def test_the_coarse_layers_favour_the_object(real, harness):
    harness.protocol = replace(
        PAPER.with_count(1),
        attention_objects=PAPER.attention_objects[:: 6 if real else 25],
        attention_appearances=PAPER.attention_appearances[: None if real else 1],
    )
    ratio = AttentionStudy(harness).measure().results["coarse_over_fine"]
    low, high = ratio.interval

    assert 0 < low < ratio.mean < high < math.inf
    if real:
        assert low > 1


@pytest.mark.usefixtures("judges")
def test_xti_is_more_like_its_subject_than_ti_at_equal_steps(real, harness, subjects_folder):
    if real:
        harness.protocol = PAPER.with_count(2)
    else:  # mini's text judge refuses a prompt in which it knows no word.
        prompts = ["A photo of {} on a beach"]
        harness.protocol = replace(
            PAPER.with_count(1), learning_steps=1, learning_batch_size=2, subjects_prompts=prompts
        )
    subjects = find_subjects(harness, subjects_folder)[: 3 if real else 2]
    results = SubjectsStudy(harness, subjects, ["ti", "xti"]).measure().results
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
def test_lettering_spells_better_than_the_base_model(real, harness, prompts, count, method):
    harness.protocol = PAPER.with_count(count if real else 1)
    study = TextStudy(harness, prompts, [method])  # This refuses any prompt in which it finds no text.
    if not real:
        study = TextStudy(harness, prompts[:1], [method])
    lead = study.measure().results["minus_base"][method]["exact"]

    assert lead.groups > 0
    assert -1 <= lead.mean <= 1  # A difference of two shares.
    if real:
        assert lead.mean > 0
