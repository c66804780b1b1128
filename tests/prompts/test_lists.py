import pytest

from stratype import StratypeError
from stratype.prompts.lists import read_prompts


@pytest.mark.parametrize("data", ["a café\nb\n", "\ufeffa café\r\n\r\n  \r\nb", "\n a café \rb\r"])
def test_lists_read_the_same_however_they_were_saved(tmp_path, data):
    (path := tmp_path / "prompts.txt").write_bytes(data.encode())
    assert read_prompts(path) == ["a café", "b"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [("café".encode("cp1252"), "not UTF-8"), ("a".encode("utf-16"), "not UTF-8"), (b"\r\n", "no prompts")],
)
def test_an_unreadable_list_names_the_cause(tmp_path, data, cause):
    (path := tmp_path / "prompts.txt").write_bytes(data)
    with pytest.raises(StratypeError, match=cause):
        read_prompts(path)
