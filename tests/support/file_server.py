"""A loopback web server for download tests: files, ranges, faults and a log of requests."""

import hashlib
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    content_type: str = "application/octet-stream"
    headers: dict = field(default_factory=dict)
    honours_ranges: bool = True
    breaks_after: list = field(default_factory=list)
    """For each of the first requests, how many bytes to send before hanging up."""
    token: str | None = None
    """Answer 401 without this bearer token."""


@dataclass
class Request:
    path: str
    headers: dict


@dataclass
class FileServer:
    url: str = ""
    replies: dict = field(default_factory=dict)
    """By path. One with a query is looked up with it first, then without."""
    requests: list = field(default_factory=list)

    def put(self, path, body=b"", **options):
        self.replies[path] = Reply(body, **options)
        return self.url + path

    def mirror(self, url, body=b"", **options):
        """Serve `url` to a client whose VLMCOMP_MIRROR is this server."""
        return self.put("/" + url.partition("://")[2], body, **options)

    def hits(self, text):
        return [request for request in self.requests if text in request.path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        files = self.server.files
        files.requests.append(Request(self.path, dict(self.headers)))
        reply = files.replies.get(self.path) or files.replies.get(self.path.partition("?")[0])
        if reply is None:
            reply = Reply(status=404)
        elif reply.token and self.headers.get("Authorization") != f"Bearer {reply.token}":
            reply = Reply(status=401)
        status, body, headers = reply.status, reply.body, dict(reply.headers)
        if status == 200 and reply.honours_ranges and "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").partition("-")[0])
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206 if start < len(body) else 416, body[start:]
        if "/resolve/" in self.path:  # As the Hub describes a file.
            etag = hashlib.sha256(reply.body).hexdigest()
            headers = {"ETag": f'"{etag}"', "X-Repo-Commit": "c" * 40} | headers
        self.send_response(status)
        headers |= {"Content-Type": reply.content_type, "Content-Length": len(body)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: reply.breaks_after.pop(0)] if reply.breaks_after else body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = FileServer(f"http://127.0.0.1:{server.server_port}")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.files
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def serving_downloads(monkeypatch):
    """Allow data downloads, and send every one of them to a new loopback server."""
    from huggingface_hub import constants

    with serving() as server:
        # The Hub's client reads its variables once, and these are for this process.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("VLMCOMP_MIRROR", server.url)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "test-token")
        monkeypatch.setenv("VLMCOMP_OFFLINE", "0")
        yield server
