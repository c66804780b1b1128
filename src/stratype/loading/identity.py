"""Hashes the files of a model, to give it an `Identity`."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from stratype.core.identity import Fingerprint, Identity
from stratype.errors import StratypeError
from stratype.loading.settings import MINI, LoadConfig, split_weight
from stratype.loading.sources import Folder, Repository, locate, locate_file, locate_model
from stratype.loading.weight_files import vae_part, weight_files
from stratype.storage import write_file

logger = logging.getLogger(__name__)

LARGE_FILE = 32 * 2**20
"""From this many bytes, a file's hash is remembered between runs."""


def identify(loading: LoadConfig) -> Identity:
    """Downloads no weights, and reads a large file only the first time that it is seen."""
    model = locate_model(loading.model)
    vae = locate(loading.vae, "VAE") if loading.vae else None
    loras = []
    for lora in loading.loras:
        name, weight = split_weight(lora)
        loras.append((_fingerprint(locate_file(name, "LoRA")), weight))
    return Identity(
        model=_fingerprint(model, vae_replaced=vae is not None),
        vae=_fingerprint(vae, vae_only=True) if vae else None,
        loras=tuple(loras),
        prediction=loading.prediction,
    )


def _fingerprint(source: Path | Folder, *, vae_only: bool = False, vae_replaced: bool = False) -> Fingerprint:
    if isinstance(source, Path):
        return Fingerprint(source.stem, _sha256(source)[:10], portable=False)
    if isinstance(source, Repository):
        return Fingerprint(source.name, source.commit[:10], portable=True)
    parts = [vae_part(source)] if vae_only else _model_parts(source, vae_replaced=vae_replaced)
    hashes = []
    for part in parts:
        hashes += [_sha256(source.path / file) for file in weight_files(source, part)]
    digest = hashlib.sha256("".join(hashes).encode()).hexdigest()
    return Fingerprint(source.path.resolve().name, digest[:10], portable=source.name == MINI)


def _model_parts(folder: Folder, *, vae_replaced: bool) -> list[str]:
    """The parts whose weights identify a model. Its VAE may be missing if another takes its place."""
    denoiser = "transformer" if "transformer/config.json" in folder.files() else "unet"
    parts = [denoiser, "vae", "text_encoder"]
    if "text_encoder_2/config.json" in folder.files():
        parts.append("text_encoder_2")
    if vae_replaced and not any(folder.path.glob("vae/*.safetensors")):
        parts.remove("vae")
    return parts


def _sha256(path: Path) -> str:
    try:
        status = path.stat()
        if status.st_size < LARGE_FILE:
            return _read_sha256(path)
        key = repr((path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stratype", "hashes")
        cache_file = cache / hashlib.sha256(key.encode()).hexdigest()
        with suppress(OSError):
            return cache_file.read_text()
        logger.info("Hashing %s, which is needed only once.", path)
        digest = _read_sha256(path)
    except OSError as error:
        raise StratypeError(f"Cannot read {path}: {error.strerror}.") from error
    with suppress(OSError):  # A read-only home costs only time.
        cache.mkdir(parents=True, exist_ok=True)
        write_file(cache_file, digest.encode(), overwrite=True)
    return digest


def _read_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
