"""The library on the page: each concept's versions, to choose among, rename, export and remove."""

import functools
import logging
from typing import Any

import gradio as gr
from markupsafe import Markup

from stratype.errors import StratypeError
from stratype.generation.pictures import png_bytes
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig
from stratype.generation.sheets import thumbnail
from stratype.storage import save_files
from stratype.studio import markup
from stratype.studio.buttons import button, button_view
from stratype.studio.concept_store import Version
from stratype.studio.exports import FORMATS, export_markup, formats_for, start_export
from stratype.studio.jobs import Job, Owner, Updates
from stratype.studio.state import AppState
from stratype.studio.wording import without_field

_NAME_FORM = Markup(
    '<form data-action="rename" data-subject="{0}"><label>&lt;<input name="text" value="{0}" aria-label="Name of {0}" '
    'required autocomplete="off" spellcheck="false">&gt;</label><button>Rename</button></form>'
)
_REMOVED = Markup("<details><summary>Removed ({})</summary>{}</details>")
_SUBJECT = "subject"
"""The key in an edit's `updates` for the name of the concept that its messages are about."""

logger = logging.getLogger(__name__)


class Library:
    def __init__(self, state: AppState) -> None:
        self._state = state
        self._concepts = state.concepts
        can_fit_lora = state.why_it_cannot_learn() is None
        self._formats = functools.cache(functools.partial(formats_for, can_fit_lora=can_fit_lora))
        self._view = button_view(self._act, elem_id="library")
        self.views = [self._view]

    def shown(self, page: str | None) -> Updates:
        by_name: dict[str, list[Version]] = {}
        for version in reversed(self._concepts.versions):
            by_name.setdefault(version.name, []).append(version)
        cards = [self._card(page, name, versions) for name, versions in by_name.items()]
        empty = markup.box("caption", "Concepts that you learn, or drop on the page, are kept here.")
        heading = Markup("<h2>Library</h2>")
        return {self._view: markup.box("stack", heading, self._notes(page, None), cards or empty, self._removed())}

    # What the user does

    def _act(self, page: str | None, action: str, subject: str, text: str) -> None:
        jobs = self._state.jobs
        if action == "show":
            jobs.start(Owner(None, "thumbnails"), Job(without_field), self._draw_thumbnails)
        elif action in FORMATS:
            start_export(self._state, page, self._concepts.version_in(subject), action)
        else:
            job = Job(without_field)
            job.updates[_SUBJECT] = subject if action == "rename" else None
            jobs.run_now(Owner(page, "library"), job, lambda _: self._edit(action, subject, text))

    def _edit(self, action: str, subject: str, text: str) -> None:
        concepts = self._concepts
        if action == "rename":
            concepts.rename(subject, text.strip().removeprefix("<").removesuffix(">"))
            return
        edits = {"choose": concepts.choose, "remove": concepts.remove, "put back": concepts.put_back}
        edits[action](concepts.version_in(subject))

    def _draw_thumbnails(self, job: Job) -> None:
        """Only the missing ones, and only when somebody looks. Other jobs go first."""
        for version in reversed(self._concepts.versions):
            self._state.jobs.run_waiting()
            job.advance(0)
            if version.thumbnail.exists():
                continue
            sampling = SamplingConfig(seed=0, plain=True)
            request = Request(prompts=[f"a <{version.name}>"], concepts=[version.concept], text=None, sampling=sampling)
            try:
                [picture] = generate_pictures(self._state.backbone, request)
            except StratypeError as error:
                logger.warning("There is no thumbnail of <%s>. %s", version.full_name, error)
            else:
                save_files({version.thumbnail: png_bytes(thumbnail(picture.image))}, overwrite=True)

    # What the page shows

    def _card(self, page: str | None, name: str, versions: list[Version]) -> str:
        chosen = self._concepts.chosen.get(name)
        rows = [self._row(page, version, is_chosen=version is chosen) for version in versions]
        return markup.box("concept", _NAME_FORM.format(name), self._notes(page, name), rows)

    def _row(self, page: str | None, version: Version, *, is_chosen: bool) -> str:
        file_name = version.path.name
        if is_chosen:
            choice = markup.box("in-use", f"<{version.name}> means this")
        else:
            choice = button(f"Use as <{version.name}>", "choose", file_name)
        facts = markup.box("facts", _facts(version), choice, button("Remove", "remove", file_name))
        exports = [button(FORMATS[tool], tool, file_name) for tool in self._formats(version.concept)]
        details = markup.box("stack", facts, markup.box("caption", "Export for", exports))
        return markup.box("version", self._thumbnail(version), details, export_markup(self._state, page, version))

    def _thumbnail(self, version: Version) -> str:
        if not version.thumbnail.exists():
            return Markup('<div class="blank" data-wanted="{}"></div>').format(version.digest)
        return Markup('<img src="{}" alt="a &lt;{}&gt;">').format(self._state.publish(version.thumbnail), version.name)

    def _removed(self) -> str:
        rows = []
        for version in reversed(self._concepts.removed):
            rows.append(markup.box("facts", _facts(version), button("Put back", "put back", version.path.name)))
        return _REMOVED.format(len(rows), markup.box("stack", rows)) if rows else ""

    def _notes(self, page: str | None, name: str | None) -> str:
        job = self._state.jobs.latest.get(Owner(page, "library"))
        is_about_name = job is not None and job.notes and job.updates[_SUBJECT] == name
        return markup.status(job) if job and is_about_name else ""


class ConceptList:
    """The names in the page's header."""

    def __init__(self, state: AppState) -> None:
        self._concepts = state.concepts
        self._when_empty = "No concepts yet." if state.backbone.spec.reads_concepts else "This model reads no concepts."
        self._view = gr.HTML(js_on_load=None, apply_default_css=False)
        self.views: list[Any] = [self._view]

    def shown(self, page: str | None) -> Updates:
        chosen = self._concepts.chosen
        chips = []
        for name, concept in sorted(self._concepts.by_name.items()):
            strength = "" if concept.strength == 1 else f" × {concept.strength:g}"
            unfinished = " (unfinished)" if name in chosen and not chosen[name].is_finished else ""
            chips.append(markup.chip(f"<{name}>{strength}{unfinished}"))
        return {self._view: markup.box("caption concept-list", "Concepts:" if chips else self._when_empty, chips)}


def _facts(version: Version) -> list[str]:
    kind = "XTI" if version.concept.layers else "TI"
    if version.is_tuned:
        kind += ", tuned"
    facts: list[str] = [markup.chip(f"<{version.full_name}>"), markup.box("caption", kind)]
    if version.steps is not None:
        facts.append(markup.box("caption", f"{version.steps} step{'' if version.steps == 1 else 's'}"))
    if not version.is_finished:
        facts.append(markup.box("unfinished", "unfinished"))
    return facts
