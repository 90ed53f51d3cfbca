"""Which of the rows that differ only along an axis is best, and which one to use."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from scaler import shipped
from scaler.declaring import Tag
from scaler.results.result import Result
from scaler.settings import IN_TRIAL, tagged
from scaler.stats.inference import ALPHA, Estimate, deviation, holm, mean_of, samples_needed


@dataclass(frozen=True)
class Verdict:
    word: Literal["best", "tie", "slower"]
    contest: int  # the index of the best result, which names the group
    gap: float  # how much faster the best is, as a fraction
    recommended: bool = False
    more_samples: int | None = None  # set for an unsettled tie: what would settle it, per row

    @property
    def unsettled(self) -> bool:
        return self.more_samples is not None


def axis_keys(axes: Sequence[str]) -> set[str]:
    return {
        key for axis in axes for key in (tagged(Tag.STRATEGY) if axis == "strategy" else (axis,))
    }


def judge(results: Sequence[Result], axes: Sequence[str], threshold: float) -> dict[int, Verdict]:
    """Verdicts by index. Controls, rows without a spread and rows without a rival get none."""
    verdicts: dict[int, Verdict] = {}
    for group in _rivals(results, axes):
        means = {i: mean_of(summary) for i in group if (summary := results[i].summary)}
        means = {i: mean for i, mean in means.items() if mean.error is not None}
        if len(means) > 1:
            preference = {i: _simplicity(results[i]) for i in means}
            verdicts.update(_judge_group(means, preference, threshold))
    return verdicts


def _judge_group(
    means: dict[int, Estimate], preference: dict[int, float], threshold: float
) -> dict[int, Verdict]:
    best, *rest = sorted(means, key=lambda i: (-means[i].value, preference[i]))
    gaps = {i: means[best].value / means[i].value - 1 for i in means}
    # The best was picked after looking, so any pair could have been tested: all are in the family.
    family = math.comb(len(means), 2)
    significant = holm([(means[best] - means[i]).p_value or 0.0 for i in rest], family)
    chosen = min([best, *(i for i in rest if gaps[i] < threshold)], key=preference.__getitem__)
    verdicts = {best: Verdict("best", best, 0.0, chosen == best)}
    for index, differs in zip(rest, significant, strict=True):
        gap = gaps[index]
        if gap < threshold or gap == 0:
            verdicts[index] = Verdict("tie", best, gap, chosen == index)
        elif differs:
            verdicts[index] = Verdict("slower", best, gap)
        else:
            more = _more_samples(means[best], means[index], family)
            verdicts[index] = Verdict("tie", best, gap, more_samples=more)
    return verdicts


def _more_samples(best: Estimate, other: Estimate, family: int) -> int:
    spread = math.hypot(deviation(best), deviation(other))
    needed = samples_needed(spread, best.value - other.value, ALPHA / family)
    return max(1, needed - round(min(best.freedom, other.freedom) + 1))


def _simplicity(result: Result) -> float:
    return result.traits.simplicity or math.inf


def _follows(key: str, axis: str) -> bool:
    """Whether `key` changes with `axis` though nobody asked.

    A framework has its own factory, versions and default for `compile`, for example.
    """
    if key.startswith("software."):
        is_of_a_strategy = key.removeprefix("software.") in shipped.packages()
        return axis in tagged(Tag.PICKS_SOFTWARE) or (axis == "strategy" and is_of_a_strategy)
    return key.startswith(f"{axis}.") or (key in IN_TRIAL and axis in IN_TRIAL[key].follows)


def _rivals(results: Sequence[Result], axes: Sequence[str]) -> Iterator[list[int]]:
    own = axis_keys(axes)
    present = {key for result in results for key in result.settings}
    followers = {key for key in present - own if any(_follows(key, axis) for axis in axes)}
    ignored = own | followers
    buckets: dict[Hashable, list[int]] = {}
    for index, result in enumerate(results):
        if result.status != "skipped" and not result.is_control:
            buckets.setdefault(result.identity(ignored), []).append(index)
    for bucket in buckets.values():
        swept = _swept([results[index] for index in bucket], own, followers)
        groups: dict[Hashable, list[int]] = {}
        for index in bucket:
            result = results[index]
            key = (result.observed.nodes, *map(result.settings.get, swept))
            groups.setdefault(key, []).append(index)
        yield from groups.values()


def _swept(bucket: Sequence[Result], own: set[str], followers: set[str]) -> set[str]:
    """The followers that are axes in their own right: they vary at one value of the axis."""
    first: dict[Hashable, Result] = {}
    swept: set[str] = set()
    for result in bucket:
        twin = first.setdefault(tuple(map(result.settings.get, own)), result)
        swept.update(k for k in followers if twin.settings.get(k) != result.settings.get(k))
    return swept
