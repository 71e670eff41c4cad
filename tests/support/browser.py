"""Headless Chromium, driven over a pair of pipes, so that no port is opened."""

import base64
import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

AXE = Path(__file__).parents[2] / ".tools/axe/node_modules/axe-core/axe.min.js"
DESKTOP, PHONE = (1280, 720), (360, 740)
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowRight": 39, "ArrowDown": 40}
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

    def open(self, path, address="", size=DESKTOP, scheme="light"):
        """Returns once the page's script has drawn the examples."""
        size = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])
        for url in ("about:blank", path.as_uri() + address):
            self.events.clear()
            self.call("Page.navigate", url=url)
            self.wait_for("Page.loadEventFired")
        while not self.texts("#count")[0]:
            assert not self.seen("Runtime.exceptionThrown")
            time.sleep(0.02)

    def wait_for(self, method):
        while not self.seen(method):
            self._receive()

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        elements = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{elements}].map((element) => element.textContent)")

    def of(self, selector, expression):
        """The value of `element.EXPRESSION` for the first element that matches."""
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).{expression}")

    def box(self, selector):
        return self.of(selector, "getBoundingClientRect().toJSON()")

    def click(self, selector):
        """With the mouse, so that an element which is hidden or covered gets no click."""
        self.of(selector, "scrollIntoView({block: 'nearest', inline: 'nearest'})")
        box = self.box(selector)
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, *keys):
        for key in keys:
            text = "\r" if key == "Enter" else key * (len(key) == 1)
            event = {"key": key, "text": text, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            for kind in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=kind, **event)

    def tab_to(self, selector):
        for _ in range(200):
            self.press("Tab")
            if self.has_focus(selector):
                return
        raise AssertionError(f"Tab never reaches {selector}")

    def has_focus(self, selector):
        return self.evaluate(f"document.activeElement.matches({json.dumps(selector)})")

    def paste(self, selector, text):
        self.of(selector, "focus()")
        self.of(selector, "select()")
        self.call("Input.insertText", text=text)

    def back(self):
        self.evaluate("new Promise((done) => (onpopstate = () => done(), history.back()))")

    def settle(self, expression):
        """Waits for something that follows an event of the browser's, such as a step back."""
        deadline = time.monotonic() + 20
        while not self.evaluate(expression):
            assert time.monotonic() < deadline, expression
            time.sleep(0.02)

    def accessibility_faults(self):
        """By axe-core's rules, with those for WCAG 2.2."""
        if self.evaluate("typeof axe") == "undefined":
            self.evaluate(AXE.read_text("utf-8"))
        options = "{resultTypes: ['violations'], rules: {'target-size': {enabled: true}}}"
        found = self.evaluate(f"axe.run({options}).then((results) => results.violations)")
        return [(fault["id"], node["html"]) for fault in found for node in fault["nodes"]]

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
