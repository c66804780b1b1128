"""The first example of each tab is also run in the browser."""

from functools import partial
from pathlib import Path

import gradio as gr
import pytest
from markupsafe import Markup

from stratype.backends.selection import backbone_of
from stratype.generation.mixing import Mix
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from stratype.generation.resolve import resolve
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.describing import describe
from stratype.loading.settings import LoadConfig
from stratype.studio.examples import examples_for
from stratype.studio.jobs import Job
from stratype.studio.layer_prompts import routed_request
from stratype.studio.layers import LayersTab
from stratype.studio.lettering import LetteringTab
from stratype.studio.mix import MixTab
from stratype.studio.state import AppState
from tests import flux_models


@pytest.mark.parametrize("name", ["mini", "sd15", "sdxl"])
def test_the_examples_suit_the_model(name, request):
    spec = backbone_of(request.getfixturevalue(name)).spec
    size = spec.size if name == "mini" else 512  # The others are narrowed.
    for form in examples_for("Layers", spec.profile.words).values():
        [prompt] = resolve(routed_request(form), spec).prompts
        assert prompt.regions or 0 < len(spec.layers.resolve(prompt.routes[0].selector)) < len(spec.layers.names)
    for form in examples_for("Mix", spec.profile.words).values():
        [prompt] = read_prompts(Mix(form["shape"], form["look"], form["prompt"]).request("shape", SamplingConfig()))
        assert form["look"] in prompt.base.source
    for form in examples_for("Lettering", spec.profile.words).values():
        lettering = Lettering(boxes=tuple(form.get("boxes", "").split()))
        sampling = SamplingConfig(width=size, height=size)
        [prompt] = resolve(Request(prompts=[form["prompt"]], lettering=lettering, sampling=sampling), spec).prompts
        assert len(prompt.texts) == 1  # A text that does not fit would have been dropped.


@pytest.mark.parametrize("model", ["mini", Path(__file__).parents[2] / "mini" / "flux"], ids=["mini", "flux"])
def test_a_miniatures_examples_use_only_words_that_it_knows(model):
    words = describe(LoadConfig(model=str(model))).profile.words
    for form in examples_for("Layers", words).values():
        assert {*form["prompt"].split(), *form["prompt1"].split()} <= set(words)


def test_a_flat_stack_with_no_shape_group_is_offered_only_what_it_can_run(tmp_path):
    flux_models.build("klein").save_pretrained(tmp_path / "klein")
    state = AppState(LoadConfig(model=str(tmp_path / "klein"), device="cpu"), tmp_path / "studio")
    with gr.Blocks():
        tabs = [LayersTab(state), MixTab(state), LetteringTab(state)]
    lettering = tabs[-1].fields
    assert not {"clip_skip", "guidance", "negative_prompt", "true_cfg"} & lettering.keys()
    assert "edges" not in dict(lettering["method"].choices)
    assert list(dict(lettering["scheduler"].choices)) == ["default", "euler"]
    assert tabs[-1].fill({"method": "edges"})[lettering["method"]] == "prior"

    for tab in tabs[:2]:
        for example in tab.examples().values():
            filled = tab.fill_example({**example, "steps": "1"})
            job = Job(tab.spell)
            main_action = next(iter(tab._actions.values()))
            job.run(partial(main_action, form={name: filled[field] for name, field in tab.fields.items()}))
            assert job.notes == []
            assert "stratype " in Markup("".join(job.updates.values())).striptags()
