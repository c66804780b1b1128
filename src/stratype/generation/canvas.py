"""What a run draws on: pure noise of some size, or a picture, with or without a mask."""

import math
from dataclasses import dataclass
from typing import Any, Self

from PIL import Image, ImageOps

from stratype.errors import StratypeError
from stratype.generation.request import Request
from stratype.lettering.outlines import Box
from stratype.settings import MAX_SIDE


@dataclass(frozen=True)
class Canvas:
    width: int
    height: int
    image: Image.Image | None = None
    mask: Image.Image | None = None
    strength: float | None = None

    @classmethod
    def of(cls, request: Request, native: int) -> Self:
        """`native` is the side of the model's own pictures."""
        sampling, image, mask = request.sampling, request.image, request.mask
        if image is None:
            return cls(sampling.width or native, sampling.height or native)
        size = _working_size(image.size, sampling.width, sampling.height, native)
        if mask is not None:
            if not math.isclose(mask.width / mask.height, image.width / image.height, rel_tol=0.02):
                raise StratypeError(
                    f"The mask is {mask.width}×{mask.height}, unlike the {image.width}×{image.height} picture."
                )
            mask = ImageOps.fit(mask.convert("L"), size, Image.Resampling.BILINEAR)
            if not _redrawn(mask):
                raise StratypeError("The mask is black all over. Paint white where the picture is to be redrawn.")
        solid = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        fitted = ImageOps.fit(solid, size, Image.Resampling.LANCZOS)
        return cls(*size, fitted, mask, sampling.strength or (0.8 if mask is None else 1.0))

    @property
    def task(self) -> str:
        """The part of the stock pipeline's name that says what it starts from."""
        return "" if self.image is None else "Img2Img" if self.mask is None else "Inpaint"

    @property
    def region(self) -> Box | None:
        """The box around what the mask lets change, in fractions of the picture."""
        if self.mask is None or not (box := _redrawn(self.mask)):
            return None
        return box[0] / self.width, box[1] / self.height, box[2] / self.width, box[3] / self.height

    def arguments(self, pictures: int) -> dict[str, Any]:
        """For the stock pipeline. Each picture brings its own copy, which it encodes with its own generator."""
        arguments: dict[str, Any] = {} if self.task == "Img2Img" else {"width": self.width, "height": self.height}
        if self.image is not None:
            arguments |= {"image": [self.image] * pictures, "strength": self.strength}
        return arguments if self.mask is None else arguments | {"mask_image": [self.mask] * pictures}

    def finish(self, drawn: Image.Image) -> Image.Image:
        """Put the original back outside the mask, where a trip through the VAE would only blur it."""
        return drawn if self.image is None or self.mask is None else Image.composite(drawn, self.image, self.mask)


def _redrawn(mask: Image.Image) -> tuple[int, int, int, int] | None:
    return mask.point(lambda level: 255 * (level > 127)).getbbox()


def _working_size(own: tuple[int, int], width: int | None, height: int | None, native: int) -> tuple[int, int]:
    """The picture's own size, unless another is asked for or it has over four times the model's area."""
    scale = native / math.sqrt(own[0] * own[1])
    scale = width / own[0] if width else height / own[1] if height else scale if scale < 0.5 else 1
    size = width or round(own[0] * scale) // 8 * 8, height or round(own[1] * scale) // 8 * 8
    if min(size) < 32 or max(size) > MAX_SIDE:
        raise StratypeError(f"At {size[0]}×{size[1]}, the picture's sides are not within 32 to {MAX_SIDE} pixels.")
    return size
