import json
import socket
import urllib.error
import urllib.request

import pytest

from stratype import StratypeError
from stratype.cli.options import as_flag
from stratype.errors import options_spelled
from stratype.studio.server import listen


def get(studio, path, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return direct.open(urllib.request.Request(studio.address + path, headers=headers))
    except urllib.error.HTTPError as refusal:
        return refusal


def test_it_listens_on_the_loopback_alone_and_names_a_port_in_use():
    with listen(0) as listener:
        address, port = listener.getsockname()
        assert (listener.family, address) == (socket.AF_INET, "127.0.0.1")
        with options_spelled(as_flag), pytest.raises(StratypeError, match=f"port {port}.*--port"):
            listen(port)


def test_gradio_takes_nothing_from_the_environment(studio):
    config = json.load(get(studio, "/config"))
    assert (config["root"], config["analytics_enabled"], config["vibe_mode"]) == (studio.address, False, False)


def test_it_answers_its_own_page_on_any_forwarded_port_and_no_other_site(studio):
    assert get(studio, "/", Host="localhost:9000", Origin="http://localhost:9000").status == 200
    assert get(studio, "/", Host="localhost.example").status == 403
    for origin in ("http://site.example", "http://127.0.0.1:1", "null"):
        assert get(studio, "/config", Origin=origin).status == 403
    assert get(studio, "/").headers["Content-Security-Policy"].startswith("default-src 'self'")


def test_it_serves_no_file_that_it_did_not_make(studio):
    for name in ("notes.png", "made here/notes.png", "tmp/gradio/notes.png", ".gradio/cached_examples/notes.png"):
        (path := studio.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("private")
        assert get(studio, f"/gradio_api/file={urllib.request.quote(str(path))}").status == 403
    for path in ("/results/../notes.png", "/results/key/notes.png", f"/gradio_api/file={studio.address}/config"):
        assert get(studio, path).status == 404
