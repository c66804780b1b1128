import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.lettering.finding import FoundText, find_texts, with_texts


def check(marked):
    """Braces mark the texts that the prompt asks for."""
    parts = marked.replace("}", "{").split("{")
    expected = [(part, len("".join(parts[:index]))) for index, part in enumerate(parts) if index % 2]
    assert [(found.text, found.start) for found in find_texts("".join(parts))] == expected


@pytest.mark.parametrize(
    "marked",
    [
        'a door marked "{PRIVATE}"',
        "a door marked “{PRIVATE}”",
        "a door marked '{PRIVATE}'",
        "a door marked ‘{PRIVATE}’",
        'a door marked “{PRIVATE}"',
        "a door marked ''{PRIVATE}''",
        "a door marked `{PRIVATE}`",
        r"a door marked \"{PRIVATE}\"",
        'a door marked"{PRIVATE}"',
        'a door marked " {PRIVATE} " in gold',
        'a door marked "{PRIVATE}," in gold',
        "une porte « {Entrée} »",
        "eine Tür „{Büro}“, eine Tür »{Küche}«, eine Tür ‚{Bad}‘",
        "en dörr ”{Öppet}”",
        "招牌上写着“{欢迎}”和「{你好}」",
        '"{HELLO}"',
        '"{The End}"',
        '"{Hello, World!}"',
        'a "{welcome}" mat',
        "\"{UP}\" on one arrow and '{DOWN}' on the other",
        'three jars: "{tea}", "{rice}" and "{salt}"',
        'a card with "{two\nlines}"',
        'a sign that says "{the letter A}"',
        "\"a shop window that says '{SALE}'\"",
    ],
)
def test_text_in_any_quote_marks_is_found(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        "a kid's mug that says '{Don't Panic}'",
        "a kid’s mug that says ‘{Don’t Panic}’",
        "the twins' door with '{Kids' Room}' on it",
        "'{CATS}' on the dogs' bowl",
        "a '{CATS}' poster in the girls' room",
        "a jukebox with '{Rock 'n' Roll}' on top",
        "a rock 'n' roll poster with '{LIVE}' on it",
        "a '70s diner with '{EAT}' in neon",
        "a card that says '{Tis the season}'",
        "a cap with '{Go get 'em}' on it",
        "a mug with \"{Sam's 'best' tea}\"",
        'a 12" record labelled "{Side B}" and a 7" single',
        'a shield with "{Route 66}" on a 6\' post',
        "the letter '{n}'",
        "a shirt with '{42}' on it",
    ],
)
def test_apostrophes_and_inches_do_not_confuse_quotes(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        "the letter {A}",
        "the red letter {K} on blue",
        "the letter {a}",
        "the letter {g} made of moss",
        "the letter {I} carved in stone",
        "the letter {&}",
        "the green letter {%} on white",
        "the red letter {7}",
        "the letter {Ж}.",
        "a capital {Q}, gold leaf",
        "the letter {A} beside the letter {B}",
        "blocks with the letters {X}, {Y} and {Z}",
        "the letters {ABC} in chalk",
        "the number {7}",
        "a jersey with number {23} on it",
        "the number {1,000} in gold",
        "the word {OK}",
        "the red word {OK} on yellow",
        "the word {hello} in the sand",
        "the word {Love} surrounded by roses",
        "the word {שלום}",
        "a gate with the word {STOP} and a dog",
        "the words {carpe diem} carved in oak",
        "a cake with the name {Anna Maria} on top",
        "a jar labelled {Plum Jam}",
        "a poster, text: {Summer Fair}",
        "A sign that says {Deep Learning}",
        "a sign that says {Deep Learning} in Times Square",
        "a sign that says {keep off the grass}, watercolour",
        "a sign that says {fish and chips} and a seagull",
        "a sign that says {No dogs allowed} on a gate",
        "a sign that says {50% OFF} photorealistic",
        "a sign that says: {OPEN 9:30}",
        "a sign that says {OPEN} and a banner that says {SALE}",
        "a banner reading {Welcome to Leeds}",
        "a sign on the door reads {closed}",
        "a man in a shirt that says {hello}",
        "a boy holds a sign saying {Don't Stop!} at dusk",
        "a dog wearing a shirt saying {Good Boy}",
        "a sign that says {Hello, World!} in neon",
        "a door plate that says {Dr. Patel}",
        "a sign that says the word {STOP}",
        "a sign that says {It works} on a door",
        "a pebble that says {hope}",
        "clouds spelling out {love}",
        "A SIGN THAT SAYS {OPEN} ON A WALL",
        "A Sign That Says {Open Late} On A Wall",
        "{SALE} written on a window",
        "a card with {Good Luck} written on it",
        "{EXIT} in bold red letters",
    ],
)
def test_a_cue_finds_text_without_quotes(marked):
    check(marked)


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "a poster in bold red letters",
        "a poster in bold red letters 4K",
        "a kid's bedroom with the cat's toys",
        "the dogs' bowls and the cats' beds",
        "rock 'n' roll in the '50s, lovin' it",
        "fish ’n’ chips at five o'clock",
        'a 6" x 4" print of a man 5\'11" tall',
        'a 12 " pizza and a 9 " pie',
        'an unclosed "quote',
        'empty "" and blank " " quotes',
        "a love letter",
        "the letter a friend wrote",
        "the letter I wrote to you",
        "a letter A4 in size",
        "a love letter & roses",
        "a letter opener, a stack of letters on a desk",
        "a number of sheep",
        "a number 2 pencil",
        "the number 1 fan",
        "the word of God",
        "The Word Of God",
        "spread the word around town",
        "the text is blurry",
        "a page of text, 8K",
        "a man says hello to his dog",
        "a woman saying goodbye",
        "a face that says it all",
        "a sign that says nothing",
        "a girl reading Hamlet",
        "a man in a hat reading Dickens",
        "a robot that reads books",
        "a woman holding a mug reading books by the fire",
        "a boy by a sign reading Dune",
        "a poster with the text centered",
        "a labelled Victorian map",
        "Chanel number 5",
        "a spelling bee",
        "a wizard casting a spell on a frog",
        "Poems written by hand",
        "a board with equations written on it",
        "a stop sign",
        'a shop without the word "SALE"',
        "a shop without the word SALE",
        '"a cat asleep on a windowsill"',
        "'a red cube'",
        "'portrait of a woman, oil painting, 8k'",
        '"Portrait of an old man, dramatic light"',
        'portrait of Dwayne "The Rock" Johnson',
        'a "cute" cat',
    ],
)
def test_a_prompt_that_asks_for_no_text_has_none(prompt):
    assert find_texts(prompt) == []


@pytest.mark.parametrize(
    "marked",
    [
        'a harbour in the style of "The Starry Night"',
        "a harbour in the style of Van Gogh's 'The Starry Night'",
        'a city inspired by "Akira" and "Metropolis"',
        'a still from the film "Alien"',
        'Hokusai\'s "The Great Wave" as a quilt',
        '"The Scream" by Edvard Munch',
        'a street, "Blade Runner" style',
        'a sign that says "{RAMEN}" in the style of "Blade Runner"',
        'in the style of "Akira", "{NEO}" written on a bike',
        'a wall in the style of Banksy with "{HOPE}" on it',
        'a wall that says "{HOPE}" by Banksy',
        'a poster for the film "{Alien}"',
    ],
)
def test_a_title_is_text_only_where_it_would_be_printed(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        '(a red sign:1.2) that says "{OPEN (late)}"',
        "(the word {STOP}:1.3), [blurry]",
        "a wall, (letters:1.2), (the text: 0.8), (number:2)",
        "(the number {7}:1.2)",
        "the word ({STOP}:1.3)",
        "a sign that says {OPEN} BREAK a street",
        "a <teapot> with the word {TEA}",
        "a sign that says <teapot>",
        'a sign that says "<teapot>"',
        "the letter <a>",
        'a mug that says "{I <3 tea}"',
        "<cat>'s bowl beside <dog>'s bed",
    ],
)
def test_weights_and_concepts_are_not_text(marked):
    check(marked)


FRAGMENTS = [*"\"'“”‘’«»`()<>:,.!\\\n aAI7&", "the letter ", "the word ", "sign that says ", " written", "STOP", "<c>"]
prompts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=20).map("".join)


@given(prompts)
def test_any_prompt_gives_texts_that_are_its_own_spans_in_order(prompt):
    texts = find_texts(prompt)
    for found in texts:
        assert found == FoundText(prompt[found.start : found.end].strip(), found.start, found.end)
        assert found.text
        assert "<c>" not in found.text.replace("\\<", "")
    assert all(first.end <= second.start for first, second in pairwise(texts))


@given(st.from_regex(r"[\w&%]([\w '!?(:.-]{0,20}\w)?", fullmatch=True), st.sampled_from(['""', "“”", "«»"]))
def test_whatever_a_sign_says_in_double_quotes_is_found_as_written(text, marks):
    assert [found.text for found in find_texts(f"a kid's sign that says {marks[0]}{text}{marks[1]}, 4K")] == [text]


@pytest.mark.parametrize(
    ("prompt", "texts", "expected"),
    [
        ("", ["K"], "the letter K"),
        ("a sign,", ["OK"], "a sign, the word OK"),
        ("a sign", ["NO\nWAY", "7"], 'a sign, the words "NO WAY", the letter 7'),
        ("a sign", ["(x:2)"], 'a sign, the word "(x:2)"'),
        ("a sign", ["A"], "a sign, the letter A"),
        ("a teapot", ["TEA"], "a teapot, the word TEA"),
        ("a <tea> pot", ["TEA"], "a <tea> pot, the word TEA"),
        ("a kid's (hat:2)", ["S", "2"], "a kid's (hat:2), the letter S, the letter 2"),
    ],
)
def test_a_text_that_the_prompt_lacks_is_added(prompt, texts, expected):
    assert with_texts(prompt, texts) == expected


@pytest.mark.parametrize(
    ("prompt", "text"),
    [("a stop sign", "STOP"), ("the letter A", "A"), ("a 'NO WAY' sign", "NO\nWAY"), ("a café", "CAFE\u0301")],
)
def test_a_text_that_the_prompt_has_is_not_added(prompt, text):
    assert with_texts(prompt, [text]) == prompt


@given(st.text(st.characters(categories=["L", "N", "Zs"]), max_size=10))
def test_a_text_is_added_only_once(text):
    once = with_texts("a sign", [text])
    assert with_texts(once, [text]) == once


def test_finding_text_imports_nothing_heavy():
    code = "import sys, stratype.lettering.finding; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
