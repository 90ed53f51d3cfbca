"""What the checks before a sweep decide: which nodes are left out, and which trials fail."""

import itertools
from collections.abc import Callable, Sequence

from scaler.cluster.assignment import Runtime
from scaler.cluster.checks import Check, Checker
from scaler.cluster.nodes import Node, NodeLost, on_each
from scaler.cluster.pools import Pool
from scaler.cluster.sampler import Sampler
from scaler.cluster.survey import Entry
from scaler.errors import SweepStopped
from scaler.hardware.findings import Finding

CHECKED_ON = ("cuda",)


class Preflight:
    def __init__(self, sampler: Sampler, say: Callable[[str], None], *, enabled: bool) -> None:
        self._sampler, self._say = sampler, say
        self._hardware = CHECKED_ON if enabled else ()

    def screen(self, pool: Pool, entries: Sequence[Entry]) -> dict[Entry, Finding]:
        """Take the faulty nodes out of `pool`, and return the trials that no node can run.

        A check that fails on some nodes and passes on others is those nodes' fault. One that fails
        on all of them is the fault of its strategy or installation, unless no link works at all.
        """
        checker, checked = Checker(pool.resolver, self._sampler.keep), self._checked(entries)
        found = self._check_nodes(checker, checked, pool.nodes)
        passed = {_subject(c) for checks in found.values() for c in checks if not _failed(c)}
        pool.nodes[:] = [
            node
            for node, checks in found.items()
            if self._fit(node, [c for c in checks if _subject(c) in passed or not passed])
        ]
        if not pool.nodes:
            raise SweepStopped("no node passed its checks; preflight=false measures all the same.")

        failed = _trials_of(found[pool.nodes[0]])
        sound = [entry for entry in checked if entry not in failed]
        return failed | self._screen_network(checker, sound, pool)

    def admit(self, pool: Pool, entries: Sequence[Entry], newcomers: Sequence[Node]) -> list[Node]:
        """Those of `newcomers` that pass all the checks, which `entries` have passed elsewhere."""
        checker, checked = Checker(pool.resolver, self._sampler.keep), self._checked(entries)
        admitted: list[Node] = []
        for node, checks in self._check_nodes(checker, checked, newcomers).items():
            partners = [*pool.nodes, *admitted][:1]
            if self._fit(node, checks) and self._reaches(checker, checked, node, partners):
                admitted.append(node)
        return admitted

    def _screen_network(
        self, checker: Checker, entries: Sequence[Entry], pool: Pool
    ) -> dict[Entry, Finding]:
        """If two of the nodes can reach each other, those that cannot reach them are left out."""
        try:
            failed = _trials_of(list(checker.check_network(entries, pool.nodes)))
            if not failed or len(pool.nodes) == 2:
                return failed
            for pair in itertools.combinations(pool.nodes[:3], 2):
                if not any(map(_failed, checker.check_network(entries, pair))):
                    break
            else:
                return failed
        except NodeLost as lost:
            self._say(f"Left out: {lost}.")
            pool.nodes[:] = [node for node in pool.nodes if node.name != lost.name]
            return self._screen_network(checker, entries, pool)
        pool.nodes[:] = [
            node
            for node in pool.nodes
            if node in pair or self._reaches(checker, entries, node, pair[:1])
        ]
        return {e: finding for e, finding in failed.items() if e.planned.nodes > len(pool.nodes)}

    def _reaches(
        self, checker: Checker, entries: Sequence[Entry], node: Node, partners: Sequence[Node]
    ) -> bool:
        try:
            return self._fit(node, list(checker.check_network(entries, [node, *partners])))
        except NodeLost as lost:
            self._say(f"Node {node.name} is left out, because {lost} during its check.")
            return False

    def _checked(self, entries: Sequence[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.planned.trial.hardware in self._hardware]

    def _check_nodes(
        self, checker: Checker, entries: Sequence[Entry], nodes: Sequence[Node]
    ) -> dict[Node, list[Check]]:
        """All at once. A node that is lost meanwhile is left out of the answer."""

        def check(node: Node) -> list[Check] | None:
            try:
                checks = list(checker.check_node(entries, node))
            except NodeLost as lost:
                self._say(f"Left out: {lost}.")
                return None
            for finding in (check.finding for check in checks):
                if finding.level == "warning" and finding.log:
                    self._say(f"Node {node.name}: {self._worded(finding)}")
            return checks

        pairs = zip(nodes, on_each(check, nodes), strict=True)
        return {node: checks for node, checks in pairs if checks is not None}

    def _fit(self, node: Node, checks: Sequence[Check]) -> bool:
        """Whether `node` passed all of `checks`. If it did not, the user is told why."""
        for check in filter(_failed, checks):
            self._say(f"Node {node.name} is left out: {self._worded(check.finding)}")
        return not any(map(_failed, checks))

    def _worded(self, finding: Finding) -> str:
        return f"{finding.sentence}\n    log: {self._sampler.folder / (finding.log or '')}"


def _subject(check: Check) -> tuple[str, Runtime]:
    """The same for one check on every node."""
    return check.finding.subject, check.entries[0].runtime


def _failed(check: Check) -> bool:
    return check.finding.level == "error"


def _trials_of(checks: Sequence[Check]) -> dict[Entry, Finding]:
    return {entry: check.finding for check in filter(_failed, checks) for entry in check.entries}
