"""The Layers tab: other prompts in some layers, beside the picture without them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import gradio as gr

from stratype.generation.request import Request
from stratype.studio import markup
from stratype.studio.fields import Form
from stratype.studio.jobs import Job, Updates
from stratype.studio.layer_prompts import ROWS, add_layer_prompts, read_layers
from stratype.studio.tab import EVENT_OPTIONS, Tab, with_new_seed
from stratype.studio.unet import draw_unet

_PLAIN = "One prompt in every layer"
_STEERED = "With the layer prompts"


class LayersTab(Tab):
    title = "Layers"
    tagline = (
        "The model reads your prompt again in each layer. The inner ones tend to set the shape, the outer the look."
    )
    field_names: ClassVar[Mapping[str, str]] = {"layers": "layers1"}

    def controls(self) -> None:
        with gr.Row(elem_classes=["inked", "ink0"]):
            self.add_field("prompt", gr.Textbox("", label="Prompt", placeholder=self.placeholder("prompt")))
        add_layer_prompts(self)
        # The row that was last clicked, whose colour a drag paints with.
        self.add_field("brush", gr.Number(1, precision=0, visible="hidden"))
        self.add_actions({"Draw": self._generate, "New seed": with_new_seed(self._generate)})
        self.add_sampling_settings()

    def results(self) -> None:
        self._unet = self.add_view(self._diagram({"brush": 1}), js_on_load=markup.asset("unet.js"))
        self._pictures = self.add_view(markup.box("pair", markup.figure(None, _PLAIN), markup.figure(None, _STEERED)))

    def connect(self) -> None:
        for row in ROWS:
            focus_events = [self.fields[f"{part}{row}"].focus for part in ("layers", "prompt")]
            gr.on(focus_events, None, None, self.fields["brush"], js=f"() => {row}")
        names = ["brush", *(f"layers{row}" for row in ROWS)]
        self.on_change(self._diagram, names, self._unet)
        inputs = [self.fields[name] for name in names]
        self._unet.select(self._paint, inputs, list(self.fields.values()), **EVENT_OPTIONS)

    def _diagram(self, form: Form) -> str:
        brush = markup.chip(f"Prompt {form['brush'] + 1}", form["brush"])
        selectors = {row: form.get(f"layers{row}", "") for row in ROWS}
        return draw_unet(self.spec, selectors, "Drag across the layers that should read ", brush)

    def _paint(self, drag: gr.EventData, brush: int, *selectors: str) -> Updates:
        """The row keeps any window that it has."""
        _, at, window = selectors[brush - 1].partition("@")
        return {self.fields[f"layers{brush}"]: f"{drag.layers}{at}{window}"}

    def _generate(self, job: Job, form: Form) -> None:
        rows = read_layers(form)
        sampling = self.read_sampling(job, form)
        plain = self.state.concepts.supply(Request(prompts=[form["prompt"]], text=None, sampling=sampling))
        steered = self.state.concepts.supply(replace(plain, layers=list(rows.values())))

        main_chip = markup.chip(form["prompt"], 0)
        if rows:  # This picture comes first, so that a mistake in a row is found before any sampling.
            _, [url] = self.generate(job, "Drawing with the layer prompts", steered)
            layer_chips = [markup.chip(prompt, row) for row, (_, prompt) in rows.items()]
            after = markup.figure(url, _STEERED, main_chip, *layer_chips)
        else:
            after = markup.figure(None, _STEERED, "Give some layers a prompt of their own.")
        _, [url] = self.generate(job, "Drawing with one prompt", plain)
        before = markup.figure(url, _PLAIN, main_chip, f"seed {sampling.seed}")
        command = markup.command(self.state.commands.generate(steered))
        job.updates[self._pictures] = markup.box("pair", before, after) + command
