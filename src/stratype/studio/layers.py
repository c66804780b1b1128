"""The Layers tab: other prompts in some layers or regions, beside the picture without them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import gradio as gr
from markupsafe import Markup

from stratype.core.selectors import Selector
from stratype.errors import StratypeError
from stratype.generation.places import parse_place
from stratype.generation.probing import probe_layers, probe_request
from stratype.studio import markup
from stratype.studio.diagram import Claim, draw_layers
from stratype.studio.drawing_tab import DrawingTab, with_new_seed
from stratype.studio.examples import suited_to
from stratype.studio.fields import Form
from stratype.studio.jobs import Job, Updates
from stratype.studio.layer_prompts import (
    ROWS,
    Row,
    add_layer_prompts,
    read_prompt,
    routed_request,
    row_fields,
    rows_in_use,
)
from stratype.studio.offered import sampling_settings
from stratype.studio.tab import EVENT_OPTIONS

_PLAIN = "One prompt everywhere"
_STEERED = "With the other prompts"
_REGION_HINT = markup.box("hint", "Drag here to give a prompt a region.")
_PROBE = "probe"
_MOST_NAMED = 3


class LayersTab(DrawingTab):
    title = "Layers"
    tagline = "Each layer reads your prompt again, and can be given another. Probe shows which ones matter."
    field_names: ClassVar[Mapping[str, str]] = {"layers": "layers1", "regions": "region1"}

    def examples(self) -> Mapping[str, Form]:
        return suited_to(self.spec, super().examples())

    def controls(self) -> None:
        with gr.Row(elem_classes=["inked", "ink0"]):
            self.add_field("prompt", gr.Textbox("", label="Prompt", placeholder=self.placeholder("prompt")))
        add_layer_prompts(self)
        # The row that was last clicked, whose colour a drag paints with.
        self.add_field("brush", gr.Number(1, precision=0, visible="hidden"))
        self.add_actions({"Draw": self._generate, "Probe": self._probe, "New seed": with_new_seed(self._generate)})
        self.add_sampling_settings()

    def results(self) -> None:
        self.add_memo(_PROBE)
        blank_diagram = self._draw_diagram({"brush": 1, _PROBE: ""})
        self._diagram = self.add_view(blank_diagram, js_on_load=markup.dragging("diagram.js"))
        self.add_outdated_notice()
        blanks = markup.box("pair", markup.figure(None, _PLAIN, _REGION_HINT), markup.figure(None, _STEERED))
        self._pictures = self.add_view(blanks, markup.dragging("pad.js"), elem_classes="pad", boxes="")

    def connect(self) -> None:
        super().connect()
        for row in ROWS:
            focus_events = [self.fields[name].focus for name in row_fields(self, [row])]
            gr.on(focus_events, None, None, self.fields["brush"], js=f"() => {row}")
        self.on_change(self._draw_diagram, [*self.fields, _PROBE], self._diagram)
        self._on_drag(self._diagram, "layers", "@")
        self._on_drag(self._pictures, "region", "+@")
        self.on_change(_region_outlines, row_fields(self), self._pictures)

    def _on_drag(self, view: gr.HTML, part: str, suffix_marks: str) -> None:
        """A drag sets one part of the brush's row. What follows any of `suffix_marks`, such as a window, is kept."""
        fields = [self.fields[f"{part}{row}"] for row in ROWS]

        def set_field(drag: gr.EventData, brush: int, *typed: str) -> Updates:
            old = typed[brush - 1]
            suffix_start = min((old.index(mark) for mark in suffix_marks if mark in old), default=len(old))
            return {fields[brush - 1]: drag.text + old[suffix_start:]}

        view.select(set_field, [self.fields["brush"], *fields], fields, trigger_mode="always_last", **EVENT_OPTIONS)

    def _draw_diagram(self, form: Form) -> str:
        claims = []
        for row in rows_in_use(form):
            with suppress(StratypeError):  # It is still being typed. Drawing a picture will say what is wrong.
                selector = parse_place(row.place).selector if row.region else Selector.parse(row.layers)
                self.spec.layers.resolve(selector)
                claims.append(Claim(row.number, selector, is_regional=bool(row.region)))
        brush = markup.chip(f"Prompt {form['brush'] + 1}", form["brush"])
        caption = [markup.box("caption", "Drag across the layers that should read ", brush)]

        probe = json.loads(form[_PROBE] or "null")
        other = _probed_row(form)
        if probe is None or other is None or probe["inputs"] != self._probe_inputs(form, other):
            return draw_layers(self.spec, claims, caption)
        legend = "Shading: how much the picture changes if that layer alone reads "
        chip = markup.chip(other.prompt, other.number)
        caption.append(markup.box("caption probed", legend, chip, "100% is as if all of them did."))
        return draw_layers(self.spec, claims, caption, probe["change"])

    def _probe_inputs(self, form: Form, other: Row) -> list[Any]:
        """All that a probe depends on, but for the seed. It holds for other seeds well enough to stay in view."""
        settings = [form[name] for name in sampling_settings(self.spec) if name != "seed"]
        return [form["prompt"], other.prompt, *settings]

    def _probe(self, job: Job, form: Form) -> None:
        prompt = read_prompt(form["prompt"], "Prompt")
        row = _probed_row(form)
        if row is None:
            raise StratypeError("Probe compares two prompts. Write the other one in “Prompt 2”.")
        other = read_prompt(row.prompt, f"Prompt {row.number + 1}")
        sampling = self.read_sampling(job, form)
        concepts = self.state.concepts.supply(probe_request(prompt, other, sampling)).concepts

        job.begin("Probing the layers")
        backbone = self.state.backbone
        probe = probe_layers(backbone, prompt, other, sampling=sampling, concepts=concepts, on_progress=job.advance)
        job.updates[self.memos[_PROBE]] = json.dumps({"inputs": self._probe_inputs(form, row), "change": probe.change})
        if any(probe.change.values()):
            job.notes.append(("info", f"These change the picture most: {', '.join(probe.ranking[:_MOST_NAMED])}."))

    def _generate(self, job: Job, form: Form) -> None:
        request = replace(routed_request(form), text=None, sampling=self.read_sampling(job, form))
        steered = self.state.concepts.supply(request)
        plain = self.state.concepts.supply(replace(request, layers=(), regions=()))

        main_chip = markup.chip(request.prompts[0], 0)
        if rows := rows_in_use(form):  # This picture comes first, so that a mistake in a row is found at once.
            _, [url] = self.generate(job, "Drawing with the other prompts", steered)
            after = markup.figure(url, _STEERED, main_chip, *(markup.chip(row.prompt, row.number) for row in rows))
        else:
            after = markup.figure(None, _STEERED, "Give some layers a prompt of their own.")
        _, [url] = self.generate(job, "Drawing with one prompt", plain)
        before = markup.figure(url, _PLAIN, main_chip, f"seed {request.sampling.seed}", _REGION_HINT)
        command = markup.command(self.state.commands.generate(steered))
        self.show(job, form, {self._pictures: markup.box("pair", before, after) + command}, unused=["brush"])


def _probed_row(form: Form) -> Row | None:
    """The brush's row, or else the first that has a prompt."""
    rows = {row.number: row for row in rows_in_use(form) if row.prompt.strip()}
    return rows.get(form["brush"]) or next(iter(rows.values()), None)


def _region_outlines(form: Form) -> Any:
    outlines = []
    for row in rows_in_use(form):
        with suppress(StratypeError):  # There is no region, or it is still being typed.
            outlines.append(markup.outline(parse_place(row.region).region, row.number))
    return gr.update(boxes=Markup().join(outlines))
