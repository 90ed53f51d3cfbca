"""`batch_size=max`: the largest batch that fits, found in fresh processes."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Sequence

from scaler.cluster.pools import Pool
from scaler.cluster.sampler import Sampler
from scaler.cluster.survey import Entry
from scaler.results.sample import Sample

# Rows that differ only in these are compared with each other, so they share one batch.
COMPARED = (
    *("strategy", "ps_server", "variable_update", "gpus", "bucket_mb", "compression"),
    *("framework", "framework.python", "compile", "model.factory", "model.source"),
)
# The second update is the first to run with optimizer state and gradient buffers in place.
SHORT_RUN = {"warmup_steps": 2, "steps": 1}
# A batch that fits for three steps can still run out later, as the allocator's blocks fragment.
MARGIN = 0.05
FLAG = "batch not limited by memory"


def largest(fits: Callable[[int], bool], start: int, limit: int) -> int:
    """The largest size up to `limit` that fits, or 0. Doubles from `start`, then bisects."""
    good, bad, size = 0, limit + 1, min(start, limit)
    while bad - good > 1:
        good, bad = (size, bad) if fits(size) else (good, size)
        size = min(2 * size, limit) if bad > limit else (good + bad) // 2
    return good


class BatchSearch:
    def __init__(
        self, pool: Pool, sampler: Sampler, on_sample: Callable[[Entry, Sample], None]
    ) -> None:
        self._pool, self._sampler, self._on_sample = pool, sampler, on_sample

    def resolve(self, entries: Sequence[Entry]) -> list[Entry]:
        """`entries`, with a number for every `max`."""
        settled = []
        groups: dict[str, list[Entry]] = {}
        for entry in entries:
            if entry.planned.wants_max_batch and not entry.skip:
                rest = {k: v for k, v in entry.planned.settings.items() if k not in COMPARED}
                groups.setdefault(json.dumps(rest, sort_keys=True), []).append(entry)
            elif entry.planned.wants_max_batch:
                settled.append(self._at(entry, entry.planned.trial.batch_size))
            else:
                settled.append(entry)
        for group in groups.values():
            size, note = self._shared_size(group)
            settled += [dataclasses.replace(self._at(entry, size), note=note) for entry in group]
        return settled

    def _shared_size(self, group: Sequence[Entry]) -> tuple[int, str]:
        """The batch for all of `group`, and a note if it was not memory that set it."""
        first = group[0].planned
        limit = first.config.max_batch_size
        start = min(first.trial.batch_size, limit)
        shared = 0
        above: Sample | None = None  # the smallest attempt that did not fit
        refusals = []
        # The widest trial needs the most buffers. Search with it; the rest then take one try each.
        for entry in sorted(group, key=lambda entry: -entry.planned.trial.gpus):
            found, refusal = self._search(entry, shared or start, shared or limit)
            refusals.append(refusal)
            if found:  # otherwise its own row will show the error
                shared, above = found, refusal or above
        if not shared:
            # The rows show the error at a size that has it, and are not measured at some other.
            return max(_size(refusal) for refusal in refusals if refusal), ""
        if above is None:
            return shared, f"{FLAG}: the search stopped at max_batch_size={limit}, which fits"
        if above.status != "oom":
            reason = f"{above.status}: {above.note}"
            return shared, f"{FLAG}: batch {_size(above)} did not run out of memory ({reason})"
        return shared - int(MARGIN * shared), ""

    def _search(self, entry: Entry, start: int, limit: int) -> tuple[int, Sample | None]:
        """The largest size that runs, or 0, and the smallest attempt that did not run."""
        fitted, refusal = 0, None

        def fits(size: int) -> bool:
            nonlocal fitted, refusal
            sample = self._attempt(entry, size)
            if sample.measurement:
                fitted = size
                return True
            refusal = sample
            # An error at the first size says nothing about the batch, and each further hang
            # would cost the whole deadline.
            if sample.status == "timeout" or (sample.status != "oom" and not fitted):
                raise _GiveUp
            return False

        with contextlib.suppress(_GiveUp):
            largest(fits, start, limit)
        return fitted, refusal

    def _attempt(self, entry: Entry, size: int) -> Sample:
        attempt = self._at(entry, size, **SHORT_RUN)
        earlier = [s for s in self._sampler.earlier(attempt, "search") if s.status in ("ok", "oom")]
        if earlier:
            return earlier[-1]
        sample = self._sampler.take(attempt, self._pool.nodes[: attempt.planned.nodes], "search")
        self._on_sample(attempt, sample)
        return sample

    def _at(self, entry: Entry, size: int, **changes: int) -> Entry:
        return self._pool.entry(entry.planned.point.but(batch_size=size, **changes))


class _GiveUp(Exception):
    """More attempts would not find the boundary, or not at a fair price."""


def _size(attempt: Sample) -> int:
    return int(attempt.settings["batch_size"] or 0)
