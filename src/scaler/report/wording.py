"""Numbers and names as every format spells them."""

import math
from collections.abc import Iterable, Sequence

from scaler.results.result import Result, Summary
from scaler.serial import Scalar
from scaler.stats.inference import Interval
from scaler.units import counted


def printable(text: str) -> str:
    """Users' text on one line, without control characters that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def spelled(value: Scalar) -> str:
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else printable(str(value))


def decimals(value: float) -> int:
    """Two, as in the published tables, unless that gives under three digits or over seven."""
    if value >= 100_000:
        return 0
    return 2 if value >= 1 or value <= 0 else 2 - math.floor(math.log10(value))


def mean_and_std(summary: Summary) -> str:
    places = decimals(summary.mean)
    mean = f"{summary.mean:,.{places}f}"
    return mean if summary.std is None else f"{mean} ± {summary.std:,.{places}f}"


def limits(interval: Interval, form: str) -> str:
    if interval.low is None or interval.high is None:
        return ""
    return f"{interval.low:{form}} to {interval.high:{form}}"


def percent(fraction: float) -> str:
    return f"{fraction:.1%}" if abs(fraction) < 0.1 else f"{fraction:.0%}"


def lead(gap: float) -> str:
    return f"{percent(gap)} faster than" if gap < 1 else f"{1 + gap:.1f} times as fast as"


def device_noun(result: Result) -> str:
    return "CPU device" if result.on_cpu else "GPU"


def devices(result: Result) -> str:
    return counted(result.gpus, device_noun(result))


def listed(words: Iterable[str], conjunction: str = "and", most: int = 6) -> str:
    *rest, last = unique = list(dict.fromkeys(words))
    if len(unique) > most:
        rest, last = unique[: most - 1], f"{len(unique) - most + 1:,} more"
    return f"{', '.join(rest)} {conjunction} {last}" if rest else last


def variant(result: Result, keys: Sequence[str]) -> str:
    """What tells this result from its neighbours: `ps_cpu batch_size=64`."""
    words = [spelled(result.strategy)] if "strategy" in keys else []
    words += [
        f"{printable(key)}={spelled(result.settings[key])}"
        for key in keys
        if key != "strategy" and key in result.settings
    ]
    return " ".join(filter(None, words))
