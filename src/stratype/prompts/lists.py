"""Reads a file of prompts: one a line, or a column of a spreadsheet."""

import logging
import re
from pathlib import Path

from stratype.errors import StratypeError
from stratype.prompts.spreadsheets import is_spreadsheet, prompt_column
from stratype.textfiles import read_text

logger = logging.getLogger(__name__)

_OTHER_FORMATS = (".json", ".jsonl", ".yaml", ".yml", ".rtf", ".doc", ".docx", ".xls", ".xlsx", ".ods", ".numbers")
_A1111_OPTIONS = re.compile(r"--(prompt|negative_prompt|steps|seed|cfg_scale|width|height|sampler_name)\s")
_COMMENT = re.compile(r"#+ .*|```\w*")
"""A comment, or the fence around a list that was copied from a chat. `#ff0000 sky` is a prompt."""


def read_prompt_file(path: Path) -> list[str]:
    """The prompts of a text, CSV or TSV file. Blank lines are passed over."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise StratypeError(f"{path} is not a prompt list. Save it as text with a prompt on each line, or as CSV.")
    # Files that were joined end to end have a byte-order mark in the middle.
    text = read_text(path).replace("\ufeff", "")
    lines = re.split(r"\r\n|\r|\n", text)
    comments = [line for line in lines if _COMMENT.fullmatch(line.strip())]
    if comments:
        logger.warning("Not used as prompts, in %s: comment lines, such as %r.", path, comments[0][:60])
        lines = ["" if _COMMENT.fullmatch(line.strip()) else line for line in lines]
    entries = prompt_column(path, lines) if is_spreadsheet(path, lines) else lines
    prompts = [entry.strip() for entry in entries if entry.strip()]
    if not prompts:
        raise StratypeError(f"{path} holds no prompts.")
    for prompt in prompts:
        if _A1111_OPTIONS.match(prompt):
            raise StratypeError(
                f"{path} has A1111's options in the line {prompt[:60]!r}. "
                "Put only a prompt on each line, and give the options separately."
            )
    return prompts
