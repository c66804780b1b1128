"""Describes a U-Net from its modules and configs. Its weights may be on the meta device."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, get_args

from diffusers import UNet2DConditionModel

from stratype.backends.origins import Origin
from stratype.backends.unet.families import architecture_of
from stratype.core.layers import Layer, LayerMap
from stratype.core.schedulers import SchedulerName
from stratype.core.spec import ModelSpec


def unet_spec(
    unet: UNet2DConditionModel,
    scheduler_config: Mapping[str, Any],
    widths: tuple[int, ...],
    vae_scale_factor: int,
    origin: Origin,
    added_tokens: Collection[str] = (),
) -> ModelSpec:
    architecture = architecture_of(unet.config)
    profile = origin.profile
    blocks = list(_cross_attention_layers(unet, architecture.latent_size))
    is_full_size = widths == architecture.family.widths
    return ModelSpec(
        family=architecture.family,
        layers=LayerMap(blocks, {**architecture.groups, **profile.groups}, pooled=architecture.clip.pooled),
        widths=widths,
        size=int(unet.config.sample_size) * vae_scale_factor,
        vae_scale_factor=vae_scale_factor,
        side_multiple=8,
        prediction_type=scheduler_config["prediction_type"],
        num_train_timesteps=int(scheduler_config["num_train_timesteps"]),
        schedulers=get_args(SchedulerName),
        steps=profile.steps or architecture.steps,
        guidance=architecture.guidance if profile.guidance is None else profile.guidance,
        shape_sweep=architecture.shape_sweep,
        edge_controlnet=profile.edge_controlnet or (architecture.edge_controlnet if is_full_size else None),
        profile=profile,
        is_inpainting=unet.config.in_channels != unet.config.out_channels,
        has_distilled_guidance=unet.config.time_cond_proj_dim is not None,
        reads_clip_tokens=True,
        renormalises_emphasis=architecture.clip.renormalises_emphasis,
        reads_regions=True,
        reads_edits=True,
        identity=origin.identity,
        added_tokens=frozenset(added_tokens),
    )


def _cross_attention_layers(unet: UNet2DConditionModel, latent_size: int) -> Iterator[Layer]:
    """Walk down, middle, up, since module order puts the middle last. kohya counts resamplers as blocks too."""
    bottom = len(unet.down_blocks) - 1
    blocks_per_level = unet.config.layers_per_block + 1

    for level, block in enumerate(unet.down_blocks):
        for index in range(_attention_count(block)):
            yield Layer(
                name=f"IN{1 + level * blocks_per_level + index:02d}",
                paper_name=f"{latent_size >> level}.down.{index}",
                path=f"down_blocks.{level}.attentions.{index}",
                level=level,
            )
    yield Layer(
        name="MID",
        paper_name=f"{latent_size >> bottom}.down.{_attention_count(unet.down_blocks[bottom])}",
        path="mid_block.attentions.0",
        level=bottom,
    )
    for rise, block in enumerate(unet.up_blocks):
        level = bottom - rise
        for index in range(_attention_count(block)):
            yield Layer(
                name=f"OUT{rise * blocks_per_level + index:02d}",
                paper_name=f"{latent_size >> level}.up.{index}",
                path=f"up_blocks.{rise}.attentions.{index}",
                level=level,
                shows_layout=True,
            )


def _attention_count(block: object) -> int:
    return len(getattr(block, "attentions", ()))
