import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError
from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.selectors import Selector, Window
from tests.probes import SD_NAMES, SD_PATHS


@pytest.fixture(scope="module")
def layers(sd15):
    return UNetBackbone(sd15).spec.layers


def test_layers_come_in_the_order_that_the_unet_runs_them(layers):
    assert [(layer.name, layer.path) for layer in layers.blocks] == list(zip(SD_NAMES, SD_PATHS, strict=True))


def test_sdxl_has_eleven_blocks_and_the_pooled_vector(sdxl):
    layers = UNetBackbone(sdxl).spec.layers
    assert " ".join(layers.names) == "IN04 IN05 IN07 IN08 MID OUT00 OUT01 OUT02 OUT03 OUT04 OUT05 POOLED"
    assert layers.select("look") == ("OUT01",)
    assert "POOLED" in layers.select("shape")


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("in08", "IN08"),
        ("16.DOWN.1", "IN08"),
        ("8.down.0", "MID"),
        ("M00", "MID"),
        ("64.up.2", "OUT11"),
        ("up_blocks.1.attentions.0", "OUT03"),
        ("IN08-OUT03", "IN08 MID OUT03"),
        ("16.down.1 – 16.up.0", "IN08 MID OUT03"),
        ("Shape", "IN08 MID OUT03"),
        ("coarse", "IN07 IN08 MID OUT03 OUT04 OUT05"),
        ("fine", "IN01 IN02 IN04 IN05 OUT06 OUT07 OUT08 OUT09 OUT10 OUT11"),
        ("OUT11, shape,MID", "IN08 MID OUT03 OUT11"),
    ],
)
def test_selectors(layers, selector, names):
    assert " ".join(layers.select(selector)) == names


def test_a_checkpoint_brings_its_own_shape_layers(mini):
    layers = UNetBackbone(mini).spec.layers
    assert layers.select("shape") == layers.select("IN07-OUT08")
    assert layers.select("look") == layers.select("IN01-IN05,OUT09-OUT11")


@pytest.mark.parametrize("selector", ["IN03", "", "IN08-", "shape-look", "IN01-MID-OUT11", "OUT03-IN08", "POOLED"])
def test_a_wrong_selector_lists_the_right_ones(layers, selector):
    with pytest.raises(StratypeError, match=", ".join(SD_NAMES)):
        layers.select(selector)


@pytest.mark.parametrize("window", ["", "0.5", "0.5-0.5", "0.7-0.2", "0-2", "-1-1", "nan-1", "0-1@0-1", "10-20"])
def test_a_wrong_window_is_refused(window):
    with pytest.raises(StratypeError, match="not a window"):
        Selector.parse(f"all@{window}")


@given(st.floats(0, 1), st.floats(0.01, 0.99))
def test_windows_that_touch_share_no_step_and_miss_none(progress, cut):
    assert (progress in Window(0, cut)) != (progress in Window(cut, 1))


@given(st.lists(st.sampled_from([*SD_NAMES, "shape", "-", ",", "@", "0.3", "1", " "]) | st.text(max_size=3)))
def test_any_selector_gives_layers_or_our_error(layers, parts):
    try:
        chosen = layers.resolve(Selector.parse("".join(parts)))
    except StratypeError:
        return
    assert chosen
    assert set(chosen) <= set(SD_NAMES)
