"""The report for a terminal, at most 100 columns wide."""

import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from scaler.report import sentences
from scaler.report.sections import Report, Section, build
from scaler.report.tables import Column, Table, split_table, throughput_table
from scaler.report.wording import listed, spelled
from scaler.results.pooling import read_record
from scaler.stats.rows import Options

WIDTH = 100
GAP = "  "

Line = tuple[str, str]  # text and style. It is never read as markup.


def show(folder: Path) -> None:
    """Print the table of a results folder."""
    emit(lines(build(read_record(folder).results, Options())))


def emit(styled: Iterable[Line]) -> None:
    segments = [Segment(f"{text}\n", Style.parse(style)) for text, style in styled]
    console = Console()
    with console.capture() as captured:  # Rich would exit with status 1 on a closed pipe
        console.print(Segments(segments), crop=False)
    sys.stdout.write(captured.get())
    sys.stdout.flush()


def lines(report: Report) -> Iterator[Line]:
    if not report.sections:
        yield sentences.EMPTY, ""
    for index, section in enumerate(report.sections):
        if index:
            yield "", ""
        yield from _section(section)


def _section(section: Section) -> Iterator[Line]:
    yield from wrapped([f"{section.title} on {section.hardware}"], "bold")
    shared = " ".join(f"{spelled(k)}={spelled(v)}" for k, v in section.headline_settings.items())
    yield from wrapped([shared], "dim")
    yield from wrapped([sentences.warning(section) or ""], "yellow")
    if section.measured:
        yield "", ""
        yield from laid_out(throughput_table(section, section.measured, brief=True))
        yield from wrapped(sentences.legend(section) + sentences.flag_legend(section), "dim")
    yield from paragraph("Recommendation", sentences.recommendations(section))
    if split := split_table(section):
        yield "", ""
        yield sentences.SPLIT_CAPTION, "bold"
        yield from laid_out(split)
    advice = [
        f"{evidence} Try {listed(overrides, 'or')}" if overrides else evidence
        for evidence, overrides in sentences.advice(section)
    ]
    yield from paragraph("Advice", advice)
    yield from paragraph("Not measured", sentences.unmeasured(section))


def paragraph(heading: str, items: Sequence[str]) -> Iterator[Line]:
    if items:
        yield "", ""
        yield heading, "bold"
        yield from wrapped(items, indent=GAP)


def wrapped(items: Iterable[str], style: str = "", indent: str = "") -> Iterator[Line]:
    for item in filter(None, items):
        for line in textwrap.wrap(
            item,
            WIDTH,
            initial_indent=indent,
            subsequent_indent=indent + GAP,
            break_on_hyphens=False,
        ):
            # textwrap counts characters, and wide scripts take two cells each.
            yield from ((piece, style) for piece in chop_cells(line, WIDTH))


def laid_out(table: Table, highlight: str = "green") -> Iterator[Line]:
    """Aligned columns. Rich's own tables take a millisecond a row, which large records feel."""
    widths = {
        column: max(map(cell_len, (column.heading, *(cell.text for cell in column.cells))))
        for column in table.columns
    }
    above, columns, below = _arranged(widths)

    def aligned(texts: Sequence[str]) -> str:
        cells = []
        for column, text in zip(columns, texts, strict=False):
            padding = " " * (widths[column] - cell_len(text))
            cells.append(padding + text if column.numeric else text + padding)
        return GAP.join(cells).rstrip()

    rule = "─" * min(WIDTH, _span(widths[column] for column in columns)), "dim"
    yield aligned([column.heading for column in columns]), "bold"
    yield rule
    previous = ""
    for index, highlighted in enumerate(table.highlighted):
        label = " ".join(f"{c.heading}={text}" for c in above if (text := c.cells[index].text))
        if label != previous:
            previous = label
            yield from wrapped([label or "the rest"], "cyan")
        texts, rest = [column.cells[index].text for column in columns], below
        if cell_len(line := aligned(texts)) > WIDTH:
            line, rest = aligned(texts[:-1]), [columns[-1], *below]
        yield line, highlight if highlighted else ""
        remarks = (f"{c.heading}: {text}" for c in rest if (text := c.cells[index].text))
        yield from wrapped(["; ".join(remarks)], "dim", indent=GAP * 3)
    yield rule


def _arranged(widths: Mapping[Column, int]) -> tuple[list[Column], list[Column], list[Column]]:
    """The columns that go above their rows, in them and below them, so that rows fit."""
    above, columns, below = list[Column](), list(widths), list[Column]()
    settings = sorted(
        (column for column in columns if column.role == "setting"),
        key=lambda column: (column.heading != "strategy", widths[column]),
    )
    while settings and _span(widths[c] for c in columns if c.role != "extra") > WIDTH:
        above.append(settings.pop())
        columns.remove(above[-1])

    def least(column: Column) -> int:
        """Text in the last column can move below the few rows where it is too long."""
        return (
            len(column.heading) if column is columns[-1] and not column.numeric else widths[column]
        )

    while len(columns) > 1 and _span(map(least, columns)) > WIDTH:
        below.insert(0, columns.pop())
    return above, columns, below


def _span(widths: Iterable[int]) -> int:
    return sum(width + len(GAP) for width in widths) - len(GAP)
