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

from stratype.concepts.concept import Concept
from stratype.concepts.files import load_concept
from stratype.core.devices import hardware
from stratype.errors import StratypeError
from stratype.generation.pictures import read_recipe
from stratype.studio import markup
from stratype.studio.jobs import Job, Updates
from stratype.studio.layers import LayersTab
from stratype.studio.learn import LearnTab, add_tab_that_cannot_learn
from stratype.studio.lettering import LetteringTab
from stratype.studio.library import ConceptList
from stratype.studio.mix import MixTab
from stratype.studio.restoring import restore
from stratype.studio.state import AppState
from stratype.studio.sync import Panel, Sync
from stratype.studio.tab import EVENT_OPTIONS, Tab

_FONT = gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700))  # From Gradio's wheel, whose 600 lacks most letters.
_THEME = gr.themes.Base(primary_hue="indigo", neutral_hue="stone", radius_size="lg", font=[_FONT, "sans-serif"])
APPEARANCE: dict[str, Any] = {
    "theme": _THEME.set(block_info_text_color="*neutral_500", block_title_text_color="*body_text_color"),
    "css": "".join(map(markup.asset, ("page.css", "sync.css", "learn.css"))),
    "js": markup.asset("page.js"),
    "favicon_path": str(Path(__file__).parent / "static" / "icon.svg"),
}
_CONCEPT_SUFFIXES = (".safetensors", ".pt", ".bin", ".ckpt")

logger = logging.getLogger(__name__)


def build_page(state: AppState) -> tuple[gr.Blocks, Sync]:
    def open_file(job: Job, path: Path) -> None:
        concept = _concept_in(path)
        if concept:
            _add_concept(state, concept)
            return
        form = restore(state, path)
        tab = lettering_tab if "text" in form else layers_tab
        job.updates |= tab.fill(form)
        job.updates[tab_bar] = gr.Tabs(selected=tab.title)

    def open_files(uploads: list[str]) -> Updates:
        """They are copied into one folder, where the two files of an SDXL concept find each other."""
        folder = tempfile.mkdtemp(dir=drop_box.GRADIO_CACHE)
        paths = [Path(shutil.copy(upload, folder)) for upload in uploads]
        job = Job(lettering_tab.spell)  # That tab has every field that a recipe can fill.
        for path in paths:
            job.run(partial(open_file, path=path))
        job.notes = [(kind, text.replace(folder + os.sep, "")) for kind, text in job.notes]
        return {**job.updates, notes: markup.status(job)}

    with gr.Blocks(title="Stratype studio", analytics_enabled=False) as page:
        with gr.Row(elem_id="masthead"):
            gr.HTML(_heading(state), js_on_load=None, apply_default_css=False)
            panels: list[Panel] = [ConceptList(state)]
            label = "Drop a Stratype PNG" + (" or a concept file" if state.backbone.spec.reads_concepts else "")
            drop_box = gr.UploadButton(label, file_count="multiple", size="md", scale=0, min_width=290, elem_id="open")
        notes = gr.HTML(js_on_load=None, apply_default_css=False, elem_id="opened")
        with gr.Tabs() as tab_bar:
            layers_tab = LayersTab(state)
            tabs: list[Tab] = [layers_tab]
            obstacle = state.why_it_cannot_learn()
            if obstacle:
                panels += add_tab_that_cannot_learn(state, obstacle)
            else:
                tabs.append(LearnTab(state))
            mix_tab = MixTab(state)
            lettering_tab = LetteringTab(state)
            tabs += [mix_tab, lettering_tab]

        restored_fields = [*layers_tab.fields.values(), *lettering_tab.fields.values()]
        drop_box.upload(open_files, drop_box, [*restored_fields, tab_bar, notes], **EVENT_OPTIONS)
        sync = Sync(page, state, tabs, panels)
    return cast(gr.Blocks, page), sync


def _add_concept(state: AppState, concept: Concept) -> None:
    earlier = state.concepts.chosen.get(concept.name)
    version = state.concepts.add(concept)
    logger.info("Write <%s> in a prompt to use it.", concept.name)
    if earlier and earlier.digest != version.digest:
        logger.info("What <%s> meant until now stays in the library, as <%s>.", concept.name, earlier.full_name)


def _concept_in(path: Path) -> Concept | None:
    """The concept in a dropped file, or `None` for a picture with a recipe. A1111 keeps embeddings in pictures too."""
    if path.suffix.lower() in _CONCEPT_SUFFIXES:
        return load_concept(path)
    try:
        read_recipe(path)
    except StratypeError as recipe_error:
        try:
            return load_concept(path)
        except StratypeError as concept_error:
            raise StratypeError(f"{recipe_error} {concept_error}") from concept_error
    return None


def _heading(state: AppState) -> str:
    backbone = state.backbone
    facts = f"{state.model_name} · {backbone.spec.size} px · {hardware(backbone.device, backbone.dtype)}"
    return markup.box("heading", Markup("<h1>Stratype</h1>"), markup.box("caption", facts))
