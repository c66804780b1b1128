"""Reads captions from a photo's own text file, or from a table of them all."""

import csv
import io
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stratype.errors import StratypeError
from stratype.textfiles import read_text

logger = logging.getLogger(__name__)

MAX_CAPTION_BYTES = 16 * 2**10

_FILE_COLUMNS = ("file_name", "filename", "file", "image", "image_path")
_CAPTION_COLUMNS = ("text", "caption", "prompt", "description", "additional_feature", "tags")


def read_caption(path: Path) -> str | None:
    lines = [line.strip() for line in read_text(path, MAX_CAPTION_BYTES).splitlines() if line.strip()]
    if len(lines) > 1:
        logger.warning("Only the first line of %s is used, as in kohya's trainers.", path)
    return lines[0] if lines else None


def read_caption_table(path: Path) -> dict[str, str]:
    """Captions by the name of their photo, from Hugging Face's `metadata.jsonl` or `.csv`, or kohya's JSON."""
    text = read_text(path)
    try:
        records = list(_records(text, path.suffix.lower()))
    except (ValueError, RecursionError, csv.Error) as error:
        raise StratypeError(f"Cannot read the captions in {path}: {error}.") from error

    captions: dict[str, str] = {}
    for record in records:
        name = _first_text(record, _FILE_COLUMNS)
        caption = _first_text(record, _CAPTION_COLUMNS)
        if name and caption and captions.setdefault(name, caption) != caption:
            raise StratypeError(f"{path} gives {name} two different captions. Keep one.")
    return captions


def _records(text: str, suffix: str) -> Iterator[Any]:
    if suffix == ".jsonl":
        yield from _json_lines(text)
    elif suffix == ".json":
        yield from _json_records(json.loads(text))
    else:
        yield from _csv_records(text)


def _json_lines(text: str) -> Iterator[Any]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        try:
            yield json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg})") from error


def _json_records(content: Any) -> Iterator[Any]:
    if isinstance(content, list):
        yield from content
    elif isinstance(content, dict):
        for name, entry in content.items():
            if isinstance(entry, dict):
                # kohya keeps a sentence and tags apart, and trains on both.
                parts = (_first_text(entry, ("caption", "text")), _first_text(entry, ("tags",)))
                entry = ", ".join(filter(None, parts))
            yield {"file_name": name, "text": entry}


def _csv_records(text: str) -> Iterator[dict[str, str]]:
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        header = next((row for row in reader if any(_column_name(cell) in _FILE_COLUMNS for cell in row)), None)
        if header is None:
            continue
        for row in reader:
            if any(cell.strip() for cell in row[len(header) :]):
                raise ValueError(
                    f"line {reader.line_num} has more cells than the header. Put double quotes around its caption"
                )
            yield dict(zip(header, row, strict=False))
        return


def _column_name(header: str) -> str:
    return "_".join(header.lower().replace("-", " ").split())


def _first_text(record: Any, columns: tuple[str, ...]) -> str | None:
    """The first of these columns that holds text, on one line."""
    if not isinstance(record, Mapping):
        return None
    values = {_column_name(key): value for key, value in record.items()}
    for column in columns:
        value = values.get(column)
        if isinstance(value, str) and value.strip():
            return " ".join(value.strip().splitlines())
    return None
