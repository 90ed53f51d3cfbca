"""A sweep from end to end: plan, reserve, check, measure, publish."""

import contextlib
import errno
import itertools
import shutil
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from scaler.cluster.nodes import Cluster, NodeLost
from scaler.cluster.opening import open_cluster
from scaler.errors import SweepStopped
from scaler.experiment.batch_search import with_largest_batches
from scaler.experiment.progress import Reporter
from scaler.experiment.runner import Runner
from scaler.experiment.sampler import Sampler
from scaler.experiment.survey import runtimes_of
from scaler.hardware.inventory import read_inventory
from scaler.plan import Plan, plan_sweep
from scaler.plan.cautions import cautions
from scaler.plan.controls import controls_of
from scaler.plan.preview import preview
from scaler.plan.resolve import Resolver
from scaler.results.mirror import Mirror
from scaler.results.record import RECORD, Record
from scaler.worker.spec import Runtime


def run_sweep(arguments: Sequence[str]) -> Path | None:
    """Returns the results folder, or None for a dry run."""
    plan = plan_sweep(arguments)
    if plan.options.dry_run:
        print(preview(plan))
        return None
    sweep = Sweep(plan)
    sweep.run()
    sweep.reporter.sum_up()
    return sweep.folder


class Sweep:
    def __init__(self, plan: Plan, started: float | None = None) -> None:
        """`started` is when the user gave the command, by `time.monotonic`."""
        self.plan = plan
        started = time.monotonic() if started is None else started
        self._runtimes: list[Runtime] = []
        if plan.options.cluster.name != "ray":
            # The workers' hardware is this machine's, so its errors need not wait for Ray.
            self._runtimes = runtimes_of(Resolver(plan, read_inventory()).trials)
        self.folder = Path(plan.options.out).expanduser() if plan.options.out else new_folder()
        self.command = plan.command(*([] if plan.options.out else [f"out={self.folder}"]))
        self.reporter = Reporter(self.folder, started)
        self._failed = False

    @property
    def has_results(self) -> bool:
        record = self.folder / RECORD
        return record.is_file() and record.stat().st_size > 0

    def run(self) -> int:
        """Take the missing samples, and return the exit status. Publishes however it ends."""
        with contextlib.ExitStack() as stack:
            record = stack.enter_context(Record(self.folder))
            stack.callback(self._drop_unused_folder)
            mirror = None
            if url := self.plan.options.mirror:
                mirror = stack.enter_context(contextlib.closing(Mirror(url, record)))
            sampler = Sampler(record, mirror, self.command)
            stack.callback(self._publish)
            try:
                opening = open_cluster(self.plan, self.reporter.say, self._runtimes)
                with self.reporter.live(), opening as cluster:
                    self.measure(cluster, sampler)
            except (SweepStopped, NodeLost) as stopped:
                return self._stop(str(stopped))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                return self._stop(f"the disk is full ({error.filename or self.folder}).")
        return 1 if self._failed else 0

    def measure(self, cluster: Cluster, sampler: Sampler) -> None:
        options = self.plan.options
        runner = Runner(self.plan, cluster, sampler, self.reporter)
        grid = runner.grid()
        for caution in cautions(grid):
            self.reporter.say(caution)
        trials = with_largest_batches(runner.screen(grid), runner)
        if options.explain:
            trials += [runner.beside(t, point) for t in trials for point in controls_of(t)]
        tallies = runner.run(trials)
        if options.profile:
            measured = [tally.trial for tally in tallies if tally.throughputs]
            runner.run([trial for trial in measured if not trial.settings.command], "profile")
        self._failed = runner.has_failures

    def _stop(self, reason: str) -> int:
        self.reporter.say(f"Stopped: {reason} To resume:\n  {self.command}")
        return 1

    def _drop_unused_folder(self) -> None:
        """A folder that scaler named itself is litter if it holds no sample and no log."""
        if not (self.plan.options.out or self.has_results or (self.folder / "logs").exists()):
            shutil.rmtree(self.folder, ignore_errors=True)

    def _publish(self) -> None:
        if not self.has_results:
            return
        from scaler.report.folder import publish  # pandas and the plots are slow to import

        try:
            publish(self.folder)
        except OSError as error:
            self._failed = True
            self.reporter.say(
                f"The samples are saved, but not the tables ({error.strerror}). "
                f"`scaler report` prints them."
            )


def new_folder() -> Path:
    stamp = f"{datetime.now():%Y-%m-%d-%H%M%S}"
    names = itertools.chain([stamp], (f"{stamp}-{n}" for n in itertools.count(2)))
    return next(folder for name in names if not (folder := Path("runs", name)).exists())
