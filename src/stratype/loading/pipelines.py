"""Turns a model's name into a stock pipeline."""

import dataclasses
import logging
import os
from typing import Any, Protocol

import torch
from torch import nn

from stratype.backends.origins import Origin, remember_origin
from stratype.backends.protocols import Pipeline
from stratype.core.devices import choose_device, choose_dtype
from stratype.errors import StratypeError, option
from stratype.loading.describing import ModelFiles, bad_configs, describe_for_learning, open_model, spec_of
from stratype.loading.describing import describe as describe
from stratype.loading.flux_files import FluxFile, FluxFolder
from stratype.loading.flux_loader import FluxLoader
from stratype.loading.identity import identify
from stratype.loading.loras import Lora
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig
from stratype.loading.unet_loader import UNetLoader
from stratype.loading.weights import quiet_libraries

logger = logging.getLogger(__name__)


class Loader(Protocol):
    """Builds the pipelines of one architecture. Making one reads only configs and headers."""

    denoiser_name: str
    """The pipeline's attribute that holds the denoiser, such as `unet`."""

    def empty_part(self, part: str) -> nn.Module:
        """One of the pipeline's models, without weights."""

    def lora_parts(self) -> list[str]:
        """The names in the pipeline of the models that a LoRA may change."""

    def load(self, dtype: torch.dtype) -> Pipeline:
        """Download and read the weights, into a pipeline on the CPU."""

    def check_loaded(self, pipe: Pipeline) -> None:
        """Raise `StratypeError` for a fault that shows only when the model runs."""


def _loader_for(files: ModelFiles, loading: LoadConfig) -> Loader:
    return FluxLoader(files, loading) if isinstance(files, FluxFolder | FluxFile) else UNetLoader(files, loading)


@quiet_libraries()
def load_pipeline(model: str | os.PathLike[str] | LoadConfig = DEFAULT_MODEL, **options: Any) -> Pipeline:
    """A frozen, stock text-to-image pipeline. `options` are the other fields of `LoadConfig`.

    Files may be `Path`s, and `device` and `dtype` may be torch's objects. `loras`, or `lora`, takes one LoRA, a list of
    them or a dict of weights by file. A LoRA is a file, a `(file, weight)` pair or `"FILE:WEIGHT"`.
    """
    keywords = dataclasses.asdict(model) if isinstance(model, LoadConfig) else {"model": model}
    loading = LoadConfig.from_keywords(**keywords | options)
    device = choose_device(loading.device)

    # Whatever can be refused is refused before any weights are downloaded or read.
    loras = [Lora.open(lora) for lora in loading.loras]
    files = open_model(loading)
    spec = spec_of(files, loading)
    loader = _loader_for(files, loading)
    try:
        loader.empty_part(loader.denoiser_name)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise bad_configs(loading.model, error) from error
    lora_parts = {part: loader.empty_part(part) for part in loader.lora_parts()} if loras else {}
    for lora in loras:
        lora.check(spec.family, spec.widths)
        lora.match_layers(lora_parts)
    if loading.compile:
        _check_compiler(device)

    dtype = choose_dtype(loading.dtype, device, spec)
    precision = str(dtype).removeprefix("torch.")
    if device.type == "cpu" and dtype == torch.bfloat16 and not loading.dtype:
        precision += f", which this CPU has natively ({option('dtype', 'float32')} is slower, and more exact)"
    logger.info("Loading %s (%s) on %s in %s.", loading.model, spec.family.title, device, precision)
    pipe = loader.load(dtype).to("cpu" if loading.offload else device)
    for lora in loras:
        lora.merge_into({part: getattr(pipe, part) for part in lora_parts})
    for component in pipe.components.values():
        if isinstance(component, nn.Module):
            component.eval().requires_grad_(False)
    denoiser = getattr(pipe, loader.denoiser_name)
    # The identity is taken now, since the files may later move or change.
    remember_origin(denoiser, Origin(spec.profile, identify(loading)))

    if device.type == "cuda":  # Tensor cores convolve fastest in this layout.
        denoiser.to(memory_format=torch.channels_last)
    if loading.offload:
        pipe.enable_model_cpu_offload(device=device)
    loader.check_loaded(pipe)
    if loading.compile:  # After the check, whose shapes are not worth compiling for.
        denoiser.compile_repeated_blocks()
    return pipe


def for_learning(loading: LoadConfig) -> LoadConfig:
    """How to load a model only to learn."""
    describe_for_learning(loading)
    if learns_in_bfloat16(choose_device(loading.device)) and not loading.dtype:
        return dataclasses.replace(loading, dtype="bfloat16")
    return loading


def learns_in_bfloat16(device: torch.device) -> bool:
    """bfloat16 needs no loss scaling, so it is the default where the GPU has it."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def continuing(loading: LoadConfig, earlier_precision: str | None) -> LoadConfig:
    """How to load a model to redraw a picture or to resume a run: on a CPU, work begun in float32 stays in it.

    Files that record no precision are from before bfloat16 was a default there.
    """
    is_on_cpu = choose_device(loading.device).type == "cpu"
    if is_on_cpu and not loading.dtype and earlier_precision in (None, "float32"):
        return dataclasses.replace(loading, dtype="float32")
    return loading


def _check_compiler(device: torch.device) -> None:
    """PyTorch looks for its compilers only at the first call, so we compile and call something small."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # Each backend raises a different error.
        cause = str(error).strip().partition("\n")[0][:300]
        needs = "Triton and a C compiler" if device.type == "cuda" else "a C++ compiler"
        raise StratypeError(
            f"PyTorch cannot compile for {device} here ({cause}). It needs {needs}. Or leave out {option('compile')}."
        ) from error
