"""Results with everything that statistics can add to them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from scaler import quantities, settings
from scaler.errors import UsageError, suggest
from scaler.quantities import Budget
from scaler.results.notes import Flag, Note
from scaler.results.result import DEVICE, Result
from scaler.stats import flags
from scaler.stats.budget import Bill, price_of
from scaler.stats.diagnosis import Diagnosis, diagnose
from scaler.stats.inference import Interval, rate_interval
from scaler.stats.prediction import Prediction, predict
from scaler.stats.rivals import families, on_equal_terms, subject_of, swept_axes
from scaler.stats.scaling import (
    Common,
    Scaling,
    cost_per_million,
    curve_of,
    mfu,
    scale,
    share_baseline,
)
from scaler.stats.verdicts import Verdict, judge

DEFAULT_THRESHOLD = 0.03
DEFAULT_MIN_EFFICIENCY = 0.8
MAX_PREDICTED = 1_000_000


@dataclass(frozen=True)
class Options:
    by: tuple[str, ...] = ()  # the axes along which rows are ranked; with none, the swept ones
    threshold: float = DEFAULT_THRESHOLD  # the least difference that matters
    price: quantities.Price | None = None
    min_efficiency: float | None = None
    peak_tflops: float | None = None  # of one device
    budget: Budget | None = None
    predict: tuple[int, ...] = ()  # device counts
    network: float | None = None  # the bytes that one node can send in a second

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < 1:
            raise UsageError(f"the threshold is {self.threshold:g}: give a fraction, such as 0.03.")
        if self.min_efficiency is not None and not 0 < self.min_efficiency <= 1:
            raise UsageError(
                f"the least efficiency is {self.min_efficiency:g}: give a fraction, such as 0.8."
            )
        if self.price is not None:
            quantities.price(self.price)
        if not all(0 < count <= MAX_PREDICTED for count in self.predict):
            raise UsageError(f"give counts from 1 to {MAX_PREDICTED:,} to predict, such as 16,32.")
        if self.network and not self.predict:
            raise UsageError("the network only bounds predictions. Add the counts to predict.")
        if self.peak_tflops is not None and not 0 < self.peak_tflops < float("inf"):
            raise UsageError(f"the peak is {self.peak_tflops:g}: give one device's dense TFLOP/s.")

    @classmethod
    def of(cls, sweep: settings.Options) -> Self:
        """For the tables that a sweep ends with."""
        budget = Budget.typed(sweep.work, sweep.deadline)
        return cls(price=sweep.price, peak_tflops=sweep.peak_tflops, budget=budget)

    @property
    def efficiency_floor(self) -> float:
        return self.min_efficiency or DEFAULT_MIN_EFFICIENCY


@dataclass(frozen=True)
class Row:
    result: Result
    notes: tuple[Note, ...]  # the result's own, then the flags that statistics raise
    axes: tuple[str, ...]  # along which it is ranked
    ranked: Result  # the result, in the unit in which it is ranked
    throughput: Interval | None = None
    scaling: Scaling | None = None
    common: Common | None = None
    verdict: Verdict | None = None
    diagnosis: Diagnosis | None = None
    more_samples: int | None = None  # that would settle a noisy row or an unsettled tie
    cost_per_million: float | None = None
    mfu: float | None = None
    ranked_cost: float | None = None  # of a million of the units in which it is ranked
    price: float | None = None  # of its device, per hour
    bill: Bill | None = None  # for the budget's work


@dataclass(frozen=True)
class Extension:
    """A prediction. It is no row, so it is never a baseline, a rival or a match."""

    row: Row  # the measured one that it extends
    prediction: Prediction
    bill: Bill | None


def analyse(results: Sequence[Result], options: Options) -> list[list[Row]]:
    """The rows of each model on each machine of each series."""
    _check_axes(results, options.by)
    _check_kinds(results, options.price)
    slow_nodes = flags.slow_nodes(results)
    subjects: dict[Hashable, list[Result]] = {}
    for result in results:
        subjects.setdefault(subject_of(result, options.by), []).append(result)
    return [_rows(subject, options, slow_nodes) for subject in subjects.values()]


def _rows(
    results: Sequence[Result], options: Options, slow_nodes: Mapping[tuple[str, str], float]
) -> list[Row]:
    axes = options.by or swept_axes(results)
    ranked = on_equal_terms(results, axes)
    verdicts: dict[int, Verdict] = {}
    common: dict[int, Common] = {}
    for indices in families(results, axes):
        family = {index: ranked[index] for index in indices}
        verdicts |= judge(family, options.threshold)
        common |= share_baseline(family)
    scalings, diagnoses = scale(results, options.efficiency_floor), diagnose(results)
    rows = []
    for index, result in enumerate(results):
        if result.summary is None:
            rows.append(Row(result, result.notes, axes, ranked[index]))
            continue
        verdict = verdicts.get(index)
        notes = [*result.notes, flags.drift(result)]
        for node in sorted({reading.node for reading in result.readings if reading.node}):
            if behind := slow_nodes.get((result.series, node)):
                notes.append(Note(f"{node} runs {behind:.0%} behind the others", Flag.SLOW_NODE))
        notes.append(flags.outlier(result.summary))
        if more := flags.samples_to_quieten(result.summary):
            notes.append(Note(f"{_about(more)} would reach ±{flags.NOISY:.0%}", Flag.NOISY))
        if verdict and verdict.more_samples:
            notes.append(Note(f"{_about(verdict.more_samples)} would tell", Flag.UNSETTLED))
            more = max(more or 0, verdict.more_samples)
        if (used := mfu(result, options.peak_tflops)) and used > 1:
            notes.append(Note(f"its MFU would be {used:.0%}, so the peak or the count is wrong"))
            used = None
        price = price_of(result.settings.get(DEVICE), options.price)
        if options.price is None:
            price = result.observed.price_per_gpu_hour
        rate, budget = rate_interval(result.summary), options.budget
        rows.append(
            Row(
                result=result,
                notes=tuple(filter(None, notes)),
                axes=axes,
                ranked=ranked[index],
                throughput=rate,
                scaling=scalings[index],
                common=common[index],
                verdict=verdict,
                diagnosis=diagnoses.get(index),
                more_samples=more,
                cost_per_million=cost_per_million(result, price),
                mfu=used,
                ranked_cost=cost_per_million(ranked[index], price),
                price=price,
                bill=Bill.of(budget, rate, result.gpus, price) if budget else None,
            )
        )
    return rows


def extend(rows: Sequence[Row], options: Options) -> Iterator[Extension]:
    """Each measured trial on each of the counts to predict that it was not measured on."""
    curves: dict[Hashable, list[Row]] = {}
    for row in rows if options.predict else ():
        if not row.result.is_control:
            curves.setdefault(curve_of(row.result), []).append(row)
    for gpus in sorted(set(options.predict)):
        for curve in curves.values():
            counts = [row.result.gpus for row in curve if row.result.summary]
            if not counts or gpus in counts:
                continue
            prediction = predict([row.result for row in curve], gpus, options.network)
            base = next(row for row in curve if row.result is prediction.base)
            rate, budget = prediction.rate, options.budget
            bill = Bill.of(budget, rate, gpus, base.price) if budget and rate else None
            yield Extension(base, prediction, bill)


def _about(samples: int) -> str:
    return f"about {samples} more {'sample' if samples == 1 else 'samples'}"


def _check_kinds(results: Sequence[Result], price: quantities.Price | None) -> None:
    if not isinstance(price, Mapping):
        return
    devices = {str(result.settings[DEVICE]) for result in results if DEVICE in result.settings}
    if results and not any(price_of(device, price) for device in devices):
        known = f"they ran on {', '.join(sorted(devices))}" if devices else "they name no device"
        raise UsageError(
            f"no price fits the rows: {known}. Name such a device, or give one price for all."
        )


def _check_axes(results: Sequence[Result], axes: Sequence[str]) -> None:
    keys = {"strategy"}.union(*(result.settings for result in results)) - {"gpus"}
    for axis in axes:
        if axis == "gpus":
            raise UsageError("rows are not ranked by gpus: speed-up and efficiency compare those.")
        if axis not in keys:
            raise UsageError(f"cannot rank by {axis!r}: no row has it. {suggest(axis, keys)}")
