"""Live checks: a timed all-reduce with checked values, and the weights that strategies reach."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from scaler.cluster.agent import NodeReport
from scaler.cluster.judge import judge
from scaler.cluster.launch import failure_of, files_of, launch
from scaler.cluster.nodes import Node
from scaler.cluster.supervisor import TIMED_OUT, Failure
from scaler.cluster.survey import Entry
from scaler.hardware.findings import Finding
from scaler.plan.grid import Point
from scaler.plan.resolve import Resolver
from scaler.results.record import folder_name
from scaler.results.sample import Measurement
from scaler.serial import revive
from scaler.worker.workload import Verification

# NCCL can take half a minute to set up eight GPUs.
DEADLINE_S = 90
TOLERANCE = 1e-5
# Its 57 MB of gradients are enough to reach a link's full speed.
ALLREDUCE_TRIAL = {"model": "fcn5", "strategy": "independent", "warmup_steps": 0, "steps": 1}
WEIGHTS_TRIAL = {"model": "mlp", "model.optimizer.name": "sgd", "steps": 5}

LINK_ERROR = re.compile(r"nccl|gloo|all-reduce returned wrong|\bpeer\b", re.IGNORECASE)
NO_PEER_ACCESS = {"NCCL_P2P_DISABLE": "1"}
ACS_FIX = (
    "PCIe ACS or the IOMMU is redirecting GPU-to-GPU traffic. Have them turned off, or rent "
    "another node; NCCL_P2P_DISABLE=1 works round it, slowly."
)
NODE_FIX = "The log has NCCL's own account. In a container, start it with --shm-size=1g or more."
NETWORK_FIX = (
    "Open all TCP ports between the nodes, and set cluster.interface to the network that joins "
    "them. The log has NCCL's own account."
)
WEIGHTS_FIX = (
    "It does not apply the mean of the ranks' gradients. If that is intended, preflight=false "
    "measures it all the same."
)


@dataclass(frozen=True)
class Check:
    finding: Finding
    entries: Sequence[Entry]  # the trials that depend on it


class Checker:
    """`keep` is given the logs of each check that fails, by their paths in a results folder."""

    def __init__(self, resolver: Resolver, keep: Callable[[Mapping[str, bytes]], None]) -> None:
        self._resolver, self._keep = resolver, keep

    def check_node(self, entries: Sequence[Entry], node: Node) -> Iterator[Check]:
        """Each installation's all-reduce, then its strategies, at their widest on one node."""
        for installed in _grouped(entries, _installation):
            exchanging = [entry for entry in installed if _exchanges(entry)]
            if not (within := [entry for entry in exchanging if entry.planned.gpus_per_node > 1]):
                continue
            finding = self.allreduce(_widest(within), [node])
            yield Check(finding, within)
            if finding.level == "error":  # each strategy would wait out the deadline too
                continue
            by_strategy = _grouped(installed, lambda entry: entry.planned.trial.strategy)
            rows = {_widest(group): group for group in by_strategy if _widest(group) in within}
            for together in _grouped(rows, _processes):
                for like, finding in zip(together, self._weights(together, node), strict=True):
                    yield from self._narrowed(finding, rows[like], node)

    def _narrowed(self, finding: Finding, rows: Sequence[Entry], node: Node) -> Iterator[Check]:
        """A strategy that fails at its widest may still be sound on fewer devices."""
        width = _widest(rows).planned.gpus_per_node
        narrower = [entry for entry in rows if entry.planned.gpus_per_node < width]
        # After a hang, each further count would cost the whole deadline.
        if finding.level != "error" or not narrower or TIMED_OUT in finding.message:
            yield Check(finding, rows)
            return
        yield Check(finding, [entry for entry in rows if entry not in narrower])
        (finding,) = self._weights([_widest(narrower)], node)
        yield from self._narrowed(finding, narrower, node)

    def check_network(self, entries: Sequence[Entry], nodes: Sequence[Node]) -> Iterator[Check]:
        """One all-reduce over all the nodes, for each installation that has trials across them."""
        spanning = [entry for entry in entries if entry.planned.nodes > 1 and not entry.skip]
        if len(nodes) > 1:
            for installed in _grouped(spanning, _installation):
                yield Check(self.allreduce(_widest(installed), nodes), installed)

    def allreduce(self, like: Entry, nodes: Sequence[Node]) -> Finding:
        """In the installation of `like`, on as many devices of each node as it has."""
        entry = self._tiny(like, ALLREDUCE_TRIAL, len(nodes))
        trial, spans = entry.planned.trial, len(nodes) > 1
        where = f" on {len(nodes)} nodes" if spans else ""
        subject = f"all-reduce ({trial.framework}, {trial.gpus} devices{where})"

        def attempt(environment: Mapping[str, str]) -> list[NodeReport]:
            environment = _verbose_nccl() | dict(environment)
            return launch(entry, nodes, "measure", time_allreduce=True, environment=environment)

        result = judge(trial, reports := attempt({}))
        if isinstance(result, Measurement):
            return Finding("ok", subject, _bandwidth(result, trial.gpus))
        log = self._keep_logs(reports, nodes[0], subject, result)
        if result.status != "timeout" and not LINK_ERROR.search(result.message):
            return Finding("error", subject, result.message, log=log)
        if spans:
            return Finding("error", subject, result.message, NETWORK_FIX, log)
        if isinstance(judge(trial, attempt(NO_PEER_ACCESS)), Failure):
            return Finding("error", subject, result.message, NODE_FIX, log)
        # The first try may only have been slow, as it is on a disk that has not been read yet.
        if isinstance(again := judge(trial, attempt({})), Measurement):
            message = f"{_bandwidth(again, trial.gpus)}, after a first try that failed"
            return Finding("warning", subject, f"{message} ({result.message})", log=log)
        message = f"{result.message}; it works without peer access"
        return Finding("error", subject, message, ACS_FIX, log)

    def _weights(self, likes: Sequence[Entry], node: Node) -> list[Finding]:
        """That each one's strategy reaches the weights of one process on the whole batch."""
        entry = self._tiny(likes[0], WEIGHTS_TRIAL)
        trial = entry.planned.trial
        strategies = tuple(like.planned.trial.strategy for like in likes)
        subjects = [
            f"weights ({trial.framework}, {strategy.name}, {trial.gpus} devices)"
            for strategy in strategies
        ]
        options = {"strategies": strategies, "environment": _verbose_nccl()}
        reports = launch(entry, [node], "verify_each", None, **options)
        if not (failure := failure_of(reports)):
            errors = [_largest_error(ranks) for ranks in zip(*reports[0].results, strict=True)]
            if all(error <= TOLERANCE for error in errors):
                messages = (f"within {error:.0e} of one process" for error in errors)
                return [Finding("ok", *pair) for pair in zip(subjects, messages, strict=True)]
        if len(likes) > 1:  # one may have upset the next, so each is given processes of its own
            return [finding for like in likes for finding in self._weights([like], node)]

        (subject,) = subjects
        if failure and failure.status == "skipped":
            return [Finding("warning", subject, failure.message)]
        log = self._keep_logs(reports, node, subject, failure)
        if failure:
            return [Finding("error", subject, failure.message, log=log)]
        message = f"{errors[0]:.1e} away from one process"
        return [Finding("error", subject, message, WEIGHTS_FIX, log)]

    def _keep_logs(
        self, reports: Sequence[NodeReport], node: Node, subject: str, failure: Failure | None
    ) -> str:
        """Returns the path of the one to read first."""
        name = folder_name(f"{node.name} {subject} {datetime.now(UTC):%Y%m%d-%H%M%S}")
        folder = f"logs/checks/{name}"
        self._keep(files_of(reports, folder))
        return f"{folder}/rank{failure.rank if failure else 0}.log"

    def _tiny(self, like: Entry, changes: Mapping[str, object], nodes: int = 1) -> Entry:
        """A small trial in the installation of `like`, on as many devices of each node."""
        planned = like.planned
        kept = {"framework", "strategy", "cluster", "devices"} - changes.keys()
        given = {**planned.point.shipped, **planned.point.own}
        own = {key: value for key, value in given.items() if key.split(".")[0] in kept} | {
            "hardware": planned.trial.hardware,
            "gpus": planned.gpus_per_node * nodes,
            "timeout_s": min(DEADLINE_S, planned.config.timeout_s),
            "precision": "fp32",
            "batch_size": 8,
        }
        point = Point(planned.point.library, {}, own | dict(changes))
        return dataclasses.replace(like, planned=self._resolver.resolve(point))


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        if not entry.skip:
            groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def _installation(entry: Entry) -> Hashable:
    return entry.runtime.framework, entry.runtime.python


def _processes(entry: Entry) -> Hashable:
    """Strategies that have this in common can be checked in one launch."""
    planned = entry.planned
    strategy = planned.config.strategy
    return entry.runtime, planned.gpus_per_node, strategy.process_per_device, strategy.environment


def _exchanges(entry: Entry) -> bool:
    trial = entry.planned.trial
    return not trial.command and trial.strategy.keeps_replicas_equal


def _widest(entries: Sequence[Entry]) -> Entry:
    return max(entries, key=lambda entry: entry.planned.gpus_per_node)


def _verbose_nccl() -> dict[str, str]:
    """A check's log is read only when it has failed, so it should already hold the reason."""
    level = os.environ.get("NCCL_DEBUG", "")
    return {"NCCL_DEBUG": level if level.upper() == "TRACE" else "INFO"}


def _bandwidth(measured: Measurement, devices: int) -> str:
    seconds = (measured.allreduce_ms or 0) / 1000
    # NCCL's measure: what each link carried, comparable between device counts.
    bus = (measured.gradient_bytes or 0) / seconds * 2 * (devices - 1) / devices
    return f"right values, bus bandwidth {bus / 1e9:.3g} GB/s"


def _largest_error(ranks: Iterable[Mapping[str, object]]) -> float:
    errors = [revive(Verification, result).error for result in ranks]
    return next(filter(math.isnan, errors), max(errors))
