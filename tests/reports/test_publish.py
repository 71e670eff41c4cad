import csv
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.reports.markdown import render_markdown
from pytest_vlmcomp.reports.publish import STEP_SUMMARY_BYTES, publish
from pytest_vlmcomp.results.run import Run
from tests.support.reported import HOSTILE, hostile_run, judged, paper_sections, verdict
from tests.support.runs import make_example, make_mode_run, make_run, make_section, with_outcomes

RUN = make_run(make_section("1100", is_sample=True))
FAILED = judged(verdict("pets/cats", "failed", "below threshold", threshold=80.0))


def tokens(markdown):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def unpadded(text):
    return re.sub(" +", " ", text)


def read_rows(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("run", "judgements", "status"),
    [
        (RUN, FAILED, "failed"),
        (RUN, judged(verdict("pets/cats"), verdict("pets/all")), "passed"),
        (RUN, (), "not gated"),
        (RUN, judged(verdict("baseline", "passed", "recorded")), "recorded"),
        (RUN, judged(verdict("baseline", "skipped")), "not gated"),
        (RUN, judged(verdict("pets/cats"), verdict("pets/all", "skipped")), "partly gated"),
        (
            Run((*RUN.runs, make_mode_run(make_section("1"), model="other"))),
            judged(verdict("pets/cats")),
            "partly gated",
        ),
        (Run(RUN.runs, failed_items=1), judged(verdict("pets/cats")), "failed"),
        (Run(RUN.runs, stopped="interrupted"), judged(verdict("pets/cats")), "failed"),
        (make_run(make_section("1x")), (), "failed"),
    ],
)
def test_the_headline_is_never_greener_than_the_run(run, judgements, status):
    assert f"## vlmcomp: {status}\n" in render_markdown(run, judgements)


def test_the_summary_has_the_failure_and_the_table():
    text = unpadded(render_markdown(RUN, FAILED))
    assert "**Failed:** pets/cats" in text
    assert re.search(
        r"\| pets/cats \| 50.0\* \| \S+ \| 4 \| 50.0 \| 80.0 \| FAILED: below threshold \|", text
    )
    assert "\\* sample" in text


def assert_stays_text(text):
    plain, hostile = (tokens(render_markdown(*hostile_run(each))) for each in ("word", text))

    def structure(found):
        return [token.type for token in found if token.type not in ("text", "code_inline")]

    assert structure(hostile) == structure(plain)
    exposed = "\n".join(token.content for token in hostile if token.type == "text")
    assert not re.search(r"[@#<]|://|www\.|:\w+:", exposed)


def test_hostile_text_adds_no_markup():
    assert_stays_text(HOSTILE)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([*"`|\\*_~<>[]()!#@:\n a1-", "```", "www.", "://"]), max_size=8))
def test_no_text_adds_markup(pieces):
    assert_stays_text("x" + "".join(pieces))


def test_a_large_sweep_fits_a_comment_and_keeps_its_failure():
    run = Run(tuple(make_mode_run(*paper_sections(), model=f"m{n}") for n in range(120)))
    text = render_markdown(run, judged(verdict("aro/coco_order", "failed"), model="m59"))
    assert 10_000 < len(text.encode()) < 65_536
    assert "**Failed:** m59 0-shot, aro/coco_order" in text
    assert unpadded(text).split("\n|")[3].startswith(" aro/coco_order | m59 |")
    assert text.count("```") % 2 == 0
    assert text.count("<details>") == text.count("</details>")
    assert "Parts were left out" in text


def test_the_step_summary_is_appended_to(tmp_path, monkeypatch):
    step = tmp_path / "step.md"
    step.write_text("earlier")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(step))
    publish(RUN, FAILED, tmp_path)
    assert step.read_text() == "earlier\n" + (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(("room", "has_headline"), [(300, True), (20, False)])
def test_the_step_summary_stays_within_its_limit(tmp_path, monkeypatch, room, has_headline):
    step = tmp_path / "step.md"
    step.write_text("." * (STEP_SUMMARY_BYTES - room))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(step))
    publish(RUN, FAILED, tmp_path)
    assert step.stat().st_size <= STEP_SUMMARY_BYTES
    assert ("vlmcomp: failed" in step.read_text()) == has_headline


def test_the_step_summary_can_be_a_pipe(tmp_path, monkeypatch):
    reading, writing = os.pipe()
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", f"/dev/fd/{writing}")
    publish(RUN, FAILED, tmp_path)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert "vlmcomp: failed" in pipe.read()


def test_an_unwritable_step_summary_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "missing" / "step.md"))
    with pytest.raises(VlmcompError, match="GITHUB_STEP_SUMMARY"):
        publish(RUN, FAILED, tmp_path)
    assert len(read_rows(tmp_path)) == 4


def test_the_csv_has_a_row_for_each_tried_example(tmp_path):
    examples = [make_example("007", captions=('un "café", noir', "猫", "c")), make_example(1)]
    run = make_run(
        with_outcomes(make_section("0.", examples=examples), details={"replies": ["B", "A"]}),
        make_section("tx", "pets/pairs", paired=True, is_sample=True),
    )
    publish(run, judged(verdict("pets/cats", broken=[("cats", "007")])), tmp_path)
    single, pair, unscored = read_rows(tmp_path)
    expected = {
        "id": "007",
        "correct": "False",
        "change": "broken",
        "scores": "[[0.1, 0.5, 0.5]]",
        "replies": "B | A",
        "caption_0": 'un "café", noir',
        "caption_1": "猫",
        "sample": "False",
    }
    assert expected.items() <= single.items()
    assert (pair["text_correct"], pair["image_correct"], pair["sample"]) == (
        "True",
        "False",
        "True",
    )
    assert (pair["caption_2"], unscored["scores"]) == ("", "")
    assert unscored["error"] == "Cannot read image"


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1+1", "@SUM(1)", " =1", "\t=1", "\r=1", "a\n=1", "a;=1", 'a;"=1']
)
def test_no_cell_is_a_formula(tmp_path, text):
    publish(*hostile_run(text), tmp_path)
    for separator in ",;":
        with (tmp_path / "results.csv").open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
        assert cells
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_the_summary_opens_with_the_changes_failures_first():
    run = make_run(make_section("11"), make_section("10", "pets/dogs"))
    fell = verdict("pets/dogs", "failed", "regressed", recorded=80.0, broken=[("dogs", "1")])
    text = unpadded(render_markdown(run, judged(verdict("pets/cats", recorded=100.0), fell)))
    header, _, first, second, _ = re.findall(r"(?m)^\|.*", text.partition("<details>")[0])
    assert header == "| metric | before | after | change | at worst | rows | verdict |"
    assert first == "| pets/dogs | 80.0 | 50.0 | -10.0 | -15.0 | 2 | FAILED: regressed |"
    assert second.startswith("| pets/cats")
