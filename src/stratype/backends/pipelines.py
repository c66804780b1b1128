"""What every backend does with a stock pipeline: builds another round its weights, calls it, and checks a call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stratype.backends.protocols import Pipeline
from stratype.errors import StratypeError

CHANGED_INPUTS = "These inputs were changed, or are another block's. Pass them as steer yields them."


class SteeredEmbeddings(Tensor):
    """Marks the prompts that `steer` hands out. The class survives a pipeline's `repeat` and `cat`.

    Values could not do this: the same prompt, given to the pipeline as text, is encoded to the same numbers.
    """


def is_copies_of(context: Tensor, prompts: Tensor) -> bool:
    """Whether `context` is each of `prompts` in turn, repeated for some number of pictures."""
    copies, remainder = divmod(len(context), len(prompts))
    return remainder == 0 and torch.equal(context, prompts.repeat_interleave(copies, dim=0))


def rebuilt(pipe: Pipeline, pipeline_class: Any, **replacements: object) -> Pipeline:
    """A pipeline of another class, with whichever of these parts it takes. `pipe` stays as it is."""
    available = {**pipe.config, **pipe.components, **replacements}
    wanted = inspect.signature(pipeline_class).parameters
    new_pipe = pipeline_class(**{name: value for name, value in available.items() if name in wanted})
    new_pipe.set_progress_bar_config(**{"leave": False, **getattr(pipe, "_progress_bar_config", {})})
    return new_pipe


def run_arguments(steps: int, seeds: Sequence[int], on_progress: Callable[[float], object]) -> dict[str, Any]:
    """Each picture has a generator of its own, on the CPU, so that neither batching nor the device changes it."""

    def after_step(pipe: Pipeline, step: int, _timestep: object, _tensors: object) -> dict[str, Any]:
        on_progress((step + 1) / pipe.num_timesteps)
        return {}

    return {
        "num_inference_steps": steps,
        "generator": [torch.Generator().manual_seed(seed) for seed in seeds],
        "callback_on_step_end": after_step,
    }


def refuse_ip_adapter(denoiser: nn.Module) -> None:
    """Its picture is an argument of the pipeline, which only the caller of `steer` can give."""
    if getattr(denoiser, "encoder_hid_proj", None) is not None:
        raise StratypeError(
            "A pipeline with an IP-Adapter works only with stratype.steer. Call pipe.unload_ip_adapter() first."
        )


def check_lora_scale(pipe: Pipeline, call: Mapping[str, Any], keyword: str) -> None:
    """The prompts were encoded before the denoiser's `call`, whose `keyword` may hold a scale for LoRAs."""
    scale = (call.get(keyword) or {}).get("scale", 1)
    if scale != 1 and _has_text_encoder_lora(pipe):
        raise StratypeError(
            f"The scale in {keyword} comes too late for the text encoder's LoRA. Leave it out, and "
            "call pipe.set_adapters(names, adapter_weights=scale) before steer, which gives the same picture."
        )


def _has_text_encoder_lora(pipe: Pipeline) -> bool:
    for name, encoder in pipe.components.items():
        if name.startswith("text_encoder") and encoder is not None:
            layers = [module for module in encoder.modules() if hasattr(module, "lora_A")]
            if any(not layer.merged and not layer.disable_adapters for layer in layers):
                return True
    return False
