"""Writes a version of a concept for Stratype or another tool, as a job whose result belongs to that version."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stratype.api.exporting import export_concept
from stratype.concepts.concept import Concept
from stratype.concepts.export import plan_export
from stratype.concepts.files import save_concept
from stratype.concepts.layouts import KOHYA_LAYERS
from stratype.errors import StratypeError
from stratype.storage import next_number
from stratype.studio import markup
from stratype.studio.concept_store import Version
from stratype.studio.jobs import Job, Owner
from stratype.studio.state import AppState
from stratype.studio.wording import without_field

NATIVE = "stratype"
FORMATS: Mapping[Any, str] = {
    NATIVE: "Stratype",
    "lora": "LoRA",
    "a1111": "A1111 and ComfyUI",
    "diffusers": "diffusers",
    "kohya": "kohya",
}
"""The label of each format."""
_LINKS = "links"


def formats_for(concept: Concept, *, can_fit_lora: bool) -> list[str]:
    """The formats that can hold this concept."""
    formats = [NATIVE]
    for tool in FORMATS:
        lacks_layers = tool == "kohya" and concept.layers not in ((), KOHYA_LAYERS)
        if tool == NATIVE or lacks_layers or (tool == "lora" and not can_fit_lora):
            continue
        with suppress(StratypeError):
            plan_export(concept, tool, "folder" if tool == "lora" else "file.safetensors", False, None)
            formats.append(tool)
    return formats


def start_export(state: AppState, page: str | None, version: Version, tool: Any) -> None:
    """Without a `page`, all pages show the result."""

    def export(job: Job) -> None:
        job.begin(f"Exporting for {FORMATS[tool]}")
        job.updates[_LINKS] = _write(state, version.concept, tool)

    state.jobs.start(_owner(page, version), Job(_spell), export)


def export_markup(state: AppState, page: str | None, version: Version) -> str:
    """The progress or the files of a version's last export."""
    job = state.jobs.latest.get(_owner(page, version)) or state.jobs.latest.get(_owner(None, version))
    if job is None:
        return ""
    status = markup.status(job)
    return markup.box("stack exported", job.updates.get(_LINKS, ""), status)


def _owner(page: str | None, version: Version) -> Owner:
    """The files carry the concept's name, so they are no longer offered once that changes."""
    return Owner(page, f"export {version.path.name} as {version.name}")


def _write(state: AppState, concept: Concept, tool: Any) -> list[str]:
    """Other tools take the trigger word from the file's name, so the number goes on its folder."""
    exports = state.out / "exports"
    folder = exports / f"{next_number(exports):05d}-{tool}"
    file_name = f"{concept.name}.safetensors"
    if tool == NATIVE:
        save_concept(concept, folder / file_name)
        return [markup.download(state.publish(folder / file_name), file_name)]

    links: list[str] = []
    if tool == "lora":
        for path in export_concept(concept, tool, folder, pipe=state.backbone.pipe):
            link = markup.download(state.publish(path), path.name)
            links.append(markup.box("caption", link, f"for the {path.parent.name} folder"))
    else:
        for path in export_concept(concept, tool, folder / file_name):
            links.append(markup.download(state.publish(path), path.name))
    return [*links, markup.command(state.commands.convert(concept, tool, file_name))]


def _spell(keyword: str, value: str | None) -> str:
    if keyword == "to" and value:
        return f"the “{FORMATS[value]}” export"
    if keyword == "method":
        return f"“Method” set to {value}"
    return without_field(keyword, value)
