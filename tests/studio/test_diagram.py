from xml.etree import ElementTree

import pytest

from stratype.backends.selection import backbone_of
from stratype.core.selectors import Selector
from stratype.studio.diagram import Claim, draw_layers


def layers_in(diagram):
    return {layer.get("data-name"): layer for layer in ElementTree.fromstring(diagram).iterfind(".//*[@data-name]")}


def paints(layer):
    return layer.findall("div/i")


def test_each_layer_ends_in_the_colour_of_the_last_prompt_that_claims_it(any_pipe):
    spec = backbone_of(any_pipe).spec
    drawn = layers_in(draw_layers(spec, [Claim(1, Selector.parse("shape")), Claim(2, Selector.parse("MID"))]))
    assert tuple(drawn) == spec.layers.names
    for name, layer in drawn.items():
        wanted = "ink2" if name == "MID" else "ink1" if name in spec.layers.groups["shape"] else "ink0"
        assert paints(layer)[-1].get("class") == wanted


def test_a_window_colours_its_share_of_a_tile(mini):
    drawn = layers_in(draw_layers(backbone_of(mini).spec, [Claim(1, Selector.parse("MID@0.5-1"))]))
    assert paints(drawn["MID"])[-1].get("style") == "left:50.0%;right:0.0%"


def test_a_region_colours_a_band_of_each_layer_but_the_pooled_vector(sdxl):
    drawn = layers_in(draw_layers(backbone_of(sdxl).spec, [Claim(1, Selector.parse("all"), is_regional=True)]))
    assert [name for name, layer in drawn.items() if layer.find(".//*[@class='band']") is None] == ["POOLED"]
    assert len(paints(drawn["MID"])) == 1


@pytest.mark.parametrize(("change", "shade", "label"), [(0.4, "1.00", "40%"), (0, "0.00", "0%")])
def test_the_layer_that_changes_most_is_shaded_fully(mini, change, shade, label):
    spec = backbone_of(mini).spec
    drawn = layers_in(draw_layers(spec, [], change=dict.fromkeys(spec.layers.names, change / 4) | {"MID": change}))
    assert drawn["MID"].get("style").endswith(shade)
    assert drawn["MID"].find("*[@class='change']").text == label
