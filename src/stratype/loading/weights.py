"""Reads safetensors weights into stock models, and refuses any that would leave a parameter unset."""

import logging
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
from stratype.loading.fp8 import QUANTISED_ADVICE
from stratype.loading.sources import Config, Folder
from stratype.loading.weight_files import weight_files


def load_parts(classes: Mapping[str, Any], folder: Folder, dtype: torch.dtype) -> dict[str, Any]:
    """The named parts of a diffusers folder, each as its class."""
    for part in classes:
        weight_files(folder, part)  # Refuse before the first download, not after the third.
    return {part: load_pretrained(model_class, folder, part, dtype) for part, model_class in classes.items()}


def load_pretrained(model_class: Any, folder: Folder, part: str, dtype: torch.dtype) -> Any:
    """One part of a diffusers folder, or the model at the top of the folder if `part` is empty."""
    config = folder.config(Path(part, "config.json").as_posix())
    files = weight_files(folder, part, is_half_precision=dtype in (torch.float16, torch.bfloat16))
    what = f"The {part} of {folder.name}" if part else folder.name
    if config.get("quantization_config"):
        raise StratypeError(f"{what} is quantised. {QUANTISED_ADVICE}")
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


def load_tokenizer(tokenizer_class: Any, folder: Folder, part: str, **options: str) -> Any:
    files = folder.files_in(part)
    names = {Path(file).name for file in files}
    if "tokenizer.json" not in names and not names >= {"vocab.json", "merges.txt"}:
        raise folder.lacks(f"vocabulary for its {part}")  # transformers would carry on with an empty one.
    folder.fetch(file for file in files if file.endswith((".json", ".txt", ".jinja")))
    try:
        return tokenizer_class.from_pretrained(folder.path / part, **options)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise StratypeError(f"The {part} of {folder.name} cannot be read: {error}.") from error


def empty_model(model_class: Any, config: Config) -> Any:
    """A model whose parameters are on the meta device, and take no memory."""
    with init_empty_weights():
        if issubclass(model_class, transformers.PreTrainedModel):
            return model_class(model_class.config_class.from_dict(config))
        return model_class.from_config(config)


def assign_weights(model: nn.Module, tensors: Mapping[str, Tensor], dtype: torch.dtype, what: str) -> nn.Module:
    """Give an empty model its weights. Spare ones, such as the unused last layer of SD 2's encoder, are ignored."""
    kept_in_float32 = set(getattr(model, "_keep_in_fp32_modules", None) or ())  # T5 would overflow in float16.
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
        if parameter.is_floating_point():
            is_kept_wide = dtype == torch.float16 and not kept_in_float32.isdisjoint(key.split("."))
            tensor = tensor.to(torch.float32 if is_kept_wide else dtype)
        state[key] = tensor.contiguous()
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
