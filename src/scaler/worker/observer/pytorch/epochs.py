"""Which loaders training reads, where their epochs begin, and how long those are."""

from __future__ import annotations

import functools
import itertools
import math
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import process
from ..loops import adapters_round, loader_in_loops
from ..report import NEGLIGIBLE_START, Epochs, Update
from .restarting import Group, length_of


@dataclass(eq=False)
class _Reading:
    """What is known of one iterator."""

    loader: Callable[[], Any]
    last_fed: int = -1  # the index of the latest update that trained on one of its batches


class Loading:
    def __init__(self) -> None:
        self._created = time.perf_counter()
        self._start_up_s = 0.0  # until training began, which bounds the first epoch's start
        self._readings: weakref.WeakKeyDictionary[Any, _Reading] = weakref.WeakKeyDictionary()
        self.loader: Any = None
        self.limit = math.inf  # the batches after which a trainer leaves an epoch
        self._is_own = False  # the loader is of the script's own making
        self._has_started = False
        self._updates = 0
        # Each iterator that was read, and whether that began an epoch: since the last call of a
        # model, and before that call.
        self._read: dict[_Reading, bool] = {}
        self._feeding: dict[_Reading, bool] = {}

    def note_iterator(self, iterator: Any, loader: Any) -> None:
        """A loader with persistent workers holds its iterator, so that must not hold it in turn."""
        is_kept = getattr(loader, "persistent_workers", False)
        self._readings[iterator] = _Reading(weakref.ref(loader) if is_kept else lambda: loader)

    def note_fetch(self, iterator: Any) -> None:
        if (reading := self._readings.get(iterator)) and reading.loader() is not None:
            self._read[reading] = self._read.get(reading, False) or iterator._num_yielded == 1

    def note_call(self) -> None:
        if self._read:
            self._feeding, self._read = self._read, {}

    def note_backward(self) -> None:
        """Only a loader whose batch is trained on has epochs. A script may make each anew."""
        fed, self._feeding, self._read = [*self._feeding.items(), *self._read.items()], {}, {}
        for reading, _ in fed:
            reading.last_fed = self._updates
        if any(has_begun for _, has_begun in fed):
            self._has_started = True
            loaders = [reading.loader() for reading, _ in fed]
            self.loader = min(loaders, key=length_of)  # the shortest starts most often

    def note_training(self) -> None:
        self._start_up_s = self._start_up_s or time.perf_counter() - self._created

    def find_loader(self) -> None:
        """Called in the first update, if no DataLoader gave its batch."""
        self.loader = loader = loader_in_loops()
        self._is_own = loader is not None
        if loader is None:
            return
        original = type(loader).__iter__

        @functools.wraps(original)
        def start(iterable: Any) -> Any:
            self._has_started |= iterable is loader
            return original(iterable)

        type(loader).__iter__ = start

    def end_update(self) -> bool:
        """Returns whether the update started an epoch."""
        has_started, self._has_started = self._has_started, False
        self._updates += 1
        return has_started

    def length(self) -> int | None:
        """In batches."""
        return _finite(min(length_of(self.loader), self.limit))

    def time_a_start(self, epochs: Epochs, updates: Sequence[Update]) -> None:
        """Start one more epoch, unless that is needless, now that the script runs no further.

        The first epoch's start cannot serve, since it may do work that later ones are spared.
        """
        steady = [update for update in updates if update.is_steady]
        has_short_epochs = any(update.starts_epoch for update in updates[1:])
        if not (steady and (epochs.batches or has_short_epochs)):
            return
        batches = _batches_in(steady)
        epoch_s = sum(update.ms for update in steady) / 1000 / batches * (epochs.batches or 0)
        if self._start_up_s < NEGLIGIBLE_START * epoch_s and not has_short_epochs:
            return
        readers = self._readers(since=len(updates) - len(steady))
        epochs.loaders = len(readers) or 1
        groups = self._groups(readers)
        if not groups:
            return
        process.status().busy_until = time.monotonic() + 2 * self._start_up_s
        # The window has the usual wait already. That of earlier starts is no part of it.
        usual = [update for update in steady if not update.starts_epoch]
        usual_ms = sum(update.count.waiting_ms for update in usual) / max(_batches_in(usual), 1)
        shortest = min(group.length for group in groups)
        epochs.batches = _finite(shortest)
        # A longer loader starts less often, so an epoch of the shortest has part of its cost.
        epochs.probed_ms = sum(
            group.time_a_start(epochs.burst, usual_ms)
            * (1 if group.length == shortest else shortest / group.length)
            for group in groups
        )

    def _readers(self, since: int) -> list[tuple[Any, Any]]:
        """The loaders that fed an update from the index `since` on, each with its iterator."""
        self.note_backward()  # the last update may have ended an epoch, and its iterator with it
        found = {
            id(loader): (loader, iterator)
            for iterator, reading in list(self._readings.items())
            if reading.last_fed >= since and (loader := reading.loader()) is not None
        }
        return list(found.values())

    def _groups(self, readers: Sequence[tuple[Any, Any]]) -> list[Group]:
        if self._is_own:
            return [Group([self.loader], length_of(self.loader))]
        groups: dict[int, Group] = {}
        restarting = set()
        for loader, iterator in readers:
            adapters = adapters_round(iterator)
            key = id(adapters[-1] if adapters else iterator)
            group = groups.setdefault(key, Group([], self.limit))
            group.loaders.append(loader)
            # A cycle repeats the batches that it has kept, so it never ends an epoch.
            if not any(isinstance(each, itertools.cycle) for each in adapters):
                group.length = min(group.length, length_of(loader))
                restarting.add(key)
        return [groups[key] for key in restarting]


def _batches_in(updates: Sequence[Update]) -> int:
    return sum(update.count.fetches or update.count.passes or 1 for update in updates)


def _finite(length: float) -> int | None:
    return None if length == math.inf else int(length)
