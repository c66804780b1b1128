"""One view of a stock pipeline that hides the differences between SD 1, SD 2 and SDXL."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stratype.errors import StratypeError
from stratype.model.families import SDXL, family_of
from stratype.model.layers import LayerMap
from stratype.model.profile import PROFILE_FILE, Profile
from stratype.model.vae import guarded, in_float32

Pipeline = Any
"""A diffusers pipeline for SD 1, SD 2 or SDXL: text to image, img2img, inpainting or ControlNet."""

PROFILES: weakref.WeakKeyDictionary[Any, Profile] = weakref.WeakKeyDictionary()
"""The profile of each U-Net that was loaded from the Hub or a single file. A folder's is found from its path."""


class Model:
    """Cheap to make, and keeps no state of its own: the pipeline stays the caller's."""

    def __init__(self, pipe: Pipeline) -> None:
        if any(getattr(pipe, part, None) is None for part in ("unet", "vae", "text_encoder", "tokenizer")):
            raise StratypeError(f"Stratype steers SD 1, SD 2 and SDXL base models, and not {type(pipe).__name__}.")
        if hasattr(pipe.unet, "_orig_mod") or pipe.unet._compiled_call_impl:
            raise StratypeError(
                "A U-Net compiled as a whole ignores the hooks that route prompts. "
                "Use unet.compile_repeated_blocks() instead of torch.compile."
            )
        self.pipe, self.unet = pipe, pipe.unet
        self.family = family_of(pipe.unet.config)
        self.profile = _profile_of(pipe.unet)
        self.layers = LayerMap(pipe.unet, self.profile.groups)
        self.encoders = [(pipe.tokenizer, pipe.text_encoder)]
        if self.family is SDXL:
            self.encoders.append((pipe.tokenizer_2, pipe.text_encoder_2))

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(encoder.config.hidden_size for _, encoder in self.encoders)

    @property
    def device(self) -> torch.device:
        """Where the work happens, which is not where offloaded weights rest."""
        return torch.device(self.pipe._execution_device)

    @property
    def cell(self) -> int:
        """The side of one latent cell, in pixels."""
        return int(self.pipe.vae_scale_factor)

    @property
    def size(self) -> int:
        """The side of the pictures that the model was trained on, in pixels."""
        return int(self.unet.config.sample_size) * self.cell

    @property
    def steps(self) -> int:
        return self.profile.steps or self.family.steps

    @property
    def guidance(self) -> float:
        return self.family.guidance if self.profile.guidance is None else self.profile.guidance

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation, in fp32, of the scaled latents of `[n, 3, h, w]` pixels in [-1, 1]."""
        vae = self.pipe.vae
        with self._stable_vae():
            posterior = vae.encode(pixels.to(self.device, vae.dtype)).latent_dist
        return posterior.mean.float() * vae.config.scaling_factor, posterior.std.float() * vae.config.scaling_factor

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        """The fp32 pixels, in [-1, 1], of scaled latents."""
        vae = self.pipe.vae
        with self._stable_vae():
            pixels: Tensor = vae.decode(latents.to(self.device, vae.dtype) / vae.config.scaling_factor).sample
        return pixels.float().clamp(-1, 1)

    @torch.no_grad()
    def look_up(self, encoder: Any, ids: Sequence[int]) -> Tensor:
        """The fp32 vectors of some tokens, also from a table that has been offloaded."""
        table = encoder.get_input_embeddings()
        vectors: Tensor = table(torch.tensor(ids, device=self.device if table.weight.is_meta else table.weight.device))
        return vectors.to(self.device, torch.float32)

    @contextmanager
    def _stable_vae(self) -> Iterator[None]:
        """SDXL's VAE overflows in fp16, and stock pipelines upcast it only inside their own calls."""
        vae = self.pipe.vae
        upcast = vae.dtype == torch.float16 and vae.config.force_upcast
        with guarded(vae), in_float32(vae) if upcast else nullcontext():
            yield


def _profile_of(unet: Any) -> Profile:
    if unet in PROFILES:
        return PROFILES[unet]
    source = Path(unet.config.get("_name_or_path", ""))
    path = source.parent / PROFILE_FILE
    return Profile.read(path) if source.name == "unet" and path.is_file() else Profile()
