"""Runs and verdicts for the reports' tests."""

from dataclasses import replace

from pytest_vlmcomp.gate.verdict import Change, Judgement, Verdict, write_judgements
from pytest_vlmcomp.reports.published import PAPER_COLUMNS
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.results.store import write_run
from tests.support.runs import COSINE, make_example, make_mode_run, make_section, with_outcomes

PAPER = replace(COSINE, protocol="paper")
HOSTILE = (
    "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1><!-- "
    "| `tick` ``` **bold** [link](x) @team {{ 7*7 }} \x1b[2J\x9b\r\u202e\n# heading"
)


def verdict(name, status="passed", reason="", *, broken=(), fixed=(), **fields):
    """`broken` and `fixed` are pairs of subset and id."""
    if broken or fixed:
        fields["change"] = Change(80.0, 70.0, (-15.0, -5.0), 0.01, (*broken,), (*fixed,))
    return Verdict(name, status, reason, fields.pop("message", f"{name} {status}"), **fields)


def judged(*verdicts, model="tiny", mode="0-shot", **fields):
    return (Judgement(model, mode, model, verdicts, **fields),)


def paper_sections(pattern="1110", method=PAPER, **fields):
    """One section for each of the paper's 14 cells, Winoground's three in one."""
    names = [name for name in PAPER_COLUMNS.values() if not name.startswith("winoground")]
    return (
        make_section("11t0", "winoground/all", paired=True, method=method, **fields),
        *(make_section(pattern, name, method=method, **fields) for name in names),
    )


def hostile_run(text=HOSTILE):
    """The text stands in every place that a user or a model can fill."""
    subset = text.replace("/", "")
    examples = [
        make_example(text + end, "pets", subset, captions=(text, "s"), tags=(text,), image=text)
        for end in ("", "2")
    ]
    section = make_section("0x", f"pets/{subset}", examples=examples)
    section = with_outcomes(section, details={"replies": [text]})
    wrong, unscored = section.outcomes
    section = replace(section, outcomes=(wrong, replace(unscored, error=text)))
    mode_runs = tuple(
        make_mode_run(section, model=model, notes=(text,), model_facts={text: text})
        for model in (text, "tiny")
    )
    failure = verdict(f"pets/{subset}", "failed", text, message=text, broken=[(subset, text)])
    judgements = judged(failure, model=text, notes=(text,), warnings=(text,))
    return Run(mode_runs, stopped=text), judgements


def saved(folder, run, judgements=()):
    write_run(run, folder)
    write_judgements(judgements, folder)
    return folder
