"""Which scorer a subset gets, and which of its measures that scorer can serve."""

from functools import cache
from typing import Any

from pytest_vlmcomp.discovery import declared_in
from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.examples.measure import Measure, contests
from pytest_vlmcomp.models.protocols import ContrastiveModel
from pytest_vlmcomp.scoring.scorer import Scorer, Setup


@cache
def scorers() -> dict[str, Any]:
    by_module = declared_in(__package__, "SCORERS")
    return {scorer.name: scorer for listed in by_module.values() for scorer in listed}


def is_contrastive(name: str) -> bool:
    if name not in scorers():
        raise unknown_name("scorer", name, scorers())
    return scorers()[name].needs is ContrastiveModel


def scorer_for(
    name: str | None, contrastive: bool, setup: Setup, preset_scorer: str | None = None
) -> Scorer:
    """The named scorer, or else the preset's, or else the default for the kind of model.

    A name that does not suit the kind of model is ignored. So is the preset's scorer under the
    paper's protocol, which prescribes its own.
    """
    if name is None and not setup.templates.paper:
        name = preset_scorer
    if name is None or is_contrastive(name) != contrastive:
        if contrastive:
            name = "cosine"
        elif setup.templates.paper:
            name = "mean-yes-logit" if setup.several_images else "generate"
        else:
            name = "yes" if setup.several_images else "choice"
    scorer: Scorer = scorers()[name](setup)
    return scorer


def measurable(scorer: Scorer, subset: Subset) -> tuple[Measure, ...]:
    """The subset's measures, without those that compare images if the scorer cannot."""
    first, measures = subset.examples[0], []
    one_image_at_a_time = scorer.guessing in ("pairwise", "both-orders")
    for measure in subset.measures:
        compares_images = contests(first.shape, measure.across) != contests(first.shape, "captions")
        takes_all_rows = measure.bundle is None and measure.tag is None
        has_rows = takes_all_rows or any(e.case_in(measure) is not None for e in subset.examples)
        if has_rows and not (compares_images and one_image_at_a_time):
            measures.append(measure)
    if not measures:
        raise UsageError(
            f"{scorer.name} cannot compare two images, as {first.benchmark}/{subset.name} needs. "
            "Use --vlm-scorer yes."
        )
    return tuple(measures)
