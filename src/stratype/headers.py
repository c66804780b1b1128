"""Reads the header of a safetensors file: the names and shapes of its tensors, and its metadata."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

from safetensors import SafetensorError, safe_open

from stratype.errors import StratypeError

LFS_SIGNATURE = b"version https://git-lfs"
"""How the small text file begins that Git leaves in the place of a large file that it has not fetched."""
LFS_POINTER = "a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`"


@dataclass(frozen=True)
class Header:
    shapes: Mapping[str, tuple[int, ...]]
    metadata: Mapping[str, str]
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """As the format spells them, such as `BF16`."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """The header of a whole, undamaged file."""
        try:
            with path.open("rb") as file:
                if file.read(len(LFS_SIGNATURE)) == LFS_SIGNATURE:
                    raise StratypeError(f"{path} is {LFS_POINTER}.")
                file.seek(0)
                with safe_open(path, "numpy"):  # This checks the header against the size of the file.
                    return cls.parse(file)
        except OSError as error:
            raise StratypeError(f"Cannot read {path}: {error.strerror or error}.") from error
        except SafetensorError as error:
            raise StratypeError(f"{path} is cut short, damaged or not in the safetensors format ({error}).") from error

    @classmethod
    def parse(cls, stream: BinaryIO) -> Self:
        """The header at the start of `stream`, whatever follows it. It is JSON, after eight bytes for its length."""
        length = int.from_bytes(stream.read(8), "little")
        try:
            entries = json.loads(stream.read(length))
            metadata = entries.pop("__metadata__", None) or {}
            shapes = {key: tuple(entries[key]["shape"]) for key in sorted(entries)}
            dtypes = {key: entries[key]["dtype"] for key in shapes}
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise SafetensorError("its header cannot be read") from error
        return cls(shapes, metadata, dtypes)

    def find(self, pattern: str) -> tuple[int, ...] | None:
        """The shape of the first tensor whose key holds a match for the regular expression."""
        for key, shape in self.shapes.items():
            if re.search(pattern, key):
                return shape
        return None
