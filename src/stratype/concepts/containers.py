"""Opens a safetensors, PyTorch or picture file without running code from it, or says what the file is instead."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy

from stratype.concepts.pictures import NO_EMBEDDING, read_picture
from stratype.errors import StratypeError
from stratype.file_kinds import CONCEPT, kind_of
from stratype.headers import LFS_POINTER, LFS_SIGNATURE, Header

MAX_FILE_BYTES = 32 * 2**20
"""Four times the largest concept that a prompt can hold: SDXL, with 75 vectors for each layer."""
MAX_TUNED_BYTES = 2**30
"""For Stratype's own format, which may hold a LoRA. SDXL's at the highest rank takes about 750 MB."""

FORMAT = "stratype"
"""The key of the metadata in Stratype's own format."""

BUNDLE_PREFIX = "bundle_emb."
"""Begins the keys of an embedding that travels inside a LoRA."""

DAMAGED = "It is cut short or damaged. Copy or download it again."
_TOO_LARGE = f"It is over the limit of {MAX_FILE_BYTES >> 20} MB for a concept. Is it a checkpoint or a LoRA?"

_NUMPY_DTYPES = {"F16", "F32", "F64", "I32", "I64"}

_SIGNATURES = {
    rb"\Z": "It is empty.",
    LFS_SIGNATURE: f"It is {LFS_POINTER}.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "It is a web page (HTML). Download the raw file instead.",
    rb"\xff\xd8\xff|GIF8": NO_EMBEDDING,
}


class _ParameterDict:
    """Stands in for the module that the original textual inversion code pickles. It has state and no behaviour."""


@dataclass(frozen=True)
class Container:
    entries: Mapping[str, Any] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    is_picture: bool = False
    bundled_keys: Sequence[str] = ()
    """In a LoRA, the keys of its embeddings. No entries are read from such a file."""


def read_container(path: Path) -> Container:
    """The file's content decides how it is read, whatever its extension."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise StratypeError(f"{error.strerror}.") from error
    for signature, message in _SIGNATURES.items():
        if re.match(signature, data):
            raise StratypeError(message)
    if data[4:9] == b"\0\0\0\0{":  # The length of a header, and then its JSON.
        return _read_safetensors(data, path)
    if data.startswith((b"PK\x03\x04", b"\x80")):
        return Container(_read_pytorch(data))
    if data.startswith((b"\x89PNG", b"RIFF")):
        if len(data) > MAX_FILE_BYTES:
            raise StratypeError(f"It is a picture of over {MAX_FILE_BYTES >> 20} MB, the limit for a concept.")
        return Container(read_picture(data), is_picture=True)
    raise StratypeError("It is neither a safetensors nor a PyTorch file.")


def _read_safetensors(data: bytes, path: Path) -> Container:
    """`data` is the file, or its beginning if it is over the usual limit."""
    try:
        header = Header.parse(io.BytesIO(data))
    except safetensors.SafetensorError as error:
        raise StratypeError(DAMAGED) from error
    tensor_names = header.shapes.keys()
    bundled_keys = [key for key in tensor_names if key.startswith(BUNDLE_PREFIX)]
    if bundled_keys:
        return Container(bundled_keys=bundled_keys)
    if FORMAT in header.metadata:
        if path.stat().st_size > MAX_TUNED_BYTES:
            raise StratypeError(f"It is over the limit of {MAX_TUNED_BYTES >> 20} MB for a tuned concept.")
        if len(data) > MAX_FILE_BYTES:
            data = path.read_bytes()
    else:
        if len(tensor_names) > 1:  # A lone key is a token, and may be any word.
            _refuse_other_kinds(tensor_names)
        if len(data) > MAX_FILE_BYTES:
            raise StratypeError(_TOO_LARGE)
    try:
        return Container(_load_tensors(data, header), header.metadata)
    except (safetensors.SafetensorError, KeyError) as error:
        raise StratypeError(DAMAGED) from error


def _load_tensors(data: bytes, header: Header) -> dict[str, Any]:
    if set(header.dtypes.values()) <= _NUMPY_DTYPES:
        return safetensors.numpy.load(data)
    from safetensors.torch import load

    return load(data)


def _read_pytorch(data: bytes) -> dict[str, Any]:
    import torch

    if len(data) > MAX_FILE_BYTES:
        raise StratypeError(_TOO_LARGE)
    try:
        if data.startswith(b"PK"):
            _check_archive(zipfile.ZipFile(io.BytesIO(data)))
        allowed = torch.serialization.safe_globals([(_ParameterDict, "torch.nn.modules.container.ParameterDict")])
        with allowed, warnings.catch_warnings(action="ignore"):
            entries = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except StratypeError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        # PyTorch's own message advises turning the protection off, so it is not passed on.
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        if wanted:
            raise StratypeError(
                f"Opening it would run pickled code ({wanted[1]}), which Stratype never does."
            ) from None
        raise StratypeError(DAMAGED) from error
    if not isinstance(entries, dict) or not all(isinstance(key, str) for key in entries):
        raise StratypeError(f"It holds a bare {type(entries).__name__}, and not named vectors.")
    if len(entries) > 1 or "state_dict" in entries:
        _refuse_other_kinds(entries)
    for key, value in entries.items():
        if isinstance(value, _ParameterDict):
            entries[key] = vars(value).get("_parameters")
    return entries


def _check_archive(archive: zipfile.ZipFile) -> None:
    if not any(name.endswith("/data.pkl") for name in archive.namelist()):
        raise StratypeError("It is a zip archive. Unpack it, and give the file inside.")
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        raise StratypeError(_TOO_LARGE)


def _refuse_other_kinds(keys: Iterable[str]) -> None:
    """A key in angle brackets is a token, and says nothing about the kind of file."""
    kind = kind_of([key for key in keys if not key.startswith("<")])
    if kind and kind is not CONCEPT:
        raise StratypeError(f"It is {kind.describe()}.")
