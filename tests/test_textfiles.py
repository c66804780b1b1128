import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.errors import StratypeError
from stratype.textfiles import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["", "a", "é", "café", "猫", "кот", "👩‍🎨", "a crêpe 🇯🇵", "a +AGE- cat", "BMW car"])
def test_short_unicode_is_never_misread(text, encoding, tmp_path, caplog):
    (tmp_path / "a.txt").write_text(text, encoding)
    assert read_text(tmp_path / "a.txt") == text
    assert not caplog.text


@given(st.text(st.characters(categories=["L", "M", "N", "So", "Zs"]), max_size=12))
def test_any_utf8_caption_comes_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text(text, "utf-8")
    assert read_text(path) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("un chat à café", "cp1252"),
        ("a cat’s “toy”", "cp1252"),
        ("急須がテーブルの上にある", "cp932"),
        ("一只猫在桌子上", "gbk"),
        ("탁자 위의 고양이", "cp949"),
    ],
)
def test_a_windows_code_page_is_read_and_named(text, encoding, tmp_path, caplog):
    (tmp_path / "a.txt").write_text(text, encoding)
    assert read_text(tmp_path / "a.txt") == text
    assert "is not Unicode, and is read as" in caplog.text


def test_an_accent_late_in_a_long_file_is_read(tmp_path):
    (tmp_path / "a.txt").write_text("a cat\n" * 50_000 + "café", "utf-8")
    assert read_text(tmp_path / "a.txt").endswith("café")


def test_a_file_over_the_limit_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a" * 2049)
    with pytest.raises(StratypeError, match="over the limit of 2 KB"):
        read_text(tmp_path / "a.txt", 2048)
