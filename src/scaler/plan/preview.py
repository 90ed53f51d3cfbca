"""`dry_run=true`: the grid, and what it would cost going by earlier results."""

import json
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from scaler.hardware.inventory import Gpu, Inventory, read_inventory
from scaler.plan.cautions import cautions
from scaler.plan.grid import Plan
from scaler.plan.resolve import Planned, Resolver, distinct
from scaler.results.record import RECORD, read_samples
from scaler.results.sample import Sample
from scaler.serial import Scalar
from scaler.stats.stopping import MIN_SAMPLES
from scaler.units import duration

ALWAYS_SHOWN = ("framework", "model", "strategy", "gpus", "batch_size")
SHARED = (
    *("hardware", "precision", "compile", "layout", "data"),
    *("warmup_steps", "steps", "min_steps", "min_window_s"),
)


def preview(plan: Plan) -> str:
    remote = plan.options.cluster.name == "ray"
    inventory = _imagined_node(plan) if remote else read_inventory()
    resolver = Resolver(plan, inventory)
    trials = resolver.trials
    if plan.options.explain:
        trials = distinct(trials + [c for planned in trials for c in resolver.controls(planned)])

    first = trials[0].settings
    varying = [
        k for k in (*plan.axes, *SHARED) if any(t.settings.get(k) != first.get(k) for t in trials)
    ]
    keys = list(dict.fromkeys([*ALWAYS_SHOWN, *varying]))
    rows = [[*keys, "samples"]] + [
        [_text(t.settings.get(key)) for key in keys]
        + [f"skipped: {t.skip}" if t.skip else str(t.config.samples)]
        for t in trials
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    runnable = [planned for planned in trials if not planned.skip]
    devices = " and ".join(sorted({str(planned.hardware["device"]) for planned in trials}))
    stated = [key for key in SHARED if key not in keys and first.get(key) is not None]
    shared = " ".join(f"{key}={first[key]}" for key in stated)
    summary = f"{len(trials)} trials, {len(trials) - len(runnable)} of them skipped, on {devices}."
    estimate = _estimate(plan, runnable, remote)
    return "\n".join([*table, "", summary, shared, estimate, *cautions(trials)])


def _estimate(plan: Plan, trials: Sequence[Planned], remote: bool) -> str:
    out = Path(plan.options.out).expanduser() if plan.options.out else None
    folders = {record.parent.resolve() for record in Path("runs").glob(f"*/{RECORD}")}
    if out and (out / RECORD).is_file():
        folders.add(out.resolve())
    history: dict[str, list[tuple[Path, Sample]]] = defaultdict(list)
    for folder in folders:
        for sample in read_samples(folder):
            if sample.purpose == "measure" and sample.measurement:
                history[_key(sample.settings)].append((folder, sample))

    seconds = gpu_seconds = 0.0
    missing = unknown = 0
    for planned in trials:
        earlier = [
            (folder, sample)
            for folder, sample in history[_key(planned.settings)]
            if remote or sample.hardware["device"] == planned.hardware["device"]
        ]
        wanted = MIN_SAMPLES if planned.config.samples == "auto" else planned.config.samples
        count = max(0, wanted - sum(folder == (out and out.resolve()) for folder, _ in earlier))
        missing += count
        if not earlier:
            unknown += count
            continue
        cost = count * statistics.median(sample.duration_s for _, sample in earlier)
        seconds += cost
        # A sample has its node to itself, so the idle GPUs are paid for too.
        gpu_seconds += cost * max(
            planned.trial.gpus, int(earlier[-1][1].hardware["gpus_per_node"] or 0)
        )

    at_least = "At least " if any(planned.config.samples == "auto" for planned in trials) else ""
    text = f"{at_least}{missing} samples to take."
    if unknown == missing:
        return text + " No earlier results in out or runs/ to estimate from." * bool(missing)
    text += f" Going by earlier results, {missing - unknown} of them take {duration(seconds)}"
    if price := plan.options.price:
        text += f" and cost {price * gpu_seconds / 3600:.2f} at {price:g} per GPU-hour"
    return text + (f"; the other {unknown} have never run." if unknown else ".")


def _imagined_node(plan: Plan) -> Inventory:
    """A dry run does not contact a cluster, or wake its autoscaler."""
    count = max(config.gpus for config in plan.configs)
    count = max(
        [count] + [d + 1 for c in plan.configs for d in c.devices or () if isinstance(d, int)]
    )
    names = [d for config in plan.configs for d in config.devices or () if isinstance(d, str)]
    uuids = [f"GPU-{index}." for index in range(count)] + sorted(set(names))
    return Inventory(
        "the cluster",
        "the cluster's CPUs",
        tuple(range(len(uuids))),
        memory_bytes=0,
        shm_bytes=0,
        gpus=tuple(Gpu(i, uuid, "the cluster's GPUs") for i, uuid in enumerate(uuids)),
        links=((None,) * len(uuids),) * len(uuids),
    )


def _key(settings: Mapping[str, Scalar]) -> str:
    return json.dumps(settings, sort_keys=True)


def _text(value: Scalar) -> str:
    return "-" if value is None else str(value)
