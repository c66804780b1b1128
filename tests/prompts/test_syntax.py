import time
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError
from stratype.core.prompts import Mention, Words
from stratype.prompts.syntax import MAX_CHARACTERS, parse, parse_plain

EDITING = (Path(__file__).parents[1] / "faults/prompts/editing.txt").read_text().splitlines()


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
        ("a <lora:style:0.8>", "`loras`"),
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


@given(
    st.lists(
        st.sampled_from([*"()[]<>:\\| （）：;,{}", "BREAK", "1.5", "-2", "<a>"]) | st.text(max_size=3), max_size=30
    )
)
def test_any_prompt_gives_finite_weights_or_our_error(parts):
    try:
        prompt = parse("".join(parts))
    except StratypeError:
        return
    assert all(abs(piece.weight) <= 100 for section in prompt.sections for piece in section)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_plain_and_literal_text_come_through_whole(source):
    assert parse_plain(source, []).sections == parse(source, [(0, len(source))]).sections == ((Words(source),),)


@pytest.mark.parametrize(
    "source",
    ["(red cat:1,3)", "(red cat：1.3)", "（red cat：1.3）", "(red cat:1.3）", "（red cat:１．３)", "(red cat;1.3)"],
)
def test_a_weight_reads_the_same_from_any_keyboard(source):
    assert weights(parse(source)) == [("red cat", 1.3)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("(ratio 16:9)", [("ratio 16", 9)]),
        ("(dogs, 2)", [("dogs, 2", 1.1)]),
        ("(version 1.5)", [("version 1.5", 1.1)]),
        ("(age：25)", [("age：25", 1.1)]),
        ("[a (b|c)]", [("a ", 0.909), ("b|c", 1)]),
        ("[note: red]", [("note: red", 0.909)]),
        ("a <AND> b", [("a ", 1), ("<AND>", 1), (" b", 1)]),
        ("(cat)-like", [("cat", 1.1), ("-like", 1)]),
        (r"\{red|blue\} \[a|b\] lens\:1.4", [("{red|blue} [a|b] lens:1.4", 1)]),
    ],
)
def test_brackets_around_prose_are_read_as_in_a1111(source, expected):
    assert weights(parse(source)) == expected


@pytest.mark.parametrize(
    "source",
    [
        "猫（黑色），比例（16：9）。（未完",
        "red | blue, {a mood}, 2.39:1, f:1.8, at 10:30, score: 1.5",
        "BLACK AND WHITE, SANDWICH, cats and dogs",
        "C++ in Notepad++, Disney+, wait -- what, std::vector",
        "snake_case, a blank ____, word embedding: a diagram",
    ],
)
def test_prose_is_left_alone(source):
    assert weights(parse(source)) == [(source, 1)]
    assert parse(source).notes == ()


@pytest.mark.parametrize(
    ("cause", "sources"),
    [
        ("brackets of its own", ["cat:1.3, dog", "(cat:1.3, dog:1.2)", "(cat):1.3", "{cat:1.3}", "(cat:1.3"]),
        ("Compel", ["(cat)1.3", "(cat)++", "a (cat)- b", "cat++, dog", "cat--", '("a", "b").blend(1, 1)']),
        ("Midjourney", ["cat::2", "hot:: dog", "(cat::1.3)", "1.5::cat::"]),
        ("another tool's option", ["a cat --ar 16:9"]),
        ("composition", ["a cat AND a dog", "a cat :2 AND a dog"]),
        ("NovelAI", ["{{masterpiece}}"]),
        ("full-width", ["（（cat））"]),
    ],
)
def test_syntax_that_is_read_as_words_is_noted_unless_it_is_to_be_lettered(cause, sources):
    for source in sources:
        assert cause in " ".join(parse(source).notes)
        assert parse(source, [(0, len(source))]).notes == ()


@pytest.mark.parametrize(
    "source", [*EDITING, "[cat:1.3]", "[a:b:0,5]", "［cat：dog：0.5］", "[<ink>|(a:2)]", "[a|(b]", "([a:[b]:.5]:1.2)"]
)
def test_prompt_editing_is_refused_whatever_it_holds(source):
    with pytest.raises(StratypeError, match="prompt editing"):
        parse(source)


@pytest.mark.parametrize(
    ("cause", "sources"),
    [
        ("not clear", ["(cat:1, 3)", "(cat:1.2.3)", "(cat:1.3,)", "(cat,1.3)", "(cat=1.3)", "(cat:1,125)"]),
        ("random choice", ["{red|blue}", "{(red:1.2)|{green}} cat", "｛red｜blue｝"]),
        ("wildcard", ["a __colour__ cat", "(__animals/pets__:1.2)"]),
        ("<name>", ["<ink:0.8>", "<embedding:ink>"]),
        ("`loras`", ["<LoRA:my style:1>"]),
    ],
)
def test_other_syntax_is_named_unless_it_is_to_be_lettered(cause, sources):
    for source in sources:
        with pytest.raises(StratypeError, match=cause):
            parse(source)
        assert weights(parse(source, [(0, len(source))])) == [(source, 1)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("embedding:ink", [("<ink>", 1)]),
        ("a embedding:ink.pt, b", [("a ", 1), ("<ink>", 1), (", b", 1)]),
        ("in embedding:ink.", [("in ", 1), ("<ink>", 1), (".", 1)]),
        ("(embedding:ink:1.2)", [("<ink>", 1.2)]),
        (r"embedding:SD1.5\styles/ink-v1.2.safetensors", [("<ink-v1.2>", 1)]),
    ],
)
def test_comfyui_names_a_concept_by_its_file(source, expected):
    assert weights(parse(source)) == expected


def test_a_name_matches_however_its_accents_are_stored():
    assert parse("<cafe\u0301>").mentions == parse_plain("<cafe\u0301>", ["café"]).mentions == {"café"}


WORDS = st.sampled_from(["cat", "red hat", "<ink>", "a, b"])
PHRASES = st.recursive(
    WORDS,
    lambda inner: st.builds(str.format, st.sampled_from(["({})", "[{}]", "({}:1.2)", "{} {}"]), inner, inner),
    max_leaves=6,
)


@given(st.sampled_from(["[{}|{}]", "[{}:{}:0.5]", "[{}::7] {}", "{} [{}:.3]", "{{{}|{}}}"]), PHRASES, PHRASES)
def test_editing_and_choices_around_any_valid_phrases_are_refused(form, first, second):
    assert parse(f"{first} {second}").sections
    with pytest.raises(StratypeError, match="is not read"):
        parse(form.format(first, second))


@given(PHRASES, st.integers(1, 299), st.sampled_from("(（"), st.sampled_from(":：;"), st.sampled_from(".,．"))
def test_any_spelling_of_a_weight_equals_a1111s(phrase, hundredths, bracket, colon, point):
    number = f"{hundredths / 100:.2f}"
    typed = f"{bracket}{phrase}{colon} {number.replace('.', point)} )"
    assert parse(typed).sections == parse(f"({phrase}:{number})").sections


@pytest.mark.parametrize(
    "unit", [" ", ":1", ",1", "1", "+", "-", ")+", "{", "{|", "/__a", "<a", "embedding:a/", "A AND ", "[]", ": "]
)
def test_the_longest_prompt_is_read_quickly(unit):
    source = ("(abc:" + unit * MAX_CHARACTERS)[: MAX_CHARACTERS - 1] + "x"
    start = time.process_time()
    with suppress(StratypeError):
        parse(source)
    assert time.process_time() - start < 0.5


@given(st.text(alphabet="ab ,.()[]（）", max_size=30).filter(lambda source: "((" not in source))
def test_in_prose_any_single_brackets_come_through_as_they_were_written(source):
    pieces = parse(source, prose_for="FLUX.1").pieces
    assert pieces == ([Words(source)] if source else [])
