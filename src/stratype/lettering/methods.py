"""The lettering methods, and what each is made of. Imports no torch, so that `--help` answers at once."""

from dataclasses import dataclass
from typing import Literal

from stratype.core.selectors import Window

Method = Literal["prior", "prior+attention", "textit", "attention", "points", "edges"]
LossName = Literal["attention", "points"]

_FIRST_HALF = Window(0, 0.5)  # When Attend-and-Excite updates the latents.


@dataclass(frozen=True, kw_only=True)
class MethodConfig:
    uses_prior: bool = False
    character_losses: tuple[LossName, ...] = ()
    """The losses for a character that stands alone."""
    word_losses: tuple[LossName, ...] = ()
    """The losses for each character of a longer text."""
    loss_window: Window = _FIRST_HALF
    """When the losses act, in fractions of the run."""


METHODS: dict[Method, MethodConfig] = {
    "prior": MethodConfig(uses_prior=True),
    "prior+attention": MethodConfig(
        uses_prior=True,
        character_losses=("attention",),
        word_losses=("attention",),
        loss_window=Window(0.4, 0.6),  # The prior would overwrite the updates, so they follow it.
    ),
    "textit": MethodConfig(character_losses=("attention", "points"), word_losses=("attention",)),
    "attention": MethodConfig(character_losses=("attention",), word_losses=("attention",)),
    "points": MethodConfig(character_losses=("points",), word_losses=("points",)),
}
