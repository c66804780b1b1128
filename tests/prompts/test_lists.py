import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError
from stratype.prompts.lists import read_prompt_file

FAULTS = Path(__file__).parents[1] / "faults/prompts"


@pytest.mark.parametrize("data", ["a café\nb\n", "\ufeffa café\r\n\r\n  \r\nb", "\n a café \rb\r"])
def test_lists_read_the_same_however_they_were_saved(tmp_path, data):
    (path := tmp_path / "prompts.txt").write_bytes(data.encode())
    assert read_prompt_file(path) == ["a café", "b"]


def test_files_from_powershell_and_excel_are_read():
    assert read_prompt_file(FAULTS / "utf16.txt") == ["a red star", "a blue heart"]
    assert read_prompt_file(FAULTS / "spreadsheet.csv") == ["sunset, beach", "a cat, 4k", 'a sign that says "OPEN"']


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'sunset, beach\n"OPEN" on a door\n'),
        ("a.csv", 'Prompt\nsunset, beach\n"""OPEN"" on a door"\n'),
        ("a.CSV", '"sunset, beach",,\n,,\n"""OPEN"" on a door",,\n'),
        ("a.csv", 'sunset, beach;\n"""OPEN"" on a door";\n'),
        ("a.csv", ',prompt\n0,"sunset,\nbeach"\n1,"""OPEN"" on a door"\n'),
        ("a.csv", 'sep=;\nid;Prompt ;negative prompt\n1;sunset, beach;ugly\n2;"""OPEN"" on a door";\n'),
        ("a.csv", 'Prompts\n\nprompt,seed\n"sunset, beach",1\n"""OPEN"" on a door",2\n'),
        ("a.csv", 'id, text\n1, "sunset, beach"\n2, "OPEN" on a door\n'),
        ("a.tsv", 'Prompt\tNote\nsunset, beach\t\n"OPEN" on a door\tlettered\n'),
        ("a.txt", '"sunset, beach"\n"""OPEN"" on a door"\n'),
        ("a.txt", 'sunset, beach\n"OPEN" on a door\n'),
    ],
)
def test_a_spreadsheet_gives_its_prompts_without_its_quoting(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_prompt_file(tmp_path / name) == ["sunset, beach", '"OPEN" on a door']


@pytest.mark.parametrize("lines", [["1girl,solo,red hair", "1boy,solo", "a cat"], ["text, logo", "a cat"], ['"OPEN"']])
def test_tags_are_not_columns_or_a_header(lines, tmp_path):
    path = tmp_path / ("a.csv" if len(lines) > 1 else "a.txt")
    path.write_text("\n".join(lines))
    assert read_prompt_file(path) == lines


def test_comments_are_passed_over_and_named(tmp_path, caplog):
    (tmp_path / "a.txt").write_text("```text\n# Skies\n#ff0000 sky\n```\n")
    assert read_prompt_file(tmp_path / "a.txt") == ["#ff0000 sky"]
    assert "comment lines" in caplog.text


def test_columns_and_rows_that_are_not_prompts_are_named(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("My list\nprompt,seed\na cat,1\n,2\n")
    assert read_prompt_file(tmp_path / "a.csv") == ["a cat"]
    assert "the column 'seed', line 1, line 4" in caplog.text


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", bytes(range(256)), "not plain text"),
        ("a.txt", b"\r\n", "no prompts"),
        ("a.txt", b'--prompt "a cat" --steps 9', "A1111's options"),
        ("a.json", b'["a cat"]', "not a prompt list"),
        ("a.csv", b"prompt\n", "no prompts"),
        ("a.csv", b"a cat,ugly\na dog,blurry\n", "several columns"),
        ("a.csv", b"1; a cat\n2; a dog\n", "several columns"),
        ("a.csv", b'"a cat, 4k",ugly\na dog\n', "several columns"),
        ("a.tsv", b"a cat\tugly\n", "several columns"),
        ("a.csv", b"prompt,seed\na cat, 4k,1\n", "Line 2 .* more cells"),
        ("a.csv", b"prompt,Prompt\na,b\n", "Several columns"),
        ("a.csv", b'a cat\n"a dog\na fish\n', "line 2 .* not closed"),
    ],
)
def test_an_unreadable_list_names_the_cause(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(StratypeError, match=cause):
        read_prompt_file(tmp_path / name)


PROMPTS = st.lists(st.text('ab ,;"é猫', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5)


@given(PROMPTS, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), st.booleans())
def test_any_table_with_a_header_gives_back_its_prompts(tmp_path_factory, prompts, delimiter, quoting, numbered):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        for number, prompt in enumerate(["prompt", *prompts]):
            writer.writerow([number, prompt] if numbered else [prompt])
    assert read_prompt_file(path) == prompts
