"""A table's rows as results."""

import logging
import re
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from scaler.errors import UsageError, suggest
from scaler.importers import numbers
from scaler.importers.grids import Grid
from scaler.importers.numbers import DecimalMark
from scaler.importers.vocabulary import is_setting, key_of, settings_from
from scaler.results.columns import DERIVED, OBSERVED
from scaler.results.notes import Flag, Note
from scaler.results.pooling import merge_runs
from scaler.results.result import DEVICE, Observed, Result, Summary
from scaler.results.sample import Status

T = TypeVar("T")

_STATUSES: dict[str, Status] = {
    **{status: status for status in typing.get_args(Status)},
    **dict.fromkeys(("fail", "error", "crash", "crashed"), "failed"),
    "out of memory": "oom",
}
_UNKNOWN = ("", "-", "--", "–", "—", "?", "n/a", "#n/a", "na", "nan", "null")
_FIGURES = ("mean", "mean_per_gpu", "std", "max", "min")
_DERIVED_FLAGS = (
    Flag.NOISY,
    Flag.OUTLIER,
    Flag.UNSETTLED,
)  # they are raised again from the figures
_OBSERVED_TYPES = typing.get_type_hints(Observed)

log = logging.getLogger(__name__)


def read_grid(
    grid: Grid, name: str, series: str, assumed: Mapping[str, str], mark: DecimalMark | None
) -> list[Result]:
    """`assumed` fills the cells that the table leaves out. `name` is the file's, for errors."""
    keys = _keys(grid, name)
    given = {**assumed, **{key_of(key) or key: value for key, value in grid.stated.items()}}
    rows = []
    for line, cells in grid.lines:
        own = {k: c for k, c in zip(keys, cells, strict=True) if k and c.lower() not in _UNKNOWN}
        rows.append(_Row(name, line, given | own))
    if grid.has_decimal_point:
        mark = "point"
    mark = mark or numbers.decimal_mark(_figures(rows))
    unit = "examples" if any("example" in h.lower() for h in grid.headings) else "images"
    extras = _telling_extras(rows, [key for key in keys if key and key_of(key) is None], name)
    results = [replace(row, mark=mark).result(series, unit, extras) for row in rows]
    if not any("series" in row.cells for row in rows):
        results = _without_implied_global_batch(results)
    if "run" in keys and all(r.summary is None or r.summary.std is None for r in results):
        return merge_runs(results)
    _refuse_twins(results, rows)
    return results


def _keys(grid: Grid, name: str) -> list[str | None]:
    """Each column's key, its own heading if scaler does not know it, or None to ignore it."""
    keys: list[str | None] = []
    for index, heading in enumerate(grid.headings):
        key = key_of(heading) or heading or None
        column = [cells[index] for _, cells in grid.lines]
        if key == "gpus" and column and all(cell[:1].isalpha() for cell in column):
            key = DEVICE  # `GPU: V100`
        if key in keys and key is not None and key not in DERIVED:
            other = grid.headings[keys.index(key)]
            raise UsageError(
                f"{name}: the columns {other!r} and {heading!r} both give {key}. Remove one."
            )
        keys.append(key)
    return keys


def _figures(rows: Sequence["_Row"]) -> Iterator[str]:
    keys = (*_FIGURES, "speedup", "efficiency")
    return (row.cells[key] for row in rows for key in keys if key in row.cells)


def _telling_extras(rows: Sequence["_Row"], extras: list[str], name: str) -> list[str]:
    """The unknown columns that are settings. One with a new value on every row is an outcome."""
    outcomes = [key for key in extras if len({row.cells.get(key) for row in rows}) == len(rows)]
    kept = [key for key in extras if key not in outcomes]
    labels = {"run", "nodes", "per_node", "series", "data_type", "total_batch", *kept}
    labelled = {
        tuple(item for item in row.cells.items() if item[0] in labels or is_setting(item[0]))
        for row in (rows if outcomes else ())
    }
    if not outcomes or len(labelled) < len(rows):
        return extras
    log.warning("%s: not using the column %s.", name, ", ".join(map(repr, outcomes)))
    return kept


def _without_implied_global_batch(results: list[Result]) -> list[Result]:
    """A global batch means strong scaling only if it is the thing that the table holds fixed."""
    totals, batches = (
        {result.settings.get(key) for result in results}
        for key in ("global_batch_size", "batch_size")
    )
    if len(totals) < len(batches):
        return results
    return [
        replace(r, settings={k: v for k, v in r.settings.items() if k != "global_batch_size"})
        for r in results
    ]


def _refuse_twins(results: Sequence[Result], rows: Sequence["_Row"]) -> None:
    seen: dict[Hashable, tuple[int | None, int]] = {}
    for result, row in zip(results, rows, strict=True):
        # 1 × 8 and 2 × 4 are two trials. But `nodes` 1 and 2 beside `gpus` 8 may mean 8 and 16.
        is_vague = "nodes" in row.cells and not row.cells.keys() & {"per_node", "series"}
        key = (result.identity(), is_vague or result.observed.nodes)
        nodes, line = seen.setdefault(key, (result.observed.nodes, row.line))
        if line == row.line:
            continue
        problem = (
            "the same settings. Add a column that tells them apart, or a `run` column if they are "
            "single runs of one trial"
            if nodes == result.observed.nodes
            else "one device count on different numbers of nodes. Give a gpus_per_node column"
        )
        raise UsageError(f"{row.name}, lines {line} and {row.line}, have {problem}.")


@dataclass(frozen=True)
class _Row:
    name: str
    line: int
    cells: Mapping[str, str]
    mark: DecimalMark | None = None

    def result(self, series: str, unit: str, extras: Sequence[str]) -> Result:
        gpus, nodes = self._devices()
        texts = {k: text for k, text in self.cells.items() if is_setting(k) or k in extras}
        if "data_type" in self.cells:
            texts.setdefault("data", self.cells["data_type"])
        texts["gpus"] = str(gpus)
        if total := self._count("global_batch_size") or self._count("total_batch"):
            texts["global_batch_size"] = str(total)
            if total % gpus == 0:
                texts.setdefault("batch_size", str(total // gpus))
        if self.cells.get("batch_size", "max") != "max":
            texts["batch_size"] = str(self._count("batch_size"))
        status, summary, reason = self._outcome(gpus)
        notes = Note.all_in(self.cells.get("note", reason))
        return Result(
            series=self.cells.get("series", series),
            settings=settings_from(texts),
            status=status,
            summary=summary,
            unit=self.cells.get("unit", unit),
            notes=tuple(note for note in notes if note.flag not in _DERIVED_FLAGS),
            observed=Observed(**self._observed(), nodes=nodes),
        )

    def _devices(self) -> tuple[int, int | None]:
        nodes, per_node = self._count("nodes"), self._count("per_node")
        if product := re.fullmatch(r"(\d{1,6}) ?[×xX*] ?(\d{1,6})", self.cells.get("gpus", "")):
            nodes, per_node = (self._parsed("gpus", numbers.count, n) for n in product.groups())
        elif gpus := self._count("gpus"):
            if nodes and gpus % nodes:
                raise self._error(
                    f"{gpus} devices cannot be the total of {nodes} nodes. If the "
                    "count is per node, name its column gpus_per_node"
                )
            return gpus, nodes
        if not per_node:
            raise self._error("no device count. Fill in its `gpu` cell, or add --set gpus=N")
        return (nodes or 1) * per_node, nodes

    def _outcome(self, gpus: int) -> tuple[Status, Summary | None, str]:
        """The status, the figures, and a reason for a row that gives neither."""
        word = self.cells.get("status", "ok").lower()
        if word not in _STATUSES:
            raise self._error(f"unknown status {word!r}. {suggest(word, _STATUSES)[:-1]}")
        key = "mean" if "mean" in self.cells else "mean_per_gpu"
        text = self.cells.get(key, "")
        if (status := _STATUSES.get(text.lower(), _STATUSES[word])) != "ok":
            return status, None, ""
        if not text:
            return "skipped", None, "the table has no figure"
        mean_text, spread_text = numbers.split_spread(text)
        mean = self._parsed(key, numbers.number, mean_text)
        if mean == 0:
            return "failed", None, "the table gives a throughput of 0"
        std, highest, lowest = map(self._number, ("std", "max", "min"))
        if std is None and spread_text:
            std = self._parsed(key, numbers.number, spread_text)
        # Published figures are rounded, but a misread mark is out by a factor of a thousand.
        if not (lowest or mean) / 1.05 <= mean <= (highest or mean) * 1.05:
            raise self._error(f"the mean, {mean:g}, is not between min and max. Check that line")
        samples = self._count("samples")
        factor = 1 if key == "mean" else gpus
        spread = [None if samples == 1 else std, highest, lowest]
        std, highest, lowest = (None if value is None else value * factor for value in spread)
        return "ok", Summary(mean * factor, std, highest, lowest, samples), ""

    def _observed(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key in self.cells.keys() & set(OBSERVED) - {"nodes"}:
            text, kind = self.cells[key], typing.get_args(_OBSERVED_TYPES[key])[0]
            if kind is str:
                values[key] = text
            elif key == "rank_ms":
                # A list is text to a spreadsheet, so it keeps the points that scaler wrote.
                listed = replace(self, mark="point" if " " in text else self.mark)
                values[key] = tuple(listed._parsed(key, numbers.number, t) for t in text.split())
            elif not text.endswith("%"):
                values[key] = kind(self._parsed(key, numbers.number, text))
        return values

    def _number(self, key: str) -> float | None:
        return self._parsed(key, numbers.number, self.cells[key]) if key in self.cells else None

    def _count(self, key: str) -> int | None:
        return self._parsed(key, numbers.count, self.cells[key]) if key in self.cells else None

    def _parsed(self, key: str, parse: Callable[[str, DecimalMark | None], T], text: str) -> T:
        try:
            return parse(text, self.mark)
        except ValueError as error:
            raise self._error(f"{key} {text[:40]!r} {error}") from None

    def _error(self, message: str) -> UsageError:
        return UsageError(f"{self.name}, line {self.line}: {message}.")
