"""The report for a terminal, at most 100 columns wide."""

import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from scaler.report import sentences
from scaler.report.sections import Report, Section, build
from scaler.report.tables import Column, Table, split_table, throughput_table
from scaler.report.wording import listed, spelled
from scaler.results.sources import read_record
from scaler.stats.rows import Options

WIDTH = 100
GAP = "  "
MIN_LAST_WIDTH = 12  # the last column wraps, down to this

Line = tuple[str, str]  # text and style. It is never read as markup.


def show(folder: Path) -> None:
    """Print the table of a results folder."""
    emit(lines(build(read_record(folder).results, Options())))


def emit(styled: Iterable[Line]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    segments = [
        Segment(text.encode(encoding, "replace").decode(encoding) + "\n", Style.parse(style))
        for text, style in styled
    ]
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
        for number, line in enumerate(_wrap(item, WIDTH - len(indent), GAP)):
            yield (indent + GAP * bool(number) + line), style


def _wrap(text: str, width: int, hanging: str = "") -> list[str]:
    if cell_len(text) <= width:
        return [text]
    width = (width - len(hanging)) * len(text) // cell_len(text)  # wide scripts take two cells
    return textwrap.wrap(text, width, break_on_hyphens=False)


def laid_out(table: Table, highlight: str = "green") -> Iterator[Line]:
    """Aligned columns. Rich's own tables take a millisecond a row, which large records feel."""
    columns, lifted = list(table.columns), list[Column]()
    widths = {id(c): max(map(cell_len, (c.heading, *(x.text for x in c.cells)))) for c in columns}

    def room() -> int:
        return WIDTH - sum(widths[id(column)] + len(GAP) for column in columns[:-1])

    # Settings that do not fit become a line above the rows that they describe.
    last = columns[-1]
    least = widths[id(last)] if last.numeric else min(widths[id(last)], MIN_LAST_WIDTH)
    while room() < least and (settings := [c for c in columns if c.is_setting]):
        lifted.append(max(settings, key=lambda c: (c.heading != "strategy", widths[id(c)])))
        columns = [column for column in columns if column is not lifted[-1]]
    widths[id(last)] = min(widths[id(last)], max(room(), least))

    def line(texts: Sequence[str], style: str) -> Iterator[Line]:
        first, *rest = _wrap(texts[-1], widths[id(last)])
        cells = []
        for column, text in zip(columns, (*texts[:-1], first), strict=True):
            padding = " " * (widths[id(column)] - cell_len(text))
            cells.append(padding + text if column.numeric else text + padding)
        yield GAP.join(cells).rstrip(), style
        yield from ((" " * (WIDTH - room()) + more, style) for more in rest)

    yield from line([column.heading for column in columns], "bold")
    rule = "─" * (WIDTH - room() + widths[id(last)]), "dim"
    yield rule
    above = ""
    for index, highlighted in enumerate(table.highlighted):
        label = " ".join(f"{c.heading}={c.cells[index].text}" for c in lifted)
        if label != above:
            yield from wrapped([above := label], "cyan")
        yield from line([c.cells[index].text for c in columns], highlight * highlighted)
    yield rule
