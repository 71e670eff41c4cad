"""`vlmcomp table`: its figures against independent ones, its formats and its plots."""

import csv
import io
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from pytest_vlmcomp.cli.main import main
from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.results.run import Mode, Run
from pytest_vlmcomp.results.store import write_run
from tests.support.runs import CHOICE, make_mode_run, make_section, with_outcomes

GOOD, NEARLY, BAD = "1" * 36 + "0" * 4, "0" * 5 + "1" * 35, "10" * 20
HOSTILE = r'=a_b&c%d$e#f{g}~^\h<i>|"j"--[k]*é'


def part(pattern, model="tiny", mode=None, name="pets/cats", **fields):
    return make_mode_run(make_section(pattern, name, **fields), model=model, mode=mode)


@pytest.fixture
def table(tmp_path, capsys):
    def run(*parts, args=(), code=0, **named):
        runs = named or {"run": parts}
        for name, own in runs.items():
            write_run(Run(tuple(own)), tmp_path / name)
        assert main(["table", *(str(tmp_path / name) for name in runs), *args]) == code
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return run


@pytest.fixture
def lines(table):
    def run(*parts, args=(), metric="pets/all", **named):
        text = table(*parts, args=("--format=csv", *args), **named)
        found = csv.DictReader(io.StringIO(text))
        return {line["condition"]: line for line in found if line["metric"] == metric}

    return run


def figures(line, *names):
    return [float(line[name]) for name in names or ("change", "change_low", "change_high")]


def reference_flags(rows):
    if "float32_true" not in rows[0]:
        names = "right_when_true_first", "right_when_true_second"
        return {name: [row[name] == "1" for row in rows] for name in names}
    names = [column.removesuffix("_true") for column in rows[0] if column.endswith("_true")]
    return {n: [float(r[f"{n}_true"]) > float(r[f"{n}_false"]) for r in rows] for n in names}


@pytest.mark.real_data
@pytest.mark.parametrize("file", ["gpt4v_sugarcrepe.csv", "siglip_variants.csv"])
def test_the_interval_of_draws_that_do_not_vary_agrees_with_statsmodels(lines, shared, file):
    from statsmodels.regression.linear_model import OLS

    rows = list(csv.DictReader((shared / "reference" / file).read_text().splitlines()))
    flags, images = reference_flags(rows), [row["filename"] for row in rows]
    patterns = {name: "".join(str(int(flag)) for flag in own) for name, own in flags.items()}
    modes = [Mode(1, "real", draw=number) for number in (1, 2)]
    found = lines(*(part(p, name, m, images=images) for name, p in patterns.items() for m in modes))
    first, *others = flags
    clusters = {"groups": np.unique(images, return_inverse=True)[1]}
    for name in others:
        changes = 100 * np.subtract(flags[name], flags[first], dtype=float)
        fit = OLS(changes, np.ones(len(rows))).fit(
            cov_type="cluster", cov_kwds=clusters, use_t=True
        )
        # Ours imagines one more flip each way, which shows where few rows flip.
        (change,), ((_, high),) = fit.params, fit.conf_int(0.05 / len(others))
        half = np.hypot(high - change, norm.isf(0.025 / len(others)) * 2**0.5 * 100 / len(rows))
        theirs = change, change - half, change + half
        assert figures(found[f"{name} 1-shot-real"]) == pytest.approx(theirs, abs=1e-5)


def test_draws_are_taken_together_and_their_spread_widens_the_intervals(lines):
    def study(*patterns):
        drawn = [part(p, mode=Mode(5, "real", draw=n)) for n, p in enumerate(patterns, 1)]
        return lines(part("1" * 200 + "0" * 200), *drawn)["tiny 5-shot-real"]

    steady = study(*["1" * 280 + "0" * 120] * 3)
    shaky = study(*("1" * right + "0" * (400 - right) for right in (220, 280, 340)))
    assert (steady["finding"], shaky["finding"]) == ("better", "unclear")
    assert figures(shaky, "accuracy", "change", "n", "draws") == [70, 20, 400, 3]
    assert figures(shaky, "accuracy_low") < [55] < figures(steady, "accuracy_low")


def test_an_empty_draw_is_left_out_and_a_condition_without_rows_is_named(table, lines):
    drawn = [part(p, mode=Mode(5, "real", draw=n)) for n, p in enumerate([BAD, BAD, "." * 40], 1)]
    assert lines(part(GOOD), *drawn)["tiny 5-shot-real"]["draws"] == "2"
    assert "Left out where they have no scored row: c 0-shot" in table(
        part(GOOD, "a"), part(BAD, "b"), part("." * 40, "c")
    )


def test_the_best_comes_first_and_every_pair_is_allowed_for(table, lines):
    parts = part(BAD, "a"), part(NEARLY, "b"), part(GOOD, "c")
    ranked = lines(*parts, args=["--against=best"])
    assert [(line["model"], line["finding"]) for line in ranked.values()] == [
        ("c", "best"),
        ("b", "may be best"),
        ("a", "worse"),
    ]
    # Seven rows lost and none gained has p = 1/128: enough for three comparisons, not for six.
    four = [part("1" * right + "0" * (40 - right), f"m{right}") for right in (40, 39, 38, 33)]
    findings = (lines(*four, args=["--against", each]) for each in ("m40", "best"))
    assert [each["m33 0-shot"]["finding"] for each in findings] == ["worse", "may be best"]
    assert "45 comparisons" in table(
        *(part(GOOD, m) for m in "abcdefghij"), args=["--against=best"]
    )


def test_a_pair_of_runs_has_the_gates_change_and_bounds(lines):
    old, new = part(GOOD, "a"), part(NEARLY, "b")
    gated = {v.name: v.change for v in compare(Run((old,)), Run((new,))).verdicts}["pets/all"]
    found = lines(old, new, part(BAD, "c"))["b 0-shot"]
    assert figures(found) == pytest.approx([gated.new - gated.old, *gated.interval], abs=1e-6)


def test_draws_are_paired_by_row_in_any_order(lines):
    drawn = [part(p, mode=Mode(5, "real", draw=n)) for n, p in enumerate([NEARLY, BAD], 1)]
    backwards = part(GOOD[::-1], ids=range(39, -1, -1))
    assert lines(backwards, *drawn) == lines(part(GOOD), *drawn)


def test_a_run_that_stopped_early_is_a_sample_and_has_no_published_figure(table):
    fields = {"name": "sugarcrepe/swap_obj", "decided_early": True, "is_sample": True}
    stopped = replace(part("1101" + "." * 6, **fields), preset="llava")
    text = table(stopped, args=["--published", "--metric=*swap_obj"])
    assert text.startswith("sugarcrepe/swap_obj*")
    assert "sugarcrepe/swap_obj was decided on 4 of 10 rows" in text
    assert "71.9" not in text
    assert "WARNING" not in text


def test_other_rows_are_cut_with_a_note(table, lines):
    parts = part("1100x", "a"), part("01.11", "b", ids=[3, 2, 1, 0, 4])
    assert figures(lines(*parts)["b 0-shot"], "n", "accuracy", "change") == pytest.approx(
        [3, 200 / 3, 100 / 3]
    )
    assert "pets is cut to the rows that every condition scored" in table(*parts)


@pytest.mark.parametrize(
    ("other", "args", "message"),
    [
        (part("11", "b", ids=[7, 8]), [], "no row of pets/all in common"),
        (make_mode_run(with_outcomes(make_section("11"), content="x")), [], "no row of"),
        (part("11", "b", name="toys/cars"), [], "share no metric"),
        (part("11", "b", rules=Rules(macro=True)), ["--metric=*cats"], "different rules"),
        (part("11", "b"), ["--metric=pets/cat"], "Did you mean 'pets/cats'"),
        (part("11", "b"), ["--against=0-shot"], "fits several conditions"),
        (part("11", "b"), ["--against=c"], "one of: 'a 0-shot', 'b 0-shot'"),
        (part("11", "b"), ["--plot=plot.gif"], "ends in .png"),
    ],
)
def test_what_cannot_be_compared_is_refused(table, other, args, message):
    assert message in table(part("10", "a"), other, args=args, code=4)


def test_it_says_what_differs(lines):
    usual = replace(part(GOOD), model_facts={"dtype": "float32"})
    found = lines(
        old=[usual],
        new=[
            replace(usual, model_facts={"dtype": "bfloat16"}),
            replace(
                part(GOOD, mode=Mode(5, "real", ablation="flipped"), method=CHOICE),
                model_facts=usual.model_facts,
            ),
        ],
    )
    assert {label: line["differs_in"] for label, line in found.items()} == {
        "old: tiny 0-shot": "",
        "new: tiny 0-shot": "dtype",
        "tiny 5-shot-real+flipped": "shots, ablation, scorer",
    }


def test_published_figures_are_marked(table):
    ours = replace(part(GOOD, name="sugarcrepe/swap_obj"), preset="llava")
    text = " ".join(table(ours, args=["--published", "--metric=*swap_obj"]).split())
    assert "condition accuracy interval published 0-shot 90.0 (76.9 to 96.0) 71.9 " in text
    assert "Published, not measured" in text
    assert "The scorer differs: generate there, cosine here" in text


def test_several_metrics_make_one_grid_with_the_best_marked(table, lines):
    parts = [
        make_mode_run(make_section(cats), make_section(dogs, "pets/dogs"), model=model)
        for model, cats, dogs in (("a", GOOD, BAD), ("b", BAD, BAD), ("c", NEARLY, GOOD))
    ]
    title, *rows = table(*parts, args=["--metric=pets/*"]).split("\n")
    assert title == "Accuracy (%) on pets, 0-shot"
    assert [row.split() for row in rows[:5]] == [
        ["condition", "cats", "dogs", "all"],
        ["a", "[90.0]", "50.0", "70.0"],
        ["b", "50.0-", "50.0", "50.0-"],
        ["c", "87.5", "[90.0+]", "[88.8+]"],
        ["rows", "40", "40", "80"],
    ]
    ranked = table(*parts, args=["--metric=*", "--against=best", "--format=markdown"])
    assert [row.split()[1] for row in ranked.split("\n")[4:7]] == ["c", "a", "b"]
    assert ranked.count("**") == 6
    assert [line["best"] for line in lines(*parts).values()] == ["False", "False", "True"]
    assert table(*parts, args=["--metric=*", "--details"]).count("condition ") == 3


def test_columns_of_several_benchmarks_can_be_told_apart(table):
    sections = [make_section(GOOD, name) for name in ("pets/red", "pets/cats", "toys/red")]
    text = table(make_mode_run(*sections), args=["--metric=*"])
    headings = "pets/red pets/cats pets/all toys/red toys/all"
    assert " ".join(text.split("\n")[1].split()[1:]) == headings


def test_a_name_that_starts_with_an_underscore_is_in_the_legend(table, tmp_path):
    parts = part(GOOD, "_base"), part(BAD, "_run-step-5"), part(BAD, "_run-step-10")
    table(*parts, args=[f"--plot={tmp_path / 'plot.svg'}"])
    assert "<!-- _base -->" in (plot := (tmp_path / "plot.svg").read_text())
    assert "<!-- _run-step -->" in plot


def test_the_forest_plot_does_not_call_the_gates_bounds_a_95_percent_interval(table, tmp_path):
    table(part(GOOD, "a"), part(BAD, "b"), args=[f"--plot={tmp_path / 'plot.svg'}"])
    assert "points from a, with bounds at worst and at best" in (tmp_path / "plot.svg").read_text()


def test_names_stay_text(table, lines):
    parts = part(GOOD, HOSTILE), part(BAD, "b")
    assert f"'{HOSTILE} 0-shot" in lines(*parts)
    assert "| ` =a_b&c" in table(*parts, args=["--format=markdown"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_latex_compiles(table, tmp_path):
    long_name = "siglip-base-patch16-224-checkpoint-500"
    parts = part(GOOD, HOSTILE[:14]), part(BAD, "[b]"), part(BAD, "*c"), part(BAD, long_name)
    body = table(*parts, args=["--format=latex", "--metric=*"])
    assert body.count(r"\begin{table}") == 1
    body += table(*parts, args=["--format=latex", "--details"])
    assert "$-$40.0" in body
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
    (tmp_path / "paper.tex").write_text(document + r"\end{document}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text(errors="replace")


@pytest.mark.parametrize(
    ("parts", "axis"),
    [
        ([part(GOOD), part(BAD, mode=Mode(1, "real")), part(BAD, mode=Mode(5, "own"))], "shots"),
        ([part(GOOD), part(BAD, "checkpoint-5"), part(BAD, "checkpoint-10")], "training step"),
        ([part(GOOD, "vit-b-16"), part(BAD, "vit-b-32"), part(BAD, HOSTILE)], "points from vit"),
    ],
)
def test_the_plot_suits_the_conditions(table, tmp_path, parts, axis):
    table(*parts, args=[f"--plot={tmp_path / 'plot.svg'}"])
    assert f"<!-- {axis}" in (tmp_path / "plot.svg").read_text()
