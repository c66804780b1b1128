"""The families of models. How each one runs is the backends' business."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    name: str
    """As files record it."""
    title: str
    widths: tuple[int, ...]
    """The width of each text encoder in the released models."""


SD1 = Family("sd1", "SD 1", (768,))
SD2 = Family("sd2", "SD 2", (1024,))
SDXL = Family("sdxl", "SDXL", (768, 1280))
FLUX1 = Family("flux1", "FLUX.1", (768, 4096))
FLUX2_KLEIN = Family("flux2-klein", "FLUX.2 klein", (2560,))

FAMILIES = {family.name: family for family in (SD1, SD2, SDXL)}
"""Those that a concept can belong to."""
