from xml.etree import ElementTree

from stratype.backends.selection import backbone_of
from stratype.studio.unet import draw_unet


def tiles(spec, selectors):
    return {tile.get("data-name"): tile for tile in ElementTree.fromstring(draw_unet(spec, selectors)).iter("g")}


def inks(tile):
    return [rect for rect in tile.iter("rect") if rect.get("class").startswith("ink")]


def test_each_layer_ends_in_the_colour_of_the_last_prompt_that_claims_it(any_pipe):
    spec = backbone_of(any_pipe).spec
    drawn = tiles(spec, {1: "shape", 2: "MID", 3: "half-typed@"})
    assert tuple(drawn) == spec.layers.names
    for name, tile in drawn.items():
        wanted = "ink2" if name == "MID" else "ink1" if name in spec.layers.groups["shape"] else "ink0"
        assert inks(tile)[-1].get("class") == wanted


def test_a_window_colours_its_share_of_a_tile(mini):
    whole, part = inks(tiles(backbone_of(mini).spec, {1: "MID@0.5-1"})["MID"])
    assert abs(float(part.get("x")) - float(whole.get("width")) / 2) < 0.1
    assert part.get("width") == part.get("x")
