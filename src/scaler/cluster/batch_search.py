"""`batch_size=max`: the largest batch that fits, found in fresh processes."""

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


def largest(fits: Callable[[int], bool], start: int, limit: int) -> int:
    """The largest size up to `limit` that fits, or 0. Doubles from `start`, then bisects."""
    good, bad, size = 0, limit + 1, min(start, limit)
    while bad - good > 1:
        good, bad = (size, bad) if fits(size) else (good, size)
        size = min(2 * size, limit) if bad > limit else (good + bad) // 2
    return good


class _Broken(Exception):
    """An attempt failed for another reason than memory, so it says nothing about the boundary."""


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
            size = self._shared_size(group)
            settled += [self._at(entry, size) for entry in group]
        return settled

    def _shared_size(self, group: Sequence[Entry]) -> int:
        # The widest trial needs the most buffers. Search with it; the rest then take one try each.
        first = group[0].planned
        start, limit = first.trial.batch_size, first.config.max_batch_size
        shared = None
        for entry in sorted(group, key=lambda entry: -entry.planned.trial.gpus):
            try:
                found = largest(lambda size: self._fits(entry, size), start, limit)  # noqa: B023
            except _Broken:
                continue  # its own row will show the error
            if found:
                shared = start = limit = found
        return shared or 1

    def _fits(self, entry: Entry, size: int) -> bool:
        attempt = self._at(entry, size, **SHORT_RUN)
        earlier = [s for s in self._sampler.earlier(attempt, "search") if s.status in ("ok", "oom")]
        if earlier:
            return earlier[-1].status == "ok"
        nodes = self._pool.nodes[: attempt.planned.nodes]
        sample = self._sampler.take(attempt, nodes, "search")
        self._on_sample(attempt, sample)
        if sample.status not in ("ok", "oom"):
            raise _Broken
        return sample.status == "ok"

    def _at(self, entry: Entry, size: int, **changes: int) -> Entry:
        return self._pool.entry(entry.planned.point.but(batch_size=size, **changes))
