"""The three steps: differences in settings, faults in the weights, and faults in the input."""

import sys
from functools import cache, partial

from torch import nn

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.explaining.differences import differences, own_suspects
from pytest_vlmcomp.explaining.explanation import Cause, Explanation
from pytest_vlmcomp.explaining.inputs import FEWEST_SCORES, input_faults
from pytest_vlmcomp.explaining.layers import changed_layers
from pytest_vlmcomp.explaining.suspects import BGR, Suspect, usual_suspects
from pytest_vlmcomp.explaining.trials import CannotScore, Model, Scores, Trials, squared
from pytest_vlmcomp.explaining.weights import Finding, Layers, weight_faults

NEGLIGIBLE = {"contrastive": 0.04, "generative": 0.15}
"""Rounding to 8 bits can cause this much change. A language model's layers amplify it."""


def diagnose(base: Model, candidate: Model, after: Scores, trials: Trials) -> Explanation:
    """`after` is the candidate's scores."""
    before, least = trials.replay(base), NEGLIGIBLE[trials.kind]
    if not (scale := squared(before)):
        raise VlmcompError(f"{base.name} gives every caption the same score on {trials.sample}.")
    change = (squared(after - before) / scale) ** 0.5
    negligible = least**2 * scale  # As a squared distance between scores.
    is_same_class = base.network is not None and type(base.network) is type(candidate.network)
    alike = is_same_class and base.facts["dtype"] == candidate.facts["dtype"]
    layers = list(changed_layers(base.network, candidate.network)) if alike else []
    differing = tuple(differences(base, candidate, layers))
    moved = f"On {trials.sample}, the scores moved by {change:.1%} of their spread"
    if change <= least:
        return Explanation((), change, f"{moved}, which is too little to matter.", differing)

    @cache
    def restored(some: Layers) -> Scores:
        """The candidate's scores with the base's copies of some layers."""
        trial = Suspect("weights", "", swaps=[layer.put_back for layer in some], cacheable=False)
        try:
            return trials.replay(candidate, [trial]) if some else after
        except CannotScore:  # These layers do not fit the candidate's others.
            return after

    own = list(own_suspects(base, candidate)) if alike else []
    if layers:
        progress("Putting the base's layers back into the candidate")
    # With all the base's layers back, what is left of the change comes from the input.
    repaired = restored(Layers(layers))
    findings = [*weight_faults(lambda some: squared(restored(some) - repaired), layers, negligible)]
    total = max(squared(after - before), squared(after - repaired) + squared(repaired - before))
    replay, faults = partial(trials.replay, base), []
    if squared(repaired - before) > negligible:
        progress("Replaying faults in the input on the base")
        families = [*own, *usual_suspects(base.network, base.processor)]
        faults = input_faults(replay, families, repaired, negligible)
    elif len(findings) == 1 and _reads_pixels(findings[0]):
        # Converters fold the channel order into the first convolution.
        faults = input_faults(replay, [[BGR]], after, negligible)
        findings = [] if faults else findings

    # Several whole towers are not blamed, and what may be rounding needs twice the change.
    spread = [finding for finding in findings if finding.is_spread]
    blamed = [
        finding
        for finding in findings
        if len(spread) == 1 or not finding.is_spread
        if finding.gain > 4 * negligible or not _may_be_rounding(finding)
    ]
    found = [(suspect.name, gain, suspect.fix) for suspect, gain in faults]
    found += [(finding.name, finding.gain, _fix(finding)) for finding in blamed]
    causes = [Cause(name, min(1.0, gain / total), fix) for name, gain, fix in found if gain > 0]
    causes.sort(key=lambda cause: -cause.share)
    if causes:
        verdict = "To undo that:"
    elif findings:
        shares = ", ".join(f"`{each.name}` {each.gain / total:.0%}" for each in findings)
        how = "spread over many layers" if spread else "no more than rounding can cause"
        verdict = f"The change is {how}, so nothing is blamed. It lies in {shares}."
    elif len(before) < FEWEST_SCORES:
        verdict = "These are too few scores to test for faults in the input: use more --photos."
    else:
        verdict = "None of the faults that were tried explains it."
        if not alike:
            verdict += " Layers were not compared: that needs one architecture and dtype."
    return Explanation(tuple(causes), change, f"{moved}. {verdict}", differing)


def _may_be_rounding(finding: Finding) -> bool:
    """Rounding to 8 bits moves weights by about 1%, and harms a whole tower a little."""
    return finding.is_spread or 0 < max(layer.distance for layer in finding.layers) < 0.03


def _reads_pixels(finding: Finding) -> bool:
    return all(isinstance(layer.put_back[2], nn.Conv2d) for layer in finding.layers)


def _fix(finding: Finding) -> str:
    where = " (the change is spread over its layers)" if finding.is_spread else ""
    if max(finding.layers, key=lambda layer: layer.distance).is_quantised:
        return f"Keep `{finding.name}` unquantised, or give it more bits{where}"
    return f"Restore `{finding.name}` from the base{where}"


def progress(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)
