"""What the benchmarks share. Timings are noisy, so each claim is a ratio of interleaved runs."""

import contextlib
import os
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
from scaler.sweep import Sweep

Measure = Callable[..., list[Sample]]


@contextlib.contextmanager
def sweeps() -> Iterator[Measure]:
    """A function from overrides to samples (one a trial, unless told). Imports are paid once."""
    base = ["cluster=none", "samples=1"]
    with open_cluster(plan_sweep(base), print) as nodes:

        def measure(*overrides: str) -> list[Sample]:
            with tempfile.TemporaryDirectory() as out, Record(Path(out)) as record:
                sweep = Sweep(plan_sweep([*base, *overrides, f"out={out}"]))
                with open(os.devnull, "w") as sink, contextlib.redirect_stderr(sink):  # noqa: PTH123
                    sweep.measure(nodes, Sampler(record, None, sweep.command))
                return list(read_samples(Path(out)))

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
    print(
        f"{name}: {middle:.3f} (median of {pairs} pairs, {min(ratios):.3f} to {max(ratios):.3f}; "
        f"{mine:,.1f} against {others:,.1f})",
        flush=True,
    )
    return middle
