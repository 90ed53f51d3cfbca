"""Each strategy against allreduce on 2 devices: that tables compare placements, not our code.

python benchmarks/strategies.py [KEY=VALUE...]
"""

import statistics
import sys

from harness import sweeps

STRATEGIES = ("allreduce", "ps_cpu", "ps_gpu", "replicated_cpu", "replicated_gpu")

if __name__ == "__main__":
    sweep = ["model=resnet50", "gpus=2", "samples=7", "steps=5", f"strategy={','.join(STRATEGIES)}"]
    with sweeps() as measure:
        samples = measure(*sweep, *sys.argv[1:])
    speed = {(s.settings["strategy"], s.round): s.measurement.throughput for s in samples}
    rounds = sorted({sample.round for sample in samples})
    for strategy in STRATEGIES[1:]:
        ratios = [speed[strategy, round_] / speed["allreduce", round_] for round_ in rounds]
        print(
            f"{strategy} ÷ allreduce: {statistics.median(ratios):.3f} "
            f"(median of {len(ratios)} rounds, {min(ratios):.3f} to {max(ratios):.3f})"
        )
