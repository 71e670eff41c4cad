"""The command-line options and ini keys. Imported by every pytest run, so it stays light."""

from typing import Any

import pytest

MARKER = "vlm_benchmark"
SHORT_NAMES = {"--model": "--vlm-model", "--shots": "--vlm-shots"}

# Name, metavar (None for a switch), help. Each is also an ini key, `vlm_data` for `--vlm-data`.
_WITH_INI_KEY = (
    ("shots", "0,1,5", "Numbers of demonstrations (also --shots). Default: 0."),
    ("data", "DIR", "Official files already on disk. Also VLMCOMP_DATA."),
    ("limit", "N", "At most N rows of each subset, sampled by image, or all."),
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
_REPEATABLE_WITH_INI_KEY = (
    (
        "benchmark",
        "NAME[/SUBSET]",
        "Repeatable. Also a table's path, retrieval:SOURCE or all. Default: the record's.",
    ),
    (
        "demos",
        "NAME|FILE",
        "Repeatable. real, synthetic, drawn, a YAML file, a table or a benchmark.",
    ),
)
# Each value gives modes of its own. The ini key is a string of values with spaces between.
_ALTERNATIVES = (
    ("scorer", "NAME", "Repeatable. choice, yes, generate, mean-yes-logit or likelihood."),
    ("prompt", "FILE", "Repeatable. A YAML file of your own prompts, or default."),
    ("select", "HOW", "Repeatable. Demonstrations by random (the default) or nearest:MODEL."),
    ("ablate", "WHAT", "Repeatable. Demonstrations that are text-only or flipped, or none."),
)
_FOR_ONE_RUN = (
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
SINGLE_VALUED = {f"--vlm-{name}" for name, metavar, _ in _WITH_INI_KEY + _FOR_ONE_RUN if metavar}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("vlmcomp", "compositionality benchmarks for vision-language models")
    group.addoption(
        "--vlm-model",
        action="append",
        metavar="SPEC",
        help="Repeatable (also --model). A preset, PRESET@WEIGHTS, hf:ID, open_clip:ARCH/TAG, "
        "openai:NAME or py:MODULE:FACTORY.",
    )
    for name, metavar, text in _WITH_INI_KEY + _FOR_ONE_RUN:
        kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        group.addoption(f"--vlm-{name}", help=text, default=None, **kind)
    for name, metavar, text in _WITH_INI_KEY:
        if metavar:
            parser.addini(key_of(name), text % ())
        else:
            parser.addini(key_of(name), text, type="bool")
    for name, metavar, text in _REPEATABLE_WITH_INI_KEY:
        group.addoption(f"--vlm-{name}", action="append", metavar=metavar, help=text)
        parser.addini(key_of(name), text, type="args")
    for name, metavar, text in _ALTERNATIVES:
        group.addoption(f"--vlm-{name}", action="append", metavar=metavar, help=text)
        parser.addini(key_of(name), text)


def key_of(name: str) -> str:
    return "vlm_" + name.replace("-", "_")


def option_or_ini(config: pytest.Config, name: str) -> Any:
    given = config.getoption(key_of(name))
    return config.getini(key_of(name)) or None if given is None else given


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
