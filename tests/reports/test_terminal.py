import re
import subprocess
import sys
import unicodedata
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.reports.terminal import render_run
from pytest_vlmcomp.results.metrics import metrics_of
from pytest_vlmcomp.results.run import Mode, Run
from tests.support.reported import hostile_run, judged, paper_sections, verdict
from tests.support.runs import (
    CHOICE,
    COSINE,
    make_example,
    make_mode_run,
    make_run,
    make_section,
    with_outcomes,
)


def rows(text, name):
    return [line.split()[1:] for line in text.splitlines() if line.startswith(f"{name} ")]


def flowed(text):
    return " ".join(text.split())


def test_a_row_has_the_figures_and_the_verdict():
    run = make_run(make_section("1110"))
    low, high = metrics_of(run.runs[0])[0].interval
    failure = verdict(
        "pets/cats", "failed", "below threshold", threshold=80.0, recorded=90.0, message="long"
    )
    text = render_run(run, judged(failure))
    assert text.startswith("tiny, 0-shot, against baseline tiny\n")
    assert " ".join(rows(text, "pets/cats")[0]) == ("90.0 75.0 4 80.0 FAILED: below threshold")
    assert "FAILED gate::tiny::0-shot::pets/cats\n  Long\n" in text
    context = rows(render_run(run, judged(failure), verbose=True), "pets/cats")[1]
    assert context == [f"{low:.1f}-{high:.1f}", "50.0"]


def test_columns_with_nothing_in_them_are_left_out():
    text = render_run(make_run(make_section("10")), ())
    assert rows(text, "metric") == [["accuracy", "95%", "interval", "rows", "chance"]]
    assert "sample" not in text


def test_samples_and_partial_metrics_are_marked():
    run = make_run(
        make_section("11..", "pets/cats", is_sample=True),
        make_section("1x", "pets/dogs"),
        make_section("..", "pets/fish"),
    )
    text = render_run(run, ())
    assert rows(text, "pets/cats")[0][::2] == ["100.0*!", "2/4"]
    assert rows(text, "pets/dogs")[0][0] == "50.0!"
    assert rows(text, "pets/fish") == [["0/2"]]
    assert rows(text, "pets/all")[0][0] == "75.0*!"
    assert "* sample" in text
    assert "1 example could not be scored: Cannot read image" in text


def test_a_change_on_fewer_rows_has_every_figure_of_those_rows():
    change = Change(100.0, 100.0, (0.0, 0.0), 1.0, (), (), cases=3)
    judgements = judged(verdict("pets/all", "passed", "identical", change=change))
    text = render_run(make_run(make_section("1110", "pets/all")), judgements)
    assert re.search(r"pets/all +100.0 +100.0 +\+0.0 +\+0.0 +3 of 4 ", text)


@pytest.mark.parametrize(("new", "is_explained"), [("1000", True), ("1110", False)])
def test_a_subset_that_passes_with_a_drop_is_explained(new, is_explained):
    judged_runs = compare(make_run(make_section("1110")), make_run(make_section(new)))
    text = render_run(judged_runs.candidate, judged_runs.judgements, verbose=True)
    assert ("passed: this metric needs no proof" in text) == is_explained


def test_a_verdict_without_a_metric_has_a_row():
    missing = verdict("aro/vg_relation", "failed", "missing", threshold=50.0)
    text = render_run(make_run(make_section("1")), judged(missing))
    assert rows(text, "aro/vg_relation") == [["50.0", "FAILED:", "missing"]]


def test_a_pass_does_not_hide_a_failure_of_the_same_name():
    both = judged(verdict("pets/cats", "failed"), verdict("pets/cats"))
    assert rows(render_run(make_run(make_section("1")), both), "pets/cats")[0][-1] == "FAILED"


def test_verdicts_go_to_their_own_mode():
    section = make_section("1")
    run = Run((make_mode_run(section), make_mode_run(section, mode=Mode(5, "real"))))
    text = render_run(run, judged(verdict("pets/cats", "failed"), mode="5-shot-real"))
    assert [row[-1] for row in rows(text, "pets/cats")] == ["50.0", "FAILED"]


def test_the_shorter_caption_rule_stands_in_the_row_where_it_beats_chance():
    def section(subset, *captions):
        examples = [make_example(row, "pets", subset, captions=captions) for row in range(4)]
        return make_section("1110", f"pets/{subset}", examples=examples, is_sample=True)

    run = make_run(section("add", "a cat", "a big cat"), section("drop", "a big cat", "a cat"))
    text = render_run(run, ())
    assert [header[-2:] for header in rows(text, "metric")] == [["chance", "shorter"]]
    assert rows(text, "pets/add")[0][2:] == ["4", "50.0", "100.0*"]
    assert rows(text, "pets/drop")[0][2:] == ["4", "50.0"]
    assert "shorter: the score of choosing" in text


def test_caption_orders_and_blind():
    section = with_outcomes(
        make_section("1110", method=CHOICE, is_sample=True),
        details={"true_first": True, "true_second": False, "unreadable": True},
        blind_scores=((0.0, 1.0),),
    )
    run = make_run(section)
    low, high = metrics_of(run.runs[0])[0].blind_gap
    checks = rows(render_run(run, ()), "pets/cats")[1]
    assert " ".join(checks) == f"100.0* 0.0* 4 0.0* +75.0 ({low:+.1f} to {high:+.1f})"


def test_facts_notes_and_warnings():
    run = make_run(
        with_outcomes(make_section("10", method=CHOICE), cached=True, details={"truncated": 2}),
        make_section("1", "pets/dogs", method=CHOICE),
        make_section("1", "pets/pairs", paired=True, method=replace(CHOICE, scorer="yes")),
        scoring_seconds=12.34,
        usage={"prompt_tokens": 1200},
        notes=("from the model",),
        unavailable={"aro/coco_order": "Fetch it.", "aro/vg_relation": "Fetch it."},
        stopped="interrupted",
        shard=(1, 2),
    )
    text = flowed(
        render_run(run, judged(notes=("from the gate",), warnings=("at chance",)), verbose=True)
    )
    for expected in (
        "Scorer choice and yes, protocol standard.",
        "Scoring: 12.3 s",
        "2 of 4 scores came from the cache",
        "1,200 prompt tokens",
        "truncated at the context length: 4.",
        "Not run: aro/coco_order, aro/vg_relation. Fetch it.",
        "Note: from the model Note: from the gate",
        "Warning: at chance",
        "stopped early: interrupted",
        "shard 1 of 2",
    ):
        assert expected in text


def test_winoground_by_tag():
    examples = [
        make_example(row, "winoground", "all", paired=True, tags=(tag,))
        for row, tag in enumerate(["Object", "Relation", "Relation"])
    ]
    run = make_run(make_section("11t", "winoground/all", examples=examples, is_sample=True))
    assert "group by tag (sample): Relation 50.0 (n=2), Object 100.0 (n=1)." in flowed(
        render_run(run, (), verbose=True)
    )


def test_the_widest_usual_run_fits_about_100_columns():
    sections = paper_sections("1110" * 300, is_sample=True)
    modes = (Mode(), Mode(5, "synthetic"))
    run = Run(tuple(make_mode_run(*sections, model="smolvlm-500m", mode=mode) for mode in modes))
    failure = verdict("sugarcrepe/add_att", "failed", "below threshold", threshold=9, recorded=100)
    text = render_run(run, judged(failure, model="smolvlm-500m"))
    assert max(map(len, text.splitlines())) <= 105


def test_a_run_with_no_sections():
    assert "Nothing was run." in render_run(make_run(), ())


def test_the_gravest_findings_come_first_and_v_gives_all():
    names = [f"pets/{letter}" for letter in "abcde"]
    run = make_run(*(make_section("10", name) for name in names))
    verdicts = [verdict(n, "failed", message=f"{n}: fell {n[-1]}", threshold=60) for n in names]
    judgements = judged(verdict("baseline", "skipped"), *verdicts, verdict("pets/all", "failed"))

    def told(**options):
        return re.findall(r"gate::tiny::0-shot::(\S+)", render_run(run, judgements, **options))

    assert told() == ["pets/all", "pets/a", "pets/b"]
    assert told(verbose=True) == ["pets/all", *names, "baseline"]


def test_failures_are_given_once_for_each_cause():
    base = make_run(*(make_section("111", f"pets/{name}") for name in "abcd"))
    patterns = zip("abcd", ["1xx", "11x", "1..", "11."], strict=True)
    run = make_run(*(make_section(pattern, f"pets/{name}") for name, pattern in patterns))
    text = render_run(run, compare(base, run).judgements)
    assert re.findall(r"FAILED gate::tiny::0-shot::(.*)", text) == [
        "pets/all and 2 more",
        "pets/c and 1 more",
    ]
    assert text.count("3 examples could not be scored") == 1


def test_a_sweep_is_one_table_of_totals():
    sections = paper_sections(method=COSINE, is_sample=True)[1:8]
    run = Run(tuple(make_mode_run(*sections, model=f"m{n}", notes=("same",)) for n in range(10)))
    text = render_run(run, ())
    assert [row[0] for row in rows(text, "sugarcrepe/all")] == [f"m{n}" for n in range(10)]
    assert len(text.splitlines()) < 20
    assert text.count("Note: same") == 1


@pytest.mark.parametrize("verbose", [False, True])
def test_users_text_cannot_drive_the_terminal(verbose):
    text = render_run(*hostile_run(), verbose=verbose)
    assert "\\x1b[2J\\x9b\\r\\u202e" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("text", ["::error::x", "a\n  ::error::x", "a ##[error]x", "##vso[task.x]"])
def test_no_text_is_a_command_to_a_ci_runner(text):
    assert not re.search(r"(?m)^\s*::|##\w*\[", for_log(text))


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=())))
def test_no_control_character_survives(text):
    assert not {unicodedata.category(c) for c in one_line(text)} & {"Cc", "Cs", "Zl", "Zp"}


def test_ordinary_text_is_untouched():
    assert one_line("café 猫 قطة 👩‍🔬") == "café 猫 قطة 👩‍🔬"


def test_no_heavy_library_is_imported():
    code = (
        "import sys, pytest_vlmcomp.reports.terminal, pytest_vlmcomp.reports.publish;"
        "print(sorted({'torch', 'transformers', 'scipy.stats', 'jinja2'} & {*sys.modules}))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
