"""Describes a U-Net from its config. Imports neither torch nor diffusers."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, get_args

from stratype.backends.origins import Origin
from stratype.backends.unet.families import architecture_of
from stratype.core.layers import Layer, LayerMap
from stratype.core.schedulers import SchedulerName
from stratype.core.spec import ModelSpec

_UNET_DEFAULTS = {
    "in_channels": 4,
    "out_channels": 4,
    "block_out_channels": (320, 640, 1280, 1280),
    "down_block_types": ("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
    "layers_per_block": 2,
    "time_cond_proj_dim": None,
}
"""diffusers' values for what a config file leaves out."""


def unet_spec(
    unet: Any,
    scheduler_config: Mapping[str, Any],
    widths: tuple[int, ...],
    vae_scale_factor: int,
    origin: Origin,
    added_tokens: Collection[str] = (),
) -> ModelSpec:
    spec = spec_from_configs(unet.config, scheduler_config, widths, vae_scale_factor, origin)
    return replace(spec, added_tokens=frozenset(added_tokens))


def spec_from_configs(
    unet_config: Mapping[str, Any],
    scheduler_config: Mapping[str, Any],
    widths: tuple[int, ...],
    vae_scale_factor: int,
    origin: Origin,
) -> ModelSpec:
    config: Mapping[str, Any] = {**_UNET_DEFAULTS, **unet_config}
    architecture = architecture_of(config)
    profile = origin.profile
    blocks = list(_cross_attention_layers(config, architecture.latent_size))
    is_full_size = widths == architecture.family.widths
    return ModelSpec(
        family=architecture.family,
        layers=LayerMap(blocks, {**architecture.groups, **profile.groups}, pooled=architecture.pooled),
        widths=widths,
        size=int(config["sample_size"]) * vae_scale_factor,
        vae_scale_factor=vae_scale_factor,
        side_multiple=8,
        prediction_type=scheduler_config.get("prediction_type", "epsilon"),
        num_train_timesteps=int(scheduler_config.get("num_train_timesteps", 1000)),
        schedulers=get_args(SchedulerName),
        steps=profile.steps or architecture.steps,
        guidance=architecture.guidance if profile.guidance is None else profile.guidance,
        shape_sweep=architecture.shape_sweep,
        edge_controlnet=profile.edge_controlnet or (architecture.edge_controlnet if is_full_size else None),
        profile=profile,
        is_inpainting=config["in_channels"] != config["out_channels"],
        has_distilled_guidance=config["time_cond_proj_dim"] is not None,
        reads_clip_tokens=True,
        renormalises_emphasis=architecture.renormalises_emphasis,
        identity=origin.identity,
    )


def _cross_attention_layers(config: Mapping[str, Any], latent_size: int) -> Iterator[Layer]:
    """Walk down, middle, up. kohya counts resamplers as blocks too."""
    blocks_per_level = config["layers_per_block"] + 1
    down_counts = [blocks_per_level - 1 if "Attn" in kind else 0 for kind in config["down_block_types"]]
    up_counts = [blocks_per_level if "Attn" in kind else 0 for kind in config["up_block_types"]]
    if not len(down_counts) == len(up_counts) == len(config["block_out_channels"]):
        raise ValueError("The U-Net's lists of blocks and of widths differ in length")
    bottom = len(down_counts) - 1

    for level, count in enumerate(down_counts):
        for index in range(count):
            yield Layer(
                name=f"IN{1 + level * blocks_per_level + index:02d}",
                paper_name=f"{latent_size >> level}.down.{index}",
                path=f"down_blocks.{level}.attentions.{index}",
                level=level,
            )
    yield Layer(
        name="MID",
        paper_name=f"{latent_size >> bottom}.down.{down_counts[bottom]}",
        path="mid_block.attentions.0",
        level=bottom,
    )
    for rise, count in enumerate(up_counts):
        level = bottom - rise
        for index in range(count):
            yield Layer(
                name=f"OUT{rise * blocks_per_level + index:02d}",
                paper_name=f"{latent_size >> level}.up.{index}",
                path=f"up_blocks.{rise}.attentions.{index}",
                level=level,
                shows_layout=True,
            )
