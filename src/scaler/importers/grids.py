"""Finding the tables in a file: CSV, TSV, Markdown, aligned text or JSON, as people save them."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scaler.errors import UsageError
from scaler.importers.vocabulary import key_of
from scaler.results.columns import DERIVED, unguard_formula

HEADER_WITHIN = 100  # lines; in Markdown a table may be anywhere

_PIPE = re.compile(r"(?<!\\)\|")
_RULE = re.compile(r"[-─=+:|\s]*")
_TOTAL = re.compile(r"(?:grand |sub)?(?:total|sum|average):?", re.IGNORECASE)
_EMPHASIS = re.compile(r"(\*\*|__|\*|`)(.+)\1")
_SETTING_SPAN = re.compile(r"(`+) ?([\w.]+)=(.*?) ?\1(?!`)")
_THROUGHPUT_HINT = re.compile(r"mean|throughput|avg|average|speed|rate|/ ?s|sec", re.IGNORECASE)

Line = tuple[int, list[str]]  # its number, and its cells


@dataclass(frozen=True)
class Grid:
    headings: Sequence[str]
    lines: list[Line]
    stated: Mapping[str, str] = field(default_factory=dict)  # `key=value` spans above a table
    has_decimal_point: bool = False  # its format allows no other mark


def find_grids(text: str, name: str) -> list[Grid]:
    """Every table with a throughput column. `name` is the file's, for errors."""
    if re.match(r"\s*\[\s*[{\]]", text):
        return _json(text, name)
    lines = text.split("\n")
    headers = [
        (score, -index, delimiter)
        for index, line in enumerate(lines)
        if (index < HEADER_WITHIN or "|" in line) and _THROUGHPUT_HINT.search(line)
        for delimiter in _SPLITTERS
        if (index < HEADER_WITHIN or delimiter == "|") and (score := _score(line, delimiter))
    ]
    if not headers:
        return []
    # A title can pass for a header, but the header has more columns that are known.
    _, before, delimiter = max(headers, key=lambda header: header[:2])
    if delimiter == "|":
        return _markdown(lines, name)
    return _delimited(lines, -before, delimiter, name)


def _score(line: str, delimiter: str) -> int:
    if len(line) > 20_000:
        return 0
    cells = _SPLITTERS[delimiter](line)
    score = _header_score(cells)
    # A sentence such as "average speed of the model" has two known words too.
    return 0 if delimiter == " " and score < 0.75 * len(cells) else score


def _header_score(cells: Sequence[str]) -> int:
    if any(cell[:1].isdigit() and "%" not in cell for cell in cells):
        return 0
    keys = {key_of(cell) for cell in cells} - {None}
    return len(keys) if len(keys) > 1 and keys & {"mean", "mean_per_gpu"} else 0


def _delimited(lines: list[str], start: int, delimiter: str, name: str) -> list[Grid]:
    grids: list[Grid] = []
    for number, cells in _records(lines, start, delimiter, name):
        if grids and _is_remark(cells, grids[-1]):
            continue
        if grids and len(cells) != len(grids[-1].headings) and delimiter in ("\t", "  "):
            spaced = _words(lines[number - 1])  # some of its tabs became spaces
            cells = spaced if len(spaced) == len(grids[-1].headings) else cells
        if not _header_score(cells):
            _append(grids[-1], number, cells, name)
        elif not grids or cells != grids[-1].headings:
            grids.append(Grid(cells, []))
    return grids


def _records(lines: list[str], start: int, delimiter: str, name: str) -> Iterator[Line]:
    if delimiter in (" ", "  "):
        yield from enumerate(map(_SPLITTERS[delimiter], lines[start:]), start + 1)
        return
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines[start:]),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    number = start + 1
    try:
        for cells in reader:
            if start + reader.line_num > number and "".join(lines[number - 1 :]).count('"') % 2:
                raise csv.Error("a quotation mark is never closed")
            yield number, _cleaned(cells)
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{name}, line {number}: {error}. Mend that line.") from None


def _is_remark(cells: Sequence[str], grid: Grid) -> bool:
    """A blank line, rule, comment, footnote or total, as opposed to a row with cells missing."""
    filled = [cell for cell in cells if cell]
    if _RULE.fullmatch("".join(filled)) or filled[0].startswith(("#", "//")):
        return True
    if _TOTAL.fullmatch(filled[0]):
        return True
    figures = sum(word[0].isdigit() for word in " ".join(filled).split())
    return figures < 2 and (len(filled) == 1 or len(cells) < len(grid.headings) / 2)


def _markdown(lines: list[str], name: str) -> list[Grid]:
    grids: list[Grid] = []
    stated: dict[str, str] = {}
    is_open = False
    for number, line in enumerate(lines, 1):
        if _RULE.fullmatch(line):
            continue
        if line.startswith("Settings: "):
            stated = {key: value for _, key, value in _SETTING_SPAN.findall(line)}
        if line.startswith(("#", "Settings: ")) or not _PIPE.search(line):
            is_open = is_open and not line.startswith("#")
            continue
        cells = _piped(line)
        below = lines[number] if number < len(lines) else ""
        if _header_score(cells):
            grids.append(Grid(cells, [], stated, has_decimal_point="series" in stated))
            stated, is_open = {}, True
        elif "|" in below and "-" in below and _RULE.fullmatch(below) and not _has_figure(cells):
            is_open = False  # the header of a table about something else
        elif is_open and not _is_remark(cells, grids[-1]):
            _append(grids[-1], number, cells, name)
    return grids


def _has_figure(cells: Sequence[str]) -> bool:
    return any(cell[:1].isdigit() for cell in cells)


def _append(grid: Grid, number: int, cells: list[str], name: str) -> None:
    width = len(grid.headings)
    # Editors trim empty cells from the end of a line. That is safe only where they mean nothing.
    trimmed = all(not h or key_of(h) in ("note", *DERIVED) for h in grid.headings[len(cells) :])
    if any(cells[width:]) or not trimmed:
        raise UsageError(
            f"{name}, line {number}, has {len(cells)} cells and its header has {width}. "
            "Give every column a cell, and quote any cell that holds the separator."
        )
    grid.lines.append((number, (cells + [""] * width)[:width]))


def _json(text: str, name: str) -> list[Grid]:
    try:
        objects = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid JSON: {error}.") from None
    if not all(isinstance(item, dict) for item in objects):
        return []
    headings = list(dict.fromkeys(key for item in objects for key in item))
    # scaler writes one object a line, after the bracket's.
    lines = [
        (number, ["" if item.get(key) is None else str(item[key]) for key in headings])
        for number, item in enumerate(objects, 2)
    ]
    return [Grid(headings, lines, has_decimal_point=True)] if _header_score(headings) else []


def _cleaned(cells: Sequence[str]) -> list[str]:
    return [unguard_formula(cell.strip()) for cell in cells]


def _separated(delimiter: str) -> Callable[[str], list[str]]:
    return lambda line: _cleaned(
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    )


def _piped(line: str) -> list[str]:
    cells = _PIPE.split(re.sub(r"^\||(?<!\\)\|$", "", line.strip()))
    bare = (found[2] if (found := _EMPHASIS.fullmatch(c)) else c for c in map(str.strip, cells))
    return [re.sub(r"\\([^\w\s]|_)", r"\1", cell) for cell in bare]


def _words(line: str) -> list[str]:
    return _cleaned(line.split())


_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "|": _piped,
    "\t": _separated("\t"),
    ";": _separated(";"),
    ",": _separated(","),
    "  ": lambda line: _cleaned(re.split(r"\s{2,}|\t", line.strip())),
    " ": _words,
}
