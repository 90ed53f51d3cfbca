"""The arithmetic of a step, counted on the meta device, where fused kernels show their products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from scaler.worker.torch.objective import Objective
from scaler.worker.torch.workloads.nests import Nest, map_tensors, tensors_of

NEEDS_VALUES = "the step depends on its tensors' values"


@dataclass(frozen=True)
class Flops:
    forward: float | None = None
    whole: float | None = None  # with the backward pass, which is shorter for frozen weights
    problem: str | None = None  # why either is unknown


class _Alone(TorchDispatchMode):
    """Only one rank counts, so a collective would wait for the others for ever."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if "c10d" in operator.namespace:
            raise NotImplementedError(f"{operator} needs the other ranks")
        return operator(*args, **(kwargs or {}))


def count_flops(objective: Objective, batches: Sequence[Nest]) -> Flops:
    """Of all of `batches`. A causal mask gets no discount, as is the convention for MFU."""
    if objective.spec.attention not in (None, "eager"):  # other kernels cannot be counted
        objective.model.set_attn_implementation("sdpa")  # type: ignore[operator]
    forward = 0
    # Libraries that would read a mask's values leave it alone when it is a fake tensor.
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        FlopCounterMode(display=False) as counter,
        _Alone(),
    ):
        try:
            results = [each for batch in batches for each in _forward(objective, batch)]
            forward = counter.get_total_flops()
            torch.autograd.backward([result.sum() for result in results])
        except Exception as error:  # the user's code may do anything
            return Flops(forward or None, None, reason_of(error))
    return Flops(forward, counter.get_total_flops())


def reason_of(error: Exception) -> str:
    """Why a step cannot run on tensors that have no values, in a few words."""
    name = type(error).__name__
    if "DataDependent" in name or "DynamicOutputShape" in name:
        return NEEDS_VALUES
    return f"{name}: {' '.join(str(error).replace(';', ',').split())[:200]}"


def _forward(objective: Objective, batch: Nest) -> list[Tensor]:
    def blank(tensor: Tensor) -> Tensor:
        return torch.empty(
            tensor.shape, dtype=tensor.dtype, device="meta", requires_grad=tensor.requires_grad
        )

    module: nn.Module = objective
    arguments = objective.arguments(batch)
    has_loss_outside = len(arguments) > 1 and not objective.spec.config
    if has_loss_outside and not objective.input_type:  # a pair's loss is not part of the model
        module, arguments = objective.model, arguments[:1]
    named = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    )
    state = {name: blank(tensor) for name, tensor in named}
    arguments = map_tensors(blank, arguments)
    if (
        len({t.dtype for t in tensors_of((state, arguments)) if t.is_floating_point()}) > 1
        and not objective.input_type
    ):
        # Autocast makes these agree in a real step, and does nothing on this device.
        state, arguments = map_tensors(_in_fp32, (state, arguments))
    result = torch.func.functional_call(module, state, arguments, tie_weights=False)
    return [tensor for tensor in tensors_of(result) if tensor.requires_grad]


def _in_fp32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
