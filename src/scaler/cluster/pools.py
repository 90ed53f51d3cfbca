"""Nodes that are alike. Each kind runs the whole grid, and its samples are kept apart."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scaler.cluster.nodes import Node, NodeLost, on_each
from scaler.cluster.survey import Entry, Surveyor
from scaler.errors import UsageError
from scaler.plan import Plan
from scaler.plan.grid import Point
from scaler.plan.resolve import Resolver

MAX_NODES = 4096


@dataclass(eq=False)
class Pool:
    kind: str
    nodes: list[Node]  # those still alive
    resolver: Resolver
    surveyor: Surveyor

    def entries(self) -> list[Entry]:
        return [self.surveyor.entry(planned) for planned in self.resolver.trials]

    def entry(self, point: Point) -> Entry:
        return self.surveyor.entry(self.resolver.resolve(point))


def form_pools(plan: Plan, nodes: Sequence[Node], say: Callable[[str], None]) -> list[Pool]:
    """Probe the nodes, all at once. A bad node is left out; if all are bad, that is the error."""
    spans = plan.options.cluster.name == "ray"

    def examine(node: Node) -> tuple[str, Surveyor] | UsageError | NodeLost:
        try:
            # As if there were no end of such nodes, so that a kind does not depend on how many.
            trials = Resolver(plan, node.inventory, MAX_NODES if spans else 1).trials
            surveyor = Surveyor(node, trials)
            facts = {
                json.dumps([entry.planned.hardware, entry.software], sort_keys=True)
                for entry in map(surveyor.entry, trials)
            }
        except (UsageError, NodeLost) as error:
            return error
        return "".join(sorted(facts)), surveyor

    findings = on_each(examine, nodes)
    if all(isinstance(found, Exception) for found in findings):
        raise UsageError(str(findings[0]))

    alike: dict[str, list[tuple[Node, Surveyor]]] = {}
    for node, found in zip(nodes, findings, strict=True):
        if isinstance(found, Exception):
            say(f"Node {node.name} is left out: {found}")
        else:
            alike.setdefault(found[0], []).append((node, found[1]))
    return [
        Pool(
            kind,
            [node for node, _ in members],
            Resolver(plan, members[0][0].inventory, len(members)),
            members[0][1],
        )
        for kind, members in alike.items()
    ]
