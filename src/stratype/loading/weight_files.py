"""Chooses among the files that hold one part of a diffusers folder. Imports no torch."""

import re
from pathlib import Path

from stratype.loading.settings import PICKLE_SUFFIXES
from stratype.loading.sources import Folder

_WEIGHTS = re.compile(r"(diffusion_pytorch_)?model(\.fp16)?(-\d+-of-\d+)?\.safetensors(\.index(\.fp16)?\.json)?")


def weight_files(folder: Folder, part: str, *, is_half_precision: bool = False) -> list[str]:
    """The files to load a part from. Its fp16 variant is used if it is all there is, or if that saves a download.

    It is used for bfloat16 too, which keeps fewer digits than float16.
    """
    files = folder.files_in(part)
    weights = [file for file in files if _WEIGHTS.fullmatch(Path(file).name)]
    if not weights:
        lacking = f"safetensors weights for its {part}" if part else "safetensors weights"
        if any(file.endswith(PICKLE_SUFFIXES) for file in files):
            lacking += ", only pickles, which can run code as they are read"
        raise folder.lacks(lacking)
    full = [file for file in weights if ".fp16" not in file]
    half = [file for file in weights if ".fp16" in file]
    saves_download = is_half_precision and not all((folder.path / file).is_file() for file in full)
    return half if half and (saves_download or not full) else full


def vae_part(folder: Folder) -> str:
    """Where a folder keeps its VAE: a whole model's folder may be named for the sake of that part."""
    return "vae" if "vae/config.json" in folder.files() else ""
