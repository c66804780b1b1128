"""The families of models that a concept can belong to. How each one runs is the backends' business."""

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
FAMILIES = {family.name: family for family in (SD1, SD2, SDXL)}
