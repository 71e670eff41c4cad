"""Stand-ins for the models behind `vlmcomp make`, under the real cache."""

import zlib

from pytest_vlmcomp.authoring.negatives import language_models


def noise(text):
    """From -1.5 to 1.5, and fixed by the text."""
    return 3 * zlib.crc32(text.encode()) / 2**32 - 1.5


class TextModels:
    """Everything is fluent and contradicts everything else, but for the listed texts."""

    def __init__(self, monkeypatch):
        self.garbled, self.compatible, self.entailed = set(), set(), set()
        self.bias = {}
        self.calls, self.calls_allowed = 0, float("inf")
        monkeypatch.setattr(language_models, "_load", self._load)
        for name in ("_fillers", "_log_probs", "_inferences"):
            monkeypatch.setattr(language_models, name, getattr(self, name))

    def _load(self, name):
        if self.calls >= self.calls_allowed:
            raise KeyboardInterrupt
        self.calls += 1
        return ()

    def _fillers(self, blanks):
        return [["owl", "thing", "goat", "window", "owls", "woman", "desk"] for _ in blanks]

    def _log_probs(self, texts):
        return [noise(t) + self.bias.get(t, 0) - 20 * (t in self.garbled) for t in texts]

    def _inferences(self, pairs):
        return [
            {
                "contradiction": float(hypothesis not in self.compatible),
                "entailment": float((premise, hypothesis) in self.entailed),
            }
            for premise, hypothesis in pairs
        ]
