"""Writes files so that a crash, a full disk or a second run never damages one."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from stratype.errors import StratypeError, option


def prepare_folder(folder: Path) -> None:
    """Create `folder` and prove that it takes files, so that a bad path fails before the work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # On Windows, tempfile takes a refusal for a clash of names, and tries new ones for ever (CPython issue 66305).
        probe = _temporary_path(folder)
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise StratypeError(f"Cannot write to the folder {folder}: {error.strerror}.") from error


def prepare_file(path: Path, *, overwrite: bool = False) -> None:
    """Prove that `path` can be written, and that doing so replaces nothing unasked."""
    try:
        if path.is_dir():
            raise StratypeError(f"{path} is a folder. Name a file to write.")
        if path.exists() and not overwrite:
            raise StratypeError(f"{path} already exists. Choose another name, or pass {option('overwrite')}.")
    except OSError as error:
        raise _cannot_write(path, error) from error
    prepare_folder(path.parent)


def save_files(files: Mapping[Path, bytes], *, overwrite: bool = False) -> None:
    """Check every path, and then write the files. Any failure is a `StratypeError`."""
    for path in files:
        prepare_file(path, overwrite=overwrite)
    for path, data in files.items():
        try:
            write_file(path, data, overwrite=overwrite)
        except OSError as error:
            raise _cannot_write(path, error) from error


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep other runs from working towards `path`. The system drops the claim if this process is killed."""
    lock = path.with_name(f".{path.name}.lock")
    try:
        held = FileLock(lock, blocking=False).acquire()
    except Timeout as error:
        raise StratypeError(
            f"Another run is writing {path}. Wait for it, or choose another {option('out')}."
        ) from error
    try:
        with held:
            yield
    finally:
        lock.unlink(missing_ok=True)


def write_file(path: Path, data: bytes, *, overwrite: bool = False) -> None:
    """Write all of `data` or nothing. Without `overwrite`, an existing file raises `FileExistsError`."""
    temporary = _temporary_path(path.parent)
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not overwrite:
            path.touch(exist_ok=False)  # Claims the name, also on drives without hard links.
        temporary.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_numbered(folder: Path, suffix: str, data: bytes, start: int = 0) -> Path:
    """Write `00007-suffix`, under the first number from `start` whose name no other run has taken."""
    number = start
    while True:
        path = folder / f"{number:05d}-{suffix}"
        try:
            write_file(path, data)
        except FileExistsError:
            number += 1
        else:
            return path


def next_number(folder: Path) -> int:
    """The number after the highest that `write_numbered` has used in `folder`."""
    numbers = [int(path.name[:5]) for path in folder.glob("[0-9][0-9][0-9][0-9][0-9]-*")]
    return max(numbers, default=0) + 1


def _cannot_write(path: Path, error: OSError) -> StratypeError:
    return StratypeError(f"Cannot write {path}: {error.strerror}.")


def _temporary_path(folder: Path) -> Path:
    """A hidden name that no other run will choose."""
    return folder / f".{uuid.uuid4().hex}.part"
