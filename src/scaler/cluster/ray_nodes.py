"""Whole nodes reserved through Ray, each with an agent."""

import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from threading import Event
from typing import Any, cast

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from scaler.cluster.nodes import Node, NodeLost
from scaler.errors import UsageError
from scaler.node.agent import Agent, Question
from scaler.plan import Plan

POLL_S = 1
# A free node is granted in milliseconds. After this long, one that is not belongs to someone else.
BUSY_S = 5
START_S = 600  # for an agent, whose imports may come from a network disk
ANSWER_S = (15, 120)  # the least and the most time for an answer; between them, it is timeout_s
SLOW_CALLS = {"finish": 3, "digests": 3}  # they tear down CUDA, or move and read files


class NodeAgent(Agent):
    def __init__(self, cores: int | None, **options: Any) -> None:
        if cores:  # a node without GPUs offers as many devices as it declares CPUs
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        super().__init__(**options)


class RemoteAgent:
    """An actor's methods as plain calls. A node that has failed to answer once stays lost."""

    def __init__(self, actor: Any, name: str, patience_s: float, hurried: Event) -> None:
        self._actor, self._name = actor, name
        self._patience_s, self._hurried = patience_s, hurried
        self.loss: NodeLost | None = None

    def ask(self, questions: Sequence[Question], timeout_s: float) -> Any:
        return self._call("ask", (questions, timeout_s), START_S + timeout_s * len(questions))

    def started(self) -> Any:
        """Its inventory, once Ray has started it."""
        return self._call("inventory", (), START_S)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        factor = SLOW_CALLS.get(method, 1)
        return lambda *arguments: self._call(method, arguments, factor * self._patience_s)

    def _call(self, method: str, arguments: Sequence[Any], patience_s: float) -> Any:
        began = time.monotonic()
        answer: Any = None if self.loss else getattr(self._actor, method).remote(*arguments)
        while not self.loss:
            try:
                return ray.get(answer, timeout=2 * POLL_S)
            except RayTaskError as error:
                raise error.cause from None
            except GetTimeoutError:
                if time.monotonic() - began > (BUSY_S if self._hurried.is_set() else patience_s):
                    self.loss = NodeLost(self._name)
            except RayError as error:
                reason = str(error).strip().splitlines()[-1]
                self.loss = NodeLost(self._name, f"was lost ({reason[:200]})")
        raise self.loss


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
        self._answer_s = min(max(plan.options.timeout_s, ANSWER_S[0]), ANSWER_S[1])
        self._hurried = Event()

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
        if self._settings.name == "local":
            return []
        deadline = time.monotonic() + self._patience_s
        self._ask_autoscaler(lost * self._node_size, deadline)
        return self._claim(deadline)

    def hurry(self) -> None:
        self._hurried.set()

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
            if self._settings.name == "local":
                name = socket.gethostname()  # the same from one sweep to the next
            if signal in granted:
                starting.append((name, node["NodeManagerAddress"], self._start(node, group)))
            else:
                self._say(f"Node {name} is busy with other work, and is left out.")
                remove_placement_group(group)
        nodes = []
        for name, address, actor in starting:
            agent = RemoteAgent(actor, name, self._answer_s, self._hurried)
            try:
                nodes.append(Node(name, address, cast(Agent, agent), agent.started()))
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
