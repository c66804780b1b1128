"""The masks' short cuts give exactly what the plain library calls do."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from stratype.lettering import masks

MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(MASKS, st.integers(0, 14))
def test_working_on_a_crop_changes_nothing(array, radius):
    mask = torch.from_numpy(array)
    depths = ndimage.distance_transform_edt(np.pad(array, 1))[1:-1, 1:-1]
    assert np.array_equal(masks.depth(mask), depths.astype(np.float32))
    assert np.array_equal(masks.rim(mask), depths == 1)
    assert np.array_equal(masks.filled(mask), ndimage.binary_fill_holes(array))
    assert np.array_equal(masks.dilate(mask, radius), ndimage.maximum_filter(array, 2 * radius + 1))

    pixels = torch.arange(3.0 * array.size).view(3, *array.shape)
    assert torch.equal(masks.within(pixels, mask), pixels[:, mask])
    if array.any():
        distances = ndimage.distance_transform_edt(~array).astype(np.float32)
        assert np.array_equal(masks.distance_to(mask, radius).clamp(max=radius), distances.clip(max=radius))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(1, 5000), st.sampled_from([0.0, 0.65, 0.8, 1.0]))
def test_the_quantile_is_torchs(count, fraction):
    values = torch.rand(count, generator=torch.Generator().manual_seed(count))
    assert masks.quantile(values, fraction) == values.quantile(fraction)
