"""Tables and notes as plain text, GitHub Markdown or LaTeX. Users' text stays text in each."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from tabulate import TableFormat, simple_separated_format, tabulate
from wcwidth import wcswidth

from pytest_vlmcomp.reports.printable import one_line, shortened
from pytest_vlmcomp.reports.table import Best, Rows, Table

WIDTH = 100
_WIDEST_TABLE = 110
_LATEX_WIDTH = 78
"""Characters of small type that fit across a page of LaTeX's `article` class."""
_LATEX_NAME_WIDTH = 20
"""A longer name in the first column wraps."""
_MARKS = "*!+-"
"""What may follow a figure."""
# Text in which GitHub finds no markup, link, mention or emoji.
_PLAIN_MARKDOWN = re.compile(
    r"(?!.*www\.)(?:[A-Za-z0-9 /.,%+()=;'!-]|(?<=\w)_(?=\w)|: |(?<=\w)\*(?=[!+-]?$))*"
)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, TeX would read `[` or `*` as an option of the line break before it.
    | {"[": "{[}", "*": "{*}", "\\": r"\textbackslash{}", "|": r"\textbar{}", "`": r"\`{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def to_text(table: Table) -> str:
    """The title, table and footnotes. The best figures are in brackets."""
    if not table.rows:
        return ""
    columns = map(_text_column, zip(table.header, *table.rows, strict=True))
    rows = list(zip(*columns, strict=True))
    blocks = _blocks(rows, _WIDEST_TABLE, gap=1) if table.is_grid else [rows]
    body = "\n\n".join(_text_block(block, _alignments(table)) for block in blocks)
    footnotes = table.footnotes
    if any(isinstance(cell, Best) for row in table.rows for cell in row):
        footnotes = ("[ ] the best in its column.", *footnotes)
    return "\n".join(filter(None, [wrapped([table.title]), body, wrapped(footnotes)]))


def to_markdown(table: Table) -> str:
    """The table and its footnotes, without the title."""
    header, *rows = (list(map(_markdown_cell, row)) for row in (table.header, *table.rows))
    body = _tabulate(rows, _alignments(table), "pipe", header)
    return "\n\n".join([body, *map(_markdown_escaped, table.footnotes)])


def to_latex(table: Table) -> str:
    """One booktabs table, with the title and the footnotes as its caption."""
    # A grid's headings are set a word to a line, which makes its columns much narrower.
    headings = [re.sub(r"(?<=\w)[/_]", "\n", heading) for heading in table.header]
    rows = [headings, *table.rows]
    blocks = _blocks(rows, _LATEX_WIDTH, 2, _LATEX_NAME_WIDTH) if table.is_grid else [rows]
    columns = [alignment[0] for alignment in _alignments(table)[: len(blocks[0][0])]]
    if max(len(row[0]) for row in rows) > _LATEX_NAME_WIDTH:
        columns[0] = f"p{{{_LATEX_NAME_WIDTH / 2}em}}"
    caption = " ".join([f"{table.title}.", *table.footnotes])
    lines = [
        r"\begin{table} % Needs \usepackage{booktabs}, and xelatex or lualatex for non-Latin text",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabular}}{{{''.join(columns)}}}",
    ]
    for header, *body in blocks:
        lines += [r"\toprule", " & ".join(map(_latex_heading, header)) + r" \\", r"\midrule"]
        lines += [" & ".join(map(_latex_cell, row)) + r" \\" for row in body]
    lines += [r"\bottomrule", r"\end{tabular}", rf"\caption{{{_latex(caption)}}}", r"\end{table}"]
    return "\n".join(lines)


def wrapped(notes: Iterable[str], indent: str = "") -> str:
    """Wrap notes for a terminal. Options, paths and addresses stay whole, so they can be copied."""
    return "\n".join(
        textwrap.fill(
            line,
            WIDTH,
            initial_indent="  " if number else indent,
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for note in notes
        for number, line in enumerate(shortened(note).split("\n"))
    )


def inline(text: str) -> str:
    """Users' text for Markdown. Only in a code span does GitHub leave `@name` or `#12` alone."""
    text = one_line(shortened(text.strip()))
    if _PLAIN_MARKDOWN.fullmatch(text):
        return text
    ticks = _backticks(text, 1)
    return f"{ticks} {text} {ticks}"


def fenced(text: str) -> str:
    ticks = _backticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks(text: str, fewest: int) -> str:
    """A Markdown code delimiter that is longer than any run of backticks in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(fewest, longest + 1)


def _tabulate(
    rows: Rows, alignments: Sequence[str], style: str | TableFormat, header: Sequence[str] = ()
) -> str:
    # Without disable_numparse, a model named 1e3 would be printed as 1000.
    return tabulate(
        rows, header, style, colalign=alignments, disable_numparse=True, preserve_whitespace=True
    )


def _alignments(table: Table) -> list[str]:
    _, *others = table.header
    return ["left", *("left" if name in table.word_columns else "right" for name in others)]


def _blocks(rows: Rows, width: int, gap: int, widest_name: int = WIDTH) -> list[Rows]:
    """Split the columns evenly into the fewest blocks that fit. Each repeats the first column."""
    columns = ("\n".join(column).split("\n") for column in zip(*rows, strict=True))
    names, *widths = (max(map(wcswidth, column)) + gap for column in columns)
    for count in range(1, len(widths) + 1):
        size = math.ceil(len(widths) / count)
        starts = range(0, len(widths), size)
        stacked = zip_longest(*(widths[start : start + size] for start in starts), fillvalue=0)
        if min(names, widest_name + gap) + sum(map(max, stacked)) <= width:
            break
    return [[[row[0], *row[1:][start : start + size]] for row in rows] for start in starts]


def _text_column(cells: Sequence[str]) -> list[str]:
    """Pad the cells so that marks hang to the right, which keeps the decimal points in line."""
    texts = [f"[{cell}]" if isinstance(cell, Best) else one_line(cell) for cell in cells]
    hanging = [len(text) - len(text.rstrip(_MARKS + "]")) for text in texts]
    return [text + " " * (max(hanging) - hang) for text, hang in zip(texts, hanging, strict=True)]


def _text_block(rows: Rows, alignments: Sequence[str]) -> str:
    # The header goes in as a row, since tabulate would make each column two wider than it.
    text = _tabulate(rows, alignments, simple_separated_format("  "))
    if max(map(wcswidth, text.split("\n"))) <= WIDTH:
        return text
    return _tabulate(rows, alignments, simple_separated_format(" "))


def _markdown_cell(cell: str) -> str:
    if isinstance(cell, Best):
        return f"**{_markdown_escaped(cell)}**"
    return inline(cell).replace("|", "\\|")


def _markdown_escaped(text: str) -> str:
    """Footnotes and figures are mostly our own words, which need no code span."""
    return re.sub(r"[\\`*\[\]_<>&~]|^[-+#]", r"\\\g<0>", one_line(text))


def _latex_heading(heading: str) -> str:
    if "\n" not in heading:
        return _latex(heading)
    lines = r"\\".join(rf"{_latex(line)}\strut" for line in heading.split("\n"))
    return rf"\shortstack[r]{{{lines}}}"


def _latex_cell(cell: str) -> str:
    """A figure's marks are raised and take no width, so that the decimal points stay in line."""
    figure = re.fullmatch(rf"(\d+\.\d)([{_MARKS}]+)", cell)
    text = figure[1] if figure else _latex(cell)
    if isinstance(cell, Best):
        text = rf"\textbf{{{text}}}"
    return rf"{text}\rlap{{$^{{{figure[2]}}}$}}" if figure else text


def _latex(text: str) -> str:
    with_minus = re.sub(r"(?<![^ (])-(?=[\d)])", "$-$", one_line(text).translate(_LATEX_ESCAPES))
    return with_minus.replace("--", "-{}-")
