"""`allreduce` and `nccl`: DistributedDataParallel, as a careful user would set it up."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from scaler.worker.torch.strategies.base import MB, Strategy

DEFAULT_MB = 25
COMPRESSORS = {"fp16": default_hooks.fp16_compress_hook, "bf16": default_hooks.bf16_compress_hook}


class AllReduce(Strategy):
    def set_up(self) -> None:
        self.transport = self.device.transport
        self.forward = self._ddp = DistributedDataParallel(
            self.objective,
            # Given any size, even its default, DDP gives up its small first bucket.
            bucket_cap_mb=None if self.trial.bucket_mb == DEFAULT_MB else self.trial.bucket_mb,
            gradient_as_bucket_view=True,
            **_options_of_this_release(),
        )
        # Every hundredth update would read CUDA events, which fails inside a graph capture.
        self._ddp._set_ddp_runtime_logging_sample_rate(2**30)
        if hook := COMPRESSORS.get(self.trial.compression):
            # DDP refuses PyTorch's bf16 hook, by its name, on anything but NCCL. Gloo has bf16.
            self._ddp.register_comm_hook(None, lambda group, bucket: hook(group, bucket))

    def compile(self) -> Callable[[Tensor, Tensor], Tensor]:
        # From here on only the compiler reads this, to cut the graph. It refuses under 1 MB.
        self._ddp.bucket_bytes_cap = max(self._ddp.bucket_bytes_cap, MB)
        return torch.compile(self.forward, dynamic=False)

    def holding_gradients(self) -> AbstractContextManager[Any]:
        return self._ddp.no_sync()


def _options_of_this_release() -> dict[str, Any]:
    known = inspect.signature(DistributedDataParallel).parameters
    # Batch-norm statistics stay on their device. Later releases have renamed the option.
    buffers = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    options = {buffers: False}
    if "batched_grad_copy" in known:
        options["batched_grad_copy"] = (
            True  # one copy for each bucket, as the other strategies make
        )
    return options
