import weakref

import pytest
import torch

from stratype import learn
from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.memory import samples_within
from stratype.errors import explain, is_out_of_memory
from tests import architectures
from tests.probes import condition, write_photos

OPTIONS = {"name": "toy", "like": "cat", "steps": 2, "batch_size": 4, "size": 32}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("memory") / "photos")


@pytest.fixture(scope="module")
def unhindered(sd15, photos):
    return learn(sd15, photos, **OPTIONS)


def with_room_for(pipe, samples):
    """Fails late in the U-Net, as a full device does. With room for no sample, only gradient checkpointing helps."""
    failed_activations = []

    def allocate(_module, args):
        assert all(reference() is None for reference in failed_activations)
        cheap = pipe.unet.is_gradient_checkpointing or not torch.is_grad_enabled()
        if len(args[0]) > max(samples, cheap):
            failed_activations.append(weakref.ref(args[0]))
            raise torch.OutOfMemoryError("CUDA out of memory.")

    return pipe.unet.conv_out.register_forward_pre_hook(allocate)


@pytest.mark.parametrize(
    ("room", "pass_size", "last_message"),
    [(2, None, "passes of 2"), (1, 3, "passes of 1"), (0, None, "checkpointing"), (0, 1, "checkpointing")],
)
def test_the_pass_shrinks_until_it_fits_and_the_result_is_the_same(
    sd15, photos, unhindered, caplog, room, pass_size, last_message
):
    before = condition(sd15)
    with with_room_for(sd15, room):
        concept = learn(sd15, photos, pass_size=pass_size, **OPTIONS)
    assert last_message in caplog.messages[-1]
    torch.testing.assert_close(concept.vectors, unhindered.vectors, atol=2e-4, rtol=0)
    assert condition(sd15) == before


def test_a_backward_pass_that_fails_midway_leaves_no_gradient_behind(sd15, photos, unhindered):
    calls = []

    def fail_once(gradient):
        calls.append(gradient)
        if len(calls) == 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    def term(attempt):
        value = attempt.prediction.sum()
        value.register_hook(fail_once)
        return 0 * value

    concept = learn(sd15, photos, pass_size=2, losses=[term], **OPTIONS)
    torch.testing.assert_close(concept.vectors, unhindered.vectors, atol=2e-4, rtol=0)


def test_when_nothing_fits_the_advice_is_what_can_still_help(sd15, photos):
    with pytest.raises(RuntimeError) as failure:
        learn(sd15, photos, losses=[lambda _: torch.empty(2**60)], **OPTIONS)
    assert is_out_of_memory(failure.value)
    assert "smaller `size`" in explain(failure.value)
    assert not is_out_of_memory(RuntimeError("shapes do not match"))


@pytest.mark.parametrize(
    ("family", "weights", "peaks"),
    [("sd15", 2.01, {2: 3.81, 4: 5.23, 8: 8.09}), ("sdxl", 6.57, {2: 17.53, 4: 27.51, 8: 47.46})],
)
def test_the_estimate_for_cuda_is_within_a_tenth_above_the_measured_peaks(family, weights, peaks):
    """In GiB by pass size, measured on an H100 in bf16."""
    backbone = UNetBackbone(architectures.skeleton(family, narrow=False))
    backbone.unet.to(torch.bfloat16)
    parts = (backbone.unet, backbone.clip, backbone.spec, backbone.spec.size)
    for pass_size, peak in peaks.items():
        needed = (peak - weights) * 2**30
        assert samples_within(int(0.99 * needed), *parts) == pass_size - 1
        assert samples_within(int(1.1 * needed), *parts) == pass_size
    assert samples_within(2**29, *parts) == 0
