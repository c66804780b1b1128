"""Names the weights behind a picture for its recipe, without giving away where they are kept."""

import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stratype.concepts.concept import Concept
from stratype.concepts.names import normalise_name
from stratype.errors import StratypeError
from stratype.model.addons import vae_part
from stratype.model.settings import DEFAULT_MODEL, MINI, Loading, split_weight
from stratype.model.sources import Folder, Repository, locate, locate_file, locate_model
from stratype.model.weights import weight_files
from stratype.storage import write_file

logger = logging.getLogger(__name__)

LARGE_FILE = 32 * 2**20
"""From this many bytes, a file's hash is remembered between runs."""


@dataclass(frozen=True)
class Fingerprint:
    name: str
    """`mini`, a Hub name, a folder's name or a file's stem."""
    hash: str
    """Ten hex digits: of a file's SHA-256 (A1111's "Model hash"), of a folder's weights, or of a Hub commit."""
    portable: bool
    """Whether `name` is enough to load it again, on any machine."""


@dataclass(frozen=True)
class Identity:
    model: Fingerprint
    vae: Fingerprint | None = None
    loras: tuple[tuple[Fingerprint, float], ...] = ()
    """Each LoRA, with its weight."""


def identify(loading: Loading) -> Identity:
    """Downloads no weights, and reads a large file only the first time that it is seen."""
    model = locate_model(loading.model)
    vae = locate(loading.vae, "VAE") if loading.vae else None
    loras = [(locate_file(name, "LoRA"), weight) for name, weight in map(split_weight, loading.loras)]
    return Identity(
        _fingerprint(model, vae_replaced=vae is not None),
        _fingerprint(vae, vae_only=True) if vae else None,
        tuple((_fingerprint(path), weight) for path, weight in loras),
    )


def warn_if_learned_elsewhere(concept: Concept, model: Fingerprint) -> None:
    """Say in one line that `concept` records another model than `model`. One that records none passes."""
    origin = _other_origin(concept.settings, model)
    if origin is None:
        return
    if origin == model.name:
        difference = f"another version of {model.name!r}"
    else:
        difference = f"{origin[:100]!r}, and this model is {model.name!r}"
    logger.warning("<%s> was learned on %s. It may look different here.", concept.name, difference)


def _other_origin(settings: Mapping[str, Any], model: Fingerprint) -> str | None:
    """The name of the model that a concept's settings record, unless that is `model`."""
    name = settings.get("model")
    if settings.get("model_hash"):
        return None if settings["model_hash"] == model.hash else str(name or settings["model_hash"])
    if name:
        return None if normalise_name(str(name)) == normalise_name(model.name) else str(name)

    # A1111's hash differs between the .ckpt and the .safetensors of one model, so the name counts too.
    checkpoint = str(settings.get("sd_checkpoint_name") or "")
    if not checkpoint or settings.get("sd_checkpoint") == model.hash:
        return None
    is_same_file = f"_{checkpoint}".endswith(f"_{model.name}")  # It puts any subfolder before the name.
    is_default_model = model.name == DEFAULT_MODEL and "v1-5-pruned" in checkpoint
    return None if is_same_file or is_default_model else checkpoint


def _fingerprint(source: Path | Folder, *, vae_only: bool = False, vae_replaced: bool = False) -> Fingerprint:
    if isinstance(source, Path):
        return Fingerprint(source.stem, _sha256(source)[:10], portable=False)
    if isinstance(source, Repository):
        return Fingerprint(source.name, source.commit[:10], portable=True)
    second = ["text_encoder_2"] if "text_encoder_2/config.json" in source.files() else []
    parts = [vae_part(source)] if vae_only else ["unet", "vae", "text_encoder", *second]
    if vae_replaced and not any(source.path.glob("vae/*.safetensors")):
        parts.remove("vae")
    hashes = []
    for part in parts:
        hashes += [_sha256(source.path / file) for file in weight_files(source, part, torch.float32)]
    digest = hashlib.sha256("".join(hashes).encode()).hexdigest()
    return Fingerprint(source.path.resolve().name, digest[:10], portable=source.name == MINI)


def _sha256(path: Path) -> str:
    try:
        status = path.stat()
        if status.st_size < LARGE_FILE:
            return _read_sha256(path)
        key = repr((path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stratype", "hashes")
        note = cache / hashlib.sha256(key.encode()).hexdigest()
        with suppress(OSError):
            return note.read_text()
        logger.info("Hashing %s, which is needed only once.", path)
        digest = _read_sha256(path)
    except OSError as error:
        raise StratypeError(f"Cannot read {path}: {error.strerror}.") from error
    with suppress(OSError):  # A read-only home costs only time.
        cache.mkdir(parents=True, exist_ok=True)
        write_file(note, digest.encode(), overwrite=True)
    return digest


def _read_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
