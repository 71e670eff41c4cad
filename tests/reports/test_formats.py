"""One table as text, Markdown and LaTeX."""

import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from wcwidth import wcswidth

from pytest_vlmcomp.reports.formats import to_latex, to_markdown, to_text
from pytest_vlmcomp.reports.table import Best, Table

HOSTILE = r'=a_b&c%d$e#f{g}~^\h<i>|"j"--[k]*é'


def html_of(table):
    return MarkdownIt("commonmark").enable("table").render(to_markdown(table))


def wide_grid(name="model", columns=30):
    header = ("condition", *(f"subset_{n}" for n in range(columns)))
    rows = (name, *[Best("100.0*+")] * columns), ("b", *["9.5"] * columns)
    return Table(header, rows, title="Accuracy", is_grid=True)


def test_decimal_points_line_up_whatever_follows_them():
    rows = ("猫", Best("90.0*")), ("dog", "8.5"), ("  rat", "70.0-")
    assert to_text(Table(("name", "score"), rows, ("A note.",), "Pets")).split("\n") == [
        "Pets",
        "name   score",
        "猫     [90.0*]",
        "dog      8.5",
        "  rat   70.0-",
        "[ ] the best in its column.",
        "A note.",
    ]


def test_the_best_is_marked_in_every_format():
    table = Table(("name", "score"), (("a", Best("90.0*+")), ("b", "80.0*-")))
    assert "[90.0*+]" in to_text(table)
    assert "><strong>90.0*+</strong><" in html_of(table)
    assert ">80.0*-<" in html_of(table)
    assert r"\textbf{90.0}\rlap{$^{*+}$}" in to_latex(table)


@pytest.mark.parametrize("format_table", [to_text, to_markdown, to_latex])
def test_names_are_not_read_as_numbers(format_table):
    text = format_table(Table(("name", "rows"), (("1e3", "1,000"), ("007", "0.10"))))
    assert all(cell in text for cell in ("1e3", "1,000", "007", "0.10"))


def test_markup_in_a_cell_or_footnote_stays_text():
    page = html_of(Table(("name", "n"), ((HOSTILE, "1"),), ("+ <b>x</b> `y`", "- z")))
    assert "<code>=a_b&amp;c%d$e#f{g}~^\\h&lt;i&gt;|&quot;j&quot;--[k]*é</code>" in page
    assert "<p>+ &lt;b&gt;x&lt;/b&gt; `y`</p>\n<p>- z</p>" in page


def test_a_wide_grid_continues_underneath():
    lines = to_text(wide_grid()).split("\n")
    headers = [line.split()[1:] for line in lines if line.startswith("condition")]
    assert [name for header in headers for name in header] == list(wide_grid().header[1:])
    assert list(map(len, headers)) == [6] * 5
    assert max(map(wcswidth, lines)) <= 110


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_latex_compiles_and_fits_the_page(tmp_path):
    tables = [
        Table(("a", "b"), ((HOSTILE[:20], "-1.0"), ("[b]", ""), ("*c", "")), (HOSTILE,), "T"),
        *(wide_grid(columns=columns) for columns in (1, 6, 7, 30)),
        wide_grid("siglip-base-patch16-224-checkpoint-500 5-shot-sugarcrepe+flipped"),
    ]
    body = "\n".join(map(to_latex, tables))
    assert body.count(r"\begin{tabular}") == len(tables)
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
    (tmp_path / "paper.tex").write_text(document + r"\end{document}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text(errors="replace")
