"""Compositionality benchmarks for vision-language models, as pytest items with a gate.

The names in `__all__` are the public API. Every module below this one is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_vlmcomp.errors import VlmcompError
    from pytest_vlmcomp.examples.example import Example
    from pytest_vlmcomp.examples.picture import Picture
    from pytest_vlmcomp.explaining.api import explain
    from pytest_vlmcomp.explaining.explanation import Cause, Explanation
    from pytest_vlmcomp.gate.comparing import Comparison, compare
    from pytest_vlmcomp.gate.verdict import Change, Verdict
    from pytest_vlmcomp.models.protocols import (
        AnsweringModel,
        ContrastiveModel,
        GeneratingModel,
        LikelihoodModel,
        LogitModel,
    )
    from pytest_vlmcomp.prompting.prompt import Prompt, Reply
    from pytest_vlmcomp.results.metrics import Metric
    from pytest_vlmcomp.results.outcome import Outcome
    from pytest_vlmcomp.runs.callbacks import add_callback
    from pytest_vlmcomp.runs.in_memory import (
        Evaluation,
        LoadedModel,
        evaluate,
        load_model,
        read_run,
    )

__all__ = [
    "AnsweringModel",
    "Cause",
    "Change",
    "Comparison",
    "ContrastiveModel",
    "Evaluation",
    "Example",
    "Explanation",
    "GeneratingModel",
    "LikelihoodModel",
    "LoadedModel",
    "LogitModel",
    "Metric",
    "Outcome",
    "Picture",
    "Prompt",
    "Reply",
    "Verdict",
    "VlmcompError",
    "add_callback",
    "compare",
    "evaluate",
    "explain",
    "load_model",
    "read_run",
]

# Every pytest run imports this package, so its names load on first use.
_MODULES = {
    "examples.example": ("Example",),
    "examples.picture": ("Picture",),
    "errors": ("VlmcompError",),
    "explaining.api": ("explain",),
    "explaining.explanation": ("Cause", "Explanation"),
    "gate.comparing": ("Comparison", "compare"),
    "gate.verdict": ("Change", "Verdict"),
    "models.protocols": (
        "AnsweringModel",
        "ContrastiveModel",
        "GeneratingModel",
        "LikelihoodModel",
        "LogitModel",
    ),
    "prompting.prompt": ("Prompt", "Reply"),
    "results.metrics": ("Metric",),
    "results.outcome": ("Outcome",),
    "runs.callbacks": ("add_callback",),
    "runs.in_memory": ("Evaluation", "LoadedModel", "evaluate", "load_model", "read_run"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
