"""Whole nodes reserved through Ray, each with an agent."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from scaler.cluster.nodes import Node, NodeLost
from scaler.errors import UsageError
from scaler.node.agent import Agent
from scaler.plan import Plan

POLL_S = 1
# A free node is granted in milliseconds. After this long, one that is not belongs to someone else.
BUSY_S = 5


class NodeAgent(Agent):
    def __init__(self, cores: int | None, **options: Any) -> None:
        if cores:  # a node without GPUs offers as many devices as it declares CPUs
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        super().__init__(**options)


class RemoteAgent:
    """An actor's methods as plain calls."""

    def __init__(self, actor: Any, name: str) -> None:
        self._actor, self._name = actor, name

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            try:
                return ray.get(getattr(self._actor, method).remote(*arguments))
            except RayTaskError as error:
                raise error.cause from None
            except RayError as error:
                reason = str(error).strip().splitlines()[-1]
                raise NodeLost(self._name, f"was lost ({reason[:200]})") from None

        return call


class Reservations:
    """A `Cluster`. Each node has a placement group for all of its devices."""

    def __init__(self, plan: Plan, say: Callable[[str], None], **agent_options: Any) -> None:
        self.nodes: Sequence[Node] = []
        self._settings = plan.options.cluster
        self._say = say
        self._agent_options = agent_options
        on_gpus = any(config["hardware.name"] != "cpu" for config in plan.configs)
        self._resource = "GPU" if on_gpus and self._settings.name == "ray" else "CPU"
        self._largest = max(config["gpus"] for config in plan.configs)
        self._patience_s = max(self._settings.wait_s, BUSY_S)
        self._held: dict[str, tuple[PlacementGroup, Any]] = {}  # by node id; lost nodes stay
        self._node_size = 1

    def reserve(self) -> list[Node]:
        deadline = time.monotonic() + self._patience_s
        if wanted := self._settings.min_gpus or (0 if self._offers() else self._largest):
            self._ask_autoscaler(wanted, deadline)
        if nodes := self._claim(deadline):
            return nodes
        raise UsageError(
            f"no {self._resource} node came free within cluster.wait_s={self._settings.wait_s:g}. "
            "Check `ray status` and your quota, raise cluster.wait_s, or set hardware=cpu to "
            "measure CPUs."
        )

    def replacements(self, lost: int) -> list[Node]:
        deadline = time.monotonic() + self._patience_s
        self._ask_autoscaler(lost * self._node_size, deadline)
        return self._claim(deadline)

    def close(self) -> None:
        closing = [actor.close.remote() for _, actor in self._held.values()]
        if closing:
            ray.wait(closing, num_returns=len(closing), timeout=BUSY_S)
        for group, _ in self._held.values():
            remove_placement_group(group)

    def _offers(self) -> list[dict[str, Any]]:
        return [
            node
            for node in ray.nodes()
            if node["Alive"]
            and node["Resources"].get(self._resource, 0) >= 1
            and node["NodeID"] not in self._held
        ]

    def _ask_autoscaler(self, devices: int, deadline: float) -> None:
        def offered() -> float:
            return float(sum(node["Resources"][self._resource] for node in self._offers()))

        if offered() >= devices:
            return
        self._say(
            f"Waiting up to {self._patience_s:g} s for the cluster to start {devices} "
            f"{self._resource}s."
        )
        # Unlike request_resources, a pending group ends with this driver, and so does the bill.
        demand = placement_group([{self._resource: 1}] * devices, "PACK")
        try:
            while offered() < devices and time.monotonic() < deadline:
                time.sleep(POLL_S)
        finally:
            remove_placement_group(demand)

    def _claim(self, deadline: float) -> list[Node]:
        offers = self._offers()
        groups = [
            placement_group(
                [_whole(node)], bundle_label_selector=[{"ray.io/node-id": node["NodeID"]}]
            )
            for node in offers
        ]
        ready = [group.ready() for group in groups]
        granted: list[Any] = []
        if ready:
            ray.wait(ready, timeout=max(deadline - time.monotonic(), BUSY_S))
            granted, _ = ray.wait(ready, num_returns=len(ready), timeout=BUSY_S)

        starting = []
        for node, group, signal in zip(offers, groups, ready, strict=True):
            name = f"{node['NodeManagerHostname']}-{node['NodeID'][:6]}"
            if signal in granted:
                starting.append((name, node["NodeManagerAddress"], self._start(node, group)))
            else:
                self._say(f"Node {name} is busy with other work, and is left out.")
                remove_placement_group(group)
        nodes = []
        for name, address, actor in starting:
            agent = cast(Agent, RemoteAgent(actor, name))
            try:
                nodes.append(Node(name, address, agent, agent.inventory()))
            except NodeLost as error:
                self._say(f"Left out: {error}. Are scaler's requirements installed there?")
        return nodes

    def _start(self, node: Mapping[str, Any], group: PlacementGroup) -> Any:
        resources = _whole(node)
        cpus, gpus = resources.get("CPU", 0), resources.get("GPU", 0)
        self._node_size = max(self._node_size, int(resources[self._resource]))
        actor = (
            ray.remote(NodeAgent)
            .options(
                num_cpus=cpus,
                num_gpus=gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group),
            )
            .remote(
                None if gpus or self._settings.name == "local" else int(cpus), **self._agent_options
            )
        )
        self._held[node["NodeID"]] = (group, actor)
        return actor


def _whole(node: Mapping[str, Any]) -> dict[str, float]:
    counts = {name: int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU")}
    return {name: count for name, count in counts.items() if count}
