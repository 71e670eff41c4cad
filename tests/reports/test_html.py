"""What the page holds. test_page.py uses it in a browser."""

import base64
import io
import json
import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.gate.comparing import compare
from pytest_vlmcomp.reports.html import Axis, render_page
from pytest_vlmcomp.results.run import Mode, Run
from tests.support.reported import judged, verdict
from tests.support.runs import make_example, make_mode_run, make_run, make_section, with_outcomes


def page_of(run, judgements=(), **options):
    return render_page({"run": (run, judgements)}, **options)


def text_of(page):
    body = page[page.index("<body>") : page.index("<script")]
    return " ".join(re.sub(r"<[^>]*>", " ", body.replace("<wbr>", "")).split())


def pictures_of(page):
    data, addresses = map(json.loads, re.findall(r'type="application/json">(.*?)</script>', page))
    return {data["pictures"][int(number)]: address for number, address in addresses.items()}


def pictured(pattern, pictures, name="pets/cats"):
    examples = [make_example(n, *name.split("/"), images=(p,)) for n, p in enumerate(pictures)]
    return make_section(pattern, name, examples=examples)


def changes_on_page(old, new):
    text = text_of(render_page({"old": (make_run(old), ()), "new": (make_run(new), ())}))
    return text[text.index("new: tiny 0-shot pets/cats") :]


def test_the_change_and_its_bounds_are_the_gates_in_any_order_of_rows():
    rows = {"images": "aabbccddee", "groups": "xxxxxxxyyy", "rules": Rules(macro=True)}
    old, new = make_section("1111110011", **rows), make_section("1000111001", **rows)
    text = changes_on_page(replace(old, outcomes=old.outcomes[::-1]), new)
    verdicts = compare(make_run(old), make_run(new)).verdicts
    assert len(verdicts) == 2
    for change in (gated.change for gated in verdicts):
        points = " ".join(f"{each:+.1f}" for each in (change.new - change.old, *change.interval))
        expected = f"{points} {change.old:.1f} {change.new:.1f} 4 1"
        assert expected.replace("-", "\N{MINUS SIGN}") in text


@pytest.mark.parametrize(
    ("other", "remark"),
    [
        (make_section("11."), "(2 rows in common)"),
        (make_section("110", ids=[0, 1, 7]), "(2 rows in common)"),
        (make_section("11x"), "(2 rows in common)"),
        (with_outcomes(make_section("110"), content="edited"), "Not compared"),
        (make_section("110", rules=Rules(macro=True)), "Not compared"),
    ],
)
def test_the_page_says_when_two_runs_have_different_rows(other, remark):
    assert remark in changes_on_page(make_section("111"), other)[:60]


@pytest.mark.parametrize(("most_rows", "references"), [(100, 3), (12, 2), (1, 1)])
def test_a_large_page_has_fewer_references(monkeypatch, most_rows, references):
    monkeypatch.setattr("pytest_vlmcomp.reports.html.MOST_PAIRED_ROWS", most_rows)
    run = Run(tuple(make_mode_run(make_section("10"), model=model) for model in "abc"))
    assert page_of(run).count("<div data-reference=") == references


def test_a_failed_gate_shows_the_command_that_explains_it():
    run = make_run(make_section("10"), spec="siglip@ckpt")
    lost = verdict("pets/all", "failed", "regressed", broken=[("cats", "1")])
    command = "vlmcomp explain siglip siglip@ckpt --vlm-benchmark pets"
    assert command in text_of(page_of(run, judged(lost, base_spec="siglip")))
    assert "vlmcomp explain" not in page_of(run, judged(replace(lost, status="passed")))


def test_a_run_that_stopped_early_says_so():
    section = make_section("1101......", decided_early=True, is_sample=True)
    text = text_of(page_of(make_run(section), judged(verdict("pets/all", reason="no worse"))))
    assert "decided on 4 of 10" in text
    assert "75.0* " in text
    assert "partial" not in text


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ("passed passed", "passed"),
        ("skipped passed", "partly gated"),
        ("skipped passed:recorded", "not gated"),
        ("failed passed", "failed"),
    ],
)
def test_several_runs_pass_only_if_each_does(statuses, expected):
    run = make_run(make_section("1"))
    verdicts = [verdict("pets/cats", *each.split(":")) for each in statuses.split()]
    runs = {str(n): (run, judged(each)) for n, each in enumerate(verdicts)}
    assert f"<title>vlmcomp: {expected}</title>" in render_page(runs)


def test_the_plots_place_each_figure():
    fields = {"threshold": 60.0, "recorded": 90.0, "no_worse_than": 19.5, "broken": [("cats", "3")]}
    proof = verdict("pets/cats", **fields)
    page = page_of(make_run(make_section("1110")), judged(proof))
    assert "\N{MINUS SIGN}10.0 \N{MINUS SIGN}15.0 " in text_of(page)
    change, score, *_ = (
        dict(re.findall(r'<(?:line class=")?(\w+)"? c?x1?="([\d.]+)%', plot))
        for plot in re.findall(r'<td class="plot">(.*?)</td>', page, re.DOTALL)
    )
    # From -19.5 to 0.5, with a change of -10 and an interval that starts at -15.
    assert change == {"bound": "0.00", "interval": "22.50", "circle": "47.50", "zero": "97.50"}
    assert score.items() >= {"circle": "75.00", "record": "90.00", "bound": "60.00"}.items()
    assert score["chance"] == "50.00"


@given(st.lists(st.floats(-100, 100)))
def test_an_axis_holds_its_values_and_zero(values):
    axis = Axis.spanning(values)
    assert all(0 <= float(axis.place(value)[:-1]) <= 100 for value in [*values, *axis.ticks])
    assert 0 in axis.ticks
    assert 2 <= len(axis.ticks) <= 7


def test_the_verdicts_terms_and_assumptions_are_explained():
    judgements = judged(
        verdict("pets/cats", "failed", "undecided", assumption="Rows are a fair draw."),
        verdict("pets/all", "passed", "better", message="pets/all: It fell."),
        warnings=("pets/all: It fell.",),
        notes=("The dtype changed.",),
    )
    text = text_of(page_of(make_run(make_section("10")), judgements))
    for once in (
        "undecided : the loss",
        "better : a real gain",
        "fair draw",
        "dtype",
        "all: It fell",
    ):
        assert text.count(once) == 1
    assert "regressed" not in text


def test_breakdowns_set_modes_side_by_side():
    first, second = (
        make_section(pattern, "aro/vg_relation", groups=["on", "on", "behind"], is_sample=True)
        for pattern in ("110", "101")
    )
    run = Run((make_mode_run(first), make_mode_run(second, mode=Mode(1, "real"))))
    assert "on 100.0* (n=2) 50.0* (n=2) behind 0.0* (n=1) 100.0* (n=1)" in text_of(page_of(run))


def test_a_picture_is_embedded_once_as_the_model_saw_it(tmp_path):
    image = Image.new("RGB", (1600, 800), "red")
    image.paste("blue", (800, 0, 1600, 800))
    image.save(tmp_path / "photo.png")
    picture = Picture("photo.png", str(tmp_path / "photo.png"), (800, 0, 1600, 800))
    [address] = pictures_of(page_of(make_run(pictured("01", [picture] * 2)))).values()
    image = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
    assert image.size == (640, 640)
    assert image.getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=5)


def test_the_page_says_which_pictures_it_lacks():
    text = text_of(page_of(make_run(make_section("01"), make_section("0", "winoground/all"))))
    assert "missing or broken when the page was made: 2." in text
    assert "winoground may not be republished" in text


def test_pictures_fill_the_page_and_the_largest_falls_get_theirs_first(tmp_path):
    path = tmp_path / "noise.png"
    Image.frombytes("RGB", (300, 300), random.Random(0).randbytes(300 * 300 * 3)).save(path)
    pictures = [Picture(str(n), str(path), (n, 0, n + 150, 150)) for n in range(101)]
    run = make_run(pictured("0" * 100, pictures[:100]), pictured("0", pictures[100:], "pets/dogs"))
    failure = verdict("pets/cats", "failed", broken=[("cats", str(n)) for n in range(50, 100)])
    margins = {"cats": {str(n): n - 49.5 for n in range(100)}}
    failure = replace(failure, change=replace(failure.change, margins_before=margins))
    page = page_of(run, judged(failure), size=400_000)
    assert 350_000 < len(page.encode()) <= 400_000
    shown = set(map(int, pictures_of(page)))
    broken = shown & set(range(50, 100))
    assert len(broken) > 10
    assert broken == set(range(100 - len(broken), 100))
    assert len(shown - broken) == 5
    assert 100 in shown
    assert f"to keep the page small: {101 - len(shown)}." in text_of(page)
