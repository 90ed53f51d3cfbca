"""Results with everything that statistics can add to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaler.errors import UsageError, suggest
from scaler.results.notes import Flag, Note
from scaler.results.result import Result
from scaler.stats import flags
from scaler.stats.diagnosis import Diagnosis, diagnose
from scaler.stats.inference import Interval, mean_of
from scaler.stats.scaling import Scaling, cost_per_million, scale
from scaler.stats.verdicts import Verdict, judge

DEFAULT_THRESHOLD = 0.03
DEFAULT_MIN_EFFICIENCY = 0.8


@dataclass(frozen=True)
class Options:
    by: tuple[str, ...] = ("strategy",)  # the axes along which rows are ranked
    threshold: float = DEFAULT_THRESHOLD  # the least difference that matters
    price: float | None = None  # per GPU-hour
    min_efficiency: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < 1:
            raise UsageError(f"the threshold is {self.threshold:g}: give a fraction, such as 0.03.")
        if self.min_efficiency is not None and not 0 < self.min_efficiency <= 1:
            raise UsageError(
                f"the least efficiency is {self.min_efficiency:g}: give a fraction, such as 0.8."
            )
        if self.price is not None and not 0 < self.price < float("inf"):
            raise UsageError(f"the price is {self.price:g}: give a positive price per GPU-hour.")

    @property
    def efficiency_floor(self) -> float:
        return self.min_efficiency or DEFAULT_MIN_EFFICIENCY


@dataclass(frozen=True)
class Row:
    result: Result
    notes: tuple[Note, ...]  # the result's own, then the flags that statistics raise
    throughput: Interval | None = None
    scaling: Scaling | None = None
    verdict: Verdict | None = None
    diagnosis: Diagnosis | None = None
    more_samples: int | None = None  # that would settle a noisy row or an unsettled tie
    cost_per_million: float | None = None


def analyse(results: Sequence[Result], options: Options) -> list[Row]:
    _check_axes(results, options.by)
    scalings = scale(results, options.efficiency_floor)
    verdicts = judge(results, options.by, options.threshold)
    diagnoses = diagnose(results)
    slow_nodes = flags.slow_nodes(results)
    rows = []
    for index, result in enumerate(results):
        if result.summary is None:
            rows.append(Row(result, result.notes))
            continue
        throughput, verdict = mean_of(result.summary).interval, verdicts.get(index)
        notes = [*result.notes, flags.drift(result)]
        for node in sorted({reading.node for reading in result.readings if reading.node}):
            if behind := slow_nodes.get((result.series, node)):
                notes.append(Note(f"{node} runs {behind:.0%} behind the others", Flag.SLOW_NODE))
        notes.append(flags.outlier(result.summary))
        if more := flags.samples_to_quieten(result.summary):
            notes.append(
                Note(f"about {more} more samples would reach ±{flags.NOISY:.0%}", Flag.NOISY)
            )
        if verdict and verdict.more_samples:
            notes.append(
                Note(f"about {verdict.more_samples} more samples would tell", Flag.UNSETTLED)
            )
            more = max(more or 0, verdict.more_samples)
        rows.append(
            Row(
                result=result,
                notes=tuple(filter(None, notes)),
                throughput=throughput,
                scaling=scalings[index],
                verdict=verdict,
                diagnosis=diagnoses.get(index),
                more_samples=more,
                cost_per_million=cost_per_million(result, options.price),
            )
        )
    return rows


def _check_axes(results: Sequence[Result], axes: Sequence[str]) -> None:
    keys = {"strategy"}.union(*(result.settings for result in results)) - {"gpus"}
    for axis in axes:
        if axis == "gpus":
            raise UsageError("rows are not ranked by gpus: speed-up and efficiency compare those.")
        if axis not in keys:
            raise UsageError(f"cannot rank by {axis!r}: no row has it. {suggest(axis, keys)}")
