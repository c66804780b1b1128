import os
from dataclasses import replace
from pathlib import Path

import pytest

from stratype.studies.attention import Attention
from stratype.studies.corpus import find_subjects
from stratype.studies.protocol import Protocol
from stratype.studies.subjects import Subjects
from stratype.studies.text import Text

pytestmark = pytest.mark.real_weights

PAPER = Protocol()
CAPTIONS = ["a red lizard", "a green lizard", "a red cube", "a green cube"]


@pytest.mark.parametrize(
    ("inner", "outer", "mixed"),
    [("green lizard", "red cube", "a red lizard"), ("red cube", "green lizard", "a green cube")],
)
def test_the_inner_layers_give_the_object_and_the_outer_its_colour(bench, judges, inner, outer, mixed):
    """P+ figure 3, with the layers that its section 8.1 names."""
    clip, _ = judges
    [pictures] = bench.draw([outer], 16, layers={"IN08-OUT03": [inner]})
    chosen = (clip.pictures(list(pictures.values())) @ clip.texts(CAPTIONS).T).argmax(1)
    assert (chosen == CAPTIONS.index(mixed)).float().mean() > 0.5


def test_the_coarse_layers_favour_the_object(bench):
    bench.protocol = replace(PAPER.counted(1), attention_objects=PAPER.attention_objects[::6])
    assert Attention(bench).measure().results["coarse_over_fine"].interval[0] > 1


@pytest.mark.usefixtures("judges")
def test_xti_is_more_like_its_subject_than_ti_at_equal_steps(bench):
    if not (folder := os.environ.get("STRATYPE_SUBJECTS")):
        pytest.skip("Set STRATYPE_SUBJECTS to a folder of photos, or of subfolders of photos.")
    bench.protocol = PAPER.counted(2)
    results = Subjects(bench, find_subjects(bench, Path(folder))[:3], ["ti", "xti"]).measure().results
    assert results["xti_minus"]["ti"]["subject_similarity"].mean > 0


@pytest.mark.usefixtures("judges")
@pytest.mark.parametrize("method", ["prior", "textit"])
@pytest.mark.parametrize(
    ("prompts", "count"), [(PAPER.text_prompts[:26], 2), (PAPER.text_prompts[26:], 16)], ids=["A to Z", "STOP"]
)
def test_lettering_spells_better_than_the_base_model(bench, prompts, count, method):
    bench.protocol = PAPER.counted(count)
    assert Text(bench, prompts, [method]).measure().results["minus_base"][method]["exact"].mean > 0
