"""The one exception that stands for a mistake in the input rather than a fault in the program."""

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")  # torch's words, by device.


class StratypeError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


def explain(error: Exception) -> str | None:
    """What to tell the user of an error that is theirs to mend, or `None` for a fault in the program."""
    if isinstance(error, StratypeError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    exhausted = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)
    if exhausted or isinstance(error, MemoryError):
        return "Out of memory. Try a smaller picture or --batch-size, or --pass-size 1 when learning."
    return None
