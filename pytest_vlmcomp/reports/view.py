"""A run joined with its verdicts: what every report starts from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_vlmcomp.files.redaction import redact_command
from pytest_vlmcomp.gate.verdict import Judgement, Status, Verdict
from pytest_vlmcomp.results.metrics import Metric, metrics_of
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.scoring.choosing import is_contrastive

WORST_FIRST: tuple[Status, ...] = ("failed", "skipped", "passed")


@dataclass(frozen=True, slots=True)
class ModeView:
    run: ModeRun
    metrics: Mapping[str, Metric]
    judgement: Judgement | None

    @property
    def label(self) -> str:
        return f"{self.run.model} {self.run.mode.name}"

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """The worst verdict on each name, in the gate's order."""
        worst: dict[str, Verdict] = {}
        for verdict in self.judgement.verdicts if self.judgement else ():
            worst[verdict.name] = min(worst.get(verdict.name, verdict), verdict, key=severity)
        return worst


@dataclass(frozen=True, slots=True)
class Headline:
    status: Literal["failed", "passed", "partly gated", "not gated", "recorded"]
    detail: str


@dataclass(frozen=True, slots=True)
class Finding:
    """A verdict, with what a reader needs beside it."""

    name: str
    """The verdict's, after its model and mode where a run has several."""
    test_id: str
    verdict: Verdict


def view_modes(run: Run, judgements: Sequence[Judgement]) -> tuple[ModeView, ...]:
    judged = {(judgement.model, judgement.mode): judgement for judgement in judgements}
    return tuple(
        ModeView(
            mode_run,
            {metric.name: metric for metric in metrics_of(mode_run)},
            judged.get((mode_run.model, mode_run.mode.name)),
        )
        for mode_run in run.runs
    )


def severity(verdict: Verdict) -> int:
    return WORST_FIRST.index(verdict.status)


def gate_id(judgement: Judgement, verdict: Verdict) -> str:
    return f"gate::{judgement.model}::{judgement.mode}::{verdict.name}"


def findings(views: Sequence[ModeView]) -> list[Finding]:
    """Every verdict, worst first: by status, then totals, then the largest fall."""
    ranked = []
    for view in views:
        if view.judgement is None:
            continue
        for verdict in view.judgement.verdicts:
            name = f"{view.label}, {verdict.name}" if len(views) > 1 else verdict.name
            metric, change = view.metrics.get(verdict.name), verdict.change
            is_part = bool(metric and not metric.is_total)
            rank = severity(verdict), is_part, change.new - change.old if change else 0.0
            ranked.append((rank, Finding(name, gate_id(view.judgement, verdict), verdict)))
    return [finding for _, finding in sorted(ranked, key=lambda pair: pair[0])]


def headline(run: Run, judgements: Sequence[Judgement]) -> Headline:
    """Says `passed` only when the gate judged every model and mode and skipped nothing."""
    counts = Counter(verdict.status for each in judgements for verdict in each.verdicts)
    listed = ", ".join(f"{counts[status]:,} {status}" for status in WORST_FIRST if counts[status])
    detail = " ".join([f"Verdicts: {listed or 'none'}.", *_run_notes(run)])
    has_unscored = any(
        not outcome.is_scored
        for mode_run in run.runs
        for section in mode_run.sections
        for outcome in section.outcomes
    )
    if counts["failed"] or run.failed_items or run.stopped or has_unscored:
        unscored = " Some examples could not be scored." if has_unscored else ""
        return Headline("failed", detail + unscored)
    if any(verdict.reason == "recorded" for each in judgements for verdict in each.verdicts):
        return Headline("recorded", "Later runs are judged by this one. Commit the baseline.")
    if counts["skipped"] == counts.total():
        return Headline("not gated", detail)
    judged = {(each.model, each.mode) for each in judgements if each.verdicts}
    candidates = [each for each in run.runs if each.model != run.gating.against]
    if counts["skipped"] or any((each.model, each.mode.name) not in judged for each in candidates):
        return Headline("partly gated", detail)
    return Headline("passed", detail)


def explain_commands(run: Run, views: Sequence[ModeView]) -> list[str]:
    """The command that looks for the cause of each model's worst loss."""
    commands = []
    for view in views:
        lost = [f.verdict for f in findings([view]) if f.verdict.status == "failed"]
        losses = [v for v in lost if v.change and v.reason != "below threshold"]
        if not (losses and view.judgement and view.run.spec):
            continue
        benchmark = losses[0].name.partition("/")[0]
        base = view.judgement.base_spec
        words = ["vlmcomp", "explain", base if base not in (None, view.run.spec) else "ORIGINAL"]
        sections = [section for section in view.run.sections if section.benchmark == benchmark]
        reference = view.run.references.get(benchmark, benchmark)
        if reference == benchmark and len(sections) == 1 < len(view.run.subset_names[benchmark]):
            reference += f"/{sections[0].subset}"
        words += [view.run.spec, "--vlm-benchmark", reference]
        if view.run.mode.shots:
            words += ["--shots", str(view.run.mode.shots)]
        scorer, *others = {section.method.scorer for section in sections}
        if not others and not is_contrastive(scorer):
            words += ["--vlm-scorer", scorer]
        if dtype := view.run.model_facts.get("dtype"):
            words += ["--vlm-dtype", dtype]
        commands.append(redact_command([*map(str, words), *run.options]))
    return list(dict.fromkeys(commands))


def _run_notes(run: Run) -> list[str]:
    notes = []
    if run.stopped:
        notes.append(f"The run stopped early: {run.stopped.rstrip('.')}.")
    if run.failed_items:
        notes.append(f"Failed test items: {run.failed_items:,}.")
    if run.shard:
        notes.append(
            f"This is shard {run.shard[0]} of {run.shard[1]}, and only the whole is gated."
        )
    return notes
