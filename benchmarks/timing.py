"""What the speed benchmarks share: the pipeline that they time, and the stopwatch."""

import time

import torch

from tests import architectures


def random_pipeline(model, dtype, options):
    """The architecture with random weights, laid out as `load_pipeline` does it, for every contender alike."""
    pipe = architectures.build(model, options.narrow, device=options.device, dtype=dtype)
    if pipe.device.type == "cuda":
        pipe.unet.to(memory_format=torch.channels_last)
    return pipe


def timed(turn, device, clock=time.perf_counter):
    """The seconds from when the device is idle until it has finished `turn`."""
    _wait_for(device)
    began = clock()
    turn()
    _wait_for(device)
    return clock() - began


def _wait_for(device):
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
