"""Times one more start of an epoch, after the script's last update."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from dataclasses import dataclass
from typing import Any

from .. import process


@dataclass
class Group:
    """Loaders that start their epochs together, as in a `zip`."""

    loaders: list[Any]
    length: float  # of an epoch, in batches of each

    def time_a_start(self, burst: int, usual_ms: float) -> float:
        """What the first `burst` batches take, in milliseconds, beyond `usual_ms` for each."""
        for loader in self.loaders:
            _let_workers_finish(getattr(loader, "_iterator", None))
        started = time.perf_counter()
        try:
            batches = zip(*self.loaders)  # it is kept, since ending their workers is no start
            for _ in itertools.islice(batches, burst):
                pass
        except Exception:  # a loader can be read only once, so a job starts it only once
            return 0.0
        return 1000 * (time.perf_counter() - started) - burst * len(self.loaders) * usual_ms


def length_of(loader: Any) -> float:
    with contextlib.suppress(Exception):  # a stream has none
        return len(loader) or math.inf
    return math.inf


def _let_workers_finish(iterator: Any) -> None:
    """Persistent workers are idle at an epoch's end. In its middle, a start would wait for them."""
    status = process.status()
    with contextlib.suppress(AttributeError):
        while iterator._data_queue.qsize() < iterator._tasks_outstanding:
            if time.monotonic() > status.busy_until:
                break
            time.sleep(0.01)
