"""A table as CSV, Markdown or LaTeX, with any text kept as text."""

import csv
import io
import re
from collections.abc import Callable

import pyarrow as pa

from ehr_jax.tabular.spreadsheets import escape_formulas
from experiments.report.blocks import Table

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {char: f"${char}$" for char in "<>|"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # A row's closing \\ would take these as its options.
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", '"': r'\texttt{"}'}
)
_LONG_CELL = 100


def as_csv(table: Table) -> str:
    """The table's header and rows as CSV, with nothing that a spreadsheet would evaluate."""
    text = io.StringIO()
    rows = (escape_formulas(pa.array(row)).to_pylist() for row in (table.header, *table.rows))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_markdown(table: Table) -> str:
    """The table's title, caption and cells as GitHub-flavoured Markdown."""

    def escape(text: str) -> str:
        # An underscore inside a word is no emphasis.
        return re.sub(r"[\\`*<>|&~$\[\]]|(?<!\w)_|_(?![^\W_])", r"\\\g<0>", _one_line(text))

    header, *rows = _cells(table, escape, "**{}**")
    rule = ["---" if column < table.text_columns else "--:" for column in range(len(header))]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
    return f"**{escape(table.title)}.** {escape(table.caption)}\n\n{lines}"


def as_latex(table: Table) -> str:
    """The table as a LaTeX float, which needs the booktabs and graphicx packages."""

    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", _one_line(text).translate(_LATEX))  # Or -- is a dash.

    header, *rows = (" & ".join(row) + r" \\" for row in _cells(table, escape, r"\textbf{{{}}}"))
    columns = ("l" * table.text_columns).ljust(len(table.header), "r")
    if any(len(row[-1]) > _LONG_CELL for row in table.rows):  # Shrunk to fit, it is illegible.
        columns = columns[:-1] + r"p{0.7\linewidth}"
    lines = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{escape(table.title)}. {escape(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [(bold if (i, j) in table.strong else "{}").format(escape(c)) for j, c in enumerate(row)]
        for i, row in enumerate([table.header, *table.rows], start=-1)
    ]


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}
