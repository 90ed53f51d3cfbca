"""`allreduce` and `nccl`: DistributedDataParallel, as a careful user would set it up."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from scaler.worker.torch.strategies.base import Strategy
from scaler.worker.torch.strategies.buckets import MB

DEFAULT_MB = 25
COMPRESSORS = {"fp16": default_hooks.fp16_compress_hook, "bf16": default_hooks.bf16_compress_hook}


class AllReduce(Strategy):
    def set_up(self) -> None:
        self.transport = self.device.transport
        self.forward = self._ddp = DistributedDataParallel(
            self.objective,
            broadcast_buffers=False,  # batch-norm statistics stay on their device
            # Given any size, even its default, DDP gives up its small first bucket.
            bucket_cap_mb=None if self.trial.bucket_mb == DEFAULT_MB else self.trial.bucket_mb,
            gradient_as_bucket_view=True,
        )
        # Every hundredth update would read CUDA events, which fails inside a graph capture.
        self._ddp._set_ddp_runtime_logging_sample_rate(2**30)
        if hook := COMPRESSORS.get(self.trial.compression):
            # DDP refuses PyTorch's bf16 hook, by its name, on anything but NCCL. Gloo has bf16.
            self._ddp.register_comm_hook(None, lambda group, bucket: hook(group, bucket))

    def compile(self) -> Callable[[Tensor, Tensor], Tensor]:
        # From here on only the compiler reads this, to cut the graph. It refuses under 1 MB.
        self._ddp.bucket_bytes_cap = max(self._ddp.bucket_bytes_cap, MB)
        return super().compile()

    def holding_gradients(self) -> AbstractContextManager[Any]:
        return self._ddp.no_sync()
