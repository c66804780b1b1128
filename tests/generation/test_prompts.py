import pytest

from stratype import StratypeError
from stratype.core.prompts import Words
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from tests.probes import named_concept


def read(prompt, *, layers=(), negative=None, text=None, concepts=(), plain=False):
    request = Request(
        prompts=[prompt] if isinstance(prompt, str) else prompt,
        layers=list(dict(layers).items()),
        concepts=[named_concept(name) for name in concepts],
        text=text,
        sampling=SamplingConfig(plain=plain),
    )
    return read_prompts(request, negatives=negative)


def test_text_is_lettered_only_on_request():
    prompt = 'a sign that says "OPEN"'
    assert [read(prompt, text=text)[0].texts for text in (None, "auto", "SHUT")] == [(), ("OPEN",), ("SHUT",)]


def test_a_text_that_is_repeated_for_emphasis_is_lettered_once():
    assert read('a sign that says "OPEN", neon "OPEN" sign', text="auto")[0].texts == ("OPEN",)


def test_given_text_is_added_to_a_prompt_that_lacks_it():
    lacking, having = read(["a shop", "a shop called TEA"], text="TEA")
    assert "TEA" in lacking.base.source
    assert having.base.source == "a shop called TEA"


@pytest.mark.parametrize("text", [None, "auto", "(BREAK:2) [b]"])
def test_text_to_be_lettered_stays_literal(text):
    prompt = 'a sign that says "(BREAK:2) [b]"'
    assert read(prompt, text=text)[0].base.sections == ((Words(prompt),),)


def test_given_text_does_not_disturb_syntax_that_contains_it():
    [picture] = read("(a <tea>:1.2), tea for 2", text=["tea", "2"], concepts=["tea"])
    assert picture.mentions == {"tea"}
    assert picture.base.sections[0][0] == Words("a ", 1.2)


def test_plain_prompts_keep_their_brackets_and_their_concepts():
    [picture] = read("(a:2) <b> <toy>", plain=True, concepts=["toy"])
    assert picture.base.sections[0][0] == Words("(a:2) <b> ")
    assert picture.mentions == {"toy"}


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
        read(**options)


def test_a_typed_line_break_in_a_quotation_breaks_the_line():
    [picture] = read(r'a sign that says "OPEN\nLATE"', text="auto")
    assert picture.texts == ("OPEN\nLATE",)


def test_the_faulty_prompt_of_a_list_is_named():
    with pytest.raises(StratypeError, match="Prompt 2, 'a <lora:x>'"):
        read(["a cat", "a <lora:x>", "a dog"])


def test_a_text_that_stands_twice_in_a_row_is_lettered_twice():
    assert read('a sign that says "GO" "GO"', text="auto")[0].texts == ("GO", "GO")


def test_a_text_that_only_a_layers_prompt_asks_for_is_lettered():
    [picture] = read("a red board", layers={"shape": 'a sign that says "GO"'}, text="auto")
    assert picture.texts == ("GO",)
    assert "GO" in picture.base.source
