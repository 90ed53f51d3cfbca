"""Gradients packed into flat buckets and sent on their way during the backward pass."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from scaler.worker.torch.strategies.base import MB, Strategy


class Bucket:
    """Some parameters, and flat buffers on their device with the same order and strides."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], root: int | None, wire_type: torch.dtype
    ) -> None:
        self.parameters = parameters
        self.root = root  # the rank on which its gradients meet, if they all meet on one device
        self.size = sum(parameter.numel() for parameter in parameters)
        self.waiting = len(parameters)  # gradients still to come in this backward pass
        self.flat = parameters[0].new_zeros(self.size)
        self.wire = self.flat.to(wire_type)  # `flat` itself, unless gradients are compressed
        self._weights = [parameter.data for parameter in parameters]
        self._flat_views, self._wire_views = self._views(self.flat), self._views(self.wire)

    def pack_gradients(self) -> None:
        """Move the gradients to `wire`. From here on the parameters read theirs from `flat`."""
        torch._foreach_copy_(self._wire_views, [p.grad for p in self.parameters])  # type: ignore[misc]
        for parameter, view in zip(self.parameters, self._flat_views, strict=True):
            parameter.grad = view

    def decompress(self) -> None:
        if self.wire is not self.flat:
            self.flat.copy_(self.wire)

    def pack_weights(self) -> Tensor:
        torch._foreach_copy_(self._flat_views, self._weights)
        return self.flat

    def unpack_weights(self) -> None:
        torch._foreach_copy_(self._weights, self._flat_views)

    def _views(self, buffer: Tensor) -> list[Tensor]:
        pieces = buffer.split([parameter.numel() for parameter in self.parameters])
        return [
            piece.as_strided(weights.shape, torch.empty_like(weights, device="meta").stride())
            for piece, weights in zip(pieces, self._weights, strict=True)
        ]


def partition(parameters: Sequence[nn.Parameter], capacity: float) -> list[list[nn.Parameter]]:
    """Runs of at most `capacity` bytes, last layers first, as the backward pass yields them."""
    runs: list[list[nn.Parameter]] = [[]]
    room = min(capacity, MB)  # nothing overlaps with the first layers' bucket, so it is small
    for parameter in parameters:
        if runs[-1] and parameter.nbytes > room:
            runs.append([])
            room = capacity
        runs[-1].append(parameter)
        room -= parameter.nbytes
    return runs[::-1]


class Bucketed(Strategy):
    """Calls `exchange` on each bucket as it fills, in the same order on every rank."""

    def exchange(self, bucket: Bucket) -> None:
        """Start to average `bucket.wire` over the ranks, without waiting."""
        raise NotImplementedError

    def wait(self) -> None:
        """Make what follows wait for all that was started."""
        raise NotImplementedError

    def make_buckets(self) -> list[Bucket]:
        runs = partition(self.parameters, self.trial.bucket_mb * MB)
        return [Bucket(run, i % self.trial.gpus, self.wire_type) for i, run in enumerate(runs)]

    def set_up(self) -> None:
        self.loss_weight /= self.trial.gpus  # so that a sum of gradients is their mean
        self.buckets = self.make_buckets()
        self._sent = 0
        self._holding = False
        for bucket in self.buckets:
            dist.broadcast(bucket.pack_weights(), 0)
            bucket.unpack_weights()
            for parameter in bucket.parameters:
                parameter.register_post_accumulate_grad_hook(
                    functools.partial(self._on_gradient, bucket)
                )

    @contextlib.contextmanager
    def holding_gradients(self) -> Iterator[None]:
        self._holding = True
        yield
        self._holding = False

    def update(self) -> None:
        if self._sent < len(self.buckets):
            self.objective.require_gradients()
        self._sent = 0
        self.wait()
        self.apply()

    def apply(self) -> None:
        super().update()

    def _on_gradient(self, bucket: Bucket, parameter: Tensor) -> None:
        if self._holding:
            return
        bucket.waiting -= 1
        while self._sent < len(self.buckets) and not (full := self.buckets[self._sent]).waiting:
            self._sent += 1
            full.waiting = len(full.parameters)
            full.pack_gradients()
            self.exchange(full)


class Server(Bucketed):
    """One copy of the variables and of the optimizer's state, of which each rank holds a share.

    A device keeps only a working copy of the weights, overwritten after every update.
    """

    def share_of(self, bucket: Bucket) -> Tensor | None:
        """The master weights that this rank updates, with `grad` set to where their mean lands."""
        raise NotImplementedError

    def collect(self, bucket: Bucket) -> None:
        """Start to bring the gradients to the master weights."""
        raise NotImplementedError

    def serve(self, bucket: Bucket) -> None:
        """After `collect`: call `step`, and send the new weights to every device."""
        raise NotImplementedError

    def make_optimizers(self) -> list[torch.optim.Optimizer]:
        shares = {bucket: self.share_of(bucket) for bucket in self.buckets}
        self.shares = {bucket: share for bucket, share in shares.items() if share is not None}
        self._optimizer = {bucket: self.optimizer_for([s]) for bucket, s in self.shares.items()}
        return list(self._optimizer.values())

    def step(self, bucket: Bucket) -> None:
        if self.scale:
            self.scale.step(self._optimizer[bucket])
        else:
            self._optimizer[bucket].step()

    def exchange(self, bucket: Bucket) -> None:
        self.collect(bucket)
        if not self.scale:
            self.serve(bucket)

    def apply(self) -> None:
        if self.scale:
            # An overflow anywhere skips the whole update, so no bucket could be served early.
            gradients = [share.grad for share in self.shares.values() if share.grad is not None]
            self.scale.unscale(gradients, lambda flag: dist.all_reduce(flag, dist.ReduceOp.MAX))
            for bucket in self.buckets:
                self.serve(bucket)
            self.wait()
