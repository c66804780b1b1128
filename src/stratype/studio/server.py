"""Serves the page to this machine alone.

Gradio is mounted in a server of our own, so its `launch`, with the share links and the addresses that it takes from
the environment, never runs.
"""

import logging
import os
import re
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.responses import FileResponse, PlainTextResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stratype.errors import StratypeError, option
from stratype.studio.state import AppState

ADDRESS = "127.0.0.1"
MAX_UPLOAD = "100mb"

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # Any port, since SSH may forward another.
_ROUTES = re.compile(
    r"/(|config|theme\.css|manifest\.json|favicon\.ico|(assets|static|svelte|results|revision)/.+)"
    r"|/gradio_api/(app_id|upload|upload_progress|run/predict|file=(?!\w+://).+)"
)
"""What the page uses. Among Gradio's other routes, `file=URL` would fetch from other hosts."""
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"

logger = logging.getLogger(__name__)


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise StratypeError(f"Cannot listen on port {port}: {cause}. Choose another with {option('port')}.") from error


def serve(state: AppState, listener: socket.socket, announce: Callable[[str], object]) -> None:
    """Run until interrupted. `announce` is given the page's address."""
    with tempfile.TemporaryDirectory(prefix="stratype-") as uploads, state.jobs:
        app = _guarded(_application(state, Path(uploads).resolve()))
        config = uvicorn.Config(app, log_level="critical", ws="none", proxy_headers=False, timeout_graceful_shutdown=1)
        logger.info("Open this address in a browser. Ctrl+C stops the studio.")
        announce(f"http://{ADDRESS}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _application(state: AppState, uploads: Path) -> FastAPI:
    for name in list(os.environ):
        if name.startswith("GRADIO_"):  # These are meant for the user's other apps.
            del os.environ[name]
    # Gradio serves whatever is in these two folders, and by default shares them with other apps.
    os.environ.update(GRADIO_TEMP_DIR=str(uploads), GRADIO_EXAMPLES_CACHE=str(uploads), GRADIO_ANALYTICS_ENABLED="0")

    import gradio as gr

    from stratype.studio.page import APPEARANCE, build_page

    app = FastAPI(openapi_url=None)

    @app.get("/results/{key}/{_name}")
    def result(key: str, _name: str) -> FileResponse:
        path = state.published.get(key)
        if path is None or not path.is_file():
            raise HTTPException(404)
        return FileResponse(path)

    page, sync = build_page(state)

    @app.get("/revision/{page_key}")
    def revision(page_key: str) -> dict[str, str]:
        return {"server": sync.server_key, "revision": sync.revision(page_key)}

    gr.mount_gradio_app(app, page, "/", footer_links=[], run_history=False, max_file_size=MAX_UPLOAD, **APPEARANCE)
    return app


def _guarded(app: ASGIApp) -> ASGIApp:
    """Other websites can reach 127.0.0.1 through the user's browser, so their requests are refused by name."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        responder = app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            is_same_origin = headers.get("origin") in (None, f"http://{host}")
            if not (_LOCAL_HOST.fullmatch(host) and is_same_origin):
                responder = PlainTextResponse(f"The studio answers only its own page, at {ADDRESS} or localhost.", 403)
            elif not _ROUTES.fullmatch(scope["path"]):
                responder = PlainTextResponse("Not found.", 404)
        await responder(scope, receive, send_with_policy)

    return guard
