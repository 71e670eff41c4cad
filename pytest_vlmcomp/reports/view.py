"""A run's models and modes joined with their verdicts: what every report starts from."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_vlmcomp.files.redaction import redact_command
from pytest_vlmcomp.gate.verdict import Change, Judgement, Verdict
from pytest_vlmcomp.results.measurements import Measurement, measurements_of
from pytest_vlmcomp.results.metrics import Metric, metric_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.results.significance import FALSE_ALARM_RATE
from pytest_vlmcomp.scoring.choosing import is_contrastive

Runs = Mapping[str, tuple[Run, Sequence[Judgement]]]
"""Each run with its verdicts, by the name under which it is shown."""

SEVERITY = {"failed": 0, "skipped": 1, "passed": 2}


@dataclass(frozen=True, eq=False)
class Condition:
    """One model in one mode, in one run."""

    label: str
    run: ModeRun
    judgement: Judgement
    """Has no verdicts if the gate did not judge this condition."""
    run_name: str
    options: Sequence[str]
    """The run's options that another command needs to find the same models and data."""

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [outcome for section in self.run.sections for outcome in section.outcomes]

    @cached_property
    def measurements(self) -> dict[str, Measurement]:
        return {measured.name: measured for measured in measurements_of(self.run)}

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return {name: metric_of(measured) for name, measured in self.measurements.items()}

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """The worst verdict on each name, in the gate's order."""
        worst: dict[str, Verdict] = {}
        for verdict in self.judgement.verdicts:
            if SEVERITY[verdict.status] < SEVERITY[worst.setdefault(verdict.name, verdict).status]:
                worst[verdict.name] = verdict
        return worst

    @property
    def has_record(self) -> bool:
        return any(each.recorded is not None or each.change for each in self.verdicts.values())

    @property
    def is_gated(self) -> bool:
        return self.has_record or any(each.threshold is not None for each in self.verdicts.values())

    def has(self, metric: str) -> bool:
        return metric in self.measurements and bool(self.measurements[metric].rows)

    def rank(self, verdict: Verdict) -> tuple[int, bool, float]:
        """A sort key: by status, then totals before subsets, then the largest fall first."""
        metric, change = self.metrics.get(verdict.name), verdict.change
        is_subset = bool(metric and not metric.is_total)
        return SEVERITY[verdict.status], is_subset, change.new - change.old if change else 0.0

    @cached_property
    def worst_first(self) -> list[Verdict]:
        return sorted(self.judgement.verdicts, key=self.rank)


def run_names(folders: Sequence[Path]) -> dict[str, Path]:
    """Name each run by as little of its path as tells it apart, since reports are shared."""
    places = {folder.resolve(): folder for folder in folders}
    shared = os.path.commonpath([place.parent for place in places])
    return {place.relative_to(shared).as_posix(): folder for place, folder in places.items()}


def conditions_of(runs: Runs) -> list[Condition]:
    """A label starts with the run's name only if several runs have that model and mode."""
    uses = Counter((part.model, part.mode.name) for run, _ in runs.values() for part in run.runs)
    conditions = []
    for name, (run, judgements) in runs.items():
        judged = {(judgement.model, judgement.mode): judgement for judgement in judgements}
        for part in run.runs:
            key = part.model, part.mode.name
            label = (f"{name}: " if uses[key] > 1 else "") + " ".join(key)
            judgement = judged.get(key, Judgement(*key, baseline="", verdicts=()))
            conditions.append(Condition(label, part, judgement, name, run.options))
    return conditions


def row_key(outcome: Outcome) -> tuple[str, ...]:
    """Equal for two outcomes only if they are of the same row with the same content."""
    example = outcome.example
    return example.benchmark, example.subset, example.id, outcome.content


def finding_of(change: Change, comparisons: int) -> str:
    """`better` or `worse` by a two-sided test, corrected for the comparisons. Otherwise empty."""
    level = FALSE_ALARM_RATE / 2 / comparisons
    return "worse" if change.p_value <= level else "better" if change.p_gain <= level else ""


def gate_id(judgement: Judgement, verdict: Verdict) -> str:
    return f"gate::{judgement.model}::{judgement.mode}::{verdict.name}"


def headline(run: Run, judgements: Sequence[Judgement]) -> tuple[str, str]:
    """The result and its details. `passed` needs every model and mode judged, and no skip."""
    verdicts = [verdict for each in judgements for verdict in each.verdicts]
    counts = Counter[str](verdict.status for verdict in verdicts)
    listed = ", ".join(f"{counts[status]:,} {status}" for status in SEVERITY if counts[status])
    detail = f"Verdicts: {listed or 'none'}."
    if run.stopped:
        detail += f" The run stopped early: {run.stopped.rstrip('.')}."
    if run.failed_items:
        detail += f" Failed test items: {run.failed_items:,}."
    if run.shard:
        detail += f" This is shard {run.shard[0]} of {run.shard[1]}, and only the whole is gated."
    if not all(row.is_scored for part in run.runs for s in part.sections for row in s.outcomes):
        return "failed", f"{detail} Some examples could not be scored."
    if counts["failed"] or run.failed_items or run.stopped:
        return "failed", detail
    if any(verdict.reason == "recorded" for verdict in verdicts):
        return "recorded", "Later runs are judged by this one. Commit the baseline."
    if not counts["passed"]:
        return "not gated", detail
    judged = {(each.model, each.mode) for each in judgements if each.verdicts}
    due = {(part.model, part.mode.name) for part in run.runs if part.model != run.gating.against}
    return "partly gated" if counts["skipped"] or due - judged else "passed", detail


def explain_commands(conditions: Sequence[Condition]) -> list[str]:
    """The command that looks for the cause of each condition's worst loss."""
    commands = []
    for condition in conditions:
        run, base = condition.run, condition.judgement.base_spec
        failures = [each for each in condition.worst_first if each.status == "failed"]
        losses = [each for each in failures if each.change and each.reason != "below threshold"]
        if not (losses and run.spec):
            continue
        benchmark = losses[0].name.partition("/")[0]
        sections = [section for section in run.sections if section.benchmark == benchmark]
        reference = run.references.get(benchmark, benchmark)
        if reference == benchmark and len(sections) == 1 < len(run.subset_names[benchmark]):
            reference += f"/{sections[0].subset}"
        original = base if base and base != run.spec else "ORIGINAL"
        words = ["vlmcomp", "explain", original, run.spec, "--vlm-benchmark", reference]
        if run.mode.shots:
            words += ["--shots", str(run.mode.shots)]
        scorer, *others = {section.method.scorer for section in sections}
        if not others and not is_contrastive(scorer):
            words += ["--vlm-scorer", scorer]
        if dtype := run.model_facts.get("dtype"):
            words += ["--vlm-dtype", dtype]
        commands.append(redact_command([*words, *condition.options]))
    return list(dict.fromkeys(commands))
