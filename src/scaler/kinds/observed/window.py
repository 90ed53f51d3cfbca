"""Chooses the updates that count, from what every rank noted of each."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Self

from scaler.kinds.epochs import Restarts
from scaler.worker.observer.report import Report, Update


@dataclass(frozen=True)
class Window:
    updates: Sequence[Sequence[Update]]  # for each rank
    ms: Sequence[Sequence[float]]  # of those updates, without any saving
    evaluating_s: float  # between them, and left out
    saving_s: float
    warm_up: Sequence[Update]  # the first rank's
    epoch_start_s: float | None  # where `ms` has its share
    epoch_steps: float | None

    @classmethod
    def of(cls, ranks: Sequence[Report], exact_steps: int | None) -> Self | None:
        """None if no update came after the warm-up."""
        exact_steps = None if any(rank.is_extended for rank in ranks) else exact_steps
        rows = list(zip(*(rank.updates for rank in ranks), strict=False))
        steady = [index for index, row in enumerate(rows) if all(each.is_steady for each in row)]
        if not steady:
            return None
        evaluating = _evaluating(rows, steady)
        saving = {index for index in steady if any(each.saving_ms for each in rows[index])}
        # An update that was interrupted is left out whole. What a script does round a save or an
        # evaluation cannot be seen, and the other ranks wait for it in their next collective.
        chosen = [index for index in steady if index not in evaluating and index not in saving]
        chosen = chosen or [index for index in steady if index not in evaluating] or steady
        saved = {index: max(each.saving_ms for each in rows[index]) for index in steady}
        kept = [
            {index: rank.updates[index].ms - saved[index] for index in chosen} for rank in ranks
        ]
        # A loader's workers deliver in bursts, and the wait for one may fall in an update that is
        # left out. The batches of that burst would then seem to cost nothing.
        usual_ms, usual_wait = median(kept[0].values()), median(_wait(rows[at]) for at in chosen)
        starts = [index for index, row in enumerate(rows) if any(u.starts_epoch for u in row)]
        for index in set(steady) - set(chosen) - set(starts):
            if (longer := _wait(rows[index]) - usual_wait) > usual_ms / 2:
                for times in kept:
                    times[index] = usual_ms + longer
        chosen = sorted(kept[0])
        workers = ranks[0].description.loader_workers or 1
        if exact_steps:
            chosen = chosen[: math.ceil(exact_steps / workers) * workers]
        chosen = _whole_cycles(chosen, rows, workers)

        ms = [[max(times[index], 1e-6) for index in chosen] for times in kept]
        restarts = _restarts(ranks, starts, chosen)
        start_ms = restarts.cost_ms(max(ms, key=math.fsum))
        # Where a queue would not run dry, the loader's own pace is that of a long run.
        stocked = max(rank.stocked_share for rank in ranks)
        stretch = 1 / (1 - stocked) if stocked < 1 else 1
        ms = [[each * stretch for each in restarts.spread(own, start_ms)] for own in ms]
        passed = {index for index in steady if not exact_steps or index <= chosen[-1]}
        beyond = {
            index: max(rows[index][0].ms - kept[0].get(index, usual_ms) - saved[index], 0)
            for index in passed
        }
        round_saves = (beyond[index] for index in (passed & saving) - evaluating)
        return cls(
            [[rank.updates[index] for index in chosen] for rank in ranks],
            ms,
            evaluating_s=math.fsum(beyond[index] for index in passed & evaluating) / 1000,
            saving_s=math.fsum([*map(saved.__getitem__, passed), *round_saves]) / 1000,
            warm_up=ranks[0].updates[: steady[0]],
            epoch_start_s=start_ms and start_ms / 1000,
            epoch_steps=start_ms and restarts.epoch_steps,
        )

    @property
    def steps(self) -> int:
        return len(self.ms[0])

    @property
    def slowest_ms(self) -> Sequence[float]:
        return max(self.ms, key=math.fsum)

    @property
    def seconds(self) -> float:
        return math.fsum(self.slowest_ms) / 1000


def _restarts(ranks: Sequence[Report], starts: Sequence[int], chosen: Sequence[int]) -> Restarts:
    """`starts` and `chosen` are indices of updates."""
    reader = max(ranks, key=lambda rank: rank.epochs.batches or 0)  # one rank may read for all
    counts = [reader.updates[index].count for index in chosen]
    batches = max(fmean(count.fetches or count.passes for count in counts), 1)
    batches /= reader.epochs.loaders
    stated = reader.epochs.batches and reader.epochs.batches / batches
    lengths = [later - earlier for earlier, later in itertools.pairwise(sorted({0, *starts}))]
    # A script may leave an epoch before its loader's end, so what was seen comes first.
    length: float | None
    if len(lengths) > 1 and reader.epochs.loaders > 1:  # they may start at different times
        length = fmean(lengths[1:])
    elif len(lengths) > 1 or (lengths and not stated):
        length = lengths[-1]
    else:
        length = stated
    waiting = math.ceil(reader.epochs.burst / batches)
    positions = {index: position for position, index in enumerate(chosen)}
    return Restarts(
        [range(positions[at], positions[at] + waiting) for at in starts if at in positions],
        length,
        max(rank.epochs.probed_ms or 0 for rank in ranks),
    )


def _wait(row: Sequence[Update]) -> float:
    return max(update.count.waiting_ms for update in row)


def _evaluating(rows: Sequence[Sequence[Update]], steady: Sequence[int]) -> set[int]:
    """Calls without a gradient that every update has, such as a teacher's, are part of a step."""
    found = set()
    for rank in range(len(rows[0])):
        calls = {index: rows[index][rank].count.other_calls for index in steady}
        whole = max(rows[index][rank].count.passes for index in steady)
        # An epoch's last update may have fewer batches, and so fewer such calls.
        full = sorted(calls[index] for index in steady if rows[index][rank].count.passes == whole)
        found |= {index for index in steady if calls[index] > full[len(full) // 8]}
    return found


def _whole_cycles(chosen: list[int], rows: Sequence[Sequence[Update]], workers: int) -> list[int]:
    """A loader's workers deliver in bursts. Part of one would count batches and not their wait."""
    fetches = 0
    whole = []
    for length, index in enumerate(chosen, 1):
        fetches += rows[index][0].count.fetches
        if fetches % workers == 0:
            whole.append(length)
    return chosen[: whole[-1]] if whole else chosen
