import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stratype import generate
from stratype.loading.settings import LoadConfig
from stratype.studio.layer_prompts import routed_form, routed_request
from stratype.studio.restoring import restore
from stratype.studio.state import AppState

PROMPTS = st.sampled_from(["", "a star", " a: (heart) @ <toy> "])
SELECTORS = st.sampled_from(["shape", "IN01-MID,OUT10@0-0.5"])
PLACES = st.sampled_from(["left", "0,0,0.5,1@0-0.5", "top+isolated:shape", "left:MID@0.5-1"])


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return AppState(LoadConfig(model="mini", device="cpu"), tmp_path_factory.mktemp("studio"))


@given(PROMPTS, st.lists(st.tuples(SELECTORS, PROMPTS), max_size=2), st.lists(st.tuples(PLACES, PROMPTS), max_size=2))
def test_routes_come_back_from_the_form_as_they_went_in(prompt, layers, regions):
    request = routed_request(routed_form(prompt, layers, regions))
    assert (request.prompts, request.layers, request.regions) == ([prompt], layers, regions)


def test_what_the_studio_lacks_is_named_without_flags(state, mini, tmp_path, caplog):
    [picture] = generate(mini, "a star", image=Image.new("RGB", (32, 32)), steps=2)
    weights = picture.recipe["weights"]
    weights["loras"] = [({"name": "ink", "hash": "abc", "portable": False}, 0.5)]
    picture.save(tmp_path / "star.png")
    form = restore(state, tmp_path / "star.png")
    assert (form["prompt"], form["strength"]) == ("a star", "")
    assert "with the LoRA ink at 0.5, and the studio is running mini" in caplog.text
    assert "It started from a picture that this studio does not have." in caplog.text
    assert "--" not in caplog.text
