"""The second device's rules. Where CUDA is present it takes the same tests, which shows that the rules are CUDA's."""

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, scaled_dot_product_attention

from tests.gpu import second_device
from tests.gpu.worker import DEVICE


def evaluate(expression, device=DEVICE):
    """Where the result of an expression lies, and its numbers."""
    names = {"torch": torch, "np": np, "device": device}
    names["cpu"] = torch.tensor([1.0, 2.0, 3.0])
    names["gpu"] = torch.tensor([4.0, 5.0, 6.0], device=device)
    result = eval(expression, names)
    return result.device.type, result.tolist()


@pytest.mark.parametrize(
    "expression",
    [
        "gpu + cpu",
        "cpu * gpu",
        "gpu[None] @ cpu[:, None]",
        "torch.cat([gpu, cpu])",
        "torch.stack([gpu.sum(), cpu.sum()])",
        "torch.where(cpu > 1, gpu, gpu)",
        "cpu.sum().add_(gpu.sum())",
        "cpu[gpu.argsort()]",
        "gpu.index_select(0, cpu.argsort())",
    ],
)
def test_mixed_devices_are_refused(in_worker, expression):
    with pytest.raises(RuntimeError, match="same device"):
        in_worker(evaluate, expression)


@pytest.mark.parametrize(
    ("expression", "error", "cause"),
    [
        ("gpu.numpy()", TypeError, "to numpy"),
        ("np.asarray(gpu)", TypeError, "to numpy"),
        ("torch.randn(3, device=device, generator=torch.Generator())", RuntimeError, "generator"),
        ("gpu.normal_(generator=torch.Generator())", RuntimeError, "generator"),
        ("gpu[None].half() @ gpu[:, None]", RuntimeError, "same dtype"),
    ],
)
def test_numpy_cpu_generators_and_mixed_precisions_are_refused(in_worker, expression, error, cause):
    with pytest.raises(error, match=cause):
        in_worker(evaluate, expression)


if DEVICE == second_device.NAME:  # CUDA has float64.

    @pytest.mark.parametrize("expression", ["gpu.double()", "torch.from_numpy(np.ones(3)).to(device)"])
    def test_float64_is_refused(in_worker, expression):
        with pytest.raises(TypeError, match="float64"):
            in_worker(evaluate, expression)


@pytest.mark.parametrize(
    ("expression", "device", "numbers"),
    [
        ("gpu + cpu.to(device)", DEVICE, [5, 7, 9]),
        ("gpu * cpu.sum()", DEVICE, [24, 30, 36]),
        ("gpu[cpu > 1]", DEVICE, [5, 6]),
        ("gpu[[2, 0]]", DEVICE, [6, 4]),
        ("gpu.copy_(cpu)", DEVICE, [1, 2, 3]),
        ("cpu.copy_(gpu)", "cpu", [4, 5, 6]),
        ("gpu.cpu()", "cpu", [4, 5, 6]),
        ("torch.tensor([gpu[0]])", "cpu", [4]),
        ("gpu.unsqueeze_(0) + 1", DEVICE, [[5, 6, 7]]),
        ("torch.arange(3, device=device)", DEVICE, [0, 1, 2]),
        ("gpu.half() * 12_000", DEVICE, [48_000, 60_000, np.inf]),
        ("gpu[None].half() @ (gpu[:, None].half() * 1000)", DEVICE, [[np.inf]]),
    ],
)
def test_what_cuda_allows_gives_real_numbers(in_worker, expression, device, numbers):
    assert in_worker(evaluate, expression) == (device, numbers)


def gradient_through_layers(device, dtype):
    generator = torch.Generator().manual_seed(0)
    latents = torch.randn(2, 4, 8, 8, generator=generator).requires_grad_()
    kernel = torch.randn(4, 4, 3, 3, generator=generator) / 6
    features = conv2d(latents.to(device, dtype), kernel.to(device, dtype), padding=1)
    attended = scaled_dot_product_attention(features, features, features)
    assert attended.dtype == dtype
    attended.float().square().sum().backward()
    return latents.grad.numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-2), (torch.float16, 1e-2), (torch.bfloat16, 5e-2)])
def test_gradients_are_the_cpus_within_the_precision(in_worker, dtype, tolerance):
    expected = gradient_through_layers("cpu", torch.float32)
    gradient = in_worker(gradient_through_layers, DEVICE, dtype)
    assert np.linalg.norm(gradient - expected) < tolerance * np.linalg.norm(expected)


def test_the_device_stays_out_of_the_process_that_runs_the_other_tests(in_worker):
    assert in_worker(evaluate, "gpu") == (DEVICE, [4, 5, 6])
    with pytest.raises(RuntimeError, match="device type"):
        torch.device(second_device.NAME)
