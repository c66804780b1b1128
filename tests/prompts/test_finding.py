import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.finding import false_triggers, lettered_prompts_found
from stratype.prompts.finding.texts import FoundText, find_texts, passed_over, reworded, with_texts

FAULTS = Path(__file__).parents[1] / "faults" / "prompts" / "texts.tsv"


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
        "une porte marquée « {Entrée} »",
        "ein Schild „{Büro}“, ein Schild »{Küche}«, ein Schild ‚{Bad}‘",
        "en skylt ”{Öppet}”",
        "招牌上写着“{欢迎}”和「{你好}」",
        'a "{welcome}" mat',
        "\"{UP}\" on one arrow and '{DOWN}' on the other",
        'three jars labelled "{tea}", "{rice}" and "{salt}"',
        'a card that says "{two\nlines}"',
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
        "'{CATS}' written on the dogs' bowl",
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
        '"HELLO"',
        '"The End"',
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


@pytest.mark.parametrize("line", FAULTS.read_text(encoding="utf-8").splitlines())
def test_each_prompt_that_the_release_got_wrong_gives_its_texts(line):
    prompt, answers = line.split("\t")
    assert [found.text for found in find_texts(prompt)] in [json.loads(answer) for answer in answers.split(" or ")]


def test_at_most_one_held_out_prompt_in_fifty_triggers():
    triggers = false_triggers("held-out")
    assert len(triggers) == 200
    assert sum(triggers) <= 4


def test_no_tuning_prompt_with_quotes_and_no_lettering_triggers():
    assert false_triggers("tuning") == [False] * 420


def test_most_prompts_that_ask_for_lettering_give_exactly_their_texts():
    hits = lettered_prompts_found("tuning")
    assert len(hits) == 150
    assert sum(hits) >= 0.95 * len(hits)


@pytest.mark.parametrize(
    "marked",
    [
        'a golfer in a "Polo" shirt',
        'a "Persian" tattoo',
        'a man in a "{Just Married}" shirt',
        'a "{Finish}" sign',
        'a house that critics label "ugly"',
        'a design labelled "impossible" by engineers',
        'a jar with a glass label "{jam}"',
        'a newspaper photograph for "The Times"',
        'a logo design for "{Crumbs}"',
        'a cabin that embodies the word "hygge"',
        'the very definition of the word "Chaos"',
        'focus on the word "{OPEN}"',
        'focus on the word "{open}" written on a door',
        '"fear" written all over his face',
        'an old man with "sorrow" etched into his features',
        'a stranger with "Trouble" written all over him',
        'a clown with "{LIAR}" written on his face',
        'a wall with "{love}" written all over the bricks',
        'a room that says "luxury"',
        'a kitchen which says "old money"',
        'a wristband that says "{Crew}"',
        'caption: "a long description"',
        'image caption: "Two dogs run along a beach at dusk while gulls circle"',
        'a meme, caption: "{a cat has needs}"',
        'caption: "{me on Mondays}"',
        'a pub blackboard, "{Live Music}" in white chalk',
        'neon sign, "Lara Croft" in neon lights',
        'a girl wearing a pin that says "{vote}"',
        '"Mona Lisa" in chalk',
        'brush calligraphy, "{Stay Wild}", gold',
        'typography, "Art Deco", gold',
        'typography, "Swiss Style", grid',
        'no typography, "Blade Runner"',
        'a punch, "{POW}" sound effect',
        'a storm, sound effect "rain"',
    ],
)
def test_figures_of_speech_and_kinds_of_things_are_told_from_writing(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        "un panneau qui dit « {Entrée} »",
        "une porte avec l'inscription « {Entrée} »",
        'une affiche où il est écrit "{bonjour}"',
        "un panneau sur lequel on peut lire « {Fermé} »",
        "ein Schild mit der Aufschrift „{Büro}“",
        "ein Schild, auf dem „{Büro}“ steht",
        "auf dem Schild steht »{Küche}«",
        'un letrero que dice "{abierto}"',
        'una camiseta con la palabra "{hola}"',
        'uma placa escrito "{aberto}"',
        'un cartello con la scritta "{aperto}"',
        'een bord met de tekst "{open}"',
        "вывеска с надписью «{Открыто}»",
        "на стене написано «{привет}»",
        "en skylt där det står ”{Öppet}”",
        "szyld z napisem „{Otwarte}”",
        "portrait d'une femme nommée « Marie »",
        "ein Hafen im Stil von „Sternennacht“",
        "девушка по имени «Маша» на пляже",
        'portrait of "El Chapo", cartel, "gritty"',
        "看板に「{営業中}」と書かれている",
        "「{ラーメン}」の看板",
        "「{愛}」という文字のTシャツ",
        "「初音ミク」のイラスト",
        "少女が「こんにちは」と言う",
        "一个名字是“小红”的女孩",
        "一个女孩，“赛博朋克”风格，霓虹灯",
        "墙上有“{福}”字",
        'T恤上印着"{你好}"',
        "霓虹灯招牌，“最佳质量”，夜晚",
        "'{환영}'이라는 문구가 있는 현수막",
        "'철수'라는 소년",
    ],
)
def test_a_reason_is_understood_in_other_languages(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        'a sign that says "{OPEN}", "best quality", "soft light"',
        'a sign that says "{OPEN}", "8K"',
        'a sign that says "{OPEN}", a woman named "Sarah" at the top of a hill',
        'a sign that says "{OPEN}" at the top and "{All Night}" below',
        'a sign that says "{OPEN}" and another that says "{closed}"',
    ],
)
def test_a_reason_covers_a_list_of_texts_but_not_the_tags_after_it(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        'a sign that says "{He said "hi" to me}"',
        'a sign that says "{12" PIZZA}"',
        'a sign that says ""{OPEN}""',
        "a sign that says \"'{OPEN}'\"",
        "a sign that says \"{'a' or 'b'}\"",
        '"a sign that says ""{OPEN}"""',
        '"a sign that says "{OPEN}""',
        '"a sign that says {OPEN}"',
        'a sign that says "OPEN',
        "the letter “A",
        'the letter "{A}"',
        "the letter «{A}»",
        "the letter ＂{A}＂",
        'a sign that says "{:)}"',
        "a sign that says '{$4.99}'",
        "a sign that says '{I <3 NY}'",
        'a sign that says "{?}"',
    ],
)
def test_a_quoted_text_is_found_whole_and_without_its_marks(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        "a shirt that says {I <3 NY}",
        "a shirt that says {I ❤️ NY}",
        "a shirt that says {I love NY}",
        "a sign that says {$4.99}",
        "a sign that says {50% off}",
        "a sign that says {AT&T}",
        "a sign that says {Tom & Jerry}",
        "a sign that says {www.example.com}",
        "a sign that says {https://example.com/a?b=1&c=2}",
        "a sign that says {me@example.com}",
        "a sign that says {#1 DAD}",
        "a sign that says {C++}",
        "a sign that says {U.S.A.}",
        "a sign that says {24/7}",
        "a sign that says {Joe's Diner}",
        "a sign that says {keep calm and carry on}",
        "a sign that says OPEN 24 hours",
        "a sign that says SALE: 50%",
        "a sign that says HELLO, WORLD",
        "a sign that says Hello, World",
        "a sign that says OPEN - 24 HOURS",
        "a sign that says Back in 5 minutes",
        "a sign that says Made in Italy",
        "a sign that says Rock 'n' Roll",
        "a sign that says hello :)",
        "a sign that says 1 < 2",
        "a sign that says Kids' Room",
        "a sign that says STOP! THIEF!",
        "a sign that says wait... what",
        "a sign that says E=mc^2 > 3",
        "a sign that says Fresh Eggs for sale",
        "a sign that says {OPEN}, masterpiece",
        "a sign that says {OPEN} <lora:x:1>",
        "a sign that says {OPEN}. A cat sleeps.",
        "a sign that says {OPEN} at night",
        "{I <3 NY} written on a wall",
        "HELLO, WORLD written on a wall",
        "the word {rock'n'roll}",
        "the number {9:30}",
        "the number 555 1234",
        "the letter {É}",
        "the word {New} York",
    ],
)
def test_an_unquoted_text_is_found_whole_or_not_at_all(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        'the word "{SALE}" in "Helvetica" font',
        'a sign that says "{OPEN}" in "gothic" letters',
        'a "rustic" sign that says "{OPEN}"',
        'a car with license plate "{AB 123}"',
        'a neon sign "{Bar}" at night',
        'a (sign:1.3) "{OPEN}"',
        'holding_sign, text: "{hello}"',
        'sign with text ("{OPEN}":1.4)',
        'a graffiti "{ZAP}" on a train',
        'a mug with "{Boss}" on it',
        'a cake with "{Happy Birthday}" on top',
        'a birthday cake with "{Happy Birthday}"',
        'a t-shirt with "{hello}" printed on it',
        'a book titled "{Dune}"',
        'a movie poster, title "{DUNE}"',
        '"{OPEN}" in red neon',
        'a neon "{OPEN}" sign',
        'a red sign saying "{7}" on the beach',
        'a red sign reading "{ok}" on the beach',
        'a tattoo of the word "{mom}"',
        'a keyboard key with the character "{A}"',
        'a sign that says "{OPEN}" neon style',
    ],
)
def test_a_quotation_attached_to_a_thing_that_carries_writing_is_found(marked):
    check(marked)


@pytest.mark.parametrize(
    "marked",
    [
        'a "vintage" poster of Paris',
        'the word "bleak" describes this moor',
        'a cafe, text: "none"',
        'a boy walks past a billboard and says "hi"',
        'she is making a "V" sign',
        'a "cowboy" hat, a "Santa" hat',
        'a girl making a "peace" sign',
        'a scene from the book "Dune"',
        '"Dune" written by Frank Herbert',
        '"Mona Lisa" painted in oils',
        'a painting titled "Dawn"',
        'Title: "Whispers", a forest',
        'a poster of "Taylor Swift"',
        'a poster in the style of "Akira"',
        '"Vogue" magazine cover style',
        '1girl, white shirt, "blue eyes"',
        'a man says "hello"',
        'a man in a hat saying "Hello"',
        'a girl reading "Dune"',
        'a girl with "freckles" on her face',
        '"Batman" on a rooftop',
        '"BATMAN" on a rooftop',
        '"Geralt" in the center, forest',
        '"Geralt" in a black t-shirt',
        '"Sarah" with a sign',
        '"Sarah" holding a sign',
        '"Sarah" carrying a sign',
        '"Batman" comic book',
        '"Sarah" reads a book',
        '"Sarah" writes a letter',
        '"Sarah" writing a letter',
        '"Hermione" writing in a library',
        'no text, "EPIC"',
        'negative prompt: "text", "watermark"',
        'trigger word: "ohwx"',
        'trigger words "ohwx man", portrait',
        'a cat, (text:0) "soft light"',
        'text prompt "a red cat"',
        'text-to-image "a red cat"',
        'a bar called "Joe\'s"',
        'a woman in a red top "Summer vibes"',
        'a logo in "Bauhaus" colours',
        'a sign in "Helvetica" font',
        'a sign with "rusty" edges',
        'a poster with "bold" text',
        'a "love" letter on a desk',
        'masterpiece, 1girl, holding sign, "best quality", city',
        '1girl, t-shirt, "Hatsune Miku", twintails',
        'portrait of "Lara Croft" in front of a neon sign',
        '"Lara Croft" in neon',
        'a red "BMW M3" on a mountain road',
        '"R2-D2" on a ship',
        '"AC/DC" on stage',
        'a car "BMW M3"',
        '"1984" street scene',
        '"1950" car',
        'key words: "dark", "moody"',
        'keywords: "dark", "moody"',
        'a look that says "leave me alone"',
        'an outfit that says "rich"',
        'her smile says "yes"',
        'a wizard with a hat says "Lumos"',
        'a sign of "hope"',
        'signs of "decay"',
        'the zodiac sign "Leo"',
    ],
)
def test_quoted_tags_names_titles_styles_and_speech_are_left_alone(marked):
    check(marked)


def test_the_key_of_a_prompt_typed_as_json_may_be_a_reason():
    prompt = '{"scene": "a highway", "sign_text": "LAST GAS", "style": "Film Noir"}'
    assert [found.text for found in find_texts(prompt)] == ["LAST GAS"]


def test_the_quotations_that_are_not_lettered_are_named():
    prompt = 'a sign that says "OPEN", "soft light", a girl named “Sarah”'
    assert passed_over(prompt) == [FoundText("soft light", 26, 36), FoundText("Sarah", 53, 58)]


def test_a_prompt_pasted_in_quotes_is_not_passed_over_when_its_text_is_lettered():
    assert passed_over("\"a shop window that says 'SALE'\"") == []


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


any_texts = st.lists(st.sampled_from([*FRAGMENTS, ":2)"]) | st.text(max_size=3), max_size=4).map("".join)


@given(prompts, st.lists(any_texts, max_size=3))
@example("a sign", ["<b>"])
@example("a sign", ["(x:2)", "a", '"'])
def test_a_text_is_added_only_once(prompt, texts):
    once = with_texts(prompt, texts)
    assert with_texts(once, texts) == once


@given(st.sampled_from(['a sign that says "OPEN"', "a sign that says OPEN", "the letter 'A' in red"]), any_texts)
@example('a sign that says "OPEN"', "<b>")
@example("a sign that says OPEN", "<b>")
def test_a_reworded_prompt_needs_no_further_phrase(prompt, text):
    changed = reworded(prompt, [text])
    assert with_texts(changed, [text]) == changed


@pytest.mark.parametrize(
    ("prompt", "text", "expected"),
    [
        ('a sign that says "OPEN", "soft light"', "SHUT", 'a sign that says "SHUT", "soft light"'),
        ("a sign that says OPEN at night", "SHUT", "a sign that says SHUT at night"),
        ("a sign that says OPEN at night", "SALE: 50%", 'a sign that says "SALE: 50%" at night'),
        ('a sign, the word "<b>"', "SHUT", 'a sign, the word "SHUT"'),
    ],
)
def test_rewording_replaces_the_text_and_quotes_it_where_it_must(prompt, text, expected):
    assert reworded(prompt, [text]) == expected


def test_finding_text_imports_nothing_heavy():
    code = "import sys, stratype.prompts.finding.texts; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
