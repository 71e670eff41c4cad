"""The gate's part before scoring: finding mistakes in baselines, and setting up early stops."""

from collections.abc import Collection, Iterator
from functools import partial

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.gate.baseline import check_names
from pytest_vlmcomp.gate.folder import load_files
from pytest_vlmcomp.gate.record import Record, record_of
from pytest_vlmcomp.gate.updating import check_one_model_per_record
from pytest_vlmcomp.plugin.exchange import Selection
from pytest_vlmcomp.results.bounds import FEWEST_IMAGES
from pytest_vlmcomp.results.run import Gating
from pytest_vlmcomp.runs.gathering import Collector, by_model_and_mode
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.tasks import Plan
from pytest_vlmcomp.stopping.watching import EarlyStop
from pytest_vlmcomp.wording import counted


def check_baselines(request: Request, selection: Selection, left_out: Collection[str]) -> list[str]:
    """Refuse a baseline that has a mistake. Returns notes on benchmarks too small for a proof."""
    gating, names = request.gating, request.baseline_names
    check_one_model_per_record(names.items(), gating)
    notes = []
    for (model, mode), plans in by_model_and_mode(selection.plans).items():
        if gating.is_off or model == gating.against:
            continue
        files = load_files(names[model], mode.name, gating)
        known: dict[str, Collection[str] | None] = dict.fromkeys(
            [*BUILT_IN, *selection.named, *left_out, *files.record]
        )
        known |= {plan.benchmark: plan.metric_names for plan in plans}
        check_names(files.baseline, files.yaml_path, known)
        for plan in plans:
            has_base = gating.update or gating.against or plan.benchmark in files.record
            needs_proof = has_base and files.baseline.max_drop_of(plan.benchmark, True) is None
            if needs_proof and 0 < (images := _images(plan)) < FEWEST_IMAGES:
                notes.append(
                    f"{plan.benchmark} has only {counted(images, 'image')}, and a changed model "
                    f"needs {FEWEST_IMAGES} to be proved no worse. Use more, or set `max_drop` in "
                    f"{files.yaml_path}."
                )
    return list(dict.fromkeys(notes))


def early_stops(
    request: Request, selection: Selection, collector: Collector
) -> Iterator[tuple[str, EarlyStop]]:
    """Each task that may stop early, by its key, with the watcher that its plan's tasks share."""
    gating = request.gating
    for plan in selection.plans:
        if plan.key in selection.orders:
            files = load_files(request.baseline_names[plan.model.name], plan.mode.name, gating)
            get_base = partial(_base_of, plan, files.record, gating, selection, collector)
            order = selection.orders[plan.key]
            stop = EarlyStop(collector.run_of(plan), order, files.baseline, get_base)
            yield from ((task.key, stop) for task in plan.tasks)


def _base_of(
    plan: Plan, record: Record, gating: Gating, selection: Selection, collector: Collector
) -> Record | None:
    if gating.against is None:
        return record
    for other in selection.plans:
        is_base = (other.model.name, other.mode) == (gating.against, plan.mode)
        if is_base and other.benchmark == plan.benchmark and collector.has_scored(other):
            return record_of(collector.run_of(other))
    return None


def _images(plan: Plan) -> int:
    return len({row.images[0].name for task in plan.tasks for row in task.subset.examples})
