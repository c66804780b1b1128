import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from stratype.glyphs.shaping import shape_text
from stratype.lettering.canny import canny


def test_the_edges_of_type_are_opencvs():
    coverage = shape_text("Sign &8").placed((0, 0, 1, 1), picture_aspect=3).outline.coverage(192, 64)
    sketch = (255 * (1 - coverage)).round().astype(np.uint8)
    assert canny(sketch).sum() > 500
    assert np.array_equal(canny(sketch), cv2.Canny(sketch, 100, 200) > 0)


@given(st.integers(0, 1000), st.floats(0, 1.5))
def test_the_edges_of_noise_are_opencvs(seed, blur):
    noise = np.random.default_rng(seed).integers(0, 256, (12, 17), dtype=np.uint8)
    grey = ndimage.gaussian_filter(noise, blur)
    assert np.array_equal(canny(grey), cv2.Canny(grey, 100, 200) > 0)
