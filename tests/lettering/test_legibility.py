import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stratype.lettering.legibility import Line, is_legible, sequence_likelihood, split_lines, with_neighbours


@given(st.lists(st.integers(1, 3), min_size=1, max_size=5), st.integers(1, 10), st.integers(0, 1000))
def test_a_texts_likelihood_agrees_with_torchs_ctc_loss(text, length, seed):
    frames = np.random.default_rng(seed).dirichlet(np.ones(4), length)
    repeats = np.diff(text, prepend=0) == 0
    logs = torch.from_numpy(frames).log()[:, None]
    loss = torch.nn.functional.ctc_loss(logs, torch.tensor([text]), [length], [len(text)], reduction="sum")
    assert sequence_likelihood(frames[:, 0], frames[:, text], repeats) == pytest.approx(float((-loss).exp()))


@pytest.mark.parametrize("box", [(0, 0, 64, 64), (63.9, 63.9, 64, 64), (0, 0, 0.1, 64), (0, 30, 64, 30.1)])
def test_a_blank_box_of_any_shape_is_not_legible_whatever_the_reader_says(box):
    line = Line(Image.new("RGB", (64, 64), "teal"), box)
    assert not is_legible([line], lambda _: 1)
    assert split_lines(line) == []
    assert with_neighbours(line).getextrema() == ((0, 0), (128, 128), (128, 128))
