import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from stratype.concepts.density import Density, bandwidths
from tests.probes import seeded


def direct(vocabulary, vectors):
    """Equation 2, word by word."""
    bandwidth = bandwidths(vocabulary)
    kernels = -((vectors[:, None] - vocabulary) / bandwidth).square() / 2 - (bandwidth * math.sqrt(2 * math.pi)).log()
    return kernels.logsumexp(1) - math.log(len(vocabulary))


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([0.014, 0.1, 3.0]), words=st.sampled_from([600, 49_408]))
def test_the_table_agrees_with_the_direct_sum(seed, scale, words):
    normal = torch.randn(words, 4, generator=seeded(seed))
    vocabulary = scale * (normal + 0.2 * normal.square())  # Skewed, with a heavy tail.
    vectors = (vocabulary[:64] + 0.1 * scale).requires_grad_()
    ours, theirs = Density(vocabulary).log_density(vectors), direct(vocabulary, vectors)
    assert_close(ours, theirs, atol=0.05, rtol=0)
    slopes = [torch.autograd.grad(own.sum(), vectors)[0].flatten() for own in (ours, theirs)]
    assert torch.cosine_similarity(*slopes, dim=0) > 0.95


def test_it_is_a_density():
    grid = torch.linspace(-0.1, 0.1, 4001)[:, None]
    density = Density(0.014 * torch.randn(5000, 1, generator=seeded(0))).log_density(grid).exp()
    assert torch.trapezoid(density, grid, dim=0).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("far", [-50.0, -0.2, 0.2, 50.0])
def test_beyond_the_table_the_gradient_still_points_home(far):
    vector = torch.full((3,), far, requires_grad=True)
    Density(0.014 * torch.randn(5000, 3, generator=seeded(0))).log_density(vector).sum().backward()
    assert vector.grad.isfinite().all()
    assert (vector.grad * math.copysign(1, far) < -100).all()
