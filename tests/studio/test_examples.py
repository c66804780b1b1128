"""The first example of each tab is also run in the browser."""

import pytest

from stratype.backends.selection import backbone_of
from stratype.generation.mixing import Mix
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from stratype.generation.resolve import resolve
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.studio.examples import examples_for


@pytest.mark.parametrize("name", ["mini", "sd15", "sdxl"])
def test_the_examples_suit_the_model(name, request):
    spec = backbone_of(request.getfixturevalue(name)).spec
    size = spec.size if name == "mini" else 512  # The others are narrowed.
    for form in examples_for("Layers", name).values():
        assert 0 < len(spec.layers.select(form["layers1"])) < len(spec.layers.names)
    for form in examples_for("Mix", name).values():
        [prompt] = read_prompts(Mix(form["shape"], form["look"], form["prompt"]).request("shape", SamplingConfig()))
        assert form["look"] in prompt.base.source
    for form in examples_for("Lettering", name).values():
        lettering = Lettering(boxes=tuple(form.get("boxes", "").split()))
        sampling = SamplingConfig(width=size, height=size)
        [prompt] = resolve(Request(prompts=[form["prompt"]], lettering=lettering, sampling=sampling), spec).prompts
        assert len(prompt.texts) == 1  # A text that does not fit would have been dropped.
