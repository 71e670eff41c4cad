"""Models for `py:` specs. They know a caption is true because it says so.

The environment steers them, so that it reaches xdist workers: each variable is a pattern that
is searched for in a caption.
"""

import json
import os
import re
import signal
import time
from pathlib import Path


def _matches(variable, text):
    return variable in os.environ and re.search(os.environ[variable], text)


def _log(event, **values):
    if "FAKE_LOG" in os.environ:
        with Path(os.environ["FAKE_LOG"]).open("a") as file:
            file.write(json.dumps({"event": event, "pid": os.getpid(), **values}) + "\n")


def merit(caption):
    if _matches("FAKE_KILL", caption):
        os.kill(os.getpid(), signal.SIGKILL)
    if _matches("FAKE_KILL_ONCE", caption) and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if _matches("FAKE_TERMINATE", caption):
        is_worker = "PYTEST_XDIST_WORKER" in os.environ
        time.sleep(0.5 if is_worker else 0)  # Earlier rows' reports are on their way.
        os.kill(os.getppid() if is_worker else os.getpid(), signal.SIGTERM)
        os.environ.pop("FAKE_TERMINATE")
        time.sleep(1)
    if _matches("FAKE_INTERRUPT", caption):
        raise KeyboardInterrupt
    if _matches("FAKE_RAISE", caption):
        raise RuntimeError("this caption is cursed")
    if _matches("FAKE_NAN", caption):
        return float("nan")
    is_wrong = _matches("FAKE_WRONG", caption) or _matches("FAKE_SECRETLY_WRONG", caption)
    is_true = caption.startswith("true") != bool(is_wrong)
    return 1.0 if is_true else 0.25


class Encoder:
    def __init__(self):
        _log("load")
        if "FAKE_BROKEN" in os.environ:
            raise OSError("the weights are on fire")

    @staticmethod
    def fingerprint():
        return os.environ.get("FAKE_WRONG", "") + os.environ.get("FAKE_VERSION", "1")

    def encode_images(self, images):
        _log("images", count=len(images))
        return [[1.0, 0.0] for _ in images]

    def encode_texts(self, texts):
        _log("texts", texts=list(texts))
        return [[merit(text), 1.0] for text in texts]


class Indifferent:
    def encode_images(self, images):
        return [[1.0, 2.0] for _ in images]

    def encode_texts(self, texts):
        return [[3.0, 1.0] for _ in texts]


class Chooser:
    """Answers the A/B prompt."""

    fingerprint = "1"

    def __init__(self):
        _log("load")

    def answer_log_probs(self, prompts, answers):
        _log("prompts", texts=[prompt.text for prompt in prompts])
        pairs = [re.findall(r"A\. (.*)\nB\. (.*)", prompt.text)[-1] for prompt in prompts]
        return [[merit(caption) - 2 for caption in pair] for pair in pairs]


def broken() -> Encoder:
    raise OSError("the weights are on fire")
