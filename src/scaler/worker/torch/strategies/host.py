"""`ps_cpu` and `replicated_cpu`: gradients meet in host memory.

Each rank copies a bucket into its row of a shared inbox, adds up one slice of all the rows, and
leaves its result in the shared outbox, which every rank then copies to its device.
"""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from scaler.worker.torch.device import HostStream
from scaler.worker.torch.strategies.buckets import Bucket, Bucketed, Server
from scaler.worker.torch.strategies.shared import Neighbours


class OnHost(Bucketed):
    def outbox_type(self) -> torch.dtype:
        return self.wire_type

    def set_up(self) -> None:
        super().set_up()
        self.nodes = len(self.job.hosts)
        self.transport = "shm" if self.nodes == 1 else "shm+gloo"
        self.neighbours = Neighbours(self.job)
        self.host = HostStream(self.device.adopt_thread)
        self._to_host, self._to_device = self.device.stream(), self.device.stream()

        sizes = [bucket.size for bucket in self.buckets]
        inbox = self.neighbours.share(self.job.devices_per_node, sum(sizes), self.wire_type)
        (outbox,) = self.neighbours.share(1, sum(sizes), self.outbox_type())
        self.device.pin(inbox[self.job.local_rank])
        self.device.pin(outbox)
        self.inbox = dict(zip(self.buckets, inbox.split(sizes, dim=1), strict=True))
        self.outbox = dict(zip(self.buckets, outbox.split(sizes), strict=True))

    def my_slice(self, tensor: Tensor) -> Tensor:
        return tensor.tensor_split(self.job.devices_per_node, dim=-1)[self.job.local_rank]

    def add_up(self, bucket: Bucket, total: Tensor) -> None:
        """Start to sum this rank's slice of the node's gradients into `total`."""
        row = self.inbox[bucket][self.job.local_rank]
        landed = self._to_host.submit(lambda: row.copy_(bucket.wire, non_blocking=True))

        def add() -> None:
            landed()
            self.neighbours.barrier()
            torch.sum(self.my_slice(self.inbox[bucket]), dim=0, out=total)

        self.host.submit(add)

    def send_back(self, bucket: Bucket, target: Tensor, then: Callable[[], None]) -> None:
        """Start to copy the outbox to `target` on the device, once every slice of it is written."""

        def copy() -> None:
            target.copy_(self.outbox[bucket], non_blocking=True)
            then()

        def send() -> None:
            self.neighbours.barrier()
            # This bucket's gradients have left the device, so the computation is done with it.
            self._to_device.enqueue(copy, after_compute=False)

        self.host.submit(send)

    def wait(self) -> None:
        self.host.join()
        self._to_host.join()
        self._to_device.join()


class HostReplicated(OnHost):
    """The mean gradient goes back to every device, and all of them update."""

    def exchange(self, bucket: Bucket) -> None:
        total = self.my_slice(self.outbox[bucket])
        self.add_up(bucket, total)
        if self.nodes > 1:
            self.host.submit(lambda: dist.all_reduce(total, group=self.neighbours.counterparts))
        self.send_back(bucket, bucket.wire, bucket.decompress)


class HostServer(OnHost, Server):
    """The outbox holds the variables, and the host updates them. Nodes own buckets in turn."""

    def outbox_type(self) -> torch.dtype:
        return torch.float32

    def update_place(self) -> torch.device:
        return torch.device("cpu")

    def set_up(self) -> None:
        super().set_up()
        self._master = {bucket: self.my_slice(self.outbox[bucket]) for bucket in self.buckets}
        self._total = {
            b: torch.zeros_like(m, dtype=self.wire_type) for b, m in self._master.items()
        }
        self._owner = {  # the rank that has this rank's slice on the bucket's node
            bucket: turn % self.nodes * self.job.devices_per_node + self.job.local_rank
            for turn, bucket in enumerate(self.buckets)
        }

    def share_of(self, bucket: Bucket) -> Tensor | None:
        master = self._master[bucket]
        if self._owner[bucket] != self.job.rank or not master.numel():
            return None
        master.copy_(self.my_slice(bucket.pack_weights()))
        master.grad = self._total[bucket].float()
        return master

    def collect(self, bucket: Bucket) -> None:
        total, gradient = self._total[bucket], self._master[bucket].grad

        def finish_sum() -> None:
            if self.nodes > 1:
                dist.reduce(total, self._owner[bucket], group=self.neighbours.counterparts)
            if gradient is not None and gradient is not total:
                gradient.copy_(total)

        self.add_up(bucket, total)
        self.host.submit(finish_sum)

    def serve(self, bucket: Bucket) -> None:
        def update() -> None:
            if bucket in self.shares:
                self.step(bucket)
            if self.nodes > 1:
                master = self._master[bucket]
                dist.broadcast(master, self._owner[bucket], group=self.neighbours.counterparts)

        self.host.submit(update)
        self.send_back(bucket, bucket.flat, bucket.unpack_weights)
