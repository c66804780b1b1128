"""Keeps a VAE from spoiling a run: by overflowing in float16, by running out of memory, or by being left in float32."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from diffusers import AutoencoderKL
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from diffusers.models.modeling_outputs import AutoencoderKLOutput
from torch import Tensor

from stratype.backends.borrowing import overridden
from stratype.errors import StratypeError, is_out_of_memory, option

logger = logging.getLogger(__name__)

_TILES_ACROSS = (2, 4, 8)
_TILE_MULTIPLE = 4  # In latent pixels. diffusers overlaps tiles by a quarter, which must be whole.


@contextmanager
def with_fallbacks(vae: AutoencoderKL, *, sliced: bool = False) -> Iterator[None]:
    """Within the block, the VAE's `encode` and `decode` recover where they can, whichever pipeline calls them.

    With `sliced`, pictures go through one at a time from the start.
    """
    if isinstance(vae.decode, partial) and vae.decode.func is _decode:  # They are in place already.
        yield
        return
    with ExitStack() as stack:
        # SDXL's pipelines upcast the VAE, and do not cast it back after an error.
        stack.callback(_cast, vae, vae.dtype)
        if sliced:
            stack.enter_context(overridden(vae, use_slicing=True))
        stack.enter_context(overridden(vae, decode=partial(_decode, vae, vae.decode)))
        if hasattr(vae, "quant_conv"):  # A tiny VAE has no posterior, and does not overflow.
            stack.enter_context(overridden(vae, encode=partial(_encode, vae, vae.encode)))
        yield


@contextmanager
def upcast_if_needed(vae: AutoencoderKL) -> Iterator[None]:
    """For our own calls. SDXL's VAE overflows in float16, and stock pipelines upcast it only inside theirs."""
    upcast = vae.dtype == torch.float16 and vae.config.force_upcast
    with with_fallbacks(vae), in_float32(vae) if upcast else nullcontext():
        yield


@contextmanager
def in_float32(vae: AutoencoderKL) -> Iterator[None]:
    dtype = vae.dtype
    try:
        _cast(vae, torch.float32)
        yield
    finally:
        _cast(vae, dtype)


def _decode(vae: AutoencoderKL, stock: Callable[..., Any], latents: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not latents.isfinite().all():
        advice = (
            f"Try {option('dtype', 'bfloat16')} or float32." if latents.dtype == torch.float16 else "Check its files."
        )
        raise StratypeError(
            f"The model gave numbers that are not finite, so the picture would be black. {advice} "
            "Too large a weight on a LoRA or a prompt can also cause this."
        )
    side = max(latents.shape[2:])
    return _recovering(vae, lambda: stock(latents.to(vae.dtype), *args, **kwargs), lambda output: output[0], side)


def _encode(vae: AutoencoderKL, stock: Callable[..., Any], pixels: Tensor, return_dict: bool = True) -> Any:
    side = max(pixels.shape[2:]) // vae_scale_factor(vae.config)
    moments = _recovering(vae, lambda: stock(pixels.to(vae.dtype)).latent_dist.parameters, lambda output: output, side)
    posterior = DiagonalGaussianDistribution(moments.to(pixels.dtype))
    return AutoencoderKLOutput(posterior) if return_dict else (posterior,)


def _recovering(vae: AutoencoderKL, run: Callable[[], Any], values_of: Callable[[Any], Tensor], side: int) -> Any:
    """The output of `run`, repeated in float32 if its values overflow. `side` is the latents' longer side."""
    output = _within_memory(vae, run, side)
    if not values_of(output).isfinite().all() and vae.dtype == torch.float16:
        logger.warning("The VAE overflowed in float16, so it runs again in float32.")
        with in_float32(vae):
            output = _within_memory(vae, run, side)
    if not values_of(output).isfinite().all():
        raise StratypeError(
            f"The VAE gave numbers that are not finite, so the picture would be black. Try another {option('vae')}."
        )
    return output


def _within_memory(vae: AutoencoderKL, run: Callable[[], Any], side: int) -> Any:
    """The output of `run`. While memory runs out, it takes one picture at a time, and then ever smaller tiles."""
    attempts: list[dict[str, Any]] = [{}, {"use_slicing": True}]
    attempts += [_tiling(vae, side // count) for count in _TILES_ACROSS]
    for attributes in attempts[:-1]:
        try:
            return _run_with(vae, run, attributes)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
    return _run_with(vae, run, attempts[-1])


def _run_with(vae: AutoencoderKL, run: Callable[[], Any], attributes: dict[str, Any]) -> Any:
    with overridden(vae, **attributes):
        output = run()
    if tile := attributes.get("tile_sample_min_size"):
        logger.warning("The VAE ran out of memory, so it worked in tiles of %d pixels. Faint seams may show.", tile)
    return output


def _tiling(vae: AutoencoderKL, latent_side: int) -> dict[str, Any]:
    """diffusers' own tiles are as large as the model's pictures, so switching them on would save nothing."""
    latent_side = max(latent_side // _TILE_MULTIPLE, 1) * _TILE_MULTIPLE
    return {
        "use_slicing": True,
        "use_tiling": True,
        "tile_latent_min_size": latent_side,
        "tile_sample_min_size": latent_side * vae_scale_factor(vae.config),
    }


def vae_scale_factor(config: Mapping[str, Any]) -> int:
    """The side of one latent pixel, in pixels. Every block but the last halves the picture."""
    return 1 << (len(config["block_out_channels"]) - 1)


def _cast(vae: AutoencoderKL, dtype: torch.dtype) -> None:
    if any(parameter.dtype != dtype for parameter in vae.parameters()):
        torch.nn.Module.to(vae, dtype)  # diffusers' own `to` warns of every cast.
