"""The command-line options and ini keys. Imported by every pytest run, so it stays light."""

from typing import Any

import pytest

MARKER = "vlm_benchmark"
SHORT_NAMES = {"--model": "--vlm-model", "--shots": "--vlm-shots"}

# Name, metavar (None for a switch), help. Each is also an ini key, `vlm_data` for `--vlm-data`.
_WITH_INI_KEY = (
    ("benchmark", "NAME[/SUBSET]", "A benchmark or a subset, a table, retrieval:SOURCE or all."),
    ("shots", "0,1,5", "Numbers of demonstrations (also --shots). Default: 0."),
    ("demos", "NAME|FILE", "real, synthetic, drawn, a YAML file, a table or a benchmark."),
    ("data", "DIR", "Official files already on disk. Also VLMCOMP_DATA."),
    ("limit", "N", "At most N rows of each subset, sampled by image, or all."),
    ("scorer", "NAME", "choice, yes, generate, mean-yes-logit or likelihood."),
    ("prompt", "FILE", "A YAML file of your own prompts, or default."),
    ("select", "HOW", "Demonstrations by random (the default) or nearest:MODEL."),
    ("ablate", "WHAT", "Demonstrations that are text-only or flipped, or none."),
    ("draws", "N", "N independent draws of the demonstrations, on the same rows. Default: 1."),
    ("protocol", "NAME", "standard (the default) or paper."),
    ("device", "DEVICE", "cpu, mps, cuda or cuda:N. Default: the best there is."),
    ("dtype", "DTYPE", "float32, bfloat16 or float16. Default: what suits the hardware."),
    ("batch-size", "N", "Most rows that go to the model at once. Default: 64."),
    ("seed", "N", "Seeds the sample and the demonstrations. Default: 0."),
    ("baseline", "NAME", "The baseline to judge against. Default: the model's name."),
    ("baseline-dir", "DIR", "Default: baselines."),
    ("no-worse-than", "POINTS", "The loss that each total must rule out. Default: 1 or 2."),
    ("cache", "DIR", "The score cache. Default: in the user's cache folder."),
    ("cache-size", "MB", "Most megabytes in the score cache. Default: 1024."),
    ("base-url", "URL", "For served models. Also OPENAI_BASE_URL."),
    ("presets", "FILE", "The project's model presets. Default: evals/models.yaml."),
    ("strict", None, "Also fail a model with no baseline, and data that cannot be had."),
    ("stop-early", None, "Stop scoring a benchmark once its verdicts are certain."),
    ("trust-remote-code", None, "Let checkpoints run their own code."),
)
_FOR_ONE_RUN = (
    (
        "model",
        "SPEC",
        "Also --model. A preset, PRESET@WEIGHTS, hf:ID, open_clip:ARCH/TAG, openai:NAME or "
        "py:MODULE:FACTORY.",
    ),
    ("out", "DIR", "Where this run's files go. Default: a new folder under .vlmcomp/runs."),
    ("shard", "I/N", "Run part I of N, counted from 1."),
    ("show", "ID", "Run one example, and print its prompts and scores."),
    ("against", "SPEC", "Score this model too, and judge by it in place of a record."),
    ("update-baseline", None, "Record this run as the baseline."),
    ("accept", None, "With --vlm-update-baseline: record even if it fails against the record."),
    ("no-gate", None, "Score without judging."),
    ("no-cache", None, "Neither read nor write the score cache."),
    ("blind", None, "Score with a blank image too."),
)
_REPEATABLE = {"model", "benchmark", "demos", "scorer", "prompt", "select", "ablate"}
_INI_TYPES: dict[str, Any] = {n: "string" if metavar else "bool" for n, metavar, _ in _WITH_INI_KEY}
_INI_TYPES |= {"benchmark": "args", "demos": "args"}
SINGLE_VALUED = {name for name, metavar, _ in _WITH_INI_KEY + _FOR_ONE_RUN if metavar} - _REPEATABLE


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("vlmcomp", "compositionality benchmarks for vision-language models")
    for name, metavar, text in _FOR_ONE_RUN + _WITH_INI_KEY:
        flag = f"--vlm-{name}"
        if name in _REPEATABLE:
            group.addoption(flag, action="append", metavar=metavar, help=f"{text} Repeatable.")
        elif metavar:
            group.addoption(flag, metavar=metavar, help=text)
        else:
            group.addoption(flag, action="store_true", default=None, help=text)
        if name in _INI_TYPES:
            parser.addini(f"vlm_{name}".replace("-", "_"), text, _INI_TYPES[name])


def option(config: pytest.Config, name: str) -> Any:
    """The value of `--vlm-NAME`, or else of its ini key, or else None."""
    given = config.getoption(f"--vlm-{name}")
    if given is None and name in _INI_TYPES:
        return config.getini(f"vlm_{name}".replace("-", "_")) or None
    return given


def claim_short_names(parser: pytest.Parser, args: list[str]) -> None:
    """Rewrite `--model` and `--shots`, unless another plugin or a conftest owns them.

    Registering them would make any project that defines its own fail at start-up.
    """
    if not any(arg.partition("=")[0] in SHORT_NAMES for arg in args):
        return
    _, unknown = parser.parse_known_and_unknown_args(args)
    free = {arg.partition("=")[0] for arg in unknown} & SHORT_NAMES.keys()
    for place, arg in enumerate(args):
        flag, equals, value = arg.partition("=")
        if flag in free:
            args[place] = SHORT_NAMES[flag] + equals + value
