"""What is about to run, printed before it starts."""

from collections import Counter
from collections.abc import Iterator

from pytest_vlmcomp.models.loading import pending_download
from pytest_vlmcomp.plugin.invocation import Invocation
from pytest_vlmcomp.plugin.selection import Selection
from pytest_vlmcomp.runs.gathering import by_model_and_mode
from pytest_vlmcomp.wording import counted


def preview(invocation: Invocation, selection: Selection) -> Iterator[str]:
    selected = Counter(key for key, _ in set(filter(None, selection.rows)))
    for (model, mode), offers in by_model_and_mode(selection.offers).items():
        parts = []
        for offer in offers:
            rows = sum(len(task.subset.examples) for task in offer.tasks)
            chosen = sum(selected[task.key] for task in offer.tasks)
            count = ("" if chosen == rows else f"{chosen:,} of ") + counted(rows, "row")
            sample = ", a sample" if any(task.subset.is_sample for task in offer.tasks) else ""
            scorers = " and ".join(dict.fromkeys(task.scorer.name for task in offer.tasks))
            if rows:
                parts.append(f"{offer.benchmark} ({count}{sample}; {scorers})")
        yield f"{model}, {mode.name}: {', '.join(parts) or 'no rows'}"
    if shard := invocation.settings.shard:
        yield f"Shard {shard[0]} of {shard[1]}."
    for spec in invocation.specs:
        if download := pending_download(spec):
            yield f"To download for {spec.name}: {download}"
    skipped: dict[str, dict[str, None]] = {}
    for offer in selection.offers:
        for subset, message in offer.unavailable:
            name = f"{offer.benchmark}/{subset}" if offer.tasks else offer.benchmark
            skipped.setdefault(message, {})[name] = None
    for message, names in skipped.items():
        yield f"Skipped {', '.join(names)}: {message}"
    yield from invocation.notes
