"""The GPU path, on CUDA where it is present and otherwise on the second device."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.gpu import worker


@pytest.fixture(scope="session")
def in_worker():
    """Calls a function in a process of its own, since the second device changes PyTorch for good."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(max_workers=1, mp_context=context, initializer=worker.prepare) as process:
        yield lambda function, *args: process.submit(function, *args).result()
