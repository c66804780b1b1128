"""The Layers tab: other prompts in some layers, beside the picture without them."""

from dataclasses import replace
from typing import Any

import gradio as gr

from stratype.generation.request import Request
from stratype.studio import markup
from stratype.studio.fields import Form
from stratype.studio.jobs import Job
from stratype.studio.layer_prompts import ROWS, add_layer_prompts, read_layers
from stratype.studio.tab import QUIET, Tab, reseeded
from stratype.studio.unet import draw_unet

_PLAIN, _STEERED = "One prompt in every layer", "With the layer prompts"


class LayersTab(Tab):
    title = "Layers"
    pitch = "The model reads your prompt again in each layer. The inner ones tend to set the shape, the outer the look."

    def controls(self) -> None:
        with gr.Row(elem_classes=["inked", "ink0"]):
            self.add("prompt", gr.Textbox("", label="Prompt", placeholder=self.hint("prompt")))
        add_layer_prompts(self)
        self.add("brush", gr.Number(1, precision=0, visible="hidden"))  # The row last clicked, which a drag paints.
        self.actions({"Draw": self._draw, "New seed": reseeded(self._draw)})
        self.sampling_settings()

    def results(self) -> None:
        self._unet = self.view(self._drawing({"brush": 1}), js_on_load=markup.asset("unet.js"))
        self._pictures = self.view(markup.box("pair", markup.figure(None, _PLAIN), markup.figure(None, _STEERED)))

    def connect(self) -> None:
        for row in ROWS:
            touched = [self.fields[f"{part}{row}"].focus for part in ("layers", "prompt")]
            gr.on(touched, None, None, self.fields["brush"], js=f"() => {row}")
        names = ["brush", *(f"layers{row}" for row in ROWS)]
        self.follow(self._drawing, names, self._unet)
        self._unet.select(self._paint, [self.fields[name] for name in names], list(self.fields.values()), **QUIET)

    def _drawing(self, form: Form) -> str:
        brush = markup.chip(f"Prompt {form['brush'] + 1}", form["brush"])
        selectors = {row: form.get(f"layers{row}", "") for row in ROWS}
        return draw_unet(self.model, selectors, "Drag across the layers that should read ", brush)

    def _paint(self, drag: gr.EventData, brush: int, *selectors: str) -> dict[Any, str]:
        """The row keeps any window that it has."""
        _, at, window = selectors[brush - 1].partition("@")
        return {self.fields[f"layers{brush}"]: f"{drag.layers}{at}{window}"}

    def _draw(self, job: Job, form: Form) -> None:
        library, rows, sampling = self.workshop.library, read_layers(form), self.sampling(job, form)
        prompts = [form["prompt"], sampling.negative_prompt]
        plain = Request(prompts=prompts[:1], concepts=library.mentioned(prompts), text=None, sampling=sampling)
        concepts = library.mentioned([*prompts, *(prompt for _, prompt in rows.values())])
        steered = replace(plain, layers=list(rows.values()), concepts=concepts)

        legend = [markup.chip(form["prompt"], 0), *(markup.chip(own, row) for row, (_, own) in rows.items())]
        after = markup.figure(None, _STEERED, "Give some layers a prompt of their own.")
        if rows:  # First, so that a mistake in a row is found before any drawing.
            _, [address] = self.draw(job, "Drawing with the layer prompts", steered)
            after = markup.figure(address, _STEERED, *legend)
        _, [address] = self.draw(job, "Drawing with one prompt", plain)
        before = markup.figure(address, _PLAIN, legend[0], f"seed {sampling.seed}")
        line = markup.command(self.workshop.commands.generate(steered))
        job.shown[self._pictures] = markup.box("pair", before, after) + line
