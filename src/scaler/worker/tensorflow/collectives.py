"""All-reduce over a job's devices, and agreement between its processes."""

import itertools
from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf

from scaler.worker.spec import Job, Unsupported
from scaler.worker.tensorflow.devices import Devices, Tensor, variable_on

# Operations on different nodes are matched by these keys, so every node must make the same ones
# in the same order.
_keys = itertools.count(1)


class Peers(Protocol):
    """Every device of the job, including those that other processes drive."""

    transport: str

    def all_reduce(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Given a tensor on each of this process's devices, the job's total on each of them."""

    def maximum(self, value: float) -> float:
        """The largest `value` of any process."""

    def broadcast(self, tensor: Tensor) -> Tensor:
        """The first process's `tensor`."""


class Collectives:
    """`Peers` through TensorFlow's own operations."""

    def __init__(self, job: Job, devices: Devices) -> None:
        self._job = job
        self._compute = devices.compute
        self.transport = "nccl" if job.trial.hardware == "cuda" else "ring"
        self._devices = _Group(devices.compute, job.trial.gpus, self.transport)
        self._hosts = _Group([devices.host], len(job.hosts), "ring")

    def all_reduce(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if self.transport == "nccl":
            if tensors[0].dtype == tf.bfloat16:
                raise Unsupported("TensorFlow's NCCL all-reduce does not take bf16")
            if len(self._job.hosts) == 1:
                return self._nccl_within_node(tensors)
        return self._devices.reduce(tensors, "Add")

    def _nccl_within_node(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """This operation needs no fixed order, so each bucket leaves as soon as it is full."""
        name = f"all_reduce_{next(_keys)}"
        totals = []
        for device, tensor in zip(self._compute, tensors, strict=True):
            with tf.device(device):
                totals.append(
                    tf.raw_ops.NcclAllReduce(
                        input=tensor, reduction="sum", num_devices=len(tensors), shared_name=name
                    )
                )
        return totals

    def maximum(self, value: float) -> float:
        if len(self._job.hosts) == 1:
            return float(value)
        return float(self._hosts.reduce([[float(value)]], "Max")[0][0])

    def broadcast(self, tensor: Tensor) -> Tensor:
        return self._hosts.reduce([tensor * (self._job.node == 0)], "Add")[0]


class _Group:
    """`size` devices, of which this process has `members`."""

    def __init__(self, members: Sequence[str], size: int, transport: str) -> None:
        self._size = size
        self._transport = transport
        self._key = next(_keys)
        # Operations that share a token run in the order they were made. NCCL deadlocks otherwise.
        self._tokens = {member: variable_on(member, 0.0) for member in members}

    def reduce(self, tensors: Sequence[Tensor], merge: str) -> list[Tensor]:
        if self._size == 1:
            return list(tensors)
        instance = next(_keys)
        results = []
        for (member, token), tensor in zip(self._tokens.items(), tensors, strict=True):
            with tf.device(member):
                results.append(
                    tf.raw_ops.CollectiveReduceV2(
                        input=tensor,
                        group_size=self._size,
                        group_key=self._key,
                        instance_key=instance,
                        ordering_token=[token.handle],
                        merge_op=merge,
                        final_op="Id",
                        communication_hint=self._transport,
                    )
                )
        return results
