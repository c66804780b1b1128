"""Names the weights behind a picture or a concept, without giving away where they are kept."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fingerprint:
    name: str
    """`mini`, a Hub name, a folder's name or a file's stem."""
    hash: str
    """Ten hex digits: of a file's SHA-256 (A1111's "Model hash"), of a folder's weights, or of a Hub commit."""
    portable: bool
    """Whether `name` is enough to load it again, on any machine."""


@dataclass(frozen=True)
class Identity:
    model: Fingerprint
    vae: Fingerprint | None = None
    loras: tuple[tuple[Fingerprint, float], ...] = ()
    """Each LoRA, with its weight."""
    prediction: str | None = None
    """The prediction type, if the user overruled the model's own."""
