"""`ModelSpec`: all that can be known of a model from its configs, so that a request is checked before weights load."""

from dataclasses import dataclass

from stratype.core.families import Family
from stratype.core.identity import Identity
from stratype.core.layers import LayerMap
from stratype.core.profile import Profile
from stratype.core.schedulers import SchedulerName


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    family: Family
    layers: LayerMap
    widths: tuple[int, ...]
    """The width of each text encoder."""
    size: int
    """The side of the pictures that the model was trained on, in pixels."""
    vae_scale_factor: int
    """The side of one latent pixel, in pixels."""
    side_multiple: int
    """A picture's sides must be multiples of this, in pixels."""
    prediction_type: str
    num_train_timesteps: int
    schedulers: tuple[SchedulerName, ...]
    """The samplers that suit the model, besides its own."""

    steps: int
    """The default number of sampling steps."""
    guidance: float
    """The default guidance scale."""
    shape_sweep: tuple[str, ...]
    """Selectors for ever more layers to take a mix's shape, from the middle outwards."""
    edge_controlnet: str | None
    """The Hub name or the path of a Canny ControlNet that fits the model."""
    profile: Profile
    """What the checkpoint says of itself. `steps`, `guidance` and `layers` already take it into account."""

    is_inpainting: bool
    """Whether the denoiser has extra input channels for a mask."""
    has_distilled_guidance: bool
    """Whether the denoiser was distilled to need no classifier-free guidance, and so reads no negative prompt."""
    ignores_guidance: bool = False
    """Whether it does not take the guidance scale as an input either."""
    takes_true_cfg: bool = False
    """Whether its pipeline can still add classifier-free guidance, at a scale of its own."""
    reads_clip_tokens: bool
    """Whether its layers read CLIP's tokens. Only then do weights, `BREAK` and clip skip have a meaning."""
    renormalises_emphasis: bool
    """Whether a weighted prompt's embedding gets its mean back, as in A1111."""
    reads_concepts: bool = True
    """Whether concepts can be learned on it and named in its prompts."""
    can_spell: bool = False
    """Whether it often writes a text correctly unaided, so that its draft is worth reading before it is lettered."""

    identity: Identity | None = None
    """The files that the weights came from. It is not known for a pipeline that the caller loaded."""
    added_tokens: frozenset[str] = frozenset()
    """Words that the caller added to the tokenizer, which are never prompt syntax."""
