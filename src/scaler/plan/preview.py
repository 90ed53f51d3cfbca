"""`dry_run=true`: the grid, and what it would cost going by earlier results."""

import json
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from scaler.declaring import Tag
from scaler.hardware.inventory import Gpu, Inventory, read_inventory
from scaler.plan.cautions import cautions
from scaler.plan.controls import controls_of
from scaler.plan.grid import Plan
from scaler.plan.resolve import Resolver
from scaler.plan.trial import Trial, distinct
from scaler.results.record import RECORD, read_samples
from scaler.results.sample import Sample
from scaler.serial import Scalar
from scaler.settings import tagged
from scaler.stats.stopping import MIN_SAMPLES
from scaler.units import duration

ALWAYS_SHOWN = ("framework", "model", "strategy", "gpus", "batch_size")
SHARED = ("hardware", "precision", "compile", "layout", "data", *tagged(Tag.DURATION))


def preview(plan: Plan) -> str:
    remote = plan.options.cluster.name == "ray"
    inventory = _imagined_node(plan) if remote else read_inventory()
    resolver = Resolver(plan, inventory)
    trials = resolver.trials
    if plan.options.explain:
        controls = [resolver.resolve(point) for trial in trials for point in controls_of(trial)]
        trials = distinct(trials + controls)

    first = trials[0].recorded
    varying = [
        k for k in (*plan.axes, *SHARED) if any(t.recorded.get(k) != first.get(k) for t in trials)
    ]
    keys = list(dict.fromkeys([*ALWAYS_SHOWN, *varying]))
    rows = [[*keys, "samples"]] + [
        [_text(t.recorded.get(key)) for key in keys]
        + [f"skipped: {t.skip}" if t.skip else str(t.options.samples)]
        for t in trials
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    runnable = [trial for trial in trials if not trial.skip]
    devices = " and ".join(sorted({str(trial.hardware["device"]) for trial in trials}))
    stated = [key for key in SHARED if key not in keys and first.get(key) is not None]
    shared = " ".join(f"{key}={first[key]}" for key in stated)
    summary = f"{len(trials)} trials, {len(trials) - len(runnable)} of them skipped, on {devices}."
    estimate = _estimate(plan, runnable, remote)
    return "\n".join([*table, "", summary, shared, estimate, *cautions(trials)])


def _estimate(plan: Plan, trials: Sequence[Trial], remote: bool) -> str:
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
    for trial in trials:
        earlier = [
            (folder, sample)
            for folder, sample in history[_key(trial.recorded)]
            if remote or sample.hardware["device"] == trial.hardware["device"]
        ]
        wanted = MIN_SAMPLES if trial.options.samples == "auto" else trial.options.samples
        kept = [sample for folder, sample in earlier if out and folder == out.resolve()]
        count = max(0, wanted - len(kept))
        missing += count
        if not earlier:
            unknown += count
            continue
        cost = count * statistics.median(sample.duration_s for _, sample in earlier)
        seconds += cost
        # A sample has its node to itself, so the idle GPUs are paid for too.
        gpu_seconds += cost * max(
            trial.settings.gpus, int(earlier[-1][1].hardware["gpus_per_node"] or 0)
        )

    at_least = "At least " if any(trial.options.samples == "auto" for trial in trials) else ""
    text = f"{at_least}{missing} samples to take."
    if unknown == missing:
        return f"{text} No earlier results in out or runs/ to estimate from." if missing else text
    text += f" Going by earlier results, {missing - unknown} of them take {duration(seconds)}"
    if price := plan.options.price:
        text += f" and cost {price * gpu_seconds / 3600:.2f} at {price:g} per GPU-hour"
    return text + (f"; the other {unknown} have never run." if unknown else ".")


def _imagined_node(plan: Plan) -> Inventory:
    """A dry run does not contact a cluster, or wake its autoscaler."""
    listed = [device for config in plan.configs for device in config["devices"] or ()]
    names = [device for device in listed if isinstance(device, str)]
    indices = [device for device in listed if isinstance(device, int)]
    count = max(*(config["gpus"] for config in plan.configs), max(indices, default=0) + 1)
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
