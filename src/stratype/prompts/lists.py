"""Reads a file of prompts, one a line."""

from pathlib import Path

from stratype.errors import StratypeError

MAX_BYTES = 16 * 2**20


def read_prompts(path: Path) -> list[str]:
    """The lines of a UTF-8 file that are not blank."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise StratypeError(f"{path} is too large for a prompt list: the limit is {MAX_BYTES >> 20} MB.")
    try:
        prompts = [prompt for line in data.splitlines() if (prompt := line.decode("utf-8-sig").strip())]
    except UnicodeDecodeError as error:
        raise StratypeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not prompts:
        raise StratypeError(f"{path} holds no prompts.")
    return prompts
