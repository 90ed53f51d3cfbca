"""A sweep from end to end: plan, reserve, check, measure, publish."""

import contextlib
import errno
import shutil
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from scaler.cluster.assignment import Runtime
from scaler.cluster.batch_search import BatchSearch
from scaler.cluster.dispatch import Dispatcher
from scaler.cluster.nodes import Cluster, NodeLost, open_cluster
from scaler.cluster.pools import Pool, form_pools
from scaler.cluster.preflight import Preflight
from scaler.cluster.sampler import Sampler
from scaler.cluster.schedule import Schedule, Tally
from scaler.cluster.survey import Entry, runtimes_of
from scaler.errors import SweepStopped
from scaler.hardware.inventory import read_inventory
from scaler.plan import Plan, plan_sweep
from scaler.plan.cautions import cautions
from scaler.plan.preview import preview
from scaler.plan.resolve import Resolver
from scaler.progress import Reporter
from scaler.results.mirror import Mirror
from scaler.results.record import RECORD, Record
from scaler.results.sample import Sample

FAILURES = ("failed", "timeout", "diverged")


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
        return int(self._failed)

    def measure(self, cluster: Cluster, sampler: Sampler) -> None:
        say = self.reporter.say
        pools = form_pools(self.plan, cluster.nodes, say)
        for caution in cautions([planned for pool in pools for planned in pool.resolver.trials]):
            say(caution)
        preflight = Preflight(sampler, say, enabled=self.plan.options.preflight)
        schedules = {pool: self._schedule(pool, sampler, preflight) for pool in pools}
        self.reporter.follow(schedules.values(), sum(len(pool.nodes) for pool in pools))
        Dispatcher(self.plan, cluster, schedules, sampler, preflight, self._on_sample, say).run()
        for schedule in schedules.values():  # a trial that diverged in an earlier run counts too
            self._failed |= any(f.status in FAILURES for t in schedule.tallies for f in t.failures)

    def _schedule(self, pool: Pool, sampler: Sampler, preflight: Preflight) -> Schedule:
        def tally(entry: Entry) -> Tally:
            return Tally.resume(entry, sampler.earlier(entry), sampler.earlier(entry, "profile"))

        entries = pool.entries()
        failed = preflight.screen(pool, [entry for entry in entries if tally(entry).missing])
        for entry, finding in failed.items():
            note = f"before the sweep, {finding.sentence}"
            self._on_sample(entry, sampler.note(entry, "failed", note, finding.log))
        search = BatchSearch(pool, sampler, self._on_sample)
        entries = search.resolve([entry for entry in entries if entry not in failed])
        if self.plan.options.explain:
            runnable = [entry.planned for entry in entries if not entry.skip]
            entries += [pool.surveyor.entry(c) for p in runnable for c in pool.resolver.controls(p)]
        tallies = []
        for entry in {entry.identity: entry for entry in reversed(entries)}.values():
            if entry.skip:
                sampler.note(entry, "skipped", entry.skip)
            else:
                tallies.append(tally(entry))
        return Schedule(tallies[::-1])

    def _on_sample(self, entry: Entry, sample: Sample) -> None:
        self.reporter.sample(entry, sample)
        if sample.status in FAILURES:
            self._failed = True
            if self.plan.options.fail_fast:
                raise SweepStopped("fail_fast=true, and a sample failed.")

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
    folders = (Path("runs", stamp + f"-{n}" * (n > 1)) for n in range(1, 1000))
    return next(folder for folder in folders if not folder.exists())
