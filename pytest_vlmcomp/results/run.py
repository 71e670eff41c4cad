"""A run's results: models and modes, their subsets, and each example's outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Example, ProtocolName, Rules
from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.scoring.scorer import Guessing


@dataclass(frozen=True, slots=True)
class Mode:
    """How a model is asked. None stands for the usual way."""

    shots: int = 0
    demos: str | None = None
    nearest: str | None = None
    """The model by which each row gets its nearest demonstrations."""
    ablation: str | None = None
    prompt: str | None = None
    scorer: str | None = None
    """Set only where one run tries several."""
    draw: int | None = None
    """Which of several draws, counted from 1."""

    @property
    def name(self) -> str:
        """No set or file is named with a `+`, so two modes never share a name."""
        parts = (
            f"{self.shots}-shot-{self.demos}" if self.shots else "0-shot",
            self.nearest and f"nearest-{self.nearest}",
            self.ablation,
            self.prompt is not None and f"prompt-{self.prompt}",
            self.scorer,
            self.draw and f"draw{self.draw}",
        )
        return "+".join(part for part in parts if isinstance(part, str))


def parts_of_mode(name: str) -> dict[str, str]:
    """A mode's name split into `shots`, `demos`, and `variant` for all the rest."""
    start, _, variant = name.partition("+")
    shots, _, demos = start.partition("-shot")
    return {"shots": shots, "demos": demos.removeprefix("-"), "variant": variant}


@dataclass(frozen=True, slots=True)
class Method:
    """How scores were made, apart from the model. Only equal methods can be compared."""

    scorer: str
    protocol: ProtocolName
    prompts: str
    """Digest of the templates and the scorer's version."""
    demonstrations: str | None
    """Digest of the drawn demonstrations: image bytes, captions, order and letters."""
    guessing: Guessing


@dataclass(frozen=True, slots=True)
class Section:
    """One subset, for one model and mode. Its rows are `outcomes` and `pending` together."""

    benchmark: str
    subset: str
    rules: Rules
    measures: tuple[Measure, ...]
    """Those of the subset's that the scorer can serve."""
    method: Method
    outcomes: tuple[Outcome, ...]
    """Rows that were tried, scored or not, in the data's order."""
    pending: tuple[Example, ...] = ()
    """Rows that were not tried: deselected, in another shard, or after a stop."""
    limit: int | None = None
    seed: int = 0
    is_sample: bool = False
    """Not the whole official set, because of the data or of the limit."""
    source: str = ""
    decided_early: bool = False
    """The verdict was certain before the pending rows were needed."""

    @property
    def examples(self) -> list[Example]:
        """Every row in use: tried or not, counted or not."""
        return [*(outcome.example for outcome in self.outcomes), *self.pending]

    @property
    def main(self) -> Measure:
        """The measure that says whether a row is right."""
        return next((measure for measure in self.measures if measure.is_main), self.measures[0])


@dataclass(frozen=True, slots=True)
class ModeRun:
    """One model in one mode."""

    model: str
    mode: Mode
    sections: tuple[Section, ...]
    subset_names: Mapping[str, tuple[str, ...]]
    """Every subset of each benchmark that was asked for, whether it ran or not."""
    baseline_name: str
    """The default name of its baseline."""
    unavailable: Mapping[str, str] = field(default_factory=dict)
    """`benchmark/subset` to the message that says how to get its data."""
    model_facts: Mapping[str, str] = field(default_factory=dict)
    """Weights, dtype, device and library versions."""
    preset: str | None = None
    """Set when the weights are a preset's own, so that published figures apply."""
    scoring_seconds: float = 0.0
    usage: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    spec: str = ""
    """What `--model` was given, without secrets. Empty for a model in memory."""
    references: Mapping[str, str] = field(default_factory=dict)
    """What `--vlm-benchmark` takes for each benchmark, from the project's folder."""
    without_eval_file: tuple[str, ...] = ()
    """The benchmarks that ran although no eval file names them."""
    misreads_prose: bool = False
    """Replies in prose may have been counted as wrong. Only a stored run can have this."""

    @property
    def rows_without_scores(self) -> int:
        """Those that were not tried, and those that could not be scored."""
        failed = sum(not row.is_scored for section in self.sections for row in section.outcomes)
        return failed + sum(len(section.pending) for section in self.sections)


@dataclass(frozen=True, slots=True)
class Gating:
    """The gate's options. Shards hand them on to `vlmcomp merge`."""

    baseline_dir: str = "baselines"
    """In a saved run, it is relative to the working directory if it lies inside."""
    baseline: str | None = None
    """A name to use in place of each model's own."""
    strict: bool = False
    no_worse_than: float | None = None
    """Points, for every benchmark's total. It wins over the baseline file."""
    against: str | None = None
    """The model of this run that the others are judged by, in place of a record."""
    is_off: bool = False
    update: bool = False
    accept: bool = False
    """Record other weights even if they do not pass against the old record."""
    defaulted: tuple[str, ...] = ()
    """Which of `shots`, `demos` and `variant` no option chose. A recorded mode that differs from
    the run's only in these was not left out on purpose."""
    found_baseline: bool = False
    """The run found a baseline, so a merge that finds none is in the wrong folder."""

    def __post_init__(self) -> None:
        if self.accept and not self.update:
            raise UsageError("--vlm-accept goes with --vlm-update-baseline.")
        if self.update and (self.is_off or self.against):
            other = "--vlm-no-gate" if self.is_off else "--vlm-against"
            raise UsageError(f"--vlm-update-baseline does not go with {other}. Leave one out.")


@dataclass(frozen=True, slots=True)
class Run:
    runs: tuple[ModeRun, ...]
    shard: tuple[int, int] | None = None
    """Part I of N, counted from 1."""
    stopped: str | None = None
    """Why the run ended early."""
    failed_items: int = 0
    """Tests that failed, for whatever reason. Such a run is never recorded."""
    left_out: tuple[str, ...] = ()
    """Benchmarks, or `benchmark/subset`, that the given paths or options left out on purpose."""
    selection: tuple[str, ...] = ()
    """The values of `--vlm-benchmark`. Empty for all."""
    gating: Gating = Gating()
    started: str | None = None
    """In ISO 8601, with the time zone."""
    commit: str | None = None
    """Of the project, where it is in git."""
    options: tuple[str, ...] = ()
    """The options that another command needs to find the same models and data."""
