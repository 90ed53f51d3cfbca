"""What a running sweep says on standard error."""

import contextlib
import statistics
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

    def __init__(self, folder: Path) -> None:
        self._folder = folder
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
        if sample.purpose == "search":
            outcome = "fits" if sample.measurement else sample.status
            self.say(f"search: {label} at batch {entry.planned.trial.batch_size}: {outcome}")
            if sample.status in ("ok", "oom"):
                return
        else:
            self._done += 1
        left, seconds = self._left()
        eta = f"about {duration(seconds)} left" if left else ""
        count = f"[{self._done}/{self._done + left}]"
        log = self._folder / sample.log if sample.log else None
        if not sample.measurement:
            where = f"\n    log: {log}" if log else ""
            self.say(f"{count} {label}: {sample.status}: {sample.note}{where}")
        elif sample.purpose == "profile" and log:
            self.say(f"{count} {label}: trace in {log.parent}")
        else:
            label += f": {sample.measurement.throughput:,.1f} {sample.unit}/sec"
            if sample.note or not self._console.is_terminal:
                self.say(", ".join(filter(None, [f"{count} {label}", sample.note, eta])))
        self._bar.update(
            self._task, completed=self._done, total=self._done + left, description=f"{eta}  {label}"
        )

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
