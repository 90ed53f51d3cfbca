"""Which of a file's tables are read."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from scaler.errors import UsageError
from scaler.importers.delimited import delimited, from_json
from scaler.importers.grids import Grid, header_score
from scaler.importers.hints import RATE_MEANINGS, Hints
from scaler.importers.layout import Unclear
from scaler.importers.markup import marked_up
from scaler.importers.rates import names_rate, rate_of
from scaler.importers.tables import read_grid
from scaler.importers.vocabulary import key_of
from scaler.results.result import Result
from scaler.units import counted

MAX_LISTED = 8  # tables in one error


class Unrecognised(UsageError):
    """Fatal for a file that the user named, and a remark for one found in a folder."""


def find_grids(text: str, name: str) -> list[Grid]:
    """Every table that has rows, whatever it is about. `name` is the file's."""
    if re.match(r"\s*\[\s*[{\]]", text):
        grids = from_json(text, name)
    else:
        lines = text.split("\n")
        grids = marked_up(lines, name) or delimited(lines, name)
    return [grid for grid in grids if grid.lines]


def has_known_header(grids: Sequence[Grid]) -> bool:
    return any(header_score(grid.headings) for grid in grids)


def read_tables(grids: Sequence[Grid], path: Path, hints: Hints) -> list[Result]:
    """The tables that name a throughput, each as a series. It takes one that can be read."""
    chosen = _chosen(dict(enumerate(grids, 1)), hints)
    results: list[Result] = []
    unclear: dict[int, Unclear] = {}
    for number in chosen or range(1, len(grids) + 1):
        grid = grids[number - 1]
        series = f"{path.name}, table {number}" if len(chosen) > 1 else path.name
        subject = f"{_name(grid, number)} of {path.name}" if len(grids) > 1 else path.name
        try:
            results += read_grid(grid, series, subject, hints)
        except Unclear as problem:
            unclear[number] = problem
        except UsageError as error:
            if len(chosen) < 2:
                raise
            raise UsageError(
                f"{error} That is table {number}; --table N reads one alone."
            ) from None
    if not results:
        raise (UsageError if chosen else Unrecognised)("\n  ".join(_refusal(grids, unclear, path)))
    if unclear:
        numbers = ", ".join(map(str, unclear))
        remark = (
            f"Also with a rate, but unclear and left out: table {numbers} (--table N says why)."
        )
        results = [replace(result, origin=(*result.origin, remark)) for result in results]
    return results


def _chosen(grids: dict[int, Grid], hints: Hints) -> list[int]:
    if hints.table:
        if hints.table not in grids:
            has = counted(len(grids), "table")
            raise UsageError(
                f"{grids[1].name} has {has}, so --table {hints.table} is none of them."
            )
        return [hints.table]
    told, own, named, vague = (list[int]() for _ in range(4))
    for number, grid in grids.items():
        rates = [rate_of(heading) for heading in grid.headings if names_rate(heading)]
        if set(hints.meanings(grid.headings).values()) & set(RATE_MEANINGS):
            told.append(number)
        elif grid.is_own:
            own.append(number)
        elif rates:
            has_count = any(key_of(heading) in ("gpus", "per_node") for heading in grid.headings)
            is_vague = all(rate.is_vague for rate in rates) and not has_count
            (vague if is_vague else named).append(number)
    return told or own or named or vague


def _name(grid: Grid, number: int) -> str:
    under = f", under {grid.title!r}" if grid.title else ""
    return f"table {number} (line {grid.start}{under})"


def _refusal(grids: Sequence[Grid], unclear: dict[int, Unclear], path: Path) -> Iterator[str]:
    if len(grids) == 1:
        yield f"{path} {unclear[1]}."
        return
    yield f"{path} has {len(grids)} tables. --table N chooses one."
    for number, problem in list(unclear.items())[:MAX_LISTED]:
        yield f"{_name(grids[number - 1], number)} {problem}."
    if len(unclear) > MAX_LISTED:
        yield f"{len(unclear) - MAX_LISTED} more are as unclear."
