"""The memory and the time that reading a script's output takes, at 10 MB and at 1 GB."""

import tempfile
from pathlib import Path

from harness import sweeps

# Its parent is the reader. It reports that one's peak, once nearly all its output has been read.
SCRIPT = """
import os, re, sys
block = b"epoch 3: prefetching shard 17 of 64 from the cache\\n" * 1999 + b"loss 2.5\\n"
for index in range(blocks := int(sys.argv[1]) * 10):
    sys.stdout.buffer.write(block + (b"1000 images/sec\\n" if index == blocks // 2 else b""))
sys.stdout.flush()
peak = re.search(r"VmHWM:\\s+(\\d+)", open(f"/proc/{os.getppid()}/status").read())[1]
print("peak", int(peak) / 1000, "written", blocks * len(block) / 1e6)
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sweeps() as measure:
        (script := Path(folder, "chatter.py")).write_text(SCRIPT)
        small, large = (
            measure(
                *("framework=command", f"command.argv={{python}} {script} {megabytes}"),
                *("command.pattern={number} images/sec", "hardware=cpu"),
                *("command.metrics.peak=peak {number}", "command.metrics.mb=written {number}"),
            )[0]
            for megabytes in (10, 1000)
        )
    for sample in (small, large):
        measured = sample.measurement
        print(
            f"{measured.metrics['mb']:,.0f} MB in {sample.duration_s:.1f} s, with a peak of "
            f"{measured.metrics['peak']:.0f} MB; the figure in its middle: {measured.throughput:g}"
        )
    peaks = [sample.measurement.metrics["peak"] for sample in (small, large)]
    print(f"peak at 1 GB ÷ peak at 10 MB: {peaks[1] / peaks[0]:.2f}")
