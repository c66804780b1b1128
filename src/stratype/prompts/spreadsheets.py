"""Finds the prompts in a CSV or TSV file, whose commas may part its columns or belong to its prompts."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from stratype.errors import StratypeError

logger = logging.getLogger(__name__)

_DELIMITERS = ("\t", ";", ",")
_NO_DELIMITER = "\x1f"
"""A control character that no prompt holds, so that each record is read as one cell."""

_MAX_TITLE_ROWS = 10
_PROMPT_HEADER = re.compile(r"(positive[ _-]?|text[ _-]?)?prompts?([ _-]?text)?:?", re.IGNORECASE)
_GENERAL_HEADER = re.compile(r"positive|text|captions?|description", re.IGNORECASE)
"""These could be tags of a prompt too, so they count only at the top of a regular table."""

_DOUBLED_QUOTES = re.compile(r'"[^"]*+(""[^"]*+)++"')
_NUMBER = re.compile(r"[+-]?\d[\d.,]*")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def is_spreadsheet(path: Path, lines: Sequence[str]) -> bool:
    """Excel's "Unicode Text" is a TSV file named `.txt`, which its header or its doubled quotes give away."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    if "\t" in lines[0] and _columns_named(lines[0].split("\t"), _PROMPT_HEADER):
        return True
    return any(_DOUBLED_QUOTES.fullmatch(line) for line in lines)


def prompt_column(path: Path, lines: Sequence[str]) -> list[str]:
    """The column headed `prompt`, or the only column."""
    if re.fullmatch(r"sep=.", lines[0]):  # A hint to Excel.
        lines = ["", *lines[1:]]
    for names in (_PROMPT_HEADER, _GENERAL_HEADER):
        for delimiter in _DELIMITERS:
            header = _find_header(path, lines, delimiter, names)
            if header:
                return _below_header(path, lines, delimiter, header, names)
    return _only_column(path, lines)


def _rows(path: Path, lines: Sequence[str], delimiter: str, *, keep_spaces: bool = False) -> Iterator[_Row]:
    """The records that are not blank. A line break in a quoted cell becomes a space."""
    records = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(records, delimiter=delimiter, skipinitialspace=not keep_spaces, strict=True)
    while reader.line_num < len(lines):
        first_line = reader.line_num + 1
        try:
            cells = next(reader)
        except csv.Error:
            # No spreadsheet wrote this. It was typed, with quotes that are part of the prompt: `"OPEN" on a door`.
            if lines[first_line - 1].count('"') % 2 and delimiter == _NO_DELIMITER and reader.line_num > first_line:
                raise StratypeError(f"The quote that opens line {first_line} of {path} is not closed.") from None
            for number in range(first_line, reader.line_num + 1):
                typed = lines[number - 1]
                if typed.strip():
                    yield _Row(number, typed.split(delimiter))
            continue
        if any(cell.strip() for cell in cells):
            yield _Row(first_line, [cell.replace("\n", " ") for cell in cells])


def _columns_named(cells: Sequence[str], names: re.Pattern[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if names.fullmatch(cell.strip(' "\xa0'))]


def _find_header(path: Path, lines: Sequence[str], delimiter: str, names: re.Pattern[str]) -> _Row | None:
    top = list(islice(_rows(path, lines, delimiter), _MAX_TITLE_ROWS))
    if names is _GENERAL_HEADER:
        regular = len(top) > 1 and len({len(row.cells) for row in top}) == 1
        top = top[:1] if regular else []
    headers = [row for row in top if _columns_named(row.cells, names)]
    # A title such as "Prompts" may stand above the header, which then has more columns.
    widest = max(headers, key=lambda row: len(_filled(row)), default=None)
    if widest is None or len(widest.cells) > 1:
        return widest
    for other in _DELIMITERS:
        below = islice(_rows(path, lines, other), _MAX_TITLE_ROWS)
        if any(len(_filled(row)) > 1 and _columns_named(row.cells, names) for row in below):
            return None
    return widest


def _filled(row: _Row) -> list[int]:
    return [index for index, cell in enumerate(row.cells) if cell.strip()]


def _below_header(path: Path, lines: Sequence[str], delimiter: str, header: _Row, names: re.Pattern[str]) -> list[str]:
    column, *rivals = _columns_named(header.cells, names)
    if rivals:
        raise StratypeError(f"Several columns of {path} could hold the prompts. Head only one of them 'prompt'.")
    if len(header.cells) == 1:
        delimiter = _NO_DELIMITER
    unused = [f"the column {header.cells[index].strip()!r}" for index in _filled(header) if index != column]

    prompts = []
    for row in _rows(path, lines, delimiter):
        if row.line == header.line or row.cells == header.cells:
            continue
        if row.line > header.line and max(_filled(row), default=0) >= len(header.cells):
            raise StratypeError(
                f"Line {row.line} of {path} has more cells than its header. "
                f"Put double quotes around a prompt that holds {delimiter!r}."
            )
        if row.line < header.line or column not in _filled(row):
            unused.append(f"line {row.line}")
            continue
        prompts.append(row.cells[column])
    if unused:
        more = f" and {len(unused) - 20} more" if len(unused) > 20 else ""
        logger.warning("Not used as prompts, in %s: %s%s.", path, ", ".join(unused[:20]), more)
    return prompts


def _only_column(path: Path, lines: Sequence[str]) -> list[str]:
    for delimiter in _DELIMITERS:
        rows = list(_rows(path, lines, delimiter, keep_spaces=True))
        if all(len(row.cells) == 1 for row in rows):
            continue
        columns: set[int] = set()
        for row in rows:
            columns.update(_filled(row))
        if len(columns) <= 1:  # The other columns are empty.
            return ["".join(row.cells) for row in rows]
        if _is_table(rows, lines, delimiter):
            line = next(row.line for row in rows if len(row.cells) > 1)
            raise StratypeError(
                f"Line {line} of {path} seems to have several columns, and none is headed 'prompt'. "
                "Add a header, or name the file .txt if each whole line is a prompt."
            )
    return [row.cells[0] for row in _rows(path, lines, _NO_DELIMITER)]


def _is_table(rows: Sequence[_Row], lines: Sequence[str], delimiter: str) -> bool:
    """Whether the delimiter parts columns. In prose it comes irregularly, or with a space after it."""
    split_rows = [row for row in rows if len(row.cells) > 1]
    if delimiter == "\t":
        return True
    beside_quoted_cell = re.compile(f'"{delimiter}[^ ]|{delimiter}"')
    if any(beside_quoted_cell.search(lines[row.line - 1]) for row in split_rows):
        return True
    if len(split_rows) <= len(rows) / 2:
        return False
    for end in (0, -1):
        if all(_NUMBER.fullmatch(row.cells[end].strip()) for row in split_rows[1:] or split_rows):
            return True
    regular = len({len(row.cells) for row in split_rows}) == 1
    return regular and not all(row.cells[1].startswith(" ") for row in split_rows)
