"""Describes a Flux model from its configs. Imports neither torch nor diffusers."""

from collections.abc import Mapping, Sequence
from typing import Any

from stratype.core.families import FLUX1, FLUX2_KLEIN, Family
from stratype.core.identity import Identity
from stratype.core.layers import POOLED, Layer, LayerMap
from stratype.core.profile import Profile
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError

Config = Mapping[str, Any]

_FLUX1_DEPTH = (19, 38)
_SPLITFLUX_GROUPS = {"shape": "D00-S09"}
"""SplitFlux finds content in blocks 20 to 29 and style in 30 to 57. Blocks 1 to 19 come before the content."""

_QWEN_LAYERS = 3
"""klein reads this many of its text encoder's layers, side by side."""
_RELEASED_SIZE = 1024
_SWEEP_POINTS = 8


def flux_family(transformer: Config) -> Family:
    """Tell it from the transformer's structure rather than its size, so that miniatures have one too."""
    return FLUX1 if "pooled_projection_dim" in transformer else FLUX2_KLEIN


def flux_spec(
    transformer: Config,
    vae: Config,
    scheduler: Config,
    model_index: Config,
    profile: Profile,
    identity: Identity | None = None,
) -> ModelSpec:
    """Each config is what its JSON file holds. `model_index` is the pipeline's, which says if klein is distilled."""
    family = flux_family(transformer)
    if transformer.get("out_channels") not in (None, transformer["in_channels"]):
        raise StratypeError(
            f"This {family.title} model takes a mask or a control picture as extra channels, as Fill, Canny and Depth "
            "do. Stratype runs only the text-to-image models."
        )
    if family == FLUX1:
        widths: tuple[int, ...] = (transformer["pooled_projection_dim"], transformer["joint_attention_dim"])
        embeds_guidance = bool(transformer.get("guidance_embeds"))
        steps, guidance = (28, 3.5) if embeds_guidance else (4, 1.0)  # These are dev's and schnell's.
        has_distilled_guidance = embeds_guidance
    else:
        widths = (transformer["joint_attention_dim"] // _QWEN_LAYERS,)
        has_distilled_guidance = bool(model_index.get("is_distilled"))
        steps, guidance = (4, 1.0) if has_distilled_guidance else (50, 4.0)

    depth = (transformer["num_layers"], transformer["num_single_layers"])
    published_groups = _SPLITFLUX_GROUPS if family == FLUX1 and depth == _FLUX1_DEPTH else {}
    layers = LayerMap(_blocks(*depth), {**published_groups, **profile.groups}, pooled=family == FLUX1)
    vae_scale_factor = 2 ** (len(vae["block_out_channels"]) - 1)
    is_full_width = widths[-1] >= family.widths[-1]
    return ModelSpec(
        family=family,
        layers=layers,
        widths=widths,
        size=_RELEASED_SIZE if is_full_width else vae["sample_size"],
        vae_scale_factor=vae_scale_factor,
        side_multiple=2 * vae_scale_factor,
        prediction_type="flow",
        num_train_timesteps=scheduler["num_train_timesteps"],
        schedulers=("euler",),
        steps=profile.steps or steps,
        guidance=guidance if profile.guidance is None else profile.guidance,
        shape_sweep=_shape_sweep(layers.names),
        edge_controlnet=None,
        profile=profile,
        is_inpainting=False,
        has_distilled_guidance=has_distilled_guidance,
        ignores_guidance=has_distilled_guidance and family != FLUX1,
        takes_true_cfg=has_distilled_guidance and family == FLUX1,
        reads_clip_tokens=False,
        renormalises_emphasis=False,
        reads_concepts=False,
        can_spell=True,
        identity=identity,
    )


def _blocks(double_count: int, single_count: int) -> list[Layer]:
    """D is for double-stream and S for single-stream. Papers count through both, from 1."""
    paths = {f"D{index:02d}": f"transformer_blocks.{index}" for index in range(double_count)}
    paths |= {f"S{index:02d}": f"single_transformer_blocks.{index}" for index in range(single_count)}
    blocks = []
    for index, (name, path) in enumerate(paths.items()):
        shows_layout = len(paths) // 6 <= index < max(len(paths) // 3, 3)  # In FLUX.1, those of ConceptAttention.
        blocks.append(Layer(name, f"block.{index + 1}", path, level=1, shows_layout=shows_layout))
    return blocks


def _shape_sweep(names: Sequence[str]) -> tuple[str, ...]:
    """Ever longer runs of blocks from the first, since SplitFlux finds content before style."""
    blocks = [name for name in names if name != POOLED]
    counts = {round(len(blocks) * point / _SWEEP_POINTS) for point in range(1, _SWEEP_POINTS + 1)}
    selectors = []
    for count in sorted(counts - {0, len(names)}):
        selectors.append(blocks[0] if count == 1 else f"{blocks[0]}-{blocks[count - 1]}")
    return (*selectors, "all")
