"""What the benchmarks share. Timings are noisy, so each claim is a ratio of interleaved runs."""

import contextlib
import io
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from scaler.cluster.nodes import open_cluster
from scaler.cluster.sampler import Sampler
from scaler.plan import plan_sweep
from scaler.results.record import Record, read_samples
from scaler.results.sample import Sample
from scaler.stats.inference import t_quantile
from scaler.sweep import Sweep

Measure = Callable[..., list[Sample]]


@contextlib.contextmanager
def sweeps() -> Iterator[Measure]:
    """A function from overrides to samples (one a trial, unless told). Imports are paid once."""
    base = ["cluster=none", "samples=1"]
    with open_cluster(plan_sweep(base), print) as nodes:

        def measure(*overrides: str, out: Path | None = None) -> list[Sample]:
            """Without `out`, the record and the logs are thrown away."""
            with tempfile.TemporaryDirectory() as scratch, Record(out or Path(scratch)) as record:
                sweep = Sweep(plan_sweep([*base, *overrides, f"out={record.folder}"]))
                with contextlib.redirect_stderr(io.StringIO()):
                    sweep.measure(nodes, Sampler(record, None, sweep.command))
                return list(read_samples(record.folder))

        yield measure


def throughput(samples: Sequence[Sample]) -> float:
    (sample,) = samples
    if not sample.measurement:
        raise SystemExit(f"{sample.status}: {sample.note}")
    return sample.measurement.throughput


def seconds(command: Sequence[str], **options: object) -> float:
    """The wall time of a command, which must succeed."""
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **options)
    return time.perf_counter() - start


def scaler(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "scaler", *arguments]


def ratio(name: str, ours: Callable[[], float], theirs: Callable[[], float], pairs: int) -> float:
    """Print and return the median of ours ÷ theirs, over pairs that take turns to go first."""
    results = []
    for pair in range(pairs):
        if pair % 2:
            b, a = theirs(), ours()
        else:
            a, b = ours(), theirs()
        results.append((a / b, a, b))
    ratios, mine, others = zip(*results, strict=True)
    middle, mine, others = map(statistics.median, (ratios, mine, others))
    logs = [math.log(value) for value in ratios]
    centre = statistics.fmean(logs)
    margin = t_quantile(pairs - 1) * statistics.stdev(logs) / math.sqrt(pairs)
    mean, low, high = (math.exp(centre + offset) for offset in (0, -margin, margin))
    print(
        f"{name}: {middle:.3f} (median of {pairs} pairs, {min(ratios):.3f} to {max(ratios):.3f}; "
        f"{mine:,.1f} against {others:,.1f}); geometric mean {mean:.3f}, with a 95% interval of "
        f"{low:.3f} to {high:.3f}",
        flush=True,
    )
    return middle
