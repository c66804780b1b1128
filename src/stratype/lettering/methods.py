"""The lettering methods, and what each is made of. Imports no torch, so that `--help` answers at once."""

from dataclasses import dataclass, replace
from typing import Literal

from stratype.core.selectors import Window

Method = Literal["prior", "prior+attention", "textit", "attention", "points", "textit-paper", "edges"]
LossName = Literal["attention", "points"]

_BOTH_LOSSES: tuple[LossName, ...] = ("attention", "points")
_FIRST_HALF = Window(0, 0.5)  # When Attend-and-Excite updates the latents.
_MIDDLE = Window(0.2, 0.8)  # Before it, there is no ink to fit an axis to. After it, the model cleans up the strokes.


@dataclass(frozen=True, kw_only=True)
class MethodConfig:
    uses_prior: bool = False
    character_losses: tuple[LossName, ...] = ()
    """The losses for a character that stands alone."""
    word_losses: tuple[LossName, ...] = ()
    """The losses for a longer text."""
    loss_window: Window = _MIDDLE
    """When the losses act, in fractions of the run."""
    follows_paper: bool = False
    """Whether the losses read the first principal component around each character, and not the ink's axis."""


METHODS: dict[Method, MethodConfig] = {
    "prior": MethodConfig(uses_prior=True),
    "prior+attention": MethodConfig(
        uses_prior=True,
        character_losses=("attention",),
        word_losses=("attention",),
        loss_window=Window(0.4, 0.6),  # The prior would overwrite the updates, so they follow it.
    ),
    "textit": MethodConfig(character_losses=_BOTH_LOSSES, word_losses=_BOTH_LOSSES),
    "attention": MethodConfig(character_losses=("attention",), word_losses=("attention",)),
    "points": MethodConfig(character_losses=("points",), word_losses=("points",)),
    "textit-paper": MethodConfig(
        character_losses=_BOTH_LOSSES,
        word_losses=("attention",),
        loss_window=_FIRST_HALF,
        follows_paper=True,
    ),
}

VERSION_1_METHODS: dict[Method, MethodConfig] = {
    **METHODS,
    "prior+attention": replace(METHODS["prior+attention"], follows_paper=True),
    "textit": METHODS["textit-paper"],
    "attention": replace(METHODS["textit-paper"], character_losses=("attention",)),
    "points": replace(METHODS["textit-paper"], character_losses=("points",), word_losses=("points",)),
}
"""What the names mean in a picture's recipe of version 1, when every loss followed the paper."""
