"""The file that records what the user did in the library: which concept files were chosen, renamed and removed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from stratype.errors import StratypeError
from stratype.storage import save_files


class _Record(TypedDict):
    version: Literal[1]
    chosen: list[str]
    names: dict[str, str]
    removed: list[str]


class ConceptIndex:
    """It goes by the names of files, and keeps what it knows of those that belong to other models."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._record = self._read()

    @property
    def names(self) -> dict[str, str]:
        return self._record["names"]

    @property
    def removed(self) -> list[str]:
        return self._record["removed"]

    def rank(self, file_name: str) -> int:
        """Higher for a later choice, and -1 for a file that was never chosen."""
        chosen = self._record["chosen"]
        return chosen.index(file_name) if file_name in chosen else -1

    def choose(self, file_name: str) -> None:
        with self._changing() as record:
            record["chosen"] = [*_without(record["chosen"], file_name), file_name]
            record["removed"] = _without(record["removed"], file_name)

    def rename(self, file_names: Iterable[str], name: str) -> None:
        with self._changing() as record:
            record["names"] |= dict.fromkeys(file_names, name)

    def remove(self, file_name: str) -> None:
        with self._changing() as record:
            record["removed"] = [*_without(record["removed"], file_name), file_name]

    @contextmanager
    def _changing(self) -> Iterator[_Record]:
        record = self._read()  # A studio with another model may share the folder.
        yield record
        save_files({self._path: json.dumps(record, indent=2).encode()}, overwrite=True)
        self._record = record

    def _read(self) -> _Record:
        """Files that were deleted by hand are forgotten, since a new concept may take their number."""
        if not self._path.exists():
            return {"version": 1, "chosen": [], "names": {}, "removed": []}
        try:
            record = TypeAdapter(_Record).validate_json(self._path.read_bytes())
        except ValidationError as error:
            raise StratypeError(
                f"{self._path} is damaged, or from a later release. If you delete it, no concept is lost, "
                "and each name stands for its latest version."
            ) from error
        present = {path.name for path in self._path.parent.iterdir()}
        record["chosen"] = [file_name for file_name in record["chosen"] if file_name in present]
        record["removed"] = [file_name for file_name in record["removed"] if file_name in present]
        record["names"] = {file_name: name for file_name, name in record["names"].items() if file_name in present}
        return record


def _without(file_names: list[str], unwanted: str) -> list[str]:
    return [file_name for file_name in file_names if file_name != unwanted]
