"""Reads captions from a photo's own text file, or from a table of them all."""

import csv
import io
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from stratype.errors import StratypeError
from stratype.textfiles import read_text

logger = logging.getLogger(__name__)

MAX_CAPTION_BYTES = 16 * 2**10

_FILE_COLUMNS = ("file_name", "filename", "file", "image", "image_path")
_CAPTION_COLUMNS = ("text", "caption", "prompt", "description", "additional_feature", "tags")
_SIDECAR_KEYS = ("text", "caption", "prompt", "tags")


def read_caption(path: Path) -> str | None:
    lines = [line.strip() for line in read_text(path, MAX_CAPTION_BYTES).splitlines() if line.strip()]
    if len(lines) > 1:
        logger.warning("Only the first line of %s is used, as in kohya's trainers.", path)
    return lines[0] if lines else None


def read_caption_table(path: Path) -> dict[str, str]:
    """Captions by the name of their photo, from Hugging Face's `metadata.jsonl` or `.csv`, or a JSON file."""
    text = read_text(path)
    try:
        records = list(_records(text, path))
    except (ValueError, RecursionError, csv.Error) as error:
        raise StratypeError(f"Cannot read the captions in {path}: {error}.") from error

    captions: dict[str, str] = {}
    has_alternatives = False
    for record in records:
        name = _first_text(record, _FILE_COLUMNS)
        texts = _texts(record, _CAPTION_COLUMNS)
        if not name or not texts:
            continue
        if captions.setdefault(name, texts[0]) != texts[0]:
            raise StratypeError(f"{path} gives {name} two different captions. Keep one.")
        has_alternatives |= len(texts) > 1
    if has_alternatives:
        logger.warning("Where %s lists several captions for a photo, only the first is used.", path)
    return captions


def _records(text: str, path: Path) -> Iterator[object]:
    suffix = path.suffix.lower()
    if suffix == ".jsonl":
        yield from _json_lines(text)
    elif suffix == ".json":
        yield from _json_records(json.loads(text), path.stem)
    else:
        yield from _csv_records(text)


def _json_lines(text: str) -> Iterator[object]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        try:
            yield json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg})") from error


def _json_records(content: object, stem: str) -> Iterator[object]:
    if isinstance(content, list):
        yield from content
    elif isinstance(content, dict) and _first_text(content, _SIDECAR_KEYS):  # `01.json` describes `01.jpg`.
        yield {"file_name": stem} | content
    elif isinstance(content, dict):
        for name, entry in content.items():
            if isinstance(entry, dict):
                # kohya keeps a sentence and tags apart, and trains on both.
                sentences = _texts(entry, ("caption", "text"))
                tags = _texts(entry, ("tags",))
                entry = [", ".join([sentence, *tags]) for sentence in sentences] or tags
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


def _first_text(record: object, columns: tuple[str, ...]) -> str | None:
    texts = _texts(record, columns)
    return texts[0] if texts else None


def _texts(record: object, columns: tuple[str, ...]) -> list[str]:
    """The text in the first of these columns that has any. A list gives several, unless it is a list of tags."""
    if not isinstance(record, Mapping):
        return []
    values = {_column_name(key): value for key, value in record.items()}
    for column in columns:
        value = values.get(column)
        texts = []
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and item.strip():
                texts.append(" ".join(item.strip().splitlines()))
        if texts:
            return [", ".join(texts)] if column == "tags" else texts
    return []
