"""Reads safetensors weights into stock models, and refuses any that would leave a parameter unset."""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from safetensors import SafetensorError, safe_open
from torch import Tensor

from stratype.errors import StratypeError, is_out_of_memory
from stratype.loading.sources import PICKLE_SUFFIXES, Config, Folder

_WEIGHTS = re.compile(r"(diffusion_pytorch_)?model(\.fp16)?(-\d+-of-\d+)?\.safetensors(\.index(\.fp16)?\.json)?")


@dataclass(frozen=True)
class Header:
    """All that a safetensors file says of itself before its numbers begin."""

    shapes: Mapping[str, tuple[int, ...]]
    metadata: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as stream:
                if stream.read(23) == b"version https://git-lfs":
                    raise StratypeError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
            with safe_open(path, "pt") as file:
                keys = file.keys()
                return cls({key: tuple(file.get_slice(key).get_shape()) for key in keys}, file.metadata() or {})
        except OSError as error:
            raise StratypeError(f"Cannot read {path}: {error.strerror or error}.") from error
        except SafetensorError as error:
            raise StratypeError(f"{path} is cut short, damaged or not in the safetensors format ({error}).") from error

    def find(self, pattern: str) -> tuple[int, ...] | None:
        """The shape of the first tensor whose key holds a match for the regular expression."""
        return next((shape for key, shape in self.shapes.items() if re.search(pattern, key)), None)

    def recognise(self, kinds: Mapping[str, str]) -> str | None:
        """The first of `kinds` whose regular expression is found in a key."""
        return next((kind for pattern, kind in kinds.items() if self.find(pattern) is not None), None)


def weight_files(folder: Folder, part: str, dtype: torch.dtype) -> list[str]:
    """The files to load a part from. Its fp16 variant serves if it is all there is, or saves a download.

    It serves for bfloat16 too, which keeps fewer digits than float16.
    """
    inside = sorted(file for file in folder.files() if Path(file).parent == Path(part))
    weights = [file for file in inside if _WEIGHTS.fullmatch(Path(file).name)]
    full, half = [file for file in weights if ".fp16" not in file], [file for file in weights if ".fp16" in file]
    if not weights:
        pickled = any(file.endswith(PICKLE_SUFFIXES) for file in inside)
        reason = ", only pickles, which can run code as they are read" if pickled else ""
        raise folder.lacks(f"safetensors weights{f' for its {part}' if part else ''}{reason}")
    is_half_precision = dtype in (torch.float16, torch.bfloat16)
    saves_download = is_half_precision and not all((folder.path / file).is_file() for file in full)
    return half if half and (saves_download or not full) else full


def load_pretrained(kind: Any, folder: Folder, part: str, dtype: torch.dtype) -> Any:
    """A model of the class `kind` from a diffusers folder. Left alone, transformers makes up missing weights."""
    config, files = folder.config(Path(part, "config.json").as_posix()), weight_files(folder, part, dtype)
    what = f"The {part} of {folder.name}" if part else folder.name
    if config.get("quantization_config"):
        raise StratypeError(f"{what} is quantised. Use the model's fp16 or fp32 weights.")
    folder.fetch(files)
    for file in files:
        if file.endswith(".safetensors"):
            Header.read(folder.path / file)
    variant = "fp16" if ".fp16" in files[0] else None
    return load_complete(kind, folder.path / part, config, what, dtype=dtype, variant=variant, use_safetensors=True)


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


def empty_model(kind: Any, config: Config) -> Any:
    """A model whose parameters are on the meta device, and take no memory."""
    with init_empty_weights():
        if issubclass(kind, transformers.PreTrainedModel):
            return kind(kind.config_class.from_dict(config))
        return kind.from_config(config)


def fill(model: Any, tensors: Mapping[str, Tensor], dtype: torch.dtype, what: str) -> Any:
    """Give an empty model its weights. Spare ones, such as the unused last layer of SD 2's encoder, are left."""
    wanted = model.state_dict()
    for key, empty in wanted.items():
        if tensors.get(key) is None:
            raise StratypeError(f"{what} is incomplete, or of another architecture: it has no {key}.")
        if tensors[key].shape != empty.shape:
            found, expected = list(tensors[key].shape), list(empty.shape)
            raise StratypeError(f"{what} does not fit the model: its {key} has the shape {found}, not {expected}.")
    model.load_state_dict({key: tensors[key].to(dtype).contiguous() for key in wanted}, assign=True)
    return model.eval()


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hold back the libraries' bars and advice while loading. Whatever matters in them, we check for ourselves."""
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="diffusers|transformers")
        for library in map(logging.getLogger, ("diffusers", "transformers")):
            stack.callback(library.setLevel, library.level)
            library.setLevel(logging.CRITICAL)
        if (bars := diffusers.utils.logging).is_progress_bar_enabled():
            stack.callback(bars.enable_progress_bar)
            bars.disable_progress_bar()
        hook = transformers.logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
        stack.callback(transformers.logging.set_tqdm_hook, hook)
        yield
