"""What sets SD 1, SD 2 and SDXL apart, as data. Imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stratype.core.families import SD1, SD2, SDXL, Family

if TYPE_CHECKING:
    from stratype.backends.clip.encoding import ClipReading


@dataclass(frozen=True, kw_only=True)
class Architecture:
    family: Family
    pipeline: str
    """How the names of its diffusers pipelines begin."""
    text_encoders: Mapping[str, str]
    """The pipeline's attributes: each text encoder, and its tokenizer."""
    min_clip_skip: int = 1
    missing_layers: int = 0
    final_norm: bool = True
    pooled: bool = False
    renormalises_emphasis: bool = True
    latent_size: int
    """The side of the released model's latents, which P+ names layers by."""
    groups: Mapping[str, str]
    """The `shape` and `coarse` layers, as selectors. `look` and `fine` are the rest."""
    shape_sweep: tuple[str, ...]
    steps: int
    guidance: float
    edge_controlnet: str | None

    @property
    def clip(self) -> "ClipReading":
        from stratype.backends.clip.encoding import ClipReading

        return ClipReading(
            self.min_clip_skip, self.missing_layers, self.final_norm, self.pooled, self.renormalises_emphasis
        )


_SD1 = Architecture(
    family=SD1,
    pipeline="StableDiffusion",
    text_encoders={"text_encoder": "tokenizer"},
    latent_size=64,
    groups={"shape": "IN08-OUT03", "coarse": "IN07-OUT05"},  # P+, section 8.1
    shape_sweep=("MID", "MID-OUT03", "IN08-OUT03", "IN07-OUT03", "IN07-OUT05", "IN07-OUT08", "IN04-OUT08", "all"),
    steps=50,
    guidance=7.5,
    edge_controlnet="lllyasviel/sd-controlnet-canny",
)
_SD2 = replace(_SD1, family=SD2, min_clip_skip=2, missing_layers=1, edge_controlnet=None)
_SDXL = Architecture(
    family=SDXL,
    pipeline="StableDiffusionXL",
    text_encoders={"text_encoder": "tokenizer", "text_encoder_2": "tokenizer_2"},
    min_clip_skip=2,
    final_norm=False,
    pooled=True,
    renormalises_emphasis=False,
    latent_size=128,
    groups={"shape": "IN04-OUT00,OUT02-OUT05,POOLED", "coarse": "IN07-OUT02,POOLED"},  # B-LoRA finds style in OUT01.
    shape_sweep=("MID", "MID-OUT00", "IN07-OUT00", "IN04-OUT00,POOLED", "IN04-OUT00,OUT02-OUT05,POOLED", "all"),
    steps=50,
    guidance=5.0,
    edge_controlnet="diffusers/controlnet-canny-sdxl-1.0",
)


def architecture_of(unet_config: Mapping[str, Any]) -> Architecture:
    """Tell it from the U-Net's structure rather than its size, so that miniatures have one too."""
    if unet_config.get("addition_embed_type") == "text_time":
        return _SDXL
    return _SD2 if unet_config.get("use_linear_projection") else _SD1


def family_of(unet_config: Mapping[str, Any]) -> Family:
    return architecture_of(unet_config).family
