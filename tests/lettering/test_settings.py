import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.errors import StratypeError
from stratype.lettering.settings import Lettering, parse_box

SPANS = st.lists(st.floats(0, 1), min_size=2, max_size=2, unique=True).map(sorted)


@given(SPANS, SPANS)
def test_a_box_reads_back_as_it_was_written(across, down):
    box = across[0], down[0], across[1], down[1]
    assert parse_box(", ".join(map(str, box))) == box


@pytest.mark.parametrize("box", ["", "0,0,1", "0,0,1,1,1", "a,b,c,d", "0,0,nan,1", "0.5,0,0.5,1", "10,10,200,90"])
def test_a_bad_box_is_refused_by_name(box):
    with pytest.raises(StratypeError, match=f"The box '{box}'"):
        Lettering(boxes=(box,))
