"""`--vlm-stop-early`: watching one benchmark's rows come in, until its verdicts are certain.

The gate judges the finished run afresh, so nothing here can make a metric pass.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from pytest_vlmcomp.examples.sampling import drawn_as
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.folder import load_files
from pytest_vlmcomp.gate.judging import Limits, accuracy_range, metrics_with_limits
from pytest_vlmcomp.gate.obstacles import obstacle_to
from pytest_vlmcomp.gate.pairing import in_common, pair
from pytest_vlmcomp.gate.record import Record, record_of, recorded_subset
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Section
from pytest_vlmcomp.runs.gathering import Collector
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.tasks import Plan
from pytest_vlmcomp.stopping.order import DrawOrder, Look


class EarlyStop:
    def __init__(
        self,
        planned: ModeRun,
        order: DrawOrder,
        baseline: Baseline,
        get_base: Callable[[], Record | None],
    ) -> None:
        """`planned` has one benchmark, all pending. `get_base` gives None until it is scored."""
        self.stopped_at: Look | None = None
        self.status = ""
        """How far the total is from its limit, in words."""
        sections = tuple(replace(section, decided_early=True) for section in planned.sections)
        self._planned = replace(planned, sections=sections)
        self._order, self._baseline, self._get_base = order, baseline, get_base
        self._base: Record | None = None
        self._looks = list(order.looks)
        self._outcomes: list[dict[tuple[str, str], Outcome]] = [{} for _ in order.rows]
        self._complete = 0
        """How many images at the start of the order have all their outcomes."""

    def add(self, outcome: Outcome) -> None:
        if not outcome.is_scored:
            return  # A rerun may still score it. If none does, the benchmark runs to its end.
        example, rows = outcome.example, self._order.rows
        self._outcomes[self._order.places[drawn_as(example)]][example.subset, example.id] = outcome
        while (
            self._complete < len(rows)
            and len(self._outcomes[self._complete]) == rows[self._complete]
        ):
            self._complete += 1
        self._look()

    def _look(self) -> None:
        """Takes every look that is due, in order, so that workers cannot change the result."""
        while not self.stopped_at and self._looks and self._looks[0].images <= self._complete:
            if self._base is None:
                self._base = self._get_base()
            if self._base is None:
                return
            look = self._looks.pop(0)
            if self._is_certain(self._base, look):
                self.stopped_at = look

    def decided_sections(self) -> list[Section]:
        """As they stood at the stop, if there was one. Rows scored past it are left out."""
        self._look()  # The base's last rows may have come in after the candidate's.
        if self.stopped_at is None:
            return []
        sections = []
        for section in self._planned.sections:
            scored = {row.example.id: row for row in self._outcomes_at(self.stopped_at, section)}
            outcomes = tuple(scored[row.id] for row in section.pending if row.id in scored)
            pending = tuple(row for row in section.pending if row.id not in scored)
            sections.append(replace(section, outcomes=outcomes, pending=pending, is_sample=True))
        return sections

    @cached_property
    def _limits(self) -> tuple[dict[str, Limits], bool]:
        """The metrics that have a limit to meet, and whether one fails whatever the scores are."""
        base = self._base or {}
        (metrics,) = metrics_with_limits(self._planned, self._baseline, base)
        chosen = [(measured, limits) for measured, limits in metrics if _has_a_limit(limits)]
        obstacles = (
            obstacle_to(m, self._baseline, base, True, own.needs_base) for m, own in chosen
        )
        return {measured.name: limits for measured, limits in chosen}, any(obstacles)

    def _outcomes_at(self, look: Look, section: Section) -> tuple[Outcome, ...]:
        times = Counter(self._order.draws[: look.draws])
        return tuple(
            replace(outcome, draws=(times[place], self._order.rows[place]))
            for place in range(look.images)
            for (subset, _), outcome in sorted(self._outcomes[place].items())
            if subset == section.subset
        )

    def _is_certain(self, base: Record, look: Look) -> bool:
        gated, has_failed = self._limits
        if not gated:
            self._looks.clear()  # Nothing is gated, so the user wants all the scores.
            return False
        sections = tuple(
            replace(section, outcomes=self._outcomes_at(look, section), pending=())
            for section in self._planned.sections
        )
        scored = replace(self._planned, sections=sections)
        recorded = sum(len(s.outcomes) for s in sections if recorded_subset(base, s))
        unchanged = sum(len(section.outcomes) for section in in_common(base, scored).sections)
        if has_failed or unchanged < recorded:
            return True
        ranges = []
        (metrics,) = metrics_with_limits(scored, self._baseline, base)
        for measured in (measured for measured, _ in metrics if measured.name in gated):
            limits = gated[measured.name]
            if limits.threshold is not None:
                ranges.append((*accuracy_range(measured), limits.threshold))
            if limits.needs_base:
                worst, best = -100.0, 100.0
                if measured.outcomes:
                    worst, best = pair(base, scored, measured)[1].interval
                if limits.max_drop is not None:
                    ranges.append((worst, best, -limits.max_drop))
                if limits.is_total or limits.must_prove:
                    ranges.append((worst, best, -limits.loss))
                if limits.is_total:
                    change = f"change {worst:+.1f} to {best:+.1f}"
                    self.status = f"{measured.benchmark}: {change}, limit -{limits.loss:g}"
        if any(high < line for _, high, line in ranges):
            return True
        return look.may_pass and all(low >= line for low, _, line in ranges)


def early_stop_for(
    plan: Plan, order: DrawOrder, request: Request, collector: Collector
) -> EarlyStop:
    against = request.gating.against
    files = load_files(request.baseline_names[plan.model.name], plan.mode.name, request.gating)

    def get_base() -> Record | None:
        for other in collector.plans:
            is_base = (other.model.name, other.mode) == (against, plan.mode)
            if is_base and other.benchmark == plan.benchmark and collector.has_scored(other):
                return record_of(collector.run_of([other]))
        return None if against else files.record

    return EarlyStop(collector.run_of([plan]), order, files.baseline, get_base)


def _has_a_limit(limits: Limits) -> bool:
    """False for a subset that fails only if a loss is shown, and for what is not gated."""
    is_fixed = limits.threshold is not None or limits.max_drop is not None
    return is_fixed or limits.must_prove or (limits.is_total and limits.is_recorded)
