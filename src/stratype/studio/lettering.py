"""The Lettering tab: a prompt's text, before and after it is steered towards its glyphs."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gradio as gr
from markupsafe import Markup

from stratype.errors import StratypeError
from stratype.generation.pictures import Picture
from stratype.generation.prompts import read_prompts, with_breaks
from stratype.generation.request import AUTO, Request
from stratype.glyphs.font_files import FONT_SUFFIXES
from stratype.lettering.reading import ReadBack, read_back, require_reader
from stratype.lettering.settings import METHODS_USING, Lettering, parse_box
from stratype.prompts.finding.texts import find_texts
from stratype.studio import markup
from stratype.studio.fields import Form, read
from stratype.studio.jobs import Job
from stratype.studio.layer_prompts import add_layer_prompts, read_layers
from stratype.studio.tab import QUIET, Tab, reseeded

_BEFORE, _AFTER = "The model unaided", "Lettered"
_BOX = Markup('<div class="placed" style="left:{:.1%};top:{:.1%};right:{:.1%};bottom:{:.1%}"></div>')

logger = logging.getLogger(__name__)


class LetteringTab(Tab):
    title = "Lettering"
    pitch = "Have the text in your prompt spelled right, in the place and the font that you choose."

    def controls(self) -> None:
        self.add("prompt", gr.Textbox("", label="Prompt", placeholder=self.hint("prompt")))
        self._found = self.view(_found({"prompt": "", "words": ""}))
        hint = "Drag on the left picture to place each text. Empty lets the model choose."
        self.add("places", gr.Textbox("", label="Boxes", info=hint, placeholder="left,top,right,bottom"))
        self.actions({"Draw": self._draw, "New seed": reseeded(self._draw)})
        with gr.Accordion("Font and method", open=False):
            self.add("font_file", gr.File(label="Font", file_types=list(FONT_SUFFIXES), elem_classes="drop"))
            self.settings(Lettering, "method", "hold")
            hint = r"One text a line, instead of those found in the prompt. `\n` breaks a line within a text."
            self.add("words", gr.Textbox("", label="Words to letter", info=hint, lines=2))
        with gr.Accordion("Layer prompts", open=False):
            add_layer_prompts(self)
        self.sampling_settings()

    def results(self) -> None:
        self._pictures = self.view(
            markup.box(
                "pair", markup.figure(None, _BEFORE, "Drag here to place the text."), markup.figure(None, _AFTER)
            ),
            js_on_load=markup.asset("pad.js"),
            elem_classes="pad",
            boxes="",
        )
        self._details = self.view()

    def connect(self) -> None:
        self.follow(_found, ["prompt", "words"], self._found)
        self.follow(_outlines, ["places"], self._pictures)
        inputs = [self.fields[name] for name in ("prompt", "words", "places")]
        self._pictures.select(_place, inputs, self.fields["places"], **QUIET)

    def _draw(self, job: Job, form: Form) -> None:
        request = self._request(job, form)
        [script] = read_prompts(request)
        if not script.texts:
            raise StratypeError('The prompt asks for no text. Say that it is written: a sign that says "OPEN".')
        after, [lettered, *traces] = self.draw(job, "Lettering", request)
        unaided = replace(request, prompts=[script.base.source], text=None, lettering=Lettering())
        before, [address] = self.draw(job, "Drawing without lettering", unaided)
        job.begin("Reading the text back")
        readings = _readings(before, after, placed=bool(request.lettering.boxes))
        figures = markup.figure(address, _BEFORE, *readings[0]), markup.figure(lettered, _AFTER, *readings[1])
        job.shown[self._pictures] = markup.box("pair", figures)
        details = [markup.command(self.workshop.commands.generate(request))]
        note = "The text goes where its words draw attention. prior+attention and textit add self-attention maps."
        for trace in traces:
            caption = note if request.lettering.method == "prior" else "The glyphs' outlines are in blue."
            details.append(markup.box("trace", markup.figure(trace, "Step by step", caption)))
        job.shown[self._details] = markup.box("stack", details)

    def _request(self, job: Job, form: Form) -> Request:
        font = form["font_file"] and next(self.workshop.keep([form["font_file"]]).iterdir())
        layers, sampling = list(read_layers(form).values()), self.sampling(job, form)
        prompts = [form["prompt"], sampling.negative_prompt, *(prompt for _, prompt in layers)]
        trace = form["method"] in METHODS_USING["trace"]
        return Request(
            prompts=prompts[:1],
            layers=layers,
            concepts=self.workshop.library.mentioned(prompts),
            text=list(map(with_breaks, _lines(form["words"]))) or AUTO,
            sampling=sampling,
            lettering=read(Lettering, form, font=font, boxes=tuple(_lines(form["places"])), trace=trace),
        )


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _texts(prompt: str, words: str) -> list[str]:
    return _lines(words) or [found.text for found in find_texts(prompt)]


def _found(form: Form) -> str:
    if texts := _texts(form["prompt"], form["words"]):
        return markup.box("caption found", "To be lettered:", (markup.chip(text, 1) for text in texts))
    return markup.box("caption found", "No text found yet. Say that it is written, as in: a sign that says “OPEN”.")


def _place(drag: gr.EventData, prompt: str, words: str, places: str) -> str:
    """Each drag places the next text. Once all have a box, it starts again from the first."""
    boxes = _lines(places)
    return "\n".join([*(boxes if len(boxes) < len(_texts(prompt, words)) else []), drag.box])


def _outlines(form: Form) -> Any:
    outlines = []
    for line in _lines(form["places"]):
        with suppress(StratypeError):  # It is still being typed.
            left, top, right, bottom = parse_box(line)
            outlines.append(_BOX.format(left, top, 1 - right, 1 - bottom))
    return gr.update(boxes=Markup().join(outlines))


def _readings(before: Picture, after: Picture, *, placed: bool) -> list[list[str]]:
    """What OCR reads where the texts went. The unaided model knew of no box, so is not held to one."""

    def reading(picture: Picture) -> list[str]:
        return [_verdict(found) for found in read_back(picture.image, after.texts, after.boxes)]

    try:
        require_reader()
    except StratypeError as error:
        logger.info("%s", error)
        return [[], []]
    return [[] if placed else reading(before), reading(after)]


def _verdict(found: ReadBack) -> str:
    if not found.checked:
        return markup.box("unchecked", f"“{found.wanted}” is unchecked: OCR does not know all its characters")
    if found.right:
        return markup.box("right", f"OCR reads “{found.read}”")
    read = f"“{found.read}”" if found.read else "nothing legible"
    return markup.box("wrong", f"OCR reads {read} for “{found.wanted}”")
