"""Speed-up, efficiency and cost."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from scaler.hardware.cards import card_named
from scaler.results.notes import Flag
from scaler.results.result import DEVICE, EXAMPLE_UNITS, Result
from scaler.stats.inference import Interval, ratio


@dataclass(frozen=True)
class Scaling:
    baseline_gpus: int
    speedup: Interval
    efficiency: Interval
    # The largest count of this curve with the chosen efficiency there and at every smaller count.
    efficient_gpus: int


@dataclass(frozen=True)
class Common:
    """A result against the baseline that it shares with its rivals."""

    baseline: Result
    efficiency: Interval


def follows_count(result: Result) -> list[str]:
    """The settings in which one trial differs from one device count to the next."""
    varying = ["gpus"]
    if "global_batch_size" in result.settings:
        varying.append("batch_size")
    if "effective_batch_size" in result.settings:
        varying.append("accumulate")
    return varying


def curve_of(result: Result) -> Hashable:
    """Equal for results that are one trial at different device counts."""
    return result.identity(follows_count(result))


def share_baseline(family: Mapping[int, Result]) -> dict[int, Common]:
    """By index, each measured result against the fastest rival on the fewest devices."""
    summaries = {index: result.summary for index, result in family.items() if result.summary}
    if not summaries:
        return {}
    first = min(
        summaries, key=lambda i: (family[i].is_control, family[i].place, -summaries[i].mean)
    )
    shared = {}
    for index, summary in summaries.items():
        speedup = Interval(1.0) if index == first else ratio(summary, summaries[first])
        efficiency = speedup.scaled(family[first].gpus / family[index].gpus)
        shared[index] = Common(family[first], efficiency)
    return shared


def scale(results: Sequence[Result], min_efficiency: float) -> dict[int, Scaling]:
    """The scaling of each measured result, by index, against the fewest devices of its curve."""
    curves: dict[Hashable, list[int]] = {}
    for index, result in enumerate(results):
        if result.summary:
            curves.setdefault(curve_of(result), []).append(index)
    scalings: dict[int, Scaling] = {}
    for curve in curves.values():
        curve.sort(key=lambda index: results[index].place)
        points = _scale_curve([results[index] for index in curve], min_efficiency)
        scalings.update(zip(curve, points, strict=True))
    return scalings


def _scale_curve(curve: Sequence[Result], min_efficiency: float) -> list[Scaling]:
    fewest = curve[0].gpus
    baseline, *rest = (result.summary for result in curve if result.summary)
    speedups = [Interval(1.0), *(ratio(summary, baseline) for summary in rest)]
    efficiencies = [s.scaled(fewest / r.gpus) for s, r in zip(speedups, curve, strict=True)]
    efficient = fewest
    for result, efficiency in zip(curve, efficiencies, strict=True):
        if efficiency.value < min_efficiency:
            break
        efficient = result.gpus
    return [Scaling(fewest, *pair, efficient) for pair in zip(speedups, efficiencies, strict=True)]


def cost_per_million(result: Result, price_per_gpu_hour: float | None) -> float | None:
    if result.summary is None or price_per_gpu_hour is None:
        return None
    return price_per_gpu_hour * result.gpus * 1e6 / (3600 * result.summary.mean)


def flops_per_device(result: Result) -> float | None:
    """Achieved FLOP/s. Where the backward pass was not counted, it is twice the forward pass."""
    seen, examples = result.observed, result.examples_per_step
    flops = seen.flops_per_example or 3 * (seen.forward_flops or 0)
    if result.summary is None or not flops:
        return None
    if examples and seen.units_per_step:
        examples_per_unit = examples / seen.units_per_step
    elif result.unit in EXAMPLE_UNITS:
        examples_per_unit = 1.0
    elif result.unit == "tokens" and isinstance(
        length := result.settings.get("model.seq_len"), int
    ):
        examples_per_unit = 1 / length
    else:
        return None
    return flops * result.summary.mean * examples_per_unit / result.gpus


def mfu(result: Result, peak_tflops: float | None) -> float | None:
    """The share of the device's dense peak that the counted FLOPs use. It is never a guess."""
    peak = peak_tflops or result.observed.peak_tflops
    card = card_named(result.settings.get(DEVICE))
    # If the model chose a type for itself, the row's precision does not say which peak applies.
    if card and not any(note.flag is Flag.OWN_CHOICE for note in result.notes):
        peak = peak or card.peak_tflops(result.settings.get("precision"))
    achieved = flops_per_device(result) if result.observed.flops_per_example else None
    return achieved / (peak * 1e12) if achieved and peak else None
