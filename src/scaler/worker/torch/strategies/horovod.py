"""`horovod`: Horovod's own hooks, tensor fusion and all-reduce."""

from collections.abc import Iterator

import torch
from torch import Tensor

from scaler.worker.rendezvous import join_horovod
from scaler.worker.spec import Unsupported
from scaler.worker.torch.strategies.base import ZERO_GRADIENTS, Strategy

try:
    import horovod.torch as hvd
except ModuleNotFoundError as error:
    raise Unsupported(f"this Python lacks {error.name}; run: scaler env create horovod") from None


class Horovod(Strategy):
    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        for odd in (*self.objective.not_fp32(), *self.objective.sparse()):
            name = self.objective.names_of([odd])
            yield f"Horovod takes dense float32 tensors, unlike {name}. Set strategy=allreduce"

    def connect(self) -> None:
        if self.trial.compression == "bf16":
            raise Unsupported("Horovod cannot send bfloat16; use compression=fp16")
        if self.trial.compile == "cuda_graph":
            raise Unsupported("a CUDA graph cannot capture Horovod's background thread")
        on_gpu = self.trial.hardware == "cuda"
        if on_gpu and not hvd.cuda_built():
            raise Unsupported("this Horovod was built without CUDA; run: scaler env create horovod")
        if self.trial.model.unused_parameters:
            self.remarks.add(ZERO_GRADIENTS)
        join_horovod(self.job)
        hvd.init()
        if hvd.size() > 1:  # a lone rank gets no hooks, and exchanges nothing
            # Without NCCL, Horovod silently copies the gradients to the host to reduce them.
            self.transport = "nccl" if on_gpu and hvd.nccl_built() else "gloo"

    def maximum(self, value: float) -> float:
        return float(hvd.allgather(torch.tensor([value], dtype=torch.float64), "maximum").max())

    def make_optimizers(self) -> list[torch.optim.Optimizer]:
        named = [(name, p) for name, p in self.objective.named_parameters() if p.requires_grad]
        hvd.broadcast_parameters([(name, _flat(p.detach())) for name, p in named], root_rank=0)
        optimizer = self.optimizer_for(self.parameters)
        # The wrapper is a new optimizer that has lost this one's state and does not know that it
        # is fused. So it only exchanges, and the update is the same as in the other strategies.
        self._exchange = hvd.DistributedOptimizer(
            optimizer,
            named,
            compression=_Wire(self.wire_type),
            backward_passes_per_step=self.trial.accumulate,
        )
        return [optimizer]

    def update(self) -> None:
        self._exchange.synchronize()
        super().update()


class _Wire:
    """Horovod's `Compressor`, for channels-last gradients too: it refuses those as they are."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype

    def compress(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return _flat(gradient).to(self._dtype), gradient

    def decompress(self, reduced: Tensor, gradient: Tensor) -> Tensor:
        if reduced.dtype != gradient.dtype:  # otherwise it was reduced in place
            _flat(gradient).copy_(reduced)
        return gradient


def _flat(dense: Tensor) -> Tensor:
    """A view in the order of memory, which is the same on every rank."""
    return dense if dense.is_contiguous() else dense.as_strided((dense.numel(),), (1,))
