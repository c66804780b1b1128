"""Keeps each open page in step with the server, and its forms in the browser, so that neither needs a connection.

The page asks for its `revision` a few times a second. When that changes, it says which values it has, by their
stamps, and is sent the others. A lost answer is simply asked for again. `static/sync.js` is the page's half.
"""

import hashlib
import json
import secrets
from collections.abc import Sequence
from typing import Any, Protocol

import gradio as gr

from stratype.studio import markup
from stratype.studio.jobs import Result, Updates
from stratype.studio.state import AppState
from stratype.studio.tab import EVENT_OPTIONS, Tab


class Panel(Protocol):
    """A part of the page that shows something of the server's."""

    views: list[Any]

    def shown(self, page: str | None) -> Updates:
        """What its views should hold on one page."""


class Sync:
    def __init__(self, page: gr.Blocks, state: AppState, tabs: Sequence[Tab], other_panels: Sequence[Panel]) -> None:
        self.server_key = secrets.token_hex(8)
        """It tells a page that the studio has been restarted."""
        self._jobs = state.jobs
        self._panels: list[Panel] = [*tabs, *other_panels]
        fields: dict[str, Any] = {}
        for tab in tabs:
            fields |= {f"{tab.title}.{name}": field for name, field in tab.fields.items()}
        views = []
        for panel in self._panels:
            views += panel.views

        # A job may also write to a field, such as the seed. After a reload, that must not undo what was typed since.
        field_ids = [str(field._id) for field in fields.values()]
        setup = {"serverKey": self.server_key, "model": state.model_name, "fields": list(fields), "fieldIds": field_ids}
        script = markup.asset("sync.js")
        self._link = gr.HTML(html_template="", js_on_load=script, elem_id="sync", setup=setup)
        self._connect(page, list(fields.values()), list(dict.fromkeys(views)))

    def revision(self, page: str) -> str:
        return _stamp(list(self._shown(page).values()))

    def _connect(self, page: gr.Blocks, fields: list[Any], views: list[Any]) -> None:
        """Events with only `js` never leave the browser. The script triggers the link's events by these names."""
        link = self._link
        edits = [field.change for field in fields]
        gr.on([link.blur, *edits], None, fields, js="(...values) => window.studio?.saveForms(values)")
        page.load(None, None, link, js="() => 'loaded'")
        restored = link.clear(None, None, fields, js="() => window.studio.savedForms()")
        restored.then(None, js="() => window.studio.received()")
        pulled = link.tick(self._pull, None, [link, *views], trigger_mode="multiple", **EVENT_OPTIONS)
        pulled.then(None, link, js="(answer) => window.studio.received(answer)")

    def _pull(self, request: gr.Request, known: gr.EventData) -> Updates:
        page = request.session_hash
        if known.earlier_page:
            self._jobs.hand_over(known.earlier_page, page)
        shown = self._shown(page)
        stamps = {}
        changed = {}
        for view, value in shown.items():
            view_id = str(view._id)
            stamps[view_id] = _stamp(value)
            if stamps[view_id] != known.stamps.get(view_id):
                changed[view] = _for_gradio(value)
        answer = {"page": page, "revision": _stamp(list(shown.values())), "stamps": stamps}
        return {**changed, self._link: json.dumps(answer)}

    def _shown(self, page: str | None) -> Updates:
        shown: Updates = {}
        for panel in self._panels:
            shown |= panel.shown(page)
        return shown


def _stamp(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def _for_gradio(value: Any) -> Any:
    """Gradio takes an update apart as it sends it, and this one may be sent again."""
    if isinstance(value, Result):
        value = value.value
    return dict(value) if isinstance(value, dict) else value
