"""The Python API: run a sweep, and load or plot results. `docs/reports.md` has examples."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from scaler.errors import SweepStopped, UsageError
from scaler.importers import sources
from scaler.importers.numbers import DecimalMark
from scaler.report import columns
from scaler.report.sections import Report, build
from scaler.results.pooling import read_record
from scaler.stats.rows import DEFAULT_THRESHOLD, Options

__all__ = ["SweepStopped", "UsageError", "load", "plot", "run"]

PathLike = str | os.PathLike[str]


def run(*overrides: str) -> pd.DataFrame:
    """Run a sweep, given as on the command line, and return `load` of its results folder.

    A trial that fails is a row with that `status`, not an exception. A dry run has no rows.
    A sweep that cannot go on, as with a full disk, keeps its samples and raises `SweepStopped`.
    """
    from scaler.experiment.sweep import (
        run_sweep,  # Hydra is slow to import, and `load` does not need it
    )

    folder = run_sweep(overrides)
    results = read_record(folder).results if folder else []
    return _frame(build(results, Options()))


def load(
    *paths: PathLike,
    assume: Mapping[str, object] | None = None,
    by: str | Sequence[str] = "strategy",
    threshold: float = DEFAULT_THRESHOLD,
    price: float | None = None,
    min_efficiency: float | None = None,
    decimal: DecimalMark | None = None,
) -> pd.DataFrame:
    """One row per trial, with the columns of `summary.csv`, from whatever `scaler report` reads.

    `assume` is that command's `--set`; the other arguments are its options of the same names.
    """
    axes = tuple(by.split(",") if isinstance(by, str) else by)
    return _frame(_report(paths, assume, decimal, Options(axes, threshold, price, min_efficiency)))


def plot(
    *paths: PathLike,
    out: PathLike,
    assume: Mapping[str, object] | None = None,
    decimal: DecimalMark | None = None,
) -> list[Path]:
    """Write the report's plots to the folder `out`, as SVG and PNG, and return their paths."""
    from scaler.report.plots import save_plots

    return save_plots(_report(paths, assume, decimal, Options()), Path(out))


def _report(
    paths: Sequence[PathLike],
    assume: Mapping[str, object] | None,
    decimal: DecimalMark | None,
    options: Options,
) -> Report:
    if not paths:
        raise UsageError("give at least one results folder, table or log.")
    assumed = {key: str(value) for key, value in (assume or {}).items()}
    return build(sources.load([Path(path) for path in paths], assumed, decimal).results, options)


def _frame(report: Report) -> pd.DataFrame:
    rows = report.rows
    # Left out, an unknown is NaN, and a column of unknowns is still numeric.
    records = [{k: v for k, v in columns.record(row).items() if v is not None} for row in rows]
    return pd.DataFrame(records, columns=columns.header(rows))
