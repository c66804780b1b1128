"""What the tabs that draw have in common: sampling settings, and pictures that say when the form has moved on."""

import dataclasses
import json
import logging
from collections.abc import Collection, Mapping
from typing import Any

import gradio as gr

from stratype.generation.pictures import Picture
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig
from stratype.studio import markup
from stratype.studio.fields import Form, read_settings
from stratype.studio.jobs import Job, Updates
from stratype.studio.offered import sampling_settings
from stratype.studio.tab import Action, Tab

logger = logging.getLogger(__name__)

_DRAWN_FROM = "drawn_from"


def with_new_seed(action: Action) -> Action:
    return lambda job, form: action(job, {**form, "seed": ""})


class DrawingTab(Tab):
    def add_sampling_settings(self) -> None:
        spec = self.spec
        defaults = {"seed": "random", "steps": spec.steps, "guidance": spec.guidance}
        defaults |= {"width": spec.size, "height": spec.size}
        with gr.Accordion("Seed and sampling", open=False):
            for name in sampling_settings(spec):
                offered = spec.schedulers if name == "scheduler" else None
                self.add_setting(SamplingConfig, name, placeholder=defaults.get(name, ""), offered=offered)
        self.views.append(self.fields["seed"])

    def add_outdated_notice(self) -> None:
        """It goes above the pictures, which `page.css` dims while it has anything to say."""
        self.add_memo(_DRAWN_FROM)
        self._outdated = self.add_view(elem_classes="notice")

    def connect(self) -> None:
        self.on_change(self._outdated_notice, [*self.fields, _DRAWN_FROM], self._outdated)

    def fill(self, form: Form) -> Updates:
        """A choice that the page does not offer for this model goes back to its default."""
        usable = dict(form)
        for name, field in self.fields.items():
            if not (isinstance(field, gr.Dropdown) and name in form):
                continue
            if form[name] not in [value for _, value in field.choices]:
                logger.warning(
                    "“%s” cannot be %s with this model, so it is left at its default.", field.label, form[name]
                )
                del usable[name]
        return super().fill(usable)

    def read_sampling(self, job: Job, form: Form) -> SamplingConfig:
        """A random seed is written into the form, so that the next picture differs only by what the user changes."""
        sampling = read_settings(SamplingConfig, form)
        seed = sampling.seed_or_random()
        if sampling.seed is None:
            job.updates[self.fields["seed"]] = str(seed)
        return dataclasses.replace(sampling, seed=seed)

    def generate(self, job: Job, stage: str, request: Request) -> tuple[Picture, list[str]]:
        """The picture, with the URLs of its file and of any trace."""
        job.begin(stage)
        [picture] = generate_pictures(self.state.backbone, request, job.advance)
        paths = self.state.output_folder.add(picture)
        return picture, [self.state.publish(path) for path in paths]

    def show(self, job: Job, form: Form, results: Mapping[Any, str], unused: Collection[str] = ()) -> None:
        """Put results on the page, and remember the form that gave them, apart from the fields that it did not use."""
        drawn_from = {}
        for name, field in self.fields.items():
            if name not in unused:
                drawn_from[name] = job.updates.get(field, form[name])
        job.updates |= {**results, self.memos[_DRAWN_FROM]: json.dumps(drawn_from)}

    def _outdated_notice(self, form: Form) -> str:
        drawn_from = json.loads(form[_DRAWN_FROM] or "{}")
        labels = [f"“{self.fields[name].label}”" for name, value in drawn_from.items() if form[name] != value]
        if not labels:
            return ""
        return markup.box("outdated", f"Drawn before you changed {', '.join(dict.fromkeys(labels))}")
