"""Why a metric cannot be judged: rows are missing, or the base was made another way."""

from collections.abc import Iterator

from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.record import Record, RecordedSubset, data_digest, recorded_subset
from pytest_vlmcomp.gate.verdict import UNSCORED, Verdict, failure
from pytest_vlmcomp.results.measurements import Measurement
from pytest_vlmcomp.results.names import TOTAL, id_order
from pytest_vlmcomp.results.run import Section
from pytest_vlmcomp.wording import counted, some

_LINES_SHOWN = 4
_RECORD_AGAIN = "If you meant to change the rows, record the original model again."


def obstacle_to(
    measured: Measurement, baseline: Baseline, base: Record, is_gated: bool, needs_base: bool
) -> Verdict | None:
    """A failure if the metric is `incomplete` or `not comparable`."""
    name, sections = measured.name, measured.sections
    if unscored := [row for section in sections for row in section.outcomes if not row.is_scored]:
        # One line for each kind of error.
        errors: dict[str | None, str] = {}
        for row in unscored:
            errors.setdefault(row.error, f"{row.example.subset}/{row.example.id}: {row.error}")
        lines = [f"{counted(len(unscored), 'example')} could not be scored."]
        lines += list(errors.values())[:_LINES_SHOWN]
        return failure(name, "incomplete", "\n".join(lines), UNSCORED)
    if not is_gated:
        return None
    recorded = [(s, own) for s in sections if needs_base and (own := recorded_subset(base, s))]
    differences = [*_from_baseline(measured, baseline)]
    differences += (line for both in recorded for line in _from_record(*both))
    if recorded and measured.name == f"{measured.benchmark}/{TOTAL}":
        then, now = sorted(base[measured.benchmark].subsets), sorted(s.subset for s in sections)
        if then != now:
            differences.append(f"The record has the subsets {some(then)}; this run {some(now)}.")
    if differences:
        shown = list(dict.fromkeys(differences))[:_LINES_SHOWN]
        how = f"Score both the same way, as --vlm-against does. {_RECORD_AGAIN}"
        text = "\n".join(["the baseline was made another way.", *shown, how])
        return failure(name, "not comparable", text, "other method or data")
    if needs_base and len(recorded) < len(sections):
        text = "a limit on its loss needs a record, and there is none of these rows."
        how = "Record the original model with --vlm-update-baseline, or use --vlm-against."
        return failure(name, "incomplete", f"{text}\n{how}")
    for section, own in recorded:
        if gone := set(own.ids) - {example.id for example in section.examples}:
            text = f"this run lacks {len(gone):,} of the record's {len(own.ids):,} rows of "
            text += f"{section.subset} ({some(sorted(gone, key=id_order), 3)})."
            text += f"{_other_sample(section, own)}\n{_RECORD_AGAIN}"
            return failure(name, "incomplete", text, "fewer rows")
    if measured.decided_early:
        return None
    if measured.pending:
        done = len(measured.outcomes)
        text = f"only {done:,} of {done + measured.pending:,} rows were scored."
        how = "Run them all, or add --vlm-no-gate."
        return failure(name, "incomplete", f"{text}\n{how}", "rows not tried")
    if not measured.outcomes and name in baseline.named_metrics:
        return failure(name, "incomplete", "no row in use counts towards it. Use more of the data.")
    return None


def _from_baseline(measured: Measurement, baseline: Baseline) -> Iterator[str]:
    """How the run differs from the protocol, scorer and row count in the baseline file."""
    methods = [section.method for section in measured.sections]
    for what, wanted, used in (
        ("protocol", baseline.protocol, {str(method.protocol) for method in methods}),
        # A total may mix the scorer for one image with that for several.
        ("scorer", baseline.scorer_of(measured.name), {method.scorer for method in methods}),
    ):
        if measured.name in baseline.thresholds and wanted is not None and wanted not in used:
            yield f"The threshold holds for the {what} {wanted}, not {' and '.join(sorted(used))}."
    in_use = sum(len(section.outcomes) + len(section.pending) for section in measured.sections)
    if (rows := baseline.rows.get(measured.name, in_use)) != in_use:
        yield f"The baseline holds for {counted(rows, 'row')}, not {in_use:,}."


def _from_record(section: Section, recorded: RecordedSubset) -> Iterator[str]:
    then, now = recorded.method, section.method
    if then.protocol != now.protocol:
        yield f"The protocol is {then.protocol} in the record and {now.protocol} in this run."
    elif then.scorer != now.scorer:
        yield f"The scorer is {then.scorer} in the record and {now.scorer} in this run."
    elif (then.prompts, then.guessing) != (now.prompts, now.guessing):
        yield "The prompts, or the scorer's version, are different."
    elif recorded.rules != section.rules:
        yield "The rules that turn scores into metrics are different."
    # A record that counted replies in prose as wrong is too low, so a worse model could pass it.
    replies = (reply for row in section.outcomes for reply in row.details.get("replies", ()))
    may_be_too_low = recorded.misreads_prose and now.protocol != "paper"
    if may_be_too_low and any(len(reply.split()) > 1 for reply in replies):
        yield "The record is from a release that read fewer replies. Record the original again."
    if then.demonstrations != now.demonstrations:
        text = "The demonstrations are different: their images, captions, order or letters."
        yield text + _other_sample(section, recorded)
    yield from _other_data(section, recorded)


def _other_data(section: Section, recorded: RecordedSubset) -> Iterator[str]:
    examples, known = section.examples, recorded.places
    added = [example.id for example in examples if example.id not in known]
    scored = (row for row in section.outcomes if row.example.id in known)
    changed = [row.example.id for row in scored if not recorded.has_content_of(row)]
    recounted = [e.id for e in examples if e.id in known and e.counted != recorded.counts(e.id)]
    findings = [
        f"{counted(len(ids), 'row')} {state} ({some(sorted(ids, key=id_order), 3)})"
        for ids, state in (
            (added, "not in the record"),
            (changed, "with other captions or images"),
            (recounted, "counted in only one of the two"),
        )
        if ids
    ]
    start = f"The data of {section.benchmark}/{section.subset} differs"
    if findings:
        yield f"{start}: {'; '.join(findings)}.{_other_sample(section, recorded)}"
    elif len(section.outcomes) == len(known) and data_digest(section) != recorded.digest:
        yield f"{start} in a caption or an image."


def _other_sample(section: Section, recorded: RecordedSubset) -> str:
    """Names a changed limit or seed, which would explain other rows or demonstrations."""
    settings = ("limit", recorded.limit, section.limit), ("seed", recorded.seed, section.seed)
    return "".join(
        f" The {what} is {then} in the record and {now} in this run.".replace("None", "none")
        for what, then, now in settings
        if then != now
    )
