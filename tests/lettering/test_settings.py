from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.errors import StratypeError
from stratype.lettering.settings import Lettering, Method, parse_box
from stratype.settings import choices

SPANS = st.lists(st.floats(0, 1), min_size=2, max_size=2, unique=True).map(sorted)


@given(SPANS, SPANS)
def test_a_box_reads_back_as_it_was_written(across, down):
    box = across[0], down[0], across[1], down[1]
    assert parse_box(", ".join(map(str, box))) == box


@pytest.mark.parametrize("box", ["", "0,0,1", "0,0,1,1,1", "a,b,c,d", "0,0,nan,1", "0.5,0,0.5,1", "10,10,200,90"])
def test_a_bad_box_is_refused_by_name(box):
    with pytest.raises(StratypeError, match=f"The box '{box}'"):
        Lettering(boxes=(box,))


@pytest.mark.parametrize("method", choices(Method))
@pytest.mark.parametrize(
    ("setting", "flag", "unused_by"),
    [
        ({"hold": 0.8}, "--text-hold", {"textit", "attention", "points", "edges"}),
        ({"trace": True}, "--text-trace", {"edges"}),
        ({"boxes": ("0,0,1,1",)}, "--box", set()),
    ],
)
def test_a_setting_is_kept_or_else_named_once(caplog, method, setting, flag, unused_by):
    lettering = replace(Lettering(method=method, **setting))
    if method in unused_by:
        [message] = caplog.messages
        assert message.startswith(f"{flag} does nothing with the {method} method")
    else:
        assert not caplog.messages
        assert setting.items() <= vars(lettering).items()
