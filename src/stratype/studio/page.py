"""The page: a header that takes dropped files, above the four tabs."""

import logging
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, cast

import gradio as gr
from markupsafe import Markup

from stratype.concepts.files import load_concept
from stratype.core.devices import hardware
from stratype.studio import markup
from stratype.studio.jobs import Job
from stratype.studio.layers import LayersTab
from stratype.studio.learn import LearnTab
from stratype.studio.lettering import LetteringTab
from stratype.studio.mix import MixTab
from stratype.studio.restoring import restore
from stratype.studio.tab import QUIET
from stratype.studio.workshop import Workshop

_FONT = gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700))  # From Gradio's wheel, whose 600 lacks most letters.
_THEME = gr.themes.Base(primary_hue="indigo", neutral_hue="stone", radius_size="lg", font=[_FONT, "sans-serif"])
LOOK: dict[str, Any] = {
    "theme": _THEME.set(block_info_text_color="*neutral_500", block_title_text_color="*body_text_color"),
    "css": markup.asset("page.css"),
    "js": markup.asset("page.js"),
    "favicon_path": str(Path(__file__).parent / "static" / "icon.svg"),
}

logger = logging.getLogger(__name__)


def build_page(workshop: Workshop) -> gr.Blocks:
    def open_file(job: Job, path: Path) -> None:
        if path.suffix.lower() in (".safetensors", ".pt", ".bin", ".ckpt"):
            workshop.library.add(concept := load_concept(path))
            logger.info("Write <%s> in a prompt to use it.", concept.name)
        else:
            form = restore(workshop, path)
            tab = lettering if "words" in form else layers
            job.shown |= {**tab.fill(form), tabs: gr.Tabs(selected=tab.title)}

    def open_files(uploads: list[str]) -> dict[Any, Any]:
        """Side by side in one folder, where the two files of an SDXL concept find each other."""
        job, folder = Job(), tempfile.mkdtemp(dir=drop.GRADIO_CACHE)
        for path in [Path(shutil.copy(upload, folder)) for upload in uploads]:
            job.run(partial(open_file, path=path))
        job.notes = [(kind, text.replace(folder + os.sep, "")) for kind, text in job.notes]
        return {**job.shown, notes: markup.status(job), shelf: concepts()}

    def concepts() -> str:
        return markup.shelf(workshop.library.named)

    with gr.Blocks(title="Stratype studio", analytics_enabled=False) as page:
        with gr.Row(elem_id="masthead"):
            gr.HTML(_heading(workshop), js_on_load=None, apply_default_css=False)
            shelf = gr.HTML(js_on_load=None, apply_default_css=False)
            label = "Drop a Stratype PNG or a concept file"
            drop = gr.UploadButton(label, file_count="multiple", size="md", scale=0, min_width=290, elem_id="open")
        notes = gr.HTML(js_on_load=None, apply_default_css=False, elem_id="opened")
        with gr.Tabs() as tabs:
            each = [kind(workshop, shelf) for kind in (LayersTab, LearnTab, MixTab, LetteringTab)]
        layers, *_, lettering = each
        restored = [*layers.fields.values(), *lettering.fields.values()]
        drop.upload(open_files, drop, [*restored, tabs, notes, shelf], **QUIET)
        page.load(concepts, None, shelf, **QUIET)
        for tab in each:  # Nobody could stop a job whose page is gone.
            page.unload(tab.stop)
    return cast(gr.Blocks, page)


def _heading(workshop: Workshop) -> str:
    model = workshop.model
    facts = f"{workshop.model_name} · {model.spec.size} px · {hardware(model.device, model.dtype)}"
    return markup.box("heading", Markup("<h1>Stratype</h1>"), markup.box("caption", facts))
