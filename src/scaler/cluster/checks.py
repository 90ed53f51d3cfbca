"""Live checks of a node: a timed all-reduce with checked values, and the strategies' weights."""

from collections.abc import Iterator, Mapping, Sequence

from scaler.cluster.judge import judge
from scaler.cluster.launch import failure_of, launch
from scaler.cluster.nodes import Node
from scaler.cluster.pools import Pool
from scaler.cluster.supervisor import Failure
from scaler.cluster.survey import Entry
from scaler.hardware.findings import Finding
from scaler.plan.grid import Point
from scaler.results.sample import Measurement
from scaler.serial import revive
from scaler.worker.workload import Verification

# NCCL can take half a minute to set up eight GPUs.
DEADLINE_S = 90
TOLERANCE = 1e-5
# Its 57 MB of gradients are enough to reach a link's full speed.
ALLREDUCE_TRIAL = {"model": "fcn5", "strategy": "independent", "warmup_steps": 0, "steps": 1}
WEIGHTS_TRIAL = {"model": "mlp", "model.optimizer.name": "sgd", "steps": 5}

NO_PEER_ACCESS = {"NCCL_P2P_DISABLE": "1"}
ACS_FIX = (
    "PCIe ACS or the IOMMU is redirecting GPU-to-GPU traffic. Have them turned off, or rent "
    "another node; NCCL_P2P_DISABLE=1 works round it, slowly."
)
NCCL_FIX = (
    "Run again with NCCL_DEBUG=INFO. In a container, start it with --shm-size=1g or more; "
    "across nodes, open all TCP ports between them and set NCCL_SOCKET_IFNAME."
)


def check_allreduce(pool: Pool, like: Entry, node: Node) -> Finding:
    """On as many devices as `like` has, in its installation."""
    entry = _tiny(pool, like, ALLREDUCE_TRIAL)
    trial = entry.planned.trial
    subject = f"all-reduce ({trial.framework}, {trial.gpus} devices)"

    def attempt(environment: Mapping[str, str]) -> Measurement | Failure:
        options = {"time_allreduce": True, "environment": environment}
        return judge(trial, launch(entry, [node], "measure", None, **options))

    result = attempt({})
    if isinstance(result, Measurement):
        seconds = (result.allreduce_ms or 0) / 1000
        # NCCL's measure: what each link carried, comparable between device counts.
        bus = (result.gradient_bytes or 0) / seconds * 2 * (trial.gpus - 1) / trial.gpus
        return Finding("ok", subject, f"right values, bus bandwidth {bus / 1e9:.3g} GB/s")
    if isinstance(attempt(NO_PEER_ACCESS), Measurement):
        return Finding("error", subject, f"{result.message}; it works without peer access", ACS_FIX)
    return Finding("error", subject, result.message, NCCL_FIX)


def check_weights(pool: Pool, like: Entry, node: Node) -> Finding:
    """That the strategy of `like` reaches the weights of one process on the whole batch."""
    entry = _tiny(pool, like, WEIGHTS_TRIAL)
    trial = entry.planned.trial
    subject = f"weights ({trial.framework}, {trial.strategy.name}, {trial.gpus} devices)"
    reports = launch(entry, [node], "verify")
    if failure := failure_of(reports):
        if failure.status == "skipped":
            return Finding("warning", subject, failure.message)
        return Finding("error", subject, failure.message, NCCL_FIX)
    errors = [revive(Verification, result).error for r in reports for result in r.results]
    if all(error <= TOLERANCE for error in errors):
        return Finding("ok", subject, f"within {max(errors):.0e} of one process")
    return Finding("error", subject, f"{max(errors):.1e} away from one process", ACS_FIX)


def check_all(pool: Pool, entries: Sequence[Entry], node: Node) -> Iterator[Finding]:
    """Each installation's all-reduce, then each of its strategies, at their widest on one node."""
    widest: dict[tuple[object, ...], dict[str, Entry]] = {}
    for entry in sorted(entries, key=_width):
        trial = entry.planned.trial
        exchanges = _width(entry) > 1 and not trial.command and trial.strategy.keeps_replicas_equal
        if exchanges and not entry.skip:
            installation = (trial.framework, entry.runtime.python)
            widest.setdefault(installation, {})[trial.strategy.name] = entry
    for strategies in widest.values():
        finding = check_allreduce(pool, next(iter(strategies.values())), node)
        yield finding
        if finding.level == "ok":  # otherwise each of them would wait out the deadline too
            yield from (check_weights(pool, entry, node) for entry in strategies.values())


def _width(entry: Entry) -> int:
    return entry.planned.trial.gpus // entry.planned.nodes


def _tiny(pool: Pool, like: Entry, changes: Mapping[str, object]) -> Entry:
    planned, config = like.planned, like.planned.config
    own = {
        "framework": planned.trial.framework,
        "framework.python": config.framework.python,
        "strategy": planned.trial.strategy.name,
        "hardware": planned.trial.hardware,
        "gpus": _width(like),
        "devices": config.devices,
        "cluster": config.cluster.name,
        "start_method": config.start_method,
        "timeout_s": min(DEADLINE_S, config.timeout_s),
        "precision": "fp32",
        "batch_size": 8,
    }
    return pool.entry(Point(planned.point.library, {}, own | dict(changes)))
