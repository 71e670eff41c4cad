"""Before any model loads: what is about to run, and mistakes in its baselines."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from pytest_vlmcomp.benchmarks.catalogue import runs_by_default
from pytest_vlmcomp.gate.baseline import check_names
from pytest_vlmcomp.gate.folder import load_files
from pytest_vlmcomp.gate.updating import check_one_model_per_record
from pytest_vlmcomp.models.devices import choose_runtime
from pytest_vlmcomp.models.loading import files_used, pending_download
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.plugin.exchange import Selection
from pytest_vlmcomp.plugin.progress import DOING_LESS
from pytest_vlmcomp.results.bounds import FEWEST_IMAGES
from pytest_vlmcomp.runs.gathering import by_model_and_mode
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.runs.settings import Settings
from pytest_vlmcomp.runs.tasks import image_of, rows_of
from pytest_vlmcomp.wording import counted, some

_MANY_ROWS_ON_A_CPU = {"generative": 500, "contrastive": 20_000}


def check_baselines(request: Request, selection: Selection) -> list[str]:
    """Refuse a baseline that has a mistake. Returns notes on benchmarks too small for a proof."""
    gating, names = request.gating, request.baseline_names
    check_one_model_per_record(names.items(), gating)
    notes = []
    for (model, mode), plans in by_model_and_mode(selection.plans).items():
        if gating.is_off or model == gating.against:
            continue
        files = load_files(names[model], mode.name, gating)
        known: dict[str, Collection[str] | None] = dict.fromkeys(
            [*selection.named, *selection.left_out, *files.record]
        )
        known |= {plan.benchmark: plan.metric_names for plan in plans}
        check_names(files.baseline, files.yaml_path, known)
        for plan in plans:
            has_base = gating.update or gating.against or plan.benchmark in files.record
            needs_proof = has_base and files.baseline.max_drop_of(plan.benchmark, True) is None
            images = len(set(map(image_of, rows_of(plan.tasks)))) if needs_proof else 0
            if 0 < images < FEWEST_IMAGES:
                notes.append(
                    f"{plan.benchmark} has only {counted(images, 'image')}, and a changed model "
                    f"needs {FEWEST_IMAGES} to be proved no worse. Use more, or set `max_drop` in "
                    f"{files.yaml_path}."
                )
    return list(dict.fromkeys(notes))


def preview(request: Request, selection: Selection, is_local: bool) -> Iterator[str]:
    """What will run. `is_local` is False if other machines, with their own devices, score it."""
    settings = request.settings
    selected = Counter(row.task for row in set(selection.rows) if row)
    for (model, mode), plans in by_model_and_mode(selection.plans).items():
        parts = []
        for plan in (plan for plan in plans if plan.tasks):
            rows = sum(len(task.subset.examples) for task in plan.tasks)
            chosen = sum(selected[task] for task in plan.tasks)
            count = ("" if chosen == rows else f"{chosen:,} of ") + counted(rows, "row")
            if plan.benchmark in request.recipes.get(model, {}) and not settings.selection:
                count += ", as recorded"
            if any(task.subset.is_sample for task in plan.tasks):
                count += ", a sample"
            scorers = " and ".join(dict.fromkeys(task.scorer.name for task in plan.tasks))
            parts.append(f"{plan.benchmark} ({count}; {scorers})")
        if mode.draw in (None, 1):
            name = replace(mode, draw=None).name
            draws = f" in {settings.draws} draws" if mode.draw else ""
            yield f"{model}, {name}{draws}: {', '.join(parts) or 'no rows'}"
    if settings.shard:
        yield f"Shard {settings.shard[0]} of {settings.shard[1]}."
    for spec in request.specs:
        rows = sum(count for task, count in selected.items() if task.model == spec)
        if is_local:
            yield from _model_lines(spec, settings, rows)
        else:
            yield f"{spec.name}: {files_used(spec)}"
    skipped = dict.fromkeys(
        f"{plan.benchmark}/{subset}" if plan.tasks else plan.benchmark
        for plan in selection.plans
        for subset, _ in plan.unavailable
    )
    if skipped:
        yield f"Skipped for lack of data: {', '.join(skipped)}. See `vlmcomp download`."
    idle = selection.named - {plan.benchmark for plan in selection.plans}
    optional = sorted(name for name in idle if request.recipes or not runs_by_default(name))
    if optional and not settings.selection:
        why = "Not in the record, so run only with" if request.recipes else "Run only with"
        yield f"{why} --vlm-benchmark NAME or all: {some(optional, 8)}."
    yield from request.notes


def _model_lines(spec: ModelSpec, settings: Settings, rows: int) -> Iterator[str]:
    runtime = choose_runtime(spec, settings.device, settings.dtype_of(spec))
    device = runtime.device.partition(":")[0]
    where = f", on {device} in {runtime.dtype}" if device else ""
    yield f"{spec.name}: {files_used(spec)}{where}"
    if download := pending_download(spec):
        yield f"To download for {spec.name}: {download}. `vlmcomp list` shows the other presets."
    has_many_rows = rows >= _MANY_ROWS_ON_A_CPU[spec.kind or "generative"]
    if device == "cpu" and has_many_rows and not settings.stop_early:
        yield f"On a CPU, {rows:,} rows can take hours, unless they are cached. {DOING_LESS}"
