import pytest

from stratype.generation.migration import upgraded
from stratype.prompts.syntax import parse


def upgraded_prompt(prompt):
    sampling = {"steps": 20, "plain": False, "negative_prompt": ""}
    return upgraded({"prompt": prompt, "layers": [], "text": None, "mask": None, "sampling": sampling})["prompt"]


@pytest.mark.parametrize(
    ("prompt", "read_by_version_1"),
    [
        ("a {red|blue} __animal__", [("a {red|blue} __animal__", 1)]),
        ("embedding:ink <ink:0.8>", [("embedding:ink <ink:0.8>", 1)]),
        ("(red cat:1,3) (dog:1.2)", [("red cat:1,3", 1.1), (" ", 1), ("dog", 1.2)]),
        ("(cat, 1.3)（dog：1.3）", [("cat, 1.3", 1.1), ("（dog：1.3）", 1)]),
        ("[(a:1.1)|(b:1.1)]", [("a", 1), ("|", 1 / 1.1), ("b", 1)]),
        (r"a\:b \(c\)", [(r"a\:b (c)", 1)]),
    ],
)
def test_what_has_since_become_syntax_is_read_as_it_was(prompt, read_by_version_1):
    [section] = parse(upgraded_prompt(prompt)).sections
    assert [piece.text for piece in section] == [text for text, _ in read_by_version_1]
    assert [piece.weight for piece in section] == pytest.approx([weight for _, weight in read_by_version_1])


def test_a_prompt_that_still_means_the_same_is_left_as_it_was_typed():
    prompt = "a (red:1.2) <toy> at 10:30; red | blue"
    assert upgraded_prompt(prompt) == prompt
