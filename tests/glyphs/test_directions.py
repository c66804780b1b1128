import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.glyphs.directions import is_right_to_left, visual_runs

# So that the cases can be read in any editor, A to D stand for Hebrew letters and W to Z for Arabic ones.
LETTERS = ("ABCDWXYZ", "אבגדسشصض")


def displayed(line):
    """The line's characters from left to right. Brackets are not mirrored: that is HarfBuzz's work."""
    written = line.translate(str.maketrans(*LETTERS))
    runs = visual_runs(written, is_right_to_left(written))
    return "".join(line[run.start : run.end][:: -1 if run.embedding_level % 2 else 1] for run in runs)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ab 12!", "ab 12!"),
        ("AB CD!", "!DC BA"),
        ("ab AB CD cd", "ab DC BA cd"),
        ("AB ab cd CD", "DC ab cd BA"),
        ("AB 1,250.5 CD", "DC 1,250.5 BA"),
        ("AB 50%", "50% BA"),
        ("WX 50%", "%50 XW"),
        ("WX ١٢ YZ", "ZY ١٢ XW"),
        ("ab AB 12 CD", "ab DC 12 BA"),
        ("12 AB", "BA 12"),
        ("AB ab 12", "ab 12 BA"),
        ("AB ab (cd)", "ab (cd) BA"),
        ("AB (ab)", ")ab( BA"),
    ],
)
def test_a_line_is_ordered_as_unicode_says(line, expected):
    assert displayed(line) == expected


def test_each_script_has_its_own_run():
    assert [(run.start, run.end) for run in visual_runs("ab αβ", right_to_left=False)] == [(0, 3), (3, 5)]


@given(st.text("aAW1١ ,+%()[]\u0301\u200d"))
def test_every_character_is_in_exactly_one_run(line):
    assert sorted(displayed(line)) == sorted(line)
