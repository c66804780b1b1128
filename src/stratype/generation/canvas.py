"""What a run draws on: pure noise of some size, or a picture, with or without a mask."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image, ImageChops, ImageOps

from stratype.errors import StratypeError
from stratype.generation.masks import read_mask
from stratype.generation.request import Request
from stratype.lettering.outlines import Box
from stratype.settings import MAX_SIDE

_RINGING = 32  # JPEG leaves levels up to this far from black and white beside a mask's edge.

Size = tuple[int, int]


@dataclass(frozen=True)
class Canvas:
    """`image` and `mask` are at the size that the model works at, `width` by `height`."""

    width: int
    height: int
    image: Image.Image | None = None
    mask: Image.Image | None = None
    strength: float | None = None
    original: Image.Image | None = None
    """For inpainting, the picture at its own size."""
    full_mask: Image.Image | None = None
    """White where `original` is redrawn, at its size."""

    @classmethod
    def of(cls, request: Request, native: int, cell: int) -> Self:
        """`native` is the side of the model's own pictures, and `cell` that of a latent pixel."""
        sampling, image = request.sampling, request.image
        if image is None:
            return cls(sampling.width or native, sampling.height or native)
        if request.mask is None:
            size = _working_size(image.size, sampling.width, sampling.height, native)
            fitted = ImageOps.fit(_on_white(image), size, Image.Resampling.LANCZOS)
            return cls(*size, fitted, strength=sampling.strength or 0.8)

        _check_shape(request.mask, image)
        full_mask = full_size_mask(read_mask(request.mask, image, request.mask_redraws), image)
        if not _is_redrawn(full_mask).any():
            raise StratypeError("The mask is black all over. Paint white where the picture is to be redrawn.")
        size = _working_size(image.size, *_binding_side(image.size, sampling.width, sampling.height), native)
        mask = full_mask.resize(size, Image.Resampling.BILINEAR)
        if not _is_redrawn(mask)[::cell, ::cell].any():  # As the pipeline brings it to the latents' size.
            raise StratypeError(
                f"The mask is too small to redraw anything at {size[0]}×{size[1]}. Paint more, or raise --width."
            )
        original = _opaque_within(image, full_mask)
        scaled = _on_white(original).resize(size, Image.Resampling.LANCZOS)
        return cls(*size, scaled, mask, sampling.strength or 1.0, original, full_mask)

    @property
    def task(self) -> str:
        """The part of the stock pipeline's name that says what it starts from."""
        if self.image is None:
            return ""
        return "Img2Img" if self.mask is None else "Inpaint"

    @property
    def region(self) -> Box | None:
        """The box around what the mask lets change, in fractions of the picture."""
        if self.mask is None or not (box := Image.fromarray(_is_redrawn(self.mask)).getbbox()):
            return None
        left, top, right, bottom = box
        return left / self.width, top / self.height, right / self.width, bottom / self.height

    @property
    def redrawn_share(self) -> float:
        return 1.0 if self.full_mask is None else float(_is_redrawn(self.full_mask).mean())

    def arguments(self, pictures: int) -> dict[str, Any]:
        """For the stock pipeline. Each picture brings its own copy, which it encodes with its own generator."""
        arguments: dict[str, Any] = {} if self.task == "Img2Img" else {"width": self.width, "height": self.height}
        if self.image is not None:
            arguments |= {"image": [self.image] * pictures, "strength": self.strength}
        if self.mask is not None:
            arguments["mask_image"] = [self.mask] * pictures
        return arguments

    def finish(self, drawn: Image.Image) -> Image.Image:
        """Put the original back outside the mask, at its full size. A trip through the VAE would only blur it."""
        if self.original is None or self.full_mask is None:
            return drawn
        drawn = drawn.resize(self.original.size, Image.Resampling.LANCZOS).convert(self.original.mode)
        return Image.composite(drawn, self.original, self.full_mask)


def full_size_mask(mask: Image.Image, image: Image.Image) -> Image.Image:
    return mask.resize(image.size, Image.Resampling.BILINEAR).point(_without_ringing)


def _check_shape(mask: Image.Image, image: Image.Image) -> None:
    if not math.isclose(mask.width / mask.height, image.width / image.height, rel_tol=0.02):
        raise StratypeError(f"The mask is {mask.width}×{mask.height}, unlike the {image.width}×{image.height} picture.")


def _without_ringing(level: int) -> int:
    if level < _RINGING:
        return 0
    return 255 if level > 255 - _RINGING else level


def _is_redrawn(mask: Image.Image) -> np.ndarray:
    return np.asarray(mask) > 127


def _opaque_within(image: Image.Image, mask: Image.Image) -> Image.Image:
    """The picture, solid wherever it is redrawn. It stays RGBA only if it has other transparent parts."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    rgba = image.convert("RGBA")
    alpha = ImageChops.lighter(rgba.getchannel("A"), mask.point(lambda level: 255 * (level > 0)))
    rgba.putalpha(alpha)
    return rgba if np.asarray(alpha).min() < 255 - _RINGING else rgba.convert("RGB")


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _binding_side(picture: Size, width: int | None, height: int | None) -> tuple[int | None, int | None]:
    """An inpainted picture is never cropped, so of two sides, only the one that it meets first counts."""
    if not (width and height):
        return width, height
    return (width, None) if width / picture[0] <= height / picture[1] else (None, height)


def _working_size(picture: Size, width: int | None, height: int | None, native: int) -> Size:
    """The picture's own size, unless another is asked for or it has over four times the model's area."""
    if width:
        scale = width / picture[0]
    elif height:
        scale = height / picture[1]
    elif math.prod(picture) > 4 * native**2:
        scale = native / math.sqrt(math.prod(picture))
    else:
        scale = 1
    size = width or round(picture[0] * scale) // 8 * 8, height or round(picture[1] * scale) // 8 * 8
    if min(size) < 32 or max(size) > MAX_SIDE:
        raise StratypeError(f"At {size[0]}×{size[1]}, the picture's sides are not within 32 to {MAX_SIDE} pixels.")
    return size
