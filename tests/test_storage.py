import os

import pytest

from stratype.errors import StratypeError
from stratype.storage import next_number, prepare_folder, write_file, write_numbered


def test_preparing_a_folder_leaves_nothing_in_it(tmp_path):
    prepare_folder(tmp_path / "a" / "b")
    assert list((tmp_path / "a" / "b").iterdir()) == []


def test_a_folder_that_refuses_files_is_tried_only_once(tmp_path, monkeypatch):
    """The refusal is staged, since permissions do not stop root."""
    attempts = []

    def refuse(path, *_):
        attempts.append(path)
        assert len(attempts) == 1
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        with pytest.raises(StratypeError, match="Permission denied"):
            prepare_folder(tmp_path)
    assert len(attempts) == 1


def test_a_file_in_the_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(StratypeError, match=r"Cannot write to the folder .*taken"):
        prepare_folder(tmp_path / "taken")


def test_a_refused_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    write_file(tmp_path / "a", b"old")
    with pytest.raises(FileExistsError):
        write_file(tmp_path / "a", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_numbered_files_take_the_next_free_number(tmp_path):
    names = [write_numbered(tmp_path, "cat.png", b"", start=7).name for _ in range(2)]
    assert names == ["00007-cat.png", "00008-cat.png"]
    assert next_number(tmp_path) == 9
