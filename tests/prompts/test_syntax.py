import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError
from stratype.prompts.syntax import MAX_CHARACTERS, Mention, Words, parse, parse_plain


def weights(prompt):
    [section] = prompt.sections
    return [
        (piece.text if isinstance(piece, Words) else f"<{piece.name}>", round(piece.weight, 3)) for piece in section
    ]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a cat", [("a cat", 1)]),
        ("a (red) [cat]", [("a ", 1), ("red", 1.1), (" ", 1), ("cat", 0.909)]),
        ("((a) b: 1.5 )", [("a", 1.65), (" b", 1.5)]),
        ("(<toy>:0.8)", [("<toy>", 0.8)]),
        (r"a \(cat\) \<b>", [("a (cat) <b>", 1)]),
        ("(left open", [("left open", 1.1)]),
        ("smile :) at 3:1) and ]", [("smile :) at 3:1) and ]", 1)]),
        ("I <3 you > 2, BREAKFAST", [("I <3 you > 2, BREAKFAST", 1)]),
    ],
)
def test_weights_follow_a1111(source, expected):
    assert weights(parse(source)) == expected


def test_break_starts_a_section_and_keeps_the_weight():
    assert parse("(a BREAK b)").sections == ((Words("a ", 1.1),), (Words(" b", 1.1),))


def test_a_name_never_matches_part_of_a_longer_one():
    assert parse_plain("<cat_toy> <cat_toy2>", ["cat_toy"]).sections == ((Mention("cat_toy"), Words(" <cat_toy2>")),)
    assert parse("<cat_toy2>").mentions == {"cat_toy2"}


def test_literal_spans_hold_no_syntax():
    source = '(sign:2) "(A:1) BREAK <b>"'
    assert weights(parse(source, [(10, 25)])) == [("sign", 2), (' "(A:1) BREAK <b>"', 1)]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a <lora:style:0.8>", "--lora"),
        ("a [cat:dog:0.5]", "prompt editing"),
        ("a [cat|dog]", "prompt editing"),
        ("(" * 33, "32 deep"),
        ("((a:50):50)", "at most 100"),
        ("a" * (MAX_CHARACTERS + 1), "10,000 characters"),
        ("caf\udce9", "not UTF-8"),
    ],
)
def test_what_we_cannot_read_is_named(source, cause):
    with pytest.raises(StratypeError, match=cause):
        parse(source)


@given(st.lists(st.sampled_from([*"()[]<>:\\| ", "BREAK", "1.5", "-2", "<a>"]) | st.text(max_size=3), max_size=30))
def test_any_prompt_gives_finite_weights_or_our_error(parts):
    try:
        prompt = parse("".join(parts))
    except StratypeError:
        return
    assert all(abs(piece.weight) <= 100 for section in prompt.sections for piece in section)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_plain_and_literal_text_come_through_whole(source):
    assert parse_plain(source, []).sections == parse(source, [(0, len(source))]).sections == ((Words(source),),)
