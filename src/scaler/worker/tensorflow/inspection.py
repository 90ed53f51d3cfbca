"""What a model's forward pass does, learnt by watching the operations of one batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from scaler.worker.spec import Trial
from scaler.worker.tensorflow.data import random_batches
from scaler.worker.tensorflow.devices import Tensor
from scaler.worker.tensorflow.objective import Objective


@dataclass(frozen=True)
class Survey:
    flops: float  # per example, in matrix products and convolutions
    lstm_kernel: str | None


def survey(objective: Objective, trial: Trial, device: str) -> Survey:
    """Eagerly, so that every turn of a loop is seen and every shape is known."""
    multiplications, fused_lstms = 0, 0

    def watch(
        kind: str,
        inputs: Sequence[Tensor],
        attrs: Any,
        outputs: Sequence[Tensor],
        *_: Any,
        **__: Any,
    ) -> None:
        nonlocal multiplications, fused_lstms
        named = dict(zip(attrs[::2], attrs[1::2], strict=True)) if attrs else {}
        multiplications += _multiplications(kind, inputs, named, outputs)
        fused_lstms += kind == "CudnnRNNV3"

    state = objective.state_on(device, rank=0)
    with tf.device(device):
        weights = [tf.identity(variable.value) for variable in objective.trainable]
        batch = [tf.constant(array[0]) for array in random_batches(trial, rank=0)]
        op_callbacks.add_op_callback(watch)
        try:
            objective(weights, state, *batch)
        finally:
            op_callbacks.remove_op_callback(watch)

    kernels = {"cudnn": fused_lstms > 0, "generic": fused_lstms < len(objective.lstms)}
    kernel = "+".join(name for name, ran in kernels.items() if ran)
    return Survey(2 * multiplications / trial.batch_size, kernel if objective.lstms else None)


def _multiplications(
    kind: str, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Tensor]
) -> int:
    def size(tensor: Tensor, axes: slice = slice(None)) -> int:  # noqa: B008
        return int(math.prod(tensor.shape[axes]))

    match kind:
        case "MatMul" | "BatchMatMulV2" | "BatchMatMulV3":
            transposed = attrs.get("transpose_a") or attrs.get("adj_x")
            return size(outputs[0]) * int(inputs[0].shape[-2 if transposed else -1])
        case "Conv2D" | "Conv3D":
            return size(outputs[0]) * size(inputs[1], slice(-1))
        case "DepthwiseConv2dNative":
            return size(outputs[0]) * size(inputs[1], slice(2))
        case "Conv2DBackpropInput" | "Conv3DBackpropInputV2":  # a transposed convolution
            return size(inputs[2]) * size(inputs[1], slice(-1))
        case "Einsum" if len(inputs) == 2:
            return size(outputs[0]) * _contracted(tf.compat.as_str(attrs["equation"]), inputs[0])
        case "CudnnRNNV3":  # four gates, each reading the input and the previous output
            return size(outputs[0]) * 4 * int(inputs[0].shape[-1] + outputs[0].shape[-1])
    return 0


def _contracted(equation: str, first: Tensor) -> int:
    """How many terms each element of an einsum's result adds up."""
    operands, result = equation.split("->")
    leading, _, trailing = operands.split(",")[0].partition("...")
    sizes = dict(zip(leading, first.shape, strict=False))
    sizes |= dict(zip(trailing[::-1], first.shape[::-1], strict=False))
    return int(math.prod(size for label, size in sizes.items() if label not in result))
