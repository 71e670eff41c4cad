"""Headless Chromium, driven over a pair of pipes, so that no port is opened."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]


@contextmanager
def chromium(executable, profile):
    flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    # Chromium reads commands from descriptor 3 and answers on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    with subprocess.Popen(
        [*shell, executable, *flags, "about:blank"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()


class Page:
    def __init__(self, process):
        self.process = process
        self.unread = b""
        self.events = []
        self.calls = 0
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self.calls += 1
        command = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self.calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium has exited"
            self.unread += chunk
        raw, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(raw)
        if "method" in message:
            self.events.append(message)
        return message

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, width=1280, scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        elements = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{elements}].map((element) => element.textContent)")

    def enter(self, element_id, value):
        self.evaluate(
            f"""{{ const element = document.getElementById({json.dumps(element_id)});
            element.value = {json.dumps(value)};
            for (const name of ["input", "change"]) element.dispatchEvent(new Event(name)); }}"""
        )

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
