"""The one exception that stands for a mistake in the input rather than a fault in the program."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_OUT_OF_MEMORY = (
    "out of memory",  # CUDA, ROCm, MPS and XPU.
    "can't allocate memory",  # The CPU, on Linux and macOS.
    "not enough memory",  # The CPU, on Windows.
    "_status_alloc_failed",  # cuBLAS and cuDNN, which allocate outside PyTorch's pool.
)
_MEMORY_ADVICE = "Close other programs that use the device, or try a smaller picture or batch size."


class StratypeError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


Spelling = Callable[[str, str | None], str]
"""Writes a setting, given by its Python keyword, and perhaps a value for it, as one front end's users type them."""


def _as_keyword(name: str, value: str | None) -> str:
    return f"`{name}`" if value is None else f'`{name}="{value}"`'


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=_as_keyword)


def option(name: str, value: str | None = None, *, in_python: str | None = None) -> str:
    """A setting's name for use in a message: a keyword in Python, a flag on the command line, a field in the studio."""
    spelling = _spelling.get()
    if in_python and spelling is _as_keyword:
        name = in_python
    return spelling(name, value)


@contextmanager
def options_spelled(spelling: Spelling) -> Iterator[None]:
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host or a device refused an allocation. Only CUDA's refusal has a class, so this reads the text."""
    if isinstance(error, MemoryError):
        return True
    if not isinstance(error, RuntimeError):
        return False
    message = str(error).lower()
    return type(error).__name__ == "OutOfMemoryError" or any(sign in message for sign in _OUT_OF_MEMORY)


@contextmanager
def file_errors_explained() -> Iterator[None]:
    """For the Python API, which promises `StratypeError` for a file that cannot be read or written."""
    try:
        yield
    except OSError as error:
        raise StratypeError(explain(error)) from error


def explain(error: Exception) -> str | None:
    """What to tell the user of an error that is theirs to mend, or `None` for a fault in the program."""
    if isinstance(error, StratypeError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    if is_out_of_memory(error):
        advice = getattr(error, "__notes__", [_MEMORY_ADVICE])  # Whoever knows better adds a note to the error.
        return " ".join(["Out of memory.", *advice])
    return None
