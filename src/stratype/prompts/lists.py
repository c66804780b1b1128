"""Reads a file of prompts: one a line, or a column of a spreadsheet."""

import re
from pathlib import Path

from stratype.errors import StratypeError
from stratype.prompts.spreadsheets import is_spreadsheet, prompt_column
from stratype.textfiles import read_text

_OTHER_FORMATS = (".json", ".jsonl", ".yaml", ".yml", ".rtf", ".doc", ".docx", ".xls", ".xlsx", ".ods", ".numbers")
_A1111_OPTIONS = re.compile(r"--(prompt|negative_prompt|steps|seed|cfg_scale|width|height|sampler_name)\s")


def read_prompts(path: Path) -> list[str]:
    """The prompts of a text, CSV or TSV file. Blank lines are passed over."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise StratypeError(f"{path} is not a prompt list. Save it as text with a prompt on each line, or as CSV.")
    # Files that were joined end to end have a byte-order mark in the middle.
    text = read_text(path).replace("\ufeff", "")
    lines = re.split(r"\r\n|\r|\n", text)
    entries = prompt_column(path, lines) if is_spreadsheet(path, lines) else lines
    prompts = [entry.strip() for entry in entries if entry.strip()]
    if not prompts:
        raise StratypeError(f"{path} holds no prompts.")
    for prompt in prompts:
        if _A1111_OPTIONS.match(prompt):
            raise StratypeError(
                f"{path} has A1111's options in the line {prompt[:60]!r}. "
                "Put only a prompt on each line, and the options on the command line."
            )
    return prompts
