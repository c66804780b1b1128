from pathlib import Path

import pytest

from stratype.core.profile import Profile
from stratype.training.captions import captions_for
from stratype.training.photos import PhotoFile, find_photos

FAULTS = Path(__file__).parents[1] / "faults/photos"


def sources(files, name, kind="subject"):
    prompts = [prompt for (prompt,) in captions_for(files, name, kind, Profile())]
    assert all(prompt.mentions == {name} for prompt in prompts)
    return [prompt.source for prompt in prompts]


@pytest.mark.parametrize(
    ("kind", "source"),
    [("subject", "<pot>, on the beach, sunny"), ("style", "on the beach, sunny, in the style of <pot>")],
)
def test_captions_without_the_name_get_it_and_one_line_says_so(kind, source, caplog):
    assert sources(find_photos(FAULTS / "captions_without_name"), "pot", kind) == [source] * 2
    assert caplog.text.count("Added <pot> to 2 captions") == 1


@pytest.mark.parametrize("name", ["café", "cafe\u0301"])
def test_a_name_matches_however_its_accent_is_stored(name):
    assert sources(find_photos(FAULTS / "nfdname"), name) == [f"a <{name}> on a table"]


@pytest.mark.parametrize(
    ("caption", "source"),
    [
        ("a cafe\u0301, {x}", "a <café>, {x}"),
        ("a <CAFÉ>", "a <café>"),
        ("a [trigger]", "a <café>"),
        ("a {} in a café", "a <café> in a café"),
        ("cafés, {x}", "<café>, cafés, {x}"),
    ],
)
def test_the_concept_takes_the_place_that_the_caption_gives_it(caption, source):
    assert sources([PhotoFile(Path("a.png"), caption, None, "")], "café") == [source]
