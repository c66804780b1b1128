"""The picture that img2img or inpainting starts from, at the size that the model works at."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageOps

from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError, option
from stratype.generation.masks import read_mask
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from stratype.glyphs.boxes import WHOLE
from stratype.glyphs.outlines import Box
from stratype.settings import MAX_SIDE

_RINGING = 32  # JPEG leaves levels up to this far from black and white beside a mask's edge.
_IMG2IMG_STRENGTH = 0.8

Size = tuple[int, int]


@dataclass(frozen=True)
class Inpainting:
    """The picture and its mask, both at the picture's own size."""

    original: Image.Image
    mask: Image.Image
    window: tuple[int, int, int, int] | None = None
    """The part that the model is shown, in pixels, if it is not the whole picture."""

    @property
    def region(self) -> Box:
        """The box round what is redrawn, in fractions of the picture."""
        return _box_round(_is_redrawn(self.mask))

    @property
    def extent(self) -> Box:
        """The same, with the mask's soft edge."""
        return _box_round(np.asarray(self.mask) > 0)

    @property
    def redrawn_share(self) -> float:
        return float(_is_redrawn(self.mask).mean())

    def scaled_to(self, size: Size, strength: float) -> "InitImage":
        image = on_white(self.original).resize(size, Image.Resampling.LANCZOS, self.window)
        return InitImage(image, strength, self.mask.resize(size, Image.Resampling.BILINEAR, self.window), self)

    def paste(self, drawn: Image.Image) -> Image.Image:
        """The original, with `drawn` inside the mask. A trip through the VAE would only blur the rest."""
        window = self.window or (0, 0, *self.original.size)
        mask = self.mask.crop(window)
        picture = self.original.copy()
        picture.paste(drawn.resize(mask.size, Image.Resampling.LANCZOS).convert(picture.mode), window, mask)
        return picture


@dataclass(frozen=True)
class InitImage:
    image: Image.Image
    strength: float
    mask: Image.Image | None = None
    """White where `image` is redrawn."""
    inpainting: Inpainting | None = None

    @property
    def region(self) -> Box:
        """The box around what may change, in fractions of the picture."""
        return WHOLE if self.mask is None else _box_round(_is_redrawn(self.mask))


def prepare_init_image(request: Request, spec: ModelSpec) -> InitImage | None:
    image = request.image
    sampling = request.sampling
    if image is None:
        return None
    if request.mask is None:
        return InitImage(_cropped(image, sampling, spec), sampling.strength or _IMG2IMG_STRENGTH)
    if request.crops_inpainting:
        cropped = _cropped(image, sampling, spec)
        mask = ImageOps.fit(request.mask.convert("L"), cropped.size, Image.Resampling.BILINEAR)
        return InitImage(cropped, sampling.strength or 1.0, mask, Inpainting(cropped, mask))

    _check_shape(request.mask, image)
    full_mask = full_size_mask(read_mask(request.mask, image, request.mask_redraws), image)
    if not _is_redrawn(full_mask).any():
        raise StratypeError("The mask is black all over. Paint white where the picture is to be redrawn.")
    size = _working_size(image.size, *_binding_side(image.size, sampling.width, sampling.height), spec)
    return Inpainting(_opaque_within(image, full_mask), full_mask).scaled_to(size, sampling.strength or 1.0)


def check_mask_size(mask: Image.Image, spec: ModelSpec) -> None:
    """Refuses a mask that holds no latent pixel, once the pipeline has brought it to the latents' size."""
    stride = spec.vae_scale_factor
    if not _is_redrawn(mask)[::stride, ::stride].any():
        raise StratypeError(
            f"The mask is too small to redraw anything at {mask.width}×{mask.height}. "
            f"Paint more, or raise {option('width')}."
        )


def full_size_mask(mask: Image.Image, image: Image.Image) -> Image.Image:
    return mask.resize(image.size, Image.Resampling.BILINEAR).point(_without_ringing)


def _cropped(image: Image.Image, sampling: SamplingConfig, spec: ModelSpec) -> Image.Image:
    size = _working_size(image.size, sampling.width, sampling.height, spec)
    return ImageOps.fit(on_white(image), size, Image.Resampling.LANCZOS)


def _check_shape(mask: Image.Image, image: Image.Image) -> None:
    if not math.isclose(mask.width / mask.height, image.width / image.height, rel_tol=0.02):
        raise StratypeError(f"The mask is {mask.width}×{mask.height}, unlike the {image.width}×{image.height} picture.")


def _without_ringing(level: int) -> int:
    if level < _RINGING:
        return 0
    return 255 if level > 255 - _RINGING else level


def _is_redrawn(mask: Image.Image) -> NDArray[np.bool_]:
    return np.asarray(mask) > 127


def _box_round(pixels: NDArray[np.bool_]) -> Box:
    box = Image.fromarray(pixels).getbbox()
    if not box:
        return WHOLE
    left, top, right, bottom = box
    height, width = pixels.shape
    return left / width, top / height, right / width, bottom / height


def _opaque_within(image: Image.Image, mask: Image.Image) -> Image.Image:
    """The picture, solid wherever it is redrawn. It stays RGBA only if it has other transparent parts."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    rgba = image.convert("RGBA")
    alpha = ImageChops.lighter(rgba.getchannel("A"), mask.point(lambda level: 255 * (level > 0)))
    rgba.putalpha(alpha)
    return rgba if np.asarray(alpha).min() < 255 - _RINGING else rgba.convert("RGB")


def on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _binding_side(picture: Size, width: int | None, height: int | None) -> tuple[int | None, int | None]:
    """An inpainted picture is never cropped, so of two sides, only the one that it meets first counts."""
    if not (width and height):
        return width, height
    return (width, None) if width / picture[0] <= height / picture[1] else (None, height)


def _working_size(picture: Size, width: int | None, height: int | None, spec: ModelSpec) -> Size:
    """The picture's own size, unless another is asked for or it has over four times the model's area."""
    if width:
        scale = width / picture[0]
    elif height:
        scale = height / picture[1]
    elif math.prod(picture) > 4 * spec.size**2:
        scale = spec.size / math.sqrt(math.prod(picture))
    else:
        scale = 1
    multiple = spec.side_multiple
    size = (
        width or round(picture[0] * scale) // multiple * multiple,
        height or round(picture[1] * scale) // multiple * multiple,
    )
    if min(size) < 32 or max(size) > MAX_SIDE:
        raise StratypeError(f"At {size[0]}×{size[1]}, the picture's sides are not within 32 to {MAX_SIDE} pixels.")
    return size
