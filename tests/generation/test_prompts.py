import pytest

from stratype import StratypeError
from stratype.core.prompts import Words
from stratype.generation.prompts import write_scripts


def test_text_is_lettered_only_on_request():
    prompt = 'a sign that says "OPEN"'
    assert [write_scripts(prompt, text=text)[0].texts for text in (None, "auto", "SHUT")] == [(), ("OPEN",), ("SHUT",)]


def test_a_text_that_is_repeated_for_emphasis_is_lettered_once():
    assert write_scripts('a sign that says "OPEN", neon "OPEN" sign', text="auto")[0].texts == ("OPEN",)


def test_given_text_is_added_to_a_prompt_that_lacks_it():
    lacking, having = write_scripts(["a shop", "a shop called TEA"], text="TEA")
    assert "TEA" in lacking.prompt.source
    assert having.prompt.source == "a shop called TEA"


@pytest.mark.parametrize("text", [None, "auto", "(BREAK:2) [b]"])
def test_text_to_be_lettered_stays_literal(text):
    prompt = 'a sign that says "(BREAK:2) [b]"'
    assert write_scripts(prompt, text=text)[0].prompt.sections == ((Words(prompt),),)


def test_given_text_does_not_disturb_syntax_that_contains_it():
    [script] = write_scripts("(a <tea>:1.2), tea for 2", text=["tea", "2"], concepts=["tea"])
    assert script.mentions == {"tea"}
    assert script.prompt.sections[0][0] == Words("a ", 1.2)


def test_plain_prompts_keep_their_brackets_and_their_concepts():
    [script] = write_scripts("(a:2) <b> <toy>", plain=True, concepts=["toy"])
    assert script.prompt.sections[0][0] == Words("(a:2) <b> ")
    assert script.mentions == {"toy"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": "a <mug>"}, "no such concept"),
        ({"prompt": "a", "layers": {"look": "<mug>"}}, "no such concept"),
        ({"prompt": "a mug", "concepts": ["mug"]}, "no prompt uses it"),
        ({"prompt": "<mug>", "concepts": ["mug", "mug"]}, "Two concepts"),
        ({"prompt": ["a", "b"], "negative": ["c"]}, "2 prompts"),
        ({"prompt": []}, "at least one"),
        ({"prompt": "a", "text": " "}, "empty"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(StratypeError, match=cause):
        write_scripts(**options)


def test_a_typed_line_break_in_a_quotation_breaks_the_line():
    [script] = write_scripts(r'a sign that says "OPEN\nLATE"', text="auto")
    assert script.texts == ("OPEN\nLATE",)


def test_the_faulty_prompt_of_a_list_is_named():
    with pytest.raises(StratypeError, match="Prompt 2, 'a <lora:x>'"):
        write_scripts(["a cat", "a <lora:x>", "a dog"])


def test_a_text_that_stands_twice_in_a_row_is_lettered_twice():
    assert write_scripts('a sign that says "GO" "GO"', text="auto")[0].texts == ("GO", "GO")


def test_a_text_that_only_a_layers_prompt_asks_for_is_lettered():
    [script] = write_scripts("a red board", layers={"shape": 'a sign that says "GO"'}, text="auto")
    assert script.texts == ("GO",)
    assert "GO" in script.prompt.source
