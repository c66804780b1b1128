"""The first example of each tab is also run in the browser."""

import pytest

from stratype.backends.unet.backbone import UNetBackbone
from stratype.generation.mixing import Mix
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from stratype.lettering.guidance import check_fit
from stratype.lettering.settings import Lettering
from stratype.studio.examples import examples_for


@pytest.mark.parametrize("name", ["mini", "sd15", "sdxl"])
def test_the_examples_suit_the_model(name, request):
    model = UNetBackbone(request.getfixturevalue(name))
    size = model.spec.size if name == "mini" else 512  # The others are narrowed.
    for form in examples_for("Layers", name).values():
        assert 0 < len(model.spec.layers.select(form["layers1"])) < len(model.spec.layers.names)
    for form in examples_for("Mix", name).values():
        [script] = Mix(form["shape"], form["look"], form["prompt"]).request("shape", SamplingConfig()).scripts()
        assert form["look"] in script.prompt.source
    for form in examples_for("Lettering", name).values():
        [script] = Request(prompts=[form["prompt"]]).scripts()
        assert len(script.texts) == 1
        check_fit(model, script.texts, Lettering(boxes=tuple(form.get("places", "").split())), size, size)
