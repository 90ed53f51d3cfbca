"""Tables in a README: Markdown's, reStructuredText's, and those written in HTML."""

import html
import itertools
import re
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser

from scaler.importers.grids import RULE, Grid, header_score
from scaler.importers.numbers import is_figure

MAX_SPAN = 100  # of one cell, in rows or columns

_PIPE = re.compile(r"(?<!\\)\|")
_SETTING_SPAN = re.compile(r"(`+) ?([\w.]+)=(.*?) ?\1(?!`)")
_TITLE = re.compile(r"#{1,6} +([^|]*)")
_OWN_PAGE = re.compile("<title>Scaling report")
_BREAK_IN_FIGURES = re.compile(r"(?<=\d)\s*<br\s*/?>\s*(?=\d)")
_COLUMN_RULE = re.compile(r" *=+(?: +=+)+ *")
# A mark that has a backslash before it is text.
_FOOTNOTE = re.compile(r"(?<!\\)(?:<sup>[^<]*</sup>|\[\^\w+\])")
_TAG = re.compile(r"(?<!\\)</?(?:br|b|i|u|p|a|em|strong|code|span|font|sub|sup|small)\b[^<>]*>")
_LINK = re.compile(r"(?<!\\)\[([^\[\]]*)\]\([^()]*\)")
_EMPHASIS = re.compile(r"(?<![\\\w])(\*{1,3}|_{1,3}|`+)(\S.{0,200}?)(?<![\\\s])\1(?![^\W_])")


def marked_up(lines: list[str], name: str) -> list[Grid]:
    """Every table, in the order of the file. `name` is the file's."""
    titles = list(itertools.accumulate(lines, _latest_title, initial=""))  # by line number
    grids = [
        *_piped(lines, titles, name),
        *_ruled(lines, titles, name),
        *_html(lines, titles, name),
    ]
    return sorted(grids, key=lambda grid: grid.start)


def _latest_title(title: str, line: str) -> str:
    found = _TITLE.fullmatch(line)
    return _plain(found[1]) if found else title


def _plain(cell: str) -> str:
    """Without emphasis, links, tags and footnotes."""
    cell = _BREAK_IN_FIGURES.sub("; ", cell)  # with a space, 100 and 220 would read as 100 220
    cell = _LINK.sub(r"\1", _TAG.sub(" ", _FOOTNOTE.sub("", cell)))
    cell = re.sub(r"(?<!\\)&#?\w+;", lambda entity: html.unescape(entity[0]), cell)
    return re.sub(r"\\([^\w\s]|_)", r"\1", " ".join(_EMPHASIS.sub(r"\2", cell).split()))


def _piped(lines: Sequence[str], titles: Sequence[str], name: str) -> Iterator[Grid]:
    grid: Grid | None = None
    stated: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if line.startswith("Settings: "):
            stated = {key: value for _, key, value in _SETTING_SPAN.findall(line)}
            continue
        if _TITLE.fullmatch(line):
            grid = None
        if not _PIPE.search(line) or RULE.fullmatch(line):
            continue
        cells = list(map(_plain, _PIPE.split(re.sub(r"^\||(?<!\\)\|$", "", line.strip()))))
        above, below = (lines[at] if 0 <= at < len(lines) else "" for at in (number - 2, number))
        is_underlined = bool(RULE.fullmatch(below)) and ("|" in below or "=+" in below)
        is_underlined = is_underlined and ("-" in below or "=" in below)
        continues = grid is not None and "|" in above and any(map(is_figure, cells))
        if grid and cells == grid.headings and not is_underlined:
            continue
        if header_score(cells) or (is_underlined and not continues):
            grid = Grid(
                name, number, cells, titles[number], stated, "series" in stated, is_markup=True
            )
            stated = {}
            yield grid
        elif grid and ("|" in above or len(cells) == len(grid.headings)):  # else it is prose
            grid.take(number, cells)


def _ruled(lines: Sequence[str], titles: Sequence[str], name: str) -> Iterator[Grid]:
    """reStructuredText's simple tables, whose three rules of `=` mark the columns."""
    rules = [index for index, line in enumerate(lines) if _COLUMN_RULE.fullmatch(line)]
    for top, middle, bottom in zip(rules[::3], rules[1::3], rules[2::3], strict=False):
        starts = [run.start() for run in re.finditer("=+", lines[top])]
        edges = list(itertools.pairwise([*starts, None]))
        cut = [[_plain(line[a:b]) for a, b in edges] for line in lines[top:bottom]]
        grid = Grid(name, top + 2, _joined(cut[1 : middle - top]), titles[top], is_markup=True)
        for number, cells in enumerate(cut[middle - top + 1 :], middle + 2):
            grid.take(number, cells)
        yield grid


def _joined(rows: Sequence[Sequence[str]]) -> list[str]:
    """One heading for each column of a header that has several rows."""
    columns = itertools.zip_longest(*rows, fillvalue="")
    return [" ".join(filter(None, dict.fromkeys(column))) for column in columns]


def _html(lines: Sequence[str], titles: Sequence[str], name: str) -> Iterator[Grid]:
    if not any("<table" in line for line in lines) or any(map(_OWN_PAGE.match, lines[:20])):
        return  # scaler's own page has rounded figures, and its folder has the exact ones
    parser = _HtmlTables()
    parser.feed("\n".join(lines))
    for rows in filter(None, parser.tables):
        body = next((at for at, (_, cells) in enumerate(rows) if at and _is_body(cells)), 1)
        start = rows[0][0]
        grid = Grid(
            name, start, _joined([cells for _, cells in rows[:body]]), titles[start], is_markup=True
        )
        for number, cells in rows[body:]:
            grid.take(number, cells)
        yield grid


def _is_body(cells: Sequence[str]) -> bool:
    """It has a figure, or is one label across the whole table."""
    return any(map(is_figure, cells)) or len(set(cells)) == 1


class _HtmlTables(HTMLParser):
    """Each table's rows with their line numbers. A cell is repeated wherever it spans."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[list[tuple[int, list[str]]]] = []
        self._spanning: dict[int, list[str]] = {}  # by column: its cells in the rows to come
        self._spans: tuple[int, int] | None = None  # the rows and columns of the open cell
        self._text: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("table", "tr", "td", "th"):
            self._close_cell()
        if tag == "table":
            self.tables.append([])
            self._spanning = {}
        elif tag == "tr" and self.tables:
            self.tables[-1].append((self.getpos()[0], []))
            self._add_spanning()
        elif tag in ("td", "th") and self.tables and self.tables[-1]:
            given = (dict(attrs).get(key) or "" for key in ("rowspan", "colspan"))
            rows, columns = (min(int(n[:9]), MAX_SPAN) if n.isdecimal() else 1 for n in given)
            self._spans, self._text = (rows, columns), []
        else:
            self._text.append(f"<{tag}>" if tag in ("sup", "br") else " ")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("table", "tr", "td", "th"):
            self._close_cell()
        elif tag == "sup":
            self._text.append("</sup>")

    def handle_data(self, data: str) -> None:
        self._text.append(data)

    def _close_cell(self) -> None:
        if self._spans:
            (rows, columns), self._spans = self._spans, None
            text, cells = _plain("".join(self._text)), self.tables[-1][-1][1]
            for _ in range(columns):
                self._spanning[len(cells)] = [text] * (rows - 1)
                cells.append(text)
            self._add_spanning()

    def _add_spanning(self) -> None:
        cells = self.tables[-1][-1][1]
        while waiting := self._spanning.get(len(cells)):
            cells.append(waiting.pop())
