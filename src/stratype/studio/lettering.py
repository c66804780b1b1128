"""The Lettering tab: a prompt's text, before and after it is steered towards its glyphs."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import gradio as gr
from markupsafe import Markup

from stratype.errors import StratypeError
from stratype.generation.pictures import Picture
from stratype.generation.prompts import read_prompts, texts_in, with_breaks, with_region_texts
from stratype.generation.request import AUTO, Request
from stratype.generation.settings import SamplingConfig
from stratype.glyphs.corners import bounds
from stratype.glyphs.font_files import FONT_SUFFIXES
from stratype.lettering.settings import METHODS_USING, Lettering, parse_corners
from stratype.pixels import decode_picture, open_picture
from stratype.studio import markup
from stratype.studio.drawing_tab import DrawingTab, with_new_seed
from stratype.studio.fields import Form, read_settings
from stratype.studio.jobs import Job, Updates
from stratype.studio.layer_prompts import add_layer_prompts, routed_request, row_fields, rows_in_use
from stratype.studio.mending import painter, save_for_mending
from stratype.studio.offered import lettering_methods
from stratype.studio.sample_sign import STROKES, draw_sample_sign
from stratype.studio.tab import EVENT_OPTIONS
from stratype.studio.verdicts import verdicts

_BEFORE = "The model unaided"
_LETTERED = "Lettered"
_MENDED = "Mended"
_NOT_LETTERED = "Not lettered"
_LEFT_ALONE = "Right without lettering"
_PLACING_HINT = markup.box("hint", "Drag here to place the text.")


class LetteringTab(DrawingTab):
    title = "Lettering"
    tagline = "Have your text spelled right, in the place, colour and font that you choose."
    field_names: ClassVar[Mapping[str, str]] = {
        "text_method": "method",
        "text_hold": "hold",
        "text_always": "always",
        "layers": "layers1",
        "regions": "region1",
        "fonts": "font",
    }

    def controls(self) -> None:
        self.add_field("prompt", gr.Textbox("", label="Prompt", placeholder=self.placeholder("prompt")))
        self._found = self.add_view(_found({"prompt": "", "text": ""}))
        with gr.Row():
            hint = "Empty lets the model choose."
            self.add_field("boxes", gr.Textbox("", label="Boxes", info=hint, placeholder="left, top, right, bottom"))
            hint = "One for all the texts, or one a line."
            self.add_field("text_colour", gr.Textbox("", label="Text colour", info=hint, placeholder="e.g. #ffd700"))
        self.add_actions({"Draw": self._generate, "New seed": with_new_seed(self._generate)})
        with gr.Accordion("Mend the text in a picture", open=False) as self._mending_panel:
            self.add_field("image", gr.File(label="Picture to mend", elem_classes="drop"))
            hint = "How much is redrawn under the paint, up to 1. Empty keeps the board, where it finds old letters."
            self.add_setting(SamplingConfig, "strength", info=hint)
        with gr.Accordion("Font and method", open=False):
            self.add_field("font", gr.File(label="Font", file_types=list(FONT_SUFFIXES), elem_classes="drop"))
            hint = "prior holds the glyphs' shapes as the picture forms, and spells best. textit steers by attention."
            self.add_setting(Lettering, "method", offered=lettering_methods(self.spec), info=hint)
            self.add_setting(Lettering, "hold")
            if self.spec.can_spell:
                self.add_setting(Lettering, "always", info="Letter a text even where the model has spelled it right.")
            hint = r"One text a line, instead of those found in the prompt. `\n` breaks a line within a text."
            self.add_field("text", gr.Textbox("", label="Words to letter", info=hint, lines=2))
        with gr.Accordion("Other prompts", open=False):
            add_layer_prompts(self)
        self.add_sampling_settings()

    def results(self) -> None:
        self.add_outdated_notice()
        with gr.Row(elem_classes="pair"):
            # Its value is the strokes. While it has a picture, `page.css` puts it in the place of the next view.
            options: dict[str, Any] = {"html_template": "${picture}", "picture": "", "apply_default_css": False}
            script = markup.dragging("painter.js")
            self.add_field("mask", gr.HTML("", label="Painted mask", js_on_load=script, elem_id="painter", **options))
            blank = markup.figure(None, _BEFORE, _PLACING_HINT)
            self._before = self.add_view(blank, markup.dragging("pad.js"), elem_classes="pad", boxes="")
            self._after = self.add_view(markup.figure(None, _LETTERED))
        self._details = self.add_view()

    def connect(self) -> None:
        super().connect()
        text_fields = ["prompt", "text", *row_fields(self)]
        self.on_change(_found, text_fields, self._found)
        self.on_change(_box_outlines, ["boxes"], self._before)
        self.on_change(_show_upload, ["image"], [self.fields["mask"], self._mending_panel])

        def place(drag: gr.EventData, typed_boxes: str, *values: str) -> str:
            """Each drag places the next text. Once all have a box, it starts again from the first."""
            boxes = _lines(typed_boxes)
            if len(boxes) >= len(_texts(dict(zip(text_fields, values, strict=True)))):
                boxes = []
            return "\n".join([*boxes, drag.text])

        inputs = [self.fields[name] for name in ("boxes", *text_fields)]
        self._before.select(place, inputs, self.fields["boxes"], trigger_mode="always_last", **EVENT_OPTIONS)
        upload = self.fields["image"]
        for_the_last_picture = [self.fields["mask"], self.fields["boxes"], self.fields["strength"]]
        gr.on([upload.upload, upload.clear], None, None, for_the_last_picture, js="() => ['', '', '']")

    def fill_example(self, form: Form) -> Updates:
        if "misspelt" not in form:
            return self.fill(form)
        path = Path(tempfile.mkdtemp(dir=self.fields["image"].GRADIO_CACHE), "sign.png")
        draw_sample_sign(form["misspelt"], self.spec.size).save(path)
        return self.fill({**form, "image": str(path), "mask": STROKES})

    def _generate(self, job: Job, form: Form) -> None:
        request = self._request(job, form)
        [prompt] = read_prompts(request, self.spec.added_tokens)
        if not prompt.texts:
            raise StratypeError('The prompt asks for no text. Say that it is written: a sign that says "OPEN".')
        if form["image"]:
            self._mend(job, form, request)
            return

        after, [after_url, *trace_urls] = self.generate(job, "Lettering", request)
        unaided = replace(request, prompts=[prompt.base.source], text=None, lettering=Lettering())
        before, [before_url] = self.generate(job, "Drawing without lettering", unaided)
        job.begin("Reading the text back")
        # The unaided model knew of no box, so it is not held to one.
        before_caption = [] if request.lettering.boxes else verdicts(before.image, after)
        results = {
            self._before: markup.figure(before_url, _BEFORE, *before_caption, _PLACING_HINT),
            self._after: _result(after, after_url, _LETTERED),
            self._details: _details(self.state.commands.generate(request), request, trace_urls),
        }
        self.show(job, form, results)

    def _mend(self, job: Job, form: Form, request: Request) -> None:
        files = save_for_mending(self.state, Path(form["image"]), form["mask"])
        image = open_picture(files.picture)
        request = replace(request, image=image, mask=decode_picture(files.mask), mask_redraws="white")
        picture, [url, *trace_urls] = self.generate(job, "Mending", request)
        job.begin("Reading the text back")
        command = self.state.commands.generate(request, image=files.picture, mask=files.mask)
        results = {
            self._before: markup.figure(None, _BEFORE, _PLACING_HINT),
            self._after: _result(picture, url, _MENDED),
            self._details: _details(command, request, trace_urls),
        }
        self.show(job, form, results)

    def _request(self, job: Job, form: Form) -> Request:
        font = None
        if form["font"]:
            [font] = self.state.save_uploads([form["font"]]).iterdir()
        trace = form["method"] in METHODS_USING["trace"]
        one_a_line = {name: tuple(_lines(form[name])) for name in ("boxes", "text_colour")}
        request = replace(
            routed_request(form),
            text=_typed_texts(form["text"]) or AUTO,
            sampling=self.read_sampling(job, form),
            lettering=read_settings(Lettering, form, font=font, trace=trace, **one_a_line),
        )
        return self.state.concepts.supply(request)


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _typed_texts(typed: str) -> list[str]:
    return [with_breaks(line) for line in _lines(typed)]


def _texts(form: Form) -> list[str]:
    """Those that the form asks for, as far as it has been typed."""
    rows = rows_in_use(form)
    prompts = [form["prompt"], *(row.prompt for row in rows if not row.region)]
    first_texts = next(filter(None, map(texts_in, prompts)), [])
    found = with_region_texts(first_texts, [row.prompt for row in rows if row.region])
    return _typed_texts(form["text"]) or list(found)


def _found(form: Form) -> str:
    chips = [markup.chip(text, 1) for text in _texts(form)]
    if chips:
        return markup.box("caption found", "To be lettered:", chips)
    return markup.box("caption found", "No text found yet. Say that it is written, as in: a sign that says “OPEN”.")


def _box_outlines(form: Form) -> Any:
    outlines = []
    for line in _lines(form["boxes"]):
        with suppress(StratypeError):  # It is still being typed.
            outlines.append(markup.outline(bounds(parse_corners(line)), 1))
    return gr.update(boxes=Markup().join(outlines))


def _show_upload(form: Form) -> list[Any]:
    """Updates for the painter, and for the panel that holds the upload."""
    if not form["image"]:
        return [gr.update(picture=""), gr.skip()]
    upload = Path(form["image"])
    try:
        picture = painter(upload)
    except StratypeError as error:
        picture = markup.box("note error", str(error).replace(str(upload), upload.name))
    return [gr.update(picture=picture), gr.update(open=True)]


def _result(picture: Picture, url: str, title: str) -> str:
    """A run may leave its text to the model, and its messages then say why."""
    if not picture.boxes:
        title = _NOT_LETTERED
    elif len(picture.recipe.get("left_alone", ())) == len(picture.texts):
        title = _LEFT_ALONE
    return markup.figure(url, title, *verdicts(picture.image, picture))


def _details(command: str, request: Request, trace_urls: list[str]) -> str:
    if request.lettering.method == "prior":
        caption = "The text goes where its words draw attention. prior+attention and textit add self-attention maps."
    else:
        caption = "The glyphs' outlines are in blue."
    traces = [
        markup.box("trace", markup.figure(url, "Step by step, from left to right", caption)) for url in trace_urls
    ]
    return markup.box("stack", markup.command(command), traces)
