from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image

from stratype import StratypeError, generate, steer
from tests import architectures
from tests.probes import pixels, seeded

STAR = "a red star in the snow"


def overflowing(part):
    """Scale a convolution past float16's range. The group norm after it takes the scale out again."""
    with torch.no_grad():
        part.conv_in.weight.mul_(60_000 / part.conv_in.weight.abs().max())


@contextmanager
def memory_for(module, most):
    """The module runs out of memory on inputs of more than `most` pixels."""

    def allocate(_module, args):
        if args[0][:, 0].numel() > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    with module.register_forward_pre_hook(allocate):
        yield


@pytest.mark.parametrize("part", ["decoder", "encoder"])
def test_a_vae_that_overflows_runs_again_in_float32(caplog, part):
    pipe = architectures.build("sd15")
    overflowing(getattr(pipe.vae, part))
    options = {"image": Image.linear_gradient("L").resize((32, 32)), "strength": 0.5, "steps": 2, "seed": 0}
    [picture] = generate(pipe.to(torch.float16), "a cat", **options)
    assert "overflowed" in caplog.text
    assert pixels(picture.image).std() > 5
    assert pipe.vae.dtype == torch.float16


@pytest.mark.parametrize(("part", "cause"), [("unet", "The model gave"), ("vae", "The VAE gave")])
def test_numbers_that_are_not_finite_stop_the_run(part, cause):
    pipe = architectures.build("sd15")
    (pipe.unet if part == "unet" else pipe.vae.decoder).conv_out.bias.fill_(torch.nan)
    with pytest.raises(StratypeError, match=cause):
        generate(pipe, "a cat", steps=1)
    with pytest.raises(StratypeError, match=cause), steer(pipe, "a cat") as inputs:
        pipe(**inputs, num_inference_steps=1)


def test_a_picture_that_does_not_fit_is_decoded_in_tiles(mini, caplog):
    [whole] = generate(mini, STAR, seed=0, steps=4)
    with memory_for(mini.vae.decoder, 12 * 12):
        [tiled] = generate(mini, STAR, seed=0, steps=4)
    assert "tiles of 48 pixels" in caplog.text
    assert tiled.image.size == whole.image.size
    assert np.abs(pixels(tiled.image) - pixels(whole.image)).mean() < 12
    assert generate(mini, STAR, seed=0, steps=4)[0].image == whole.image


def test_a_batch_is_decoded_a_picture_at_a_time(mini):
    batches = []
    with mini.vae.decoder.register_forward_pre_hook(lambda _, args: batches.append(len(args[0]))):
        generate(mini, STAR, steps=1, count=3, batch_size=3)
    assert batches == [1, 1, 1]


def test_a_steered_batch_that_does_not_fit_is_sliced(mini):
    with memory_for(mini.vae.decoder, 24 * 24), steer(mini, STAR) as inputs:
        assert len(mini(**inputs, num_inference_steps=1, num_images_per_prompt=2, generator=seeded(0)).images) == 2


def test_sdxls_vae_is_restored_after_an_error():
    pipe = architectures.build("sdxl").to(torch.float16)
    attributes = dict(vars(pipe.vae))
    with memory_for(pipe.vae.decoder, 0), pytest.raises(torch.OutOfMemoryError):
        generate(pipe, "a cat", steps=1)
    assert pipe.vae.dtype == torch.float16
    assert vars(pipe.vae) == attributes
    assert pixels(generate(pipe, "a cat", steps=1)[0].image).std() > 0
