"""Memory and a barrier shared by the ranks of one node, with no socket in between."""

import ctypes
import math
import mmap
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from scaler.worker.spec import Job
from scaler.worker.torch.group import NO_TIMEOUT


class Neighbours:
    """Every rank of the job must make the same calls, in the same order."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._doorbell, bell_push = os.pipe()
        paths = self._gather(bell_push)
        del paths[job.local_rank]
        self._others = [os.open(path, os.O_WRONLY) for path in paths]

        self.counterparts: Any = None  # the group of this local rank on every node
        if len(job.hosts) > 1:
            column = list(range(job.local_rank, job.trial.gpus, job.devices_per_node))
            # Among its members alone: the other ranks would try to split the NCCL communicator.
            self.counterparts = dist.new_group(
                column, NO_TIMEOUT, "gloo", use_local_synchronization=True
            )

    def share(self, rows: int, length: int, dtype: torch.dtype) -> Tensor:
        """A matrix that every rank of the node maps. Rows start on pages, to be pinned singly.

        It has no name in /dev/shm, so a container's 64 MB does not limit it and a killed rank
        leaves nothing behind.
        """
        row_bytes = math.ceil(length * dtype.itemsize / mmap.PAGESIZE) * mmap.PAGESIZE
        mine = _anonymous_file()
        os.ftruncate(mine, rows * row_bytes)
        memory = mmap.mmap(os.open(self._gather(mine)[0], os.O_RDWR), rows * row_bytes)
        return torch.frombuffer(memory, dtype=dtype).view(rows, -1)[:, :length]

    def barrier(self) -> None:
        # A ring from a rank that is already at the next barrier can stand in for a late one:
        # that rank got there only because everyone had reached this one.
        for other in self._others:
            os.write(other, b".")
        missing = len(self._others)
        while missing:
            missing -= len(os.read(self._doorbell, missing))

    def _gather(self, descriptor: int) -> list[str]:
        """A path to each local rank's `descriptor`."""
        everyone = [torch.zeros(2, dtype=torch.int64) for _ in range(self._job.trial.gpus)]
        dist.all_gather(everyone, torch.tensor([os.getpid(), descriptor]))
        first = self._job.rank - self._job.local_rank
        local = everyone[first : first + self._job.devices_per_node]
        return ["/proc/{}/fd/{}".format(*entry.tolist()) for entry in local]


def _anonymous_file() -> int:
    """Through libc, since a Python that was built for an old one, as conda's is, lacks the call."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"scaler", 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
