from dataclasses import replace
from statistics import fmean

import pytest

from pytest_vlmcomp.reports.published import PUBLISHED
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.table import Best
from pytest_vlmcomp.reports.view import conditions_of
from pytest_vlmcomp.results.run import Mode, Run
from tests.support.reported import PAPER, paper_sections
from tests.support.runs import CHOICE, COSINE, make_example, make_mode_run, make_section


def tables(*mode_runs):
    return side_by_side(conditions_of({"run": (Run(mode_runs), ())}))


def cells(table):
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def test_the_papers_columns_and_average():
    [table] = tables(
        make_mode_run(*paper_sections()), make_mode_run(*paper_sections("1100"), model="other")
    )
    assert " ".join(table.header) == "condition T I G AO AA RA RO RR SA SO C F VG-A VG-R Avg"
    assert table.rows[0] == ["tiny 0-shot", "75.0", "50.0", "50.0", *["75.0"] * 11, "71.4"]
    assert table.rows[1][-1] == "51.8"


def test_no_average_without_all_14_cells():
    [table] = tables(
        make_mode_run(*paper_sections()[:-1]),
        make_mode_run(*paper_sections(is_sample=True), model="other"),
    )
    assert [row["Avg*"] for row in cells(table)] == ["", "71.4"]
    assert [row["AO"] for row in cells(table)] == ["75.0", "75.0*"]
    assert any(note.startswith("* sample") for note in table.footnotes)


def test_published_figures_stand_beside_a_single_model():
    [table] = tables(make_mode_run(*paper_sections(), preset="vit-b-32"))
    published = cells(table)[1]
    assert published["condition"] == "  published (1)"
    assert (published["AO"], published["VG-R"], published["Avg"]) == ("87.1", "46.1", "55.0")
    assert table.footnotes[-1] == (
        "(1) Published, not measured: Nulli et al. 2024, arXiv:2407.15487, Table 1."
    )


@pytest.mark.parametrize(
    "mode_run",
    [
        make_mode_run(*paper_sections(), model="vit-b-32"),
        make_mode_run(*paper_sections(), preset="smolvlm"),
        make_mode_run(*paper_sections(is_sample=True), preset="vit-b-32"),
        make_mode_run(*paper_sections("11.")[1:], preset="vit-b-32"),
        make_mode_run(*paper_sections("11x")[1:], preset="vit-b-32"),
        make_mode_run(*paper_sections(), preset="llava", mode=Mode(5, "drawn")),
    ],
    ids=["other weights", "none published", "sample", "partial", "unscored", "other mode"],
)
def test_published_figures_need_the_same_weights_mode_and_the_full_set(mode_run):
    assert all(len(table.rows) == 1 for table in tables(mode_run))


def test_a_single_model_gets_its_average_under_the_papers_protocol():
    [table] = tables(make_mode_run(*paper_sections()))
    assert [row["Avg"] for row in cells(table)] == ["71.4"]
    assert tables(make_mode_run(*paper_sections(method=COSINE))) == []
    assert tables(make_mode_run(*paper_sections()[:-1])) == []


def test_only_the_full_cells_get_a_published_figure():
    winoground, *rest = paper_sections()
    [table] = tables(make_mode_run(replace(winoground, is_sample=True), *rest, preset="vit-b-32"))
    published = cells(table)[1]
    assert (published["T*"], published["AO"], published["Avg*"]) == ("", "87.1", "")


def test_another_protocol_scorer_and_demonstrations_are_named():
    sections = paper_sections(method=CHOICE)
    [table] = tables(make_mode_run(*sections, preset="llava", mode=Mode(5, "real")))
    assert cells(table)[1]["F"] == "89.1"
    assert "The protocol differs: paper there, standard here." in table.footnotes[-1]
    assert "The scorer differs: generate there, choice here." in table.footnotes[-1]
    assert "other real demonstrations" in table.footnotes[-1]


def test_a_figure_is_not_rounded_to_nothing():
    [table] = tables(make_mode_run(*paper_sections(), preset="llava"))
    assert cells(table)[1]["G"] == "0.01"


def test_siglip_is_published_under_the_standard_protocol():
    [table] = tables(make_mode_run(*paper_sections(method=COSINE), preset="siglip"))
    assert "vl_compo" in table.footnotes[-1]
    assert "differs" not in table.footnotes[-1]


def test_two_way_and_five_way_rows_are_not_passed_off_as_alike():
    five = [make_example(0, "aro", "coco_order", captions=tuple("abcde"))]
    [table] = tables(
        make_mode_run(make_section("1", "aro/coco_order", examples=five, method=PAPER)),
        make_mode_run(make_section("1", "aro/coco_order", method=PAPER), model="other"),
    )
    assert any("Chance differs between rows in C" in note for note in table.footnotes)


def test_other_benchmarks_get_a_table_of_their_own():
    [table] = tables(
        make_mode_run(make_section("10")),
        make_mode_run(make_section("11", is_sample=True), mode=Mode(1, "drawn")),
    )
    assert table.header == ["condition", "cats", "all"]
    assert table.rows == [["tiny 0-shot", "50.0", "50.0"], ["tiny 1-shot-drawn", *["100.0*"] * 2]]
    assert table.footnotes[0].startswith("* sample")


def test_the_best_is_bold_only_among_scores_on_the_same_rows():
    def best(*sections):
        [table] = tables(*(make_mode_run(each, model=str(n)) for n, each in enumerate(sections)))
        return [row[0] for row in table.rows if isinstance(row[1], Best)]

    low, high = make_section("100"), make_section("110")
    assert best(low, high, high) == ["1 0-shot", "2 0-shot"]
    assert best(high, high) == []
    assert best(low, make_section("11.")) == []
    assert best(low, make_section("111", ids=[7, 8, 9])) == []


def test_each_published_average_is_the_mean_of_its_cells():
    with_average = [row for row in PUBLISHED.values() if row.average]
    assert len(with_average) == 7
    for row in with_average:
        assert fmean(row.scores.values()) == pytest.approx(row.average, abs=0.06)
