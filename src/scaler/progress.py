"""What a running sweep says on standard error."""

import contextlib
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from scaler.cluster.schedule import Schedule
from scaler.cluster.survey import Entry
from scaler.results.sample import Sample
from scaler.units import duration


class Reporter:
    """A live bar on a terminal, and a line for each sample anywhere else."""

    def __init__(self, folder: Path, started: float) -> None:
        self._folder, self._started = folder, started
        self._console = Console(
            stderr=True, markup=False, highlight=False, soft_wrap=True, emoji=False
        )
        self._bar = Progress(
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=1,  # it shares its cores with the ranks
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._schedules: list[Schedule] = []
        self._nodes = 1
        self._done = 0
        self._measuring_s = self._warming_s = 0.0  # added up over the nodes

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        if not self._console.is_terminal:
            yield
            return
        self._bar.start()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
                self._bar.stop()

    def say(self, message: str) -> None:
        with contextlib.suppress(OSError):
            self._console.print(message)

    def follow(self, schedules: Iterable[Schedule], nodes: int) -> None:
        self._schedules, self._nodes = list(schedules), nodes
        left, _ = self._left()
        kept = sum(len(t.throughputs) for schedule in self._schedules for t in schedule.tallies)
        self.say(f"{left} samples to take" + (f", {kept} kept from before." if kept else "."))
        self._bar.update(self._task, total=left, description="measuring")

    def sample(self, entry: Entry, sample: Sample) -> None:
        label = entry.planned.label
        self._count_time(sample)
        if sample.purpose == "search":
            outcome = "fits" if sample.measurement else sample.status
            self.say(f"search: {label} at batch {entry.planned.trial.batch_size}: {outcome}")
            if sample.status in ("ok", "oom"):
                return
        elif self._schedules:
            self._done += 1
        left, seconds = self._left()
        eta = f"about {duration(seconds)} left" if left else ""
        count = f"[{self._done}/{self._done + left}] " if self._schedules else ""
        log = self._folder / sample.log if sample.log else None
        if not sample.measurement:
            where = f"\n    log: {log}" if log else ""
            self.say(f"{count}{label}: {sample.status}: {sample.note}{where}")
        elif sample.purpose == "profile" and log:
            self.say(f"{count}{label}: trace in {log.parent}")
        else:
            label += f": {sample.measurement.throughput:,.1f} {sample.unit}/sec"
            if sample.note or not self._console.is_terminal:
                self.say(", ".join(filter(None, [f"{count}{label}", sample.note, eta])))
        self._bar.update(
            self._task, completed=self._done, total=self._done + left, description=f"{eta}  {label}"
        )

    def sum_up(self) -> None:
        """Say how much of the time that was paid for went into the numbers."""
        elapsed = time.monotonic() - self._started
        measuring, warming = (
            seconds / self._nodes / elapsed for seconds in (self._measuring_s, self._warming_s)
        )
        self.say(
            f"Measuring took {measuring:.0%} of {duration(elapsed)}, and compiling and warming up "
            f"{warming:.0%}."
        )

    def _count_time(self, sample: Sample) -> None:
        if sample.purpose != "measure" or not (sample.measurement and sample.placement):
            return
        measured, nodes = sample.measurement, len(sample.placement.nodes)
        # A program that times itself does not say how long its window was.
        self._measuring_s += nodes * (measured.wall_s or sample.duration_s)
        self._warming_s += nodes * ((measured.compile_s or 0) + (measured.warmup_s or 0))

    def _left(self) -> tuple[int, float]:
        """Samples and seconds. A trial that has not run yet is taken to be an average one."""
        remaining = [pair for schedule in self._schedules for pair in schedule.remaining()]
        known = {
            tally: statistics.median(tally.durations) for tally, _ in remaining if tally.durations
        }
        average = statistics.fmean(known.values()) if known else 0
        node_seconds = sum(
            count * known.get(tally, average) * tally.entry.planned.nodes
            for tally, count in remaining
        )
        return sum(count for _, count in remaining), node_seconds / self._nodes
