"""A loopback OpenAI-compatible server whose replies and faults are set by the test."""

import base64
import io
import json
import math
import re
import socket
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

HANG = "hang"
"""A reply that never comes."""
DROP = "drop"
"""The connection is closed with no reply."""
_PROBES = ("<image>Name its colour", "<image>Which is it?")


@dataclass
class Response:
    body: object
    """Bytes as they are, and anything else as JSON."""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    number: int
    """Counted from 1."""
    path: str
    headers: dict
    body: dict | None
    arrived: float
    answered: float = math.inf

    @property
    def parts(self):
        content = self.body["messages"][-1]["content"]
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def text(self):
        return "".join(part.get("text", "<image>") for part in self.parts)

    @property
    def image_urls(self):
        return tuple(part["image_url"]["url"] for part in self.parts if "image_url" in part)

    @property
    def images(self):
        encoded = (url.partition(",")[2] for url in self.image_urls)
        return [Image.open(io.BytesIO(base64.b64decode(text))) for text in encoded]


def completion(content, top=None, finish_reason="stop", refusal=None, prompt_tokens=100, **more):
    """`top` maps the likeliest first tokens to log-probabilities. `more` joins the message."""
    logprobs = None
    if top is not None:
        tokens = [{"token": token, "logprob": value, "bytes": None} for token, value in top.items()]
        logprobs = {"content": [tokens[0] | {"top_logprobs": tokens}]}
    message = {"role": "assistant", "content": content, "refusal": refusal} | more
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1}
    usage["total_tokens"] = prompt_tokens + 1
    header = {"id": "1", "object": "chat.completion", "created": 0, "model": "scripted"}
    return Response(header | {"choices": [choice], "usage": usage})


def failure(status, message="Something went wrong.", code=None, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Response({"error": {"message": message, "code": code}}, status, headers)


def answer(request, likely, unlikely, chance=0.9):
    top = {likely: math.log(chance), unlikely: math.log((1 - chance) / 2), "The": -9.0}
    return completion(likely, top if request.body.get("logprobs") else None)


def healthy(request):
    """Prefers the caption that starts with `true` in 3 rows of 4, by a margin set by the prompt."""
    chance = 0.6 + zlib.crc32(repr((request.text, request.image_urls)).encode()) % 300 / 1000
    query = request.text.rpartition("<image>")[2]
    options = re.search(r"A\. (.*)\nB\. (.*)", query)
    number = re.search(r"(\d+)\.", query)
    is_misled = bool(number) and int(number[1]) % 4 == 3
    is_true = bool(re.search(r"\btrue\b", options[1] if options else query))
    words = ("A", "B") if options else ("Yes", "No")
    return answer(request, *(words if is_true != is_misled else words[::-1]), chance)


def always_a(request):
    return answer(request, "A", "B")


def names_the_colour(request):
    red, _, blue = request.images[0].getpixel((192, 192))
    return answer(request, *(("Red", "Blue") if red > blue else ("Blue", "Red")))


def quick_retries(monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.0001)
    monkeypatch.setattr("pytest_vlmcomp.models.served.endpoint.QUOTA_WAITS", (0, 0, 0))


class ScriptedServer(ThreadingHTTPServer):
    """`script` takes a Request and gives a Response, HANG or DROP.

    The requests that check whether it sees images go to `probe_script`, and are kept in `probes`.
    """

    request_queue_size = 128

    def __init__(self, script, delay):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.script = script
        self.probe_script = names_the_colour
        self.probes = []
        self.delay = delay
        self.lists_models = True
        """When false, that route hangs, as in a frozen server."""
        self.requests = []
        self.most_in_flight = 0
        self.in_flight = 0
        self.lock = threading.Lock()
        self.closed = threading.Event()

    def go_down(self):
        """Refuse new connections, and drop the open ones at their next request."""
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if "/v1/models" in self.path:
            self._send(failure(404) if self.server.lists_models else HANG)
        else:
            self._serve(None)

    def do_POST(self):
        self._serve(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _serve(self, body):
        server = self.server
        if server.closed.is_set():
            return self._send(DROP)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(0, self.path, headers, body, time.monotonic())
        if "messages" in (body or {}) and request.text.startswith(_PROBES):
            server.probes.append(request)
            return self._send(server.probe_script(request))
        with server.lock:
            request.number = len(server.requests) + 1
            server.requests.append(request)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.delay)
        response = server.script(request)
        with server.lock:
            server.in_flight -= 1
            request.answered = time.monotonic()
        return self._send(response)

    def _send(self, response):
        if response == HANG:
            self.server.closed.wait()
        if response in (HANG, DROP):
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
            return
        body = response.body
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        self.send_response(response.status)
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(ConnectionError):  # A client that has given up.
            super().handle()

    def log_message(self, *args):
        pass


@contextmanager
def scripted_server(script=healthy, delay=0.0):
    server = ScriptedServer(script, delay)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.go_down()
