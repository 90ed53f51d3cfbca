"""Hands turns to idle nodes until no sample is missing, and carries on when a node is lost."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from scaler.cluster.launch import Cancelled
from scaler.cluster.nodes import Cluster, Node, NodeLost
from scaler.cluster.pools import Pool, form_pools
from scaler.cluster.preflight import Preflight
from scaler.cluster.sampler import Sampler
from scaler.cluster.schedule import Schedule, Tally, Turn
from scaler.cluster.survey import Entry
from scaler.errors import SweepStopped
from scaler.plan import Plan
from scaler.results.sample import Sample

MAX_PARALLEL_TURNS = 1024  # threads start on demand


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        cluster: Cluster,
        schedules: Mapping[Pool, Schedule],
        sampler: Sampler,
        preflight: Preflight,
        on_sample: Callable[[Entry, Sample], None],
        say: Callable[[str], None],
    ) -> None:
        self._plan, self._cluster, self._schedules = plan, cluster, schedules
        self._sampler, self._on_sample, self._say = sampler, on_sample, say
        self._preflight = preflight
        self._running: dict[Future[None], tuple[Pool, Sequence[Node]]] = {}

    def run(self) -> None:
        with ThreadPoolExecutor(MAX_PARALLEL_TURNS) as threads:
            try:
                while self._hand_out(threads) or self._replace_nodes():
                    for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                        self._collect(future)
            except BaseException:
                self._sampler.stop.set()
                raise

    def _hand_out(self, threads: ThreadPoolExecutor) -> bool:
        """Returns whether anything is running."""
        for pool, schedule in self._schedules.items():
            busy = {node for _, nodes in self._running.values() for node in nodes}
            idle = [node for node in pool.nodes if node not in busy]
            while turn := schedule.claim(len(idle), len(pool.nodes)):
                nodes, idle = idle[: turn.nodes], idle[turn.nodes :]
                self._running[threads.submit(self._play, schedule, turn, nodes)] = (pool, nodes)
        return bool(self._running)

    def _collect(self, future: Future[None]) -> None:
        pool, _ = self._running.pop(future)
        try:
            future.result()
        except NodeLost as lost:
            self._say(f"A sample is lost, because {lost}.")
            pool.nodes[:] = [node for node in pool.nodes if node.name != lost.name]

    def _play(self, schedule: Schedule, turn: Turn, nodes: Sequence[Node]) -> None:
        left = list(turn.tallies)
        try:
            while left:
                if self._sampler.stop.is_set():
                    raise Cancelled
                sample = None if left[0].hopeless else self._take(left[0], turn, nodes)
                schedule.settle(turn, tally := left.pop(0), sample)
                if sample:
                    self._on_sample(tally.entry, sample)
        finally:
            for tally in left:
                schedule.settle(turn, tally, None)

    def _take(self, tally: Tally, turn: Turn, nodes: Sequence[Node]) -> Sample:
        for node in nodes:
            node.agent.inventory()  # a node that died while idle does not count against the trial
        try:
            sample = self._sampler.take(tally.entry, nodes, turn.purpose, turn.round)
        except NodeLost as lost:
            tally.losses += 1
            # A trial that takes down node after node is to blame after all.
            if tally.losses > self._plan.options.cluster.retries:
                tally.abandoned = True
                note = f"its node was lost {tally.losses} times; the last time, {lost}"
                self._on_sample(tally.entry, self._sampler.note(tally.entry, "failed", note))
            raise
        tally.losses = 0
        return sample

    def _replace_nodes(self) -> bool:
        """Called when nothing runs. Returns whether there is now more to do."""
        short = {
            pool: lacking
            for pool, schedule in self._schedules.items()
            if (lacking := schedule.nodes_wanted() - len(pool.nodes)) > 0
        }
        if not short:
            return False
        newcomers = self._cluster.replacements(sum(short.values()))
        if not newcomers:
            raise SweepStopped("too few nodes are left for the remaining samples.")
        for found in form_pools(self._plan, newcomers, self._say):
            for pool in short:
                if pool.kind == found.kind:
                    due = [t.entry for t in self._schedules[pool].tallies if t.missing]
                    pool.nodes += self._preflight.admit(pool, due, found.nodes)
        return True
