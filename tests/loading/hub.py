"""A stand-in for the Hub on the loopback interface, which serves folders as repositories."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "0123456789abcdef0123456789abcdef01234567"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.gated, self.requests, self.downloads = {}, set(), [], []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        name, _, revision = self.path.removeprefix("/api/models").lstrip("/").partition("/resolve/")
        folder, file = self.server.repositories.get(name), revision.partition("/")[2]
        if folder is None:
            self._answer(404, {"X-Error-Code": "RepoNotFound"})
        elif not file:
            files = [{"rfilename": path.relative_to(folder).as_posix()} for path in folder.rglob("*.*")]
            self._answer(200, {}, json.dumps({"id": name, "sha": COMMIT, "siblings": files}).encode())
        elif name in self.server.gated:
            self._answer(403, {"X-Error-Code": "GatedRepo"})
        else:
            data = (folder / file).read_bytes()
            self.server.downloads += [file] * (self.command == "GET")
            self._answer(200, {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}, data)

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
