"""Checks the exchange of gradients: a timed all-reduce, and the weights that strategies reach."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from scaler.config import shipped
from scaler.config.mesh import MESH_KEYS, ring_bytes
from scaler.config.plan.resolve import Resolver
from scaler.config.plan.trial import Trial
from scaler.kinds.model.judging import judge
from scaler.machines.cluster.nodes import Node
from scaler.machines.hardware.bandwidth import too_slow
from scaler.machines.hardware.findings import Finding
from scaler.machines.node.agent import NodeReport, failure_of
from scaler.machines.node.supervisor import TIMED_OUT, Failure
from scaler.record.sample import Measurement
from scaler.record.storage import folder_name
from scaler.runner.check_trials import ALLREDUCE_TRIAL, WEIGHTS_TRIAL, mesh_trial, split_by, tiny
from scaler.runner.launch import files_of, launch
from scaler.serial import revive
from scaler.stats.grouping import grouped
from scaler.worker.trainer import Verification

TOLERANCE = 1e-5

LINK_ERROR = re.compile(r"nccl|gloo|all-reduce returned wrong|\bpeer\b", re.IGNORECASE)
ACS_FIX = (
    "PCIe ACS or the IOMMU is redirecting GPU-to-GPU traffic. Have them turned off, or rent "
    "another node; NCCL_P2P_DISABLE=1 works round it, slowly."
)
NODE_FIX = "The log has NCCL's own account. In a container, start it with --shm-size=16g."
NETWORK_FIX = (
    "Open all TCP ports between the nodes, and set cluster.interface to the network that joins "
    "them. The log has NCCL's own account."
)
PLUGIN_FIX = (
    "NCCL_NET={} is set, and NCCL cannot start where that network is missing. Some cloud images "
    "set it in /etc/profile.d. Try env.NCCL_NET=null; the log has NCCL's own account."
)
WEIGHTS_FIX = (
    "It does not apply the mean of the ranks' gradients. If that is intended, preflight=false "
    "measures it all the same."
)


@dataclass(frozen=True)
class Check:
    finding: Finding
    trials: Sequence[Trial]  # the trials that depend on it


class Checker:
    """`keep` is given the logs of each check that fails, by their paths in a results folder."""

    def __init__(self, resolver: Resolver, keep: Callable[[Mapping[str, bytes]], None]) -> None:
        self._resolver, self._keep = resolver, keep

    def check_node(
        self, trials: Sequence[Trial], node: Node, measured: Trial | None = None
    ) -> Iterator[Check]:
        """Check each installation's all-reduce and strategies, at their widest on one node.

        The all-reduce of the installation of `measured` is known to work.
        """
        for installed in _grouped(trials, _installation):
            exchanging = [trial for trial in installed if _exchanges(trial)]
            if not (within := [trial for trial in exchanging if trial.gpus_per_node > 1]):
                continue
            if not (measured and _installation(measured) == _installation(within[0])):
                finding = self.allreduce(_widest(within), [node])
                yield Check(finding, within)
                if finding.level == "error":  # each strategy would wait out the deadline too
                    continue
            by_strategy = _grouped(installed, lambda trial: trial.settings.strategy)
            rows = {_widest(group): group for group in by_strategy if _widest(group) in within}
            for together in _grouped(rows, _processes):
                for like, finding in zip(together, self._weights(together, node), strict=True):
                    yield from self._narrowed(finding, rows[like], node)
            for group in by_strategy:
                yield from self._meshes([trial for trial in group if trial in within], node)

    def _meshes(self, trials: Sequence[Trial], node: Node) -> Iterator[Check]:
        """Check one strategy's fullest meshes. If such a one fails, those within it are checked."""
        left = [trial for trial in trials if trial.mesh.is_split]
        while candidates := [trial for trial in left if _fits_one_node(trial)]:
            like = max(candidates, key=lambda trial: (len(split_by(trial)), trial.gpus_per_node))
            (finding,) = self._weights([like], node, mesh_trial(like))
            is_sound = finding.level != "error"
            covered = [
                trial
                for trial in left
                if split_by(trial) == split_by(like)
                or (is_sound and split_by(trial) < split_by(like))
            ]
            yield Check(finding, covered)
            left = [trial for trial in left if trial not in covered]

    def _narrowed(self, finding: Finding, rows: Sequence[Trial], node: Node) -> Iterator[Check]:
        """A strategy that fails at its widest may still be sound on fewer devices."""
        width = _widest(rows).gpus_per_node
        narrower = [trial for trial in rows if trial.gpus_per_node < width]
        # After a hang, each further count would cost the whole deadline.
        if finding.level != "error" or not narrower or TIMED_OUT in finding.message:
            yield Check(finding, rows)
            return
        yield Check(finding, [trial for trial in rows if trial not in narrower])
        (finding,) = self._weights([_widest(narrower)], node)
        yield from self._narrowed(finding, narrower, node)

    def check_network(self, trials: Sequence[Trial], nodes: Sequence[Node]) -> Iterator[Check]:
        """One all-reduce over all the nodes, for each installation that has trials across them."""
        spanning = [trial for trial in trials if trial.nodes > 1 and trial.kind.builds_step]
        if len(nodes) > 1:
            for installed in _grouped(spanning, _installation):
                yield Check(self.allreduce(_widest(installed), nodes), installed)

    def allreduce(self, like: Trial, nodes: Sequence[Node]) -> Finding:
        """Time an all-reduce in the installation of `like`, on as many devices of each node."""
        changes = ALLREDUCE_TRIAL | {"strategy": shipped.control()}
        trial = tiny(self._resolver, like, changes, len(nodes))
        settings, spans = trial.settings, len(nodes) > 1
        where = f" on {len(nodes)} nodes" if spans else ""
        subject = f"all-reduce ({settings.framework}, {settings.gpus} devices{where})"

        def attempt(**variables: str) -> list[NodeReport]:
            environment = _verbose_nccl() | variables
            return launch(trial, nodes, "measure", time_allreduce=True, environment=environment)

        def slowness(measured: Measurement) -> Finding | None:
            if spans:  # nothing says how fast the network should be
                return None
            gbps, devices = _bus_gbps(measured, settings.gpus), reports[0].devices.devices
            return too_slow(subject, gbps, nodes[0].inventory, devices, variables_of(like))

        result = judge(settings, reports := attempt())
        if isinstance(result, Measurement) and slowness(result):  # it may have been disturbed
            result = judge(settings, reports := attempt())
        if isinstance(result, Measurement):
            if slow := slowness(result):
                log = self._keep_logs(reports, nodes[0], subject, None)
                return dataclasses.replace(slow, log=log)
            return Finding("ok", subject, _bandwidth(result, settings.gpus))
        log = self._keep_logs(reports, nodes[0], subject, result)
        if result.status != "timeout" and not LINK_ERROR.search(result.message):
            return Finding("error", subject, result.message, log=log)
        if plugin := like.software.get("env.NCCL_NET"):
            return Finding("error", subject, result.message, PLUGIN_FIX.format(plugin), log)
        if spans:
            return Finding("error", subject, result.message, NETWORK_FIX, log)
        if isinstance(judge(settings, attempt(NCCL_P2P_DISABLE="1")), Failure):
            return Finding("error", subject, result.message, NODE_FIX, log)
        # The first try may only have been slow, as it is on a disk that has not been read yet.
        if isinstance(again := judge(settings, attempt()), Measurement):
            if slow := slowness(again):
                return dataclasses.replace(slow, log=log)
            message = f"{_bandwidth(again, settings.gpus)}, after a first try that failed"
            return Finding("warning", subject, f"{message} ({result.message})", log=log)
        message = f"{result.message}; it works without peer access"
        return Finding("error", subject, message, ACS_FIX, log)

    def examine(self, like: Trial, nodes: Sequence[Node]) -> list[NodeReport] | Finding:
        """Take `scaler doctor`'s measurements on the devices of `like`, or say why that failed."""
        trial = tiny(
            self._resolver, like, {"model": "mlp", "strategy": shipped.control()}, len(nodes)
        )
        reports = launch(trial, nodes, "examine", environment=_verbose_nccl())
        if not (failure := failure_of(reports)):
            return reports
        log = self._keep_logs(reports, nodes[0], f"measurements on {len(nodes)}", failure)
        fix = NETWORK_FIX if len(nodes) > 1 else ""
        return Finding("error", "its measurements", failure.message, fix, log)

    def _weights(
        self, likes: Sequence[Trial], node: Node, changes: Mapping[str, object] = WEIGHTS_TRIAL
    ) -> list[Finding]:
        """Check that each one's strategy reaches the weights of one process on the whole batch."""
        trial = tiny(self._resolver, likes[0], changes)
        settings = trial.settings
        strategies = tuple(like.settings.strategy for like in likes)
        sizes = "".join(f", {key}={changes[key]}" for key in MESH_KEYS if key in changes)
        subjects = [
            f"weights ({settings.framework}, {strategy.name}, {settings.gpus} devices{sizes})"
            for strategy in strategies
        ]
        options = {"strategies": strategies, "environment": _verbose_nccl()}
        reports = launch(trial, [node], "verify_each", None, **options)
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
        """Save the logs, and return the path of the one to read first."""
        name = folder_name(f"{node.name} {subject} {datetime.now(UTC):%Y%m%d-%H%M%S}")
        folder = f"logs/checks/{name}"
        self._keep(files_of(reports, folder))
        return f"{folder}/rank{failure.rank if failure else 0}.log"


def _grouped(trials: Iterable[Trial], key: Callable[[Trial], Hashable]) -> list[list[Trial]]:
    """Skipped trials are left out."""
    return list(grouped((trial for trial in trials if not trial.skip), key).values())


def _installation(trial: Trial) -> Hashable:
    return trial.runtime.framework, trial.runtime.python, trial.runtime.variables


def _processes(trial: Trial) -> Hashable:
    """Strategies that have this in common can be checked in one launch."""
    traits = trial.settings.strategy.traits
    return trial.runtime, trial.gpus_per_node, traits.process_per_device, traits.environment


def _exchanges(trial: Trial) -> bool:
    return trial.kind.builds_step and trial.settings.strategy.traits.exchanges


def _fits_one_node(trial: Trial) -> bool:
    return trial.gpus_per_node % math.lcm(trial.mesh.replica_size, trial.mesh.expert) == 0


def _widest(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.gpus_per_node)


def _verbose_nccl() -> dict[str, str]:
    """A check's log is read only when it has failed, so it should already hold the reason."""
    level = os.environ.get("NCCL_DEBUG", "")
    return {"NCCL_DEBUG": level if level.upper() == "TRACE" else "INFO"}


def variables_of(trial: Trial) -> dict[str, object]:
    """The tuning variables of its ranks: those that they inherit, and those that it sets."""
    software = trial.software.items()
    inherited = {k.removeprefix("env."): v for k, v in software if k.startswith("env.")}
    return {**inherited, **trial.settings.env}


def _bus_gbps(measured: Measurement, devices: int) -> float:
    """NCCL's measure: what each link carried, which is comparable between device counts."""
    seconds = (measured.allreduce_ms or 0) / 1000
    return ring_bytes(measured.gradient_bytes or 0, devices, passes=2) / seconds / 1e9


def _bandwidth(measured: Measurement, devices: int) -> str:
    return f"right values, bus bandwidth {_bus_gbps(measured, devices):.3g} GB/s"


def _largest_error(ranks: Iterable[Mapping[str, object]]) -> float:
    errors = [revive(Verification, result).error for result in ranks]
    return next(filter(math.isnan, errors), max(errors))
