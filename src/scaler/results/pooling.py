"""The record's samples, pooled into one result per trial."""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from scaler.results.result import DEVICE, ENVIRONMENT, Observed, Reading, Result, Summary, known
from scaler.results.sample import Measurement, Sample, Status
from scaler.serial import Scalar

# Healthy ranks differ by a few percent; cards of one type by up to about 10%.
SLOW_RANK_FACTOR = 1.2
SLOW_RANK_SHARE = 0.75  # of the samples

# nvidia-smi's names, worst first. Any NVLink is better than all of them.
_LINKS = ("NET", "SYS", "NODE", "PHB", "PXB", "PIX")
_CONSTANTS = (
    "transport",
    "clock",
    "lstm_kernel",
    "parameters",
    "gradient_bytes",
    "largest_tensor_bytes",
    "forward_flops",
)
_WARNINGS = {
    "throttled": "throttled: {count} of {total} samples ({detail})",
    "shared": "shared: other processes used the GPUs in {count} of {total} samples",
    "lost": "lost GPU: one stopped answering in {count} of {total} samples",
    "skipped": "skipped updates: fp16 overflowed in {count} of {total} samples",
    "self": "self-reported: the program timed itself",
}


def pool(samples: Iterable[Sample], series: str) -> list[Result]:
    """Results in the order of their first samples. The record is never in memory as a whole."""
    trials: dict[str, _Trial] = {}
    for sample in samples:
        if sample.purpose == "measure":
            if sample.trial not in trials:
                trials[sample.trial] = _Trial(sample)
            trials[sample.trial].add(sample)
    results = [trials.pop(name).result(series) for name in list(trials)]
    return _without_stale_searches(_without_stale_skips(results))


def merge_runs(runs: Iterable[Result]) -> list[Result]:
    """Imported results of one sample each, pooled where their settings are equal."""
    trials: dict[Hashable, list[Result]] = {}
    for run in runs:
        trials.setdefault((run.identity(), run.observed.nodes), []).append(run)
    merged = []
    for trial in trials.values():
        values = [run.summary.mean for run in trial if run.summary]
        failed = [run for run in trial if run.summary is None]
        status, notes = _outcome(len(values), [(r.status, "; ".join(r.notes)) for r in failed])
        merged.append(
            replace(
                trial[-1],
                status=status,
                summary=Summary.of(values) if values else None,
                notes=tuple(notes),
                readings=tuple(map(Reading, values)),
                log=failed[-1].log if failed else None,
            )
        )
    return merged


def _outcome(measured: int, failures: Sequence[tuple[Status, str]]) -> tuple[Status, list[str]]:
    """A trial's status and notes, given the status and reason of each sample that is not `ok`."""
    if not measured:
        status, reason = failures[-1]
        return status, [reason] if reason else []
    attempts = [failure for failure in failures if failure[0] != "skipped"]
    if not attempts:
        return "ok", []
    status, reason = attempts[-1]
    counts = f"{len(attempts)} of {len(attempts) + measured}"
    return "ok", [f"failed samples: {counts} are not counted ({status}: {reason})"]


class _Trial:
    def __init__(self, first: Sample) -> None:
        settings = dict(first.settings)
        settings.update((f"hardware.{key}", value) for key, value in first.hardware.items())
        settings.update((f"software.{key}", value) for key, value in first.software.items())
        # Large records repeat the same few strings in every trial.
        self.settings = {sys.intern(k): _interned(v) for k, v in known(settings).items()}
        self.unit = first.unit
        self.readings: list[Reading] = []
        self.failures: list[tuple[Status, str]] = []
        self.log: str | None = None
        self.commands: dict[str, None] = {}
        self.remarks: dict[str, None] = {}  # the notes of samples that were measured
        self.facts: dict[str, Any] = {}
        self.values: defaultdict[str, list[Any]] = defaultdict(list)
        self.warnings: Counter[str] = Counter()

    def add(self, sample: Sample) -> None:
        if sample.command:
            self.commands[sys.intern(sample.command)] = None
        if sample.measurement is None:
            self.failures.append((sample.status, " ".join(sample.note.split())))
            self.log = sample.log or self.log
            return
        if sample.note:
            self.remarks[" ".join(sample.note.split())] = None
        node = None
        if placement := sample.placement:
            self.facts["nodes"] = len(placement.nodes)
            self._collect(worst_link=placement.worst_link)
            node = sys.intern(placement.nodes[0]) if len(placement.nodes) == 1 else None
        measured = sample.measurement
        self.readings.append(Reading(measured.throughput, node, array("f", measured.step_ms)))
        self._add_measurement(measured)
        if sample.telemetry:
            self._add_telemetry(sample, measured.throughput)

    def _add_measurement(self, measured: Measurement) -> None:
        for name in _CONSTANTS:
            if (value := getattr(measured, name)) is not None:
                self.facts[name] = value
        self._collect(
            compile_s=measured.compile_s,
            warmup_s=measured.warmup_s,
            allreduce_ms=measured.allreduce_ms,
            peak_memory_bytes=measured.peak_memory_bytes,
            rank_ms=measured.rank_ms or None,
        )
        self.warnings["skipped"] += measured.skipped_updates > 0
        self.warnings["self"] += measured.self_reported

    def _add_telemetry(self, sample: Sample, throughput: float) -> None:
        gpus = sample.telemetry
        reasons = [reason for gpu in gpus for reason in gpu.throttled or ()]
        self.values["throttle_reasons"] += reasons
        self.warnings["throttled"] += bool(reasons)
        self.warnings["shared"] += any(gpu.other_processes for gpu in gpus)
        self.warnings["lost"] += any(gpu.lost for gpu in gpus)
        if sample.measurement and sample.measurement.self_reported:
            return  # it was watched through its start-up too, which would dilute the averages
        if busy := [gpu.utilisation for gpu in gpus if gpu.utilisation is not None]:
            self._collect(utilisation=fmean(busy))
        # Through power, as a GPU may be watched for less than the window. All GPUs, or nothing.
        watts = [gpu.energy_j / gpu.seconds for gpu in gpus if gpu.energy_j and gpu.seconds]
        if len(watts) == self.settings["gpus"]:
            self._collect(images_per_joule=throughput / sum(watts))

    def _collect(self, **values: Any) -> None:
        for name, value in values.items():
            if value is not None:
                self.values[name].append(value)

    def result(self, series: str) -> Result:
        throughputs = [reading.throughput for reading in self.readings]
        status, notes = _outcome(len(throughputs), self.failures)
        detail = ", ".join(sorted(set(self.values["throttle_reasons"])))
        notes += [
            text.format(count=count, total=len(throughputs), detail=detail)
            for kind, text in _WARNINGS.items()
            if (count := self.warnings.get(kind))
        ]
        notes += self.remarks
        return Result(
            series=series,
            settings=self.settings,
            status=status,
            summary=Summary.of(throughputs) if throughputs else None,
            unit=self.unit,
            notes=tuple(notes),
            observed=self._observed(),
            readings=tuple(self.readings),
            log=self.log,
            commands=tuple(self.commands),
        )

    def _observed(self) -> Observed:
        values, facts = self.values, self.facts
        for name in ("images_per_joule", "utilisation", "warmup_s", "allreduce_ms"):
            if values[name]:
                facts[name] = median(values[name])
        return Observed(
            **facts,
            compile_s=max(values["compile_s"], default=None),  # later samples hit the cache
            peak_memory_bytes=max(values["peak_memory_bytes"], default=None),
            worst_link=min(values["worst_link"], key=_link_order, default=None),
            rank_ms=tuple(map(fmean, zip(*values["rank_ms"], strict=False))),
            slow_rank=_slow_rank(values["rank_ms"]),
        )


def _interned(value: Scalar) -> Scalar:
    return sys.intern(value) if isinstance(value, str) else value


def _link_order(link: str) -> tuple[int, int, str]:
    return (_LINKS.index(link) if link in _LINKS else len(_LINKS), len(link), link)


def _slow_rank(samples: Sequence[Sequence[float]]) -> int | None:
    laggards = [
        times.index(max(times))
        for times in samples
        if len(times) > 1 and max(times) > SLOW_RANK_FACTOR * sorted(times)[-2]
    ]
    for rank in set(laggards):
        if laggards.count(rank) >= SLOW_RANK_SHARE * len(samples):
            return rank
    return None


def _without_stale_searches(results: list[Result]) -> list[Result]:
    """A trial that fails its check has `max` for a batch, and a number once it has been mended."""
    unsearched = [result for result in results if result.settings.get("batch_size") == "max"]
    if not unsearched:
        return results
    searched = {r.identity(["batch_size"]) for r in results if r not in unsearched}
    return [r for r in results if r not in unsearched or r.identity(["batch_size"]) not in searched]


def _without_stale_skips(results: list[Result]) -> list[Result]:
    """A trial's software is unknown while it is skipped, so its identity changes once it runs."""

    def request(result: Result) -> Hashable:
        items = result.settings.items()
        return tuple(i for i in items if i[0] == DEVICE or not i[0].startswith(ENVIRONMENT))

    skipped = {request(result) for result in results if result.status == "skipped"}
    if not skipped:
        return results
    stale = skipped.intersection(request(r) for r in results if r.status != "skipped")
    return [r for r in results if r.status != "skipped" or request(r) not in stale]
