"""Gradients packed into flat buckets and sent on their way during the backward pass."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from scaler.worker.spec import Mistake
from scaler.worker.torch.mistakes import GRADIENT_TWICE
from scaler.worker.torch.optimizers import clip_shares
from scaler.worker.torch.strategies.base import MB, ZERO_GRADIENTS, Strategy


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

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        for odd in (*self.objective.not_fp32(), *self.objective.sparse()):
            kind = "has sparse gradients" if odd.dtype == torch.float32 else f"is {odd.dtype}"
            yield (
                f"strategy={self.trial.strategy.name} packs dense float32 tensors, and "
                f"{self.objective.names_of([odd])} {kind}. Set strategy=allreduce"
            )

    def make_buckets(self) -> list[Bucket]:
        runs = partition(self.parameters, self.trial.bucket_mb * MB)
        return [Bucket(run, i % self.trial.gpus, self.wire_type) for i, run in enumerate(runs)]

    def set_up(self) -> None:
        self.loss_weight /= self.trial.gpus  # so that a sum of gradients is their mean
        self.buckets = self.make_buckets()
        self._sent = 0
        self._holding = False
        self._arrived: set[int] = set()  # in this backward pass, by position in `parameters`
        position = {parameter: index for index, parameter in enumerate(self.parameters)}
        for bucket in self.buckets:
            dist.broadcast(bucket.pack_weights(), 0)
            bucket.unpack_weights()
            for parameter in bucket.parameters:
                parameter.register_post_accumulate_grad_hook(
                    functools.partial(self._on_gradient, bucket, position[parameter])
                )

    @contextlib.contextmanager
    def holding_gradients(self) -> Iterator[None]:
        self._holding = True
        yield
        self._holding = False

    def update(self) -> None:
        may_miss = self.trial.model.unused_parameters
        if may_miss:
            used = torch.tensor([p.grad is not None for p in self.parameters], dtype=torch.uint8)
            self._send_the_rest()
        elif self._sent < len(self.buckets):
            missed = [p for index, p in enumerate(self.parameters) if index not in self._arrived]
            raise self.objective.unused(missed)
        self._sent = 0
        self._arrived.clear()
        self.wait()
        if may_miss:
            dist.all_reduce(used, dist.ReduceOp.MAX)
            pairs = zip(self.parameters, used.tolist(), strict=True)
            if unused := [parameter for parameter, is_used in pairs if not is_used]:
                self.leave_out(unused)
        self.apply()

    def leave_out(self, parameters: Sequence[Tensor]) -> None:
        """No rank has used these in this update, so momentum and decay should not move them."""
        for parameter in parameters:
            parameter.grad = None

    def apply(self) -> None:
        super().update()

    def _on_gradient(self, bucket: Bucket, position: int, parameter: Tensor) -> None:
        if self._holding:
            return
        if position in self._arrived:
            raise Mistake(GRADIENT_TWICE)
        self._arrived.add(position)
        bucket.waiting -= 1
        while self._sent < len(self.buckets) and not self.buckets[self._sent].waiting:
            self._send_next()

    def _send_the_rest(self) -> None:
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        while self._sent < len(self.buckets):
            self._send_next()

    def _send_next(self) -> None:
        bucket = self.buckets[self._sent]
        self._sent += 1
        bucket.waiting = len(bucket.parameters)
        bucket.pack_gradients()
        self.exchange(bucket)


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

    def obstacles(self) -> Iterator[str]:
        yield from super().obstacles()
        if self.trial.model.optimizer.factory:
            yield (
                f"strategy={self.trial.strategy.name} updates flat slices of the weights, and "
                "model.optimizer.factory expects whole parameters. Set model.optimizer.name instead"
            )

    def leave_out(self, parameters: Sequence[Tensor]) -> None:
        self.remarks.add(ZERO_GRADIENTS)  # a slice is updated as a whole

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

    @property
    def serves_early(self) -> bool:
        """An overflow or a norm depends on all the gradients, so then no bucket can go ahead."""
        return not (self.scale or self.trial.model.clip_grad_norm)

    def exchange(self, bucket: Bucket) -> None:
        self.collect(bucket)
        if self.serves_early:
            self.serve(bucket)

    def apply(self) -> None:
        if self.serves_early:
            return
        gradients = [share.grad for share in self.shares.values() if share.grad is not None]
        if self.scale:
            self.scale.unscale(gradients, lambda flag: dist.all_reduce(flag, dist.ReduceOp.MAX))
        if limit := self.trial.model.clip_grad_norm:
            clip_shares(gradients, limit, self.update_place(), dist.all_reduce)
            self.applied("model.clip_grad_norm")
        for bucket in self.buckets:
            self.serve(bucket)
        self.wait()
