"""Compositionality benchmarks for vision-language models, as pytest items with a gate.

The names in `__all__` are the public API. Every module below this one is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_vlmcomp.errors import VlmcompError as VlmcompError
    from pytest_vlmcomp.examples.example import Example as Example
    from pytest_vlmcomp.examples.picture import Picture as Picture
    from pytest_vlmcomp.explaining.api import explain as explain
    from pytest_vlmcomp.explaining.explanation import Cause as Cause
    from pytest_vlmcomp.explaining.explanation import Explanation as Explanation
    from pytest_vlmcomp.gate.comparing import Comparison as Comparison
    from pytest_vlmcomp.gate.comparing import compare as compare
    from pytest_vlmcomp.gate.verdict import Change as Change
    from pytest_vlmcomp.gate.verdict import Verdict as Verdict
    from pytest_vlmcomp.models.protocols import AnsweringModel as AnsweringModel
    from pytest_vlmcomp.models.protocols import ContrastiveModel as ContrastiveModel
    from pytest_vlmcomp.models.protocols import GeneratingModel as GeneratingModel
    from pytest_vlmcomp.models.protocols import LikelihoodModel as LikelihoodModel
    from pytest_vlmcomp.models.protocols import LogitModel as LogitModel
    from pytest_vlmcomp.prompting.prompt import Prompt as Prompt
    from pytest_vlmcomp.prompting.prompt import Reply as Reply
    from pytest_vlmcomp.results.metrics import Metric as Metric
    from pytest_vlmcomp.results.outcome import Outcome as Outcome
    from pytest_vlmcomp.runs.callbacks import add_callback as add_callback
    from pytest_vlmcomp.runs.in_memory import Evaluation as Evaluation
    from pytest_vlmcomp.runs.in_memory import LoadedModel as LoadedModel
    from pytest_vlmcomp.runs.in_memory import evaluate as evaluate
    from pytest_vlmcomp.runs.in_memory import load_model as load_model
    from pytest_vlmcomp.runs.in_memory import read_run as read_run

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
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
