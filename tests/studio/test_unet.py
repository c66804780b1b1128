from xml.etree import ElementTree

from stratype.backends.unet.backbone import UNetBackbone
from stratype.studio.unet import draw_unet


def tiles(model, selectors):
    return {tile.get("data-name"): tile for tile in ElementTree.fromstring(draw_unet(model, selectors)).iter("g")}


def inks(tile):
    return [rect for rect in tile.iter("rect") if rect.get("class").startswith("ink")]


def test_each_layer_ends_in_the_colour_of_the_last_prompt_that_claims_it(any_pipe):
    model = UNetBackbone(any_pipe)
    drawn = tiles(model, {1: "shape", 2: "MID", 3: "half-typed@"})
    assert tuple(drawn) == model.spec.layers.names
    for name, tile in drawn.items():
        wanted = "ink2" if name == "MID" else "ink1" if name in model.spec.layers.groups["shape"] else "ink0"
        assert inks(tile)[-1].get("class") == wanted


def test_a_window_colours_its_share_of_a_tile(mini):
    whole, part = inks(tiles(UNetBackbone(mini), {1: "MID@0.5-1"})["MID"])
    assert abs(float(part.get("x")) - float(whole.get("width")) / 2) < 0.1
    assert part.get("width") == part.get("x")
