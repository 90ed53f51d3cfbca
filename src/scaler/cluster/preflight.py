"""What the checks before a sweep decide: which nodes are left out, and which trials fail."""

from collections.abc import Callable, Sequence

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
        return failed | _trials_of(list(checker.check_network(sound, pool.nodes)))

    def admit(self, pool: Pool, entries: Sequence[Entry], newcomers: Sequence[Node]) -> list[Node]:
        """Those of `newcomers` that pass all the checks, which `entries` have passed elsewhere."""
        checker, checked = Checker(pool.resolver, self._sampler.keep), self._checked(entries)
        admitted: list[Node] = []
        for node, checks in self._check_nodes(checker, checked, newcomers).items():
            if not self._fit(node, checks):
                continue
            partners = [*pool.nodes, *admitted][:1]
            if self._fit(node, list(checker.check_network(checked, [node, *partners]))):
                admitted.append(node)
        return admitted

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


def _subject(check: Check) -> tuple[str, Entry]:
    """The same for one check on every node."""
    return check.finding.subject, check.entries[0]


def _failed(check: Check) -> bool:
    return check.finding.level == "error"


def _trials_of(checks: Sequence[Check]) -> dict[Entry, Finding]:
    return {entry: check.finding for check in filter(_failed, checks) for entry in check.entries}
