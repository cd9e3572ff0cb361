"""A table, and its forms as text, CSV, Markdown and LaTeX. In each of them a name stays text."""

import csv
import io
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from paan_monai.reports.statistics import Estimate


class Published(NamedTuple):
    """A figure from a paper, and whether the paper's text leaves doubt about it."""

    value: float
    doubtful: bool = False


Cell = str | int | float | Estimate | Published | None

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    character: f"{{{character}}}" for character in "[]*"
}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\`{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


@dataclass
class Table:
    """Rows of cells. The first ``labels`` columns are text, and ``digits`` gives a column's decimals if not 3."""

    title: str
    header: list[str]
    labels: int
    rows: list[list[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    digits: dict[str, int] = field(default_factory=dict)

    def shown(self) -> list[list[tuple[str, str]]]:
        """Each cell as its value and its interval, in print."""
        return [
            [_show(cell, self.digits.get(title, 3)) for title, cell in zip(self.header, row, strict=True)]
            for row in self.rows
        ]

    def lines(self) -> list[list[str]]:
        """The header and the rows, one string a cell."""
        return [self.header, *([" ".join(filter(None, cell)) for cell in row] for row in self.shown())]


def _show(cell: Cell, digits: int) -> tuple[str, str]:
    match cell:
        case Estimate(value, low, high):
            return f"{value:z.{digits}f}", "" if low is None else f"({low:z.{digits}f}, {high:z.{digits}f})"
        case Published(value, doubtful):
            return f"{value:.3f}{'?' if doubtful else ''}", ""
        case float():
            return f"{cell:z.{digits}f}", ""
    return "-" if cell is None else printable(str(cell)), ""


def printable(text: str) -> str:
    """Spell out line breaks, terminal codes and undecodable bytes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def to_text(table: Table) -> str:
    """Aligned columns for a terminal, with the notes below."""
    lines = table.lines()
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    layout = "  ".join(f"{{:{'<' if index < table.labels else '>'}{width}}}" for index, width in enumerate(widths))
    return "\n".join([*(layout.format(*line).rstrip() for line in lines), *map(printable, table.notes)])


def to_csv(table: Table, **constants: str | int) -> str:
    """Full precision, with an interval's ends and the ``constants`` in columns of their own.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    columns: list[list[Cell]] = []
    for index, title in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        columns.append([title, *(cell.value if isinstance(cell, Estimate | Published) else cell for cell in cells)])
        if any(isinstance(cell, Estimate) for cell in cells):
            columns += [[f"{title} {end}", *(getattr(cell, end, None) for cell in cells)] for end in ("low", "high")]
        if any(doubts := ["yes" if isinstance(cell, Published) and cell.doubtful else "" for cell in cells]):
            columns.append([f"{title} doubtful", *doubts])
    columns += [[title, *[value] * len(table.rows)] for title, value in constants.items()]
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, line) for line in zip(*columns, strict=True))
    return text.getvalue()


def inert(cell: Cell) -> Cell:
    """A spreadsheet that splits at semicolons starts a new cell after each, so those are guarded too."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+@-])", r"\1'", printable(cell)) if isinstance(cell, str) else cell


def to_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        """Entities for what not every dialect lets a backslash escape: HTML, mathematics, mentions and links."""
        text = re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", printable(text))
        return re.sub(r"[&<>~$@]|:(?=\S)", lambda match: f"&#{ord(match[0])};", text)

    header, *rows = (" | ".join(map(escaped, line)) for line in table.lines())
    rule = " | ".join("---" if index < table.labels else "---:" for index in range(len(table.header)))
    body = "\n".join(f"| {line} |" for line in (header, rule, *rows))
    return "\n\n".join([f"## {escaped(table.title)}", body, *map(escaped, table.notes)]) + "\n"


def to_latex(table: Table) -> str:
    """A ``table`` environment. It needs the booktabs and graphicx packages."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in printable(text)).replace("--", "-{}-")

    header, *rows = (" & ".join(map(escaped, line)) + r" \\" for line in table.lines())
    lines = [
        r"\begin{table}",
        rf"\caption{{{escaped(table.title)}}}",
        r"\centering\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\par\smallskip\raggedright\footnotesize {escaped(' '.join(table.notes))}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
