"""The Lettering tab: a prompt's text, before and after it is steered towards its glyphs."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import gradio as gr
from markupsafe import Markup

from stratype.errors import StratypeError
from stratype.generation.pictures import Picture
from stratype.generation.prompts import read_prompts, texts_in, with_breaks
from stratype.generation.request import AUTO, Request
from stratype.glyphs.corners import bounds
from stratype.glyphs.font_files import FONT_SUFFIXES
from stratype.lettering.reading import ReadBack, read_back, require_reader
from stratype.lettering.settings import METHODS_USING, Lettering, parse_corners
from stratype.studio import markup
from stratype.studio.fields import Form, read_settings
from stratype.studio.jobs import Job
from stratype.studio.layer_prompts import add_layer_prompts, read_layers
from stratype.studio.tab import EVENT_OPTIONS, Tab, with_new_seed

_BEFORE = "The model unaided"
_AFTER = "Lettered"
_BOX = Markup('<div class="placed" style="left:{:.1%};top:{:.1%};right:{:.1%};bottom:{:.1%}"></div>')

logger = logging.getLogger(__name__)


class LetteringTab(Tab):
    title = "Lettering"
    tagline = "Have the text in your prompt spelled right, in the place and the font that you choose."
    field_names: ClassVar[Mapping[str, str]] = {"text_method": "method", "text_hold": "hold", "layers": "layers1"}

    def controls(self) -> None:
        self.add_field("prompt", gr.Textbox("", label="Prompt", placeholder=self.placeholder("prompt")))
        self._found = self.add_view(_found({"prompt": "", "text": ""}))
        hint = "Drag on the left picture to place each text. Empty lets the model choose."
        self.add_field("boxes", gr.Textbox("", label="Boxes", info=hint, placeholder="left,top,right,bottom"))
        self.add_actions({"Draw": self._generate, "New seed": with_new_seed(self._generate)})
        with gr.Accordion("Font and method", open=False):
            self.add_field("font", gr.File(label="Font", file_types=list(FONT_SUFFIXES), elem_classes="drop"))
            hint = "Such as yellow or #ffd700: one for all the texts, or one a line. Empty follows the prompt."
            self.add_field("text_colour", gr.Textbox("", label="Text colour", info=hint))
            self.add_settings(Lettering, "method", "hold")
            hint = r"One text a line, instead of those found in the prompt. `\n` breaks a line within a text."
            self.add_field("text", gr.Textbox("", label="Words to letter", info=hint, lines=2))
        with gr.Accordion("Layer prompts", open=False):
            add_layer_prompts(self)
        self.add_sampling_settings()

    def results(self) -> None:
        blanks = [markup.figure(None, _BEFORE, "Drag here to place the text."), markup.figure(None, _AFTER)]
        script = markup.asset("pad.js")
        self._pictures = self.add_view(markup.box("pair", blanks), js_on_load=script, elem_classes="pad", boxes="")
        self._details = self.add_view()

    def connect(self) -> None:
        self.on_change(_found, ["prompt", "text"], self._found)
        self.on_change(_box_outlines, ["boxes"], self._pictures)
        inputs = [self.fields[name] for name in ("prompt", "text", "boxes")]
        self._pictures.select(_place, inputs, self.fields["boxes"], **EVENT_OPTIONS)

    def _generate(self, job: Job, form: Form) -> None:
        request = self._request(job, form)
        [prompt] = read_prompts(request)
        if not prompt.texts:
            raise StratypeError('The prompt asks for no text. Say that it is written: a sign that says "OPEN".')
        after, [after_url, *trace_urls] = self.generate(job, "Lettering", request)
        unaided = replace(request, prompts=[prompt.base.source], text=None, lettering=Lettering())
        before, [before_url] = self.generate(job, "Drawing without lettering", unaided)

        job.begin("Reading the text back")
        before_caption, after_caption = _ocr_captions(before, after, has_boxes=bool(request.lettering.boxes))
        before_figure = markup.figure(before_url, _BEFORE, *before_caption)
        after_figure = markup.figure(after_url, _AFTER, *after_caption)
        job.updates[self._pictures] = markup.box("pair", before_figure, after_figure)

        if request.lettering.method == "prior":
            caption = (
                "The text goes where its words draw attention. prior+attention and textit add self-attention maps."
            )
        else:
            caption = "The glyphs' outlines are in blue."
        details = [markup.command(self.state.commands.generate(request))]
        for url in trace_urls:
            details.append(markup.box("trace", markup.figure(url, "Step by step", caption)))
        job.updates[self._details] = markup.box("stack", details)

    def _request(self, job: Job, form: Form) -> Request:
        font = None
        if form["font"]:
            [font] = self.state.save_uploads([form["font"]]).iterdir()
        trace = form["method"] in METHODS_USING["trace"]
        one_a_line = {name: tuple(_lines(form[name])) for name in ("boxes", "text_colour")}
        request = Request(
            prompts=[form["prompt"]],
            layers=list(read_layers(form).values()),
            text=_typed_texts(form["text"]) or AUTO,
            sampling=self.read_sampling(job, form),
            lettering=read_settings(Lettering, form, font=font, trace=trace, **one_a_line),
        )
        return self.state.concepts.supply(request)


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _typed_texts(typed: str) -> list[str]:
    return [with_breaks(line) for line in _lines(typed)]


def _texts(prompt: str, typed: str) -> list[str]:
    return _typed_texts(typed) or texts_in(prompt)


def _found(form: Form) -> str:
    chips = [markup.chip(text, 1) for text in _texts(form["prompt"], form["text"])]
    if chips:
        return markup.box("caption found", "To be lettered:", chips)
    return markup.box("caption found", "No text found yet. Say that it is written, as in: a sign that says “OPEN”.")


def _place(drag: gr.EventData, prompt: str, typed_texts: str, typed_boxes: str) -> str:
    """Each drag places the next text. Once all have a box, it starts again from the first."""
    boxes = _lines(typed_boxes)
    if len(boxes) >= len(_texts(prompt, typed_texts)):
        boxes = []
    return "\n".join([*boxes, drag.box])


def _box_outlines(form: Form) -> Any:
    outlines = []
    for line in _lines(form["boxes"]):
        with suppress(StratypeError):  # It is still being typed.
            left, top, right, bottom = bounds(parse_corners(line))
            outlines.append(_BOX.format(left, top, 1 - right, 1 - bottom))
    return gr.update(boxes=Markup().join(outlines))


def _ocr_captions(before: Picture, after: Picture, *, has_boxes: bool) -> tuple[list[str], list[str]]:
    """What OCR reads in each picture, where the texts went. The unaided model knew of no box, so is not held to one."""

    def caption(picture: Picture) -> list[str]:
        return [_verdict(found) for found in read_back(picture.image, after.texts, after.boxes)]

    try:
        require_reader()
    except StratypeError as error:
        logger.info("%s", error)
        return [], []
    before_caption = [] if has_boxes else caption(before)
    return before_caption, caption(after)


def _verdict(found: ReadBack) -> str:
    if not found.checked:
        return markup.box("unchecked", f"“{found.wanted}” is unchecked: OCR does not know all its characters")
    if found.right:
        return markup.box("right", f"OCR reads “{found.read}”")
    read = f"“{found.read}”" if found.read else "nothing legible"
    return markup.box("wrong", f"OCR reads {read} for “{found.wanted}”")
