"""What scaler itself costs: against a bare DDP loop, against a shell loop, and in planning.

python benchmarks/overhead.py [ddp] [ddp-no-ray] [sweep] [plan]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from harness import ratio, scaler, seconds, throughput

from scaler.results.record import read_samples

SAMPLES = 20
SHORT = {"model": "mlp", "batch_size": 2048, "warmup_steps": 2, "steps": 50}
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}


def overrides(settings: dict[str, object]) -> list[str]:
    return ["gpus=2", "strategy=allreduce", *(f"{key}={value}" for key, value in settings.items())]


def torchrun(settings: dict[str, object]) -> list[str]:
    launcher = Path(sys.executable).with_name("torchrun")
    script = Path(__file__).parent / "baselines/ddp.py"
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return [str(launcher), *options, str(script), json.dumps(settings)]


def ddp(cluster: str, pairs: int) -> None:
    settings = {"model": "resnet50", "batch_size": 2, "warmup_steps": 3, "steps": 10}

    def bare() -> float:
        return float(
            subprocess.check_output(torchrun(settings), env=LOOPBACK, stderr=subprocess.DEVNULL)
        )

    def ours() -> float:
        # The whole command each time, so that no idle Ray slows the bare loop.
        with tempfile.TemporaryDirectory() as out:
            seconds(scaler(*overrides(settings), f"cluster={cluster}", "samples=1", f"out={out}"))
            return throughput(list(read_samples(Path(out))))

    ratio(f"images/sec, allreduce with cluster={cluster} ÷ bare DDP", ours, bare, pairs)


def sweep() -> None:
    overheads = []

    def ours() -> float:
        with tempfile.TemporaryDirectory() as out:
            total = seconds(scaler(*overrides(SHORT), f"samples={SAMPLES}", f"out={out}"))
            samples = list(read_samples(Path(out)))
        # From one start to the next, less the time in which the model was training.
        first, last = (datetime.fromisoformat(samples[i].started) for i in (0, -1))
        runs = [sample.measurement for sample in samples[:-1]]
        training = sum(run.compile_s + run.warmup_s + run.wall_s for run in runs)
        overheads.append(((last - first).total_seconds() - training) / len(runs))
        return total

    def shell_loop() -> float:
        loop = f'for _ in $(seq {SAMPLES}); do "$@" || exit; done'
        return seconds(["sh", "-c", loop, "sh", *torchrun(SHORT)], env=LOOPBACK)

    ratio(f"seconds for {SAMPLES} samples, torchrun loop ÷ scaler", shell_loop, ours, 3)
    print(f"overhead per sample: {statistics.median(overheads):.2f} s")


def plan() -> None:
    grid = [
        "model=inception3,resnet50,resnet152,vgg16,alexnet",
        "strategy=ps_cpu,ps_gpu,replicated_cpu,replicated_gpu,allreduce",
        "gpus=1,2,4,8",
        "batch_size=range(1,11)",
    ]
    times = [seconds(scaler(*grid, "dry_run=true")) for _ in range(5)]
    print(f"1,000 trials planned in {statistics.median(times):.2f} s, start-up included")


if __name__ == "__main__":
    parts = {
        "ddp": lambda: ddp("local", 21),
        "ddp-no-ray": lambda: ddp("none", 13),
        "sweep": sweep,
        "plan": plan,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
