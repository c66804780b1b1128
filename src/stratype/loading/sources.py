"""Finds what a name stands for: a file, a folder, or a Hub repository whose files are fetched as they are needed."""

# ruff: noqa: PTH110, PTH111, PTH112, PTH113
# os.path answers for any text, where pathlib raises on a name that is too long or an unknown ~user.

import functools
import json
import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from tqdm import tqdm

from stratype.errors import StratypeError, option
from stratype.loading.fp8 import QUANTISED_ADVICE
from stratype.loading.settings import DEFAULT_MODEL, MINI, PICKLE_SUFFIXES
from stratype.textfiles import read_text

logger = logging.getLogger(__name__)

Config = dict[str, Any]

MINI_FOLDER = Path(__file__).parents[1] / "models" / MINI
MINI_SUBJECTS = MINI_FOLDER / "subjects"
HUB_TIMEOUT = 10
"""Seconds to wait for the Hub's first answer."""

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_ERRORS = (OSError, errors.HTTPError, errors.HFValidationError, errors.XetDownloadError)


@dataclass(frozen=True)
class Folder:
    name: str
    """What the user called it."""
    path: Path

    def files(self) -> set[str]:
        """The available files, two levels deep, as paths such as `unet/config.json`."""
        found = (*self.path.glob("*"), *self.path.glob("*/*"))
        return {path.relative_to(self.path).as_posix() for path in found if os.path.isfile(path)}

    def files_in(self, subfolder: str) -> list[str]:
        return sorted(file for file in self.files() if Path(file).parent == Path(subfolder))

    def fetch(self, files: Iterable[str]) -> None:
        """Make sure that these files are under `path`."""

    def lacks(self, what: str) -> StratypeError:
        return StratypeError(f"{self.name} has no {what}.")

    def file(self, file: str) -> Path:
        if file not in self.files():
            raise self.lacks(file)
        self.fetch([file])
        return self.path / file

    def config(self, file: str) -> Config:
        path = self.file(file)
        try:
            config = json.loads(read_text(path), object_hook=_without_kernel_names)
        except (OSError, ValueError, RecursionError) as error:
            raise StratypeError(f"Cannot read {file} of {self.name}: {error}.") from error
        if not isinstance(config, dict):
            raise StratypeError(f"Cannot read {file} of {self.name}: it is not a JSON object.")
        return config


@dataclass(frozen=True)
class Repository(Folder):
    """One commit of a Hub repository. `path` is its snapshot in the cache that diffusers uses too."""

    advice: str
    """What to do if its files cannot be downloaded."""
    listing: frozenset[str] = frozenset()
    offline_reason: str = ""
    """Why the Hub gave no listing, which leaves only the cached files."""

    @property
    def commit(self) -> str:
        return self.path.name

    def files(self) -> set[str]:
        return super().files() | self.listing

    def fetch(self, files: Iterable[str]) -> None:
        for file in files:
            try:
                _download(self.name, file, self.commit)
            except _HUB_ERRORS as error:
                raise _unavailable(self.name, _explain(error), self.advice) from error

    def lacks(self, what: str) -> StratypeError:
        if self.offline_reason:
            return _unavailable(self.name, f"{self.offline_reason}, and the cached copy has no {what}", self.advice)
        return super().lacks(what)


def locate_model(name: str) -> Path | Folder:
    advice = f"Name a folder or checkpoint with {option('model')}, or try the built-in one: {option('model', MINI)}."
    return locate(name, "model", advice)


def locate(name: str, role: str, advice: str = "") -> Path | Folder:
    """The safetensors file or the folder that `name` stands for. `role` says what it is wanted as, for messages."""
    if name == MINI:
        return Folder(MINI, MINI_FOLDER)
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        return Folder(name, path)
    if os.path.exists(path) or not _is_hub_name(name):
        return locate_file(name, role)
    return open_repository(name, advice)


def locate_file(name: str, role: str) -> Path:
    path = Path(os.path.expanduser(name))
    if "://" in name:
        raise StratypeError(f"The {role} {name} is a web address. Download the file, or give a Hub name as OWNER/NAME.")
    if not os.path.exists(path):
        raise StratypeError(f"The {role} {name} does not exist.")
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise StratypeError(
            f"The {role} {name} is a pickle, which can run code as it is read. Use its .safetensors version."
        )
    if path.suffix.lower() == ".gguf":
        raise StratypeError(f"The {role} {name} is a GGUF file, which Stratype does not read. {QUANTISED_ADVICE}")
    if path.suffix.lower() != ".safetensors" or not path.is_file():
        raise StratypeError(f"The {role} {name} is not a .safetensors file.")
    return path


@functools.cache  # One look at the Hub for each run, so that every step sees the same commit.
def open_repository(name: str, advice: str) -> Repository:
    try:
        entries = hub.HfApi().model_info(name, timeout=HUB_TIMEOUT).siblings or ()
        listing = frozenset(entry.rfilename for entry in entries)
        for index in ("model_index.json", "config.json"):
            if index in listing:
                return Repository(name, _download(name, index).parent, advice, listing)
    except _HUB_ERRORS as error:
        return _open_cached(name, _explain(error), advice)
    raise StratypeError(f"{name} is not in the diffusers layout. Download its .safetensors file, and name that.")


def _open_cached(name: str, offline_reason: str, advice: str) -> Repository:
    try:
        path = Path(hub.snapshot_download(name, local_files_only=True, allow_patterns=[]))
    except _HUB_ERRORS as error:
        raise _unavailable(name, offline_reason, advice) from error
    logger.info("Using the cached copy of %s, since %s.", name, offline_reason)
    return Repository(name, path, advice, offline_reason=offline_reason)


def _download(name: str, file: str, commit: str | None = None) -> Path:
    """Only weights get a progress bar."""
    bar: Any = None if file.endswith(".safetensors") else functools.partial(tqdm, disable=True)
    return Path(hub.hf_hub_download(name, file, revision=commit, tqdm_class=bar))


def _is_hub_name(name: str) -> bool:
    """`models/typo` has the form of one too, so a name that starts in a folder here is taken for a path."""
    if not _HUB_NAME.fullmatch(name) or name.lower().endswith((".safetensors", ".gguf", *PICKLE_SUFFIXES)):
        return False
    return name == DEFAULT_MODEL or not os.path.isdir(name.partition("/")[0])


def _explain(error: Exception) -> str:
    match error:
        case errors.GatedRepoError():
            return "it is gated (accept its licence on the Hub, and run `hf auth login`)"
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                "there is no such folder here, and no such repository on the Hub (a private one needs `hf auth login`)"
            )
        case errors.OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set"
        case errors.HfHubHTTPError():
            return f"the Hub answered with HTTP status {error.response.status_code}"
        case errors.HTTPError():
            return f"the Hub cannot be reached ({error})"
    return f"the download failed ({error})"


def _unavailable(name: str, reason: str, advice: str) -> StratypeError:
    return StratypeError(f"Cannot get {name}: {reason}. {advice}".strip())


def _without_kernel_names(config: Config) -> Config:
    """transformers takes a config's `attn_implementation` as the name of code to fetch from the Hub and run."""
    return {key: value for key, value in config.items() if not key.endswith("_implementation")}
