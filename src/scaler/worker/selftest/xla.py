"""torch_xla compiles and runs a backward pass, on a GPU if the machine has one.

Usage: python -m scaler.worker.selftest.xla cuda|cpu
"""

import os
import sys

from scaler.worker.selftest import expect


def main(backend: str) -> None:
    os.environ["PJRT_DEVICE"] = backend  # before the import, which would otherwise choose
    import torch
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torchvision  # noqa: F401 (it fails to import beside the wrong torch)
    from torch_xla.debug import metrics

    weight = torch.ones(3, 3, device=torch_xla.device(), requires_grad=True)
    (weight @ weight).sum().backward()
    torch_xla.sync()
    expect(metrics.metric_data("CompileTime"), "XLA compiled nothing")
    expect(weight.grad is not None and weight.grad.cpu().eq(6).all(), "the gradient is wrong")
    expect(xm.xla_device_hw(weight.device) == backend, f"XLA did not run on {backend}")
    where = "on a GPU" if backend == "CUDA" else "on the CPU only: there was no GPU"
    print(f"ok: torch_xla {torch_xla.__version__}: compiled and ran a backward pass {where}")


if __name__ == "__main__":
    main(sys.argv[1].upper())
