"""The Mix tab: one subject's shape with another's look."""

from collections.abc import Mapping
from typing import ClassVar

import gradio as gr

from stratype.core.prompts import Mention
from stratype.core.selectors import Selector
from stratype.errors import StratypeError
from stratype.generation.mixing import Mix, Subject, shape_ranges
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from stratype.prompts.syntax import parse
from stratype.studio import markup
from stratype.studio.diagram import Claim, draw_layers
from stratype.studio.drawing_tab import DrawingTab, with_new_seed
from stratype.studio.fields import Form, slider
from stratype.studio.jobs import Job
from stratype.studio.offered import default_range

_SHAPE_ALONE = "The shape alone"
_MIXED = "The mix"
_LOOK_ALONE = "The look alone"


class MixTab(DrawingTab):
    title = "Mix"
    tagline = "Draw one subject's shape with another's look."
    field_names: ClassVar[Mapping[str, str]] = {"shape_layers": "range"}

    def controls(self) -> None:
        placeholder = "Words, or a <concept>" if self.spec.reads_concepts else "A few words"
        for side, colour in (("shape", 1), ("look", 2)):
            with gr.Row(elem_classes=["inked", f"ink{colour}"]):
                subject = gr.Textbox("", label=f"The {side} of", placeholder=placeholder, max_lines=1)
                self.add_field(side, subject)
        hint = "Optional. `{}` is where the subject goes."
        self.add_field("prompt", gr.Textbox("", label="Scene", info=hint, placeholder=self.placeholder("prompt")))

        self._ranges = shape_ranges(self.spec)
        default = 1 + self._ranges.index(default_range(self.spec))
        hint = "How many layers read the shape. The rest read the look."
        if "shape" not in self.spec.layers.groups:
            hint += " The best split is not known for this model, so start with Sweep."
        self.add_field("range", slider(len(self._ranges), default, label="Range", info=hint))
        self.add_actions({"Mix": self._mix, "Sweep": self._sweep, "New seed": with_new_seed(self._mix)})
        self.add_sampling_settings()

    def results(self) -> None:
        self._diagram = self.add_view(self._draw_diagram({"range": self.fields["range"].value}))
        self.add_outdated_notice()
        blanks = [markup.figure(None, title) for title in (_SHAPE_ALONE, _MIXED, _LOOK_ALONE)]
        self._pictures = self.add_view(markup.box("grid", blanks))

    def connect(self) -> None:
        super().connect()
        self.on_change(self._draw_diagram, ["range"], self._diagram)

    def _draw_diagram(self, form: Form) -> str:
        try:
            selector = self._selector(form)
        except StratypeError as error:
            return draw_layers(self.spec, [], [markup.box("caption", str(error))])
        claims = [Claim(2, Selector.parse("all")), Claim(1, Selector.parse(selector))]
        legend = markup.box("caption", markup.chip("shape", 1), markup.chip("look", 2), self._describe(selector))
        return draw_layers(self.spec, claims, [legend])

    def _mix(self, job: Job, form: Form) -> None:
        sampling = self.read_sampling(job, form)
        mix = self._read_mix(form, sampling)
        selector = self._selector(form)

        def figure(title: str, shape_layers: str | None, *caption: str) -> str:
            _, [url] = self.generate(job, f"Drawing {title.lower()}", mix.request(shape_layers, sampling))
            return markup.figure(url, title, *caption)

        shape_chip = markup.chip(form["shape"], 1)
        look_chip = markup.chip(form["look"], 2)
        figures = [
            figure(_SHAPE_ALONE, "all", shape_chip),
            figure(_MIXED, selector, shape_chip, look_chip, f"seed {sampling.seed}"),
            figure(_LOOK_ALONE, None, look_chip),
        ]
        command = markup.command(self.state.commands.mix(mix, selector, sampling))
        self.show(job, form, {self._pictures: markup.box("grid", figures) + command})

    def _sweep(self, job: Job, form: Form) -> None:
        sampling = self.read_sampling(job, form)
        mix = self._read_mix(form, sampling)
        command = markup.command(self.state.commands.mix(mix, None, sampling))
        sweep = list(mix.sweep(self.spec, sampling))
        figures = []
        for index, (selector, request) in enumerate(sweep):
            _, [url] = self.generate(job, f"Drawing {index + 1} of {len(sweep)}", request)
            if selector is None:
                figures.append(markup.figure(url, _LOOK_ALONE))
            else:
                figures.append(markup.figure(url, f"Range {index}", self._describe(selector)))
            self.show(job, form, {self._pictures: markup.box("grid sweep", figures) + command}, unused=["range"])

    def _read_mix(self, form: Form, sampling: SamplingConfig) -> Mix:
        shape = self._read_subject(form, "shape", sampling)
        look = self._read_subject(form, "look", sampling)
        return Mix(shape, look, form["prompt"].strip() or None)

    def _read_subject(self, form: Form, side: str, sampling: SamplingConfig) -> Subject:
        words: str = form[side].strip()
        if not words:
            raise StratypeError(f"Say what gives the {side}: {self.fields[side].placeholder.lower()}.")
        request = Request(prompts=[words], text=None, sampling=SamplingConfig(plain=sampling.plain))
        concepts = self.state.concepts.supply(request).concepts
        if not concepts:
            return words
        concept = concepts[0]
        if parse(words).pieces != [Mention(concept.name)]:
            raise StratypeError(f"Write <{concept.name}> alone for the {side}, and put other words in the scene.")
        return concept

    def _selector(self, form: Form) -> str:
        if form["range"] not in range(1, len(self._ranges) + 1):
            raise StratypeError(f"“Range” must be a whole number from 1 to {len(self._ranges)}.")
        return self._ranges[int(form["range"]) - 1]

    def _describe(self, selector: str) -> str:
        layers = self.spec.layers
        return f"{len(layers.select(selector))} of {len(layers.names)} layers read the shape"
