import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.concepts.names import check_name, normalise_name, usable_name
from stratype.errors import StratypeError


@pytest.mark.parametrize("name", ["teapot", "cat-toy_v1.5", "théière", "急須", "चायदानी", "กาน้ำชา", "7"])
def test_words_of_any_script_are_names(name):
    check_name(name)
    assert usable_name(name) == name


@pytest.mark.parametrize("name", ["", "my cat", "<cat>", "a/b", "..", "-x", "cat\n", "a:b", "x" * 65])
def test_what_would_break_a_prompt_or_a_path_is_refused(name):
    with pytest.raises(StratypeError, match="cannot be named"):
        check_name(name)


@pytest.mark.parametrize(
    ("text", "name"),
    [("my cat (2)", "my_cat_2"), ("<birb-style>", "birb-style"), ("cafe\u0301", "caf\u00e9"), ("***", "concept")],
)
def test_a_foreign_name_is_made_usable(text, name):
    assert usable_name(text) == name


@given(st.text(max_size=100))
def test_any_text_gives_a_usable_name(text):
    check_name(usable_name(text))


@given(st.text(st.characters(max_codepoint=0xFFFF, categories=["L"]), min_size=1, max_size=20))
def test_a_decomposed_name_is_a_name_and_equals_the_composed_one(text):
    name = usable_name(text)
    decomposed = unicodedata.normalize("NFD", name)
    check_name(decomposed)
    assert normalise_name(decomposed) == normalise_name(name)


def test_the_length_of_a_name_is_counted_in_its_composed_form():
    check_name("e\u0301" * 64)
    with pytest.raises(StratypeError, match="cannot be named"):
        check_name("e\u0301" * 65)


def test_names_and_the_file_commands_are_imported_without_torch():
    code = "import sys, stratype.concepts.names, stratype.cli.concepts; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
