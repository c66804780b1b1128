"""Reads safetensors weights into stock models, and refuses any that would leave a parameter unset."""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from torch import Tensor, nn

from stratype.errors import StratypeError, is_out_of_memory
from stratype.headers import Header
from stratype.loading.settings import PICKLE_SUFFIXES
from stratype.loading.sources import Config, Folder

_WEIGHTS = re.compile(r"(diffusion_pytorch_)?model(\.fp16)?(-\d+-of-\d+)?\.safetensors(\.index(\.fp16)?\.json)?")


def weight_files(folder: Folder, part: str, dtype: torch.dtype) -> list[str]:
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
    is_half_precision = dtype in (torch.float16, torch.bfloat16)
    saves_download = is_half_precision and not all((folder.path / file).is_file() for file in full)
    return half if half and (saves_download or not full) else full


def load_pretrained(model_class: Any, folder: Folder, part: str, dtype: torch.dtype) -> Any:
    """One part of a diffusers folder, or the model at the top of the folder if `part` is empty."""
    config = folder.config(Path(part, "config.json").as_posix())
    files = weight_files(folder, part, dtype)
    what = f"The {part} of {folder.name}" if part else folder.name
    if config.get("quantization_config"):
        raise StratypeError(f"{what} is quantised. Use the model's fp16 or fp32 weights.")
    folder.fetch(files)
    for file in files:
        if file.endswith(".safetensors"):
            Header.read(folder.path / file)  # This names a damaged file better than the libraries do.
    variant = "fp16" if ".fp16" in files[0] else None
    path = folder.path / part
    return load_complete(model_class, path, config, what, dtype=dtype, variant=variant, use_safetensors=True)


def load_complete(
    model_class: Any, path: Path, config: Config, what: str, *, may_lack: tuple[str, ...] = (), **options: Any
) -> Any:
    """`model_class.from_pretrained(path, **options)`, refusing the missing weights that it would initialise at random.

    `config` is from `Folder.config`. `what` names the model at the start of a sentence. Keys that begin with one of
    `may_lack` are allowed to be missing. Unless `use_safetensors=True`, a `pytorch_model.bin` is read, as tensors only.
    """
    try:
        if issubclass(model_class, transformers.PreTrainedModel):
            options["config"] = model_class.config_class.from_dict(config)
        model, report = model_class.from_pretrained(path, output_loading_info=True, **options)
    except Exception as error:  # Each reader of weights raises different errors.
        if is_out_of_memory(error):
            raise
        raise StratypeError(f"{what} cannot be loaded: {error}") from error
    missing = [key for key in report["missing_keys"] if not key.startswith(may_lack)]
    if missing:
        raise StratypeError(f"{what} is incomplete: it has no {min(missing)}.")
    return model


def empty_model(model_class: Any, config: Config) -> Any:
    """A model whose parameters are on the meta device, and take no memory."""
    with init_empty_weights():
        if issubclass(model_class, transformers.PreTrainedModel):
            return model_class(model_class.config_class.from_dict(config))
        return model_class.from_config(config)


def assign_weights(model: nn.Module, tensors: Mapping[str, Tensor], dtype: torch.dtype, what: str) -> nn.Module:
    """Give an empty model its weights. Spare ones, such as the unused last layer of SD 2's encoder, are ignored."""
    state = {}
    for key, parameter in model.state_dict().items():
        tensor = tensors.get(key)
        if tensor is None:
            raise StratypeError(f"{what} is incomplete, or of another architecture: it has no {key}.")
        if tensor.shape != parameter.shape:
            raise StratypeError(
                f"{what} does not fit the model: "
                f"its {key} has the shape {list(tensor.shape)}, not {list(parameter.shape)}."
            )
        state[key] = tensor.to(dtype).contiguous()
    model.load_state_dict(state, assign=True)
    return model.eval()


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide the libraries' progress bars and warnings while loading. We check whatever matters in them ourselves."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="diffusers|transformers")
        for library in ("diffusers", "transformers"):
            logger = logging.getLogger(library)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if diffusers.utils.logging.is_progress_bar_enabled():
            undo.callback(diffusers.utils.logging.enable_progress_bar)
            diffusers.utils.logging.disable_progress_bar()
        previous_hook = transformers.logging.set_tqdm_hook(_hidden_bar)
        undo.callback(transformers.logging.set_tqdm_hook, previous_hook)
        yield


def _hidden_bar(bar_class: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return bar_class(*args, **kwargs | {"disable": True})
