"""Facts about a model that take a pass of their own, outside the timed window."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from scaler.settings import Settings
from scaler.worker.spec import Unsupported
from scaler.worker.torch.device import HALF_TYPES, Device
from scaler.worker.torch.objective import Objective
from scaler.worker.torch.workloads.nests import Nest, map_tensors

FUSED_LSTMS = {"CudnnRnn": "cudnn", "MkldnnRnn": "onednn"}


def checksum(tensors: Sequence[Tensor]) -> int:
    total = 0
    for tensor in tensors:
        flat = tensor.detach().cpu().contiguous().view(-1)
        total = zlib.crc32(flat.view(torch.uint8).numpy().data, total)
    return total


class _Alone(TorchDispatchMode):
    """Only one rank counts, so a collective would wait for the others for ever."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if "c10d" in operator.namespace:
            raise NotImplementedError(f"{operator} needs the other ranks")
        return operator(*args, **(kwargs or {}))


def forward_flops(objective: Objective, batches: Sequence[Nest]) -> float | None:
    """Of all of `batches`. Counted on the meta device, where fused kernels show their products."""
    try:
        with FlopCounterMode(display=False) as counter, _Alone():
            for batch in batches:
                _rehearse(objective, batch)
    except Exception:  # the user's forward pass may need real values; the count is then unknown
        return None
    return float(counter.get_total_flops())


def _rehearse(objective: Objective, batch: Nest) -> None:
    def blank(tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    module: nn.Module = objective
    arguments = objective.arguments(batch)
    if len(arguments) > 1 and not objective.input_type:  # a pair's loss is not part of the model
        module, arguments = objective.model, arguments[:1]
    named = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    )
    # Libraries that would read a mask's values leave it alone when it is a fake tensor.
    with FakeTensorMode(allow_non_fake_inputs=True):
        state = {name: blank(tensor) for name, tensor in named}
        torch.func.functional_call(module, state, map_tensors(blank, arguments), tie_weights=False)


def choose_lstm_kernel(
    objective: Objective, batch: Nest, trial: Settings, device: Device
) -> str | None:
    """Apply `model.cudnn`, and find out from the autograd graph which kernel then runs."""
    layers = [module for module in objective.modules() if isinstance(module, nn.LSTM)]
    if not layers:
        return None
    if not trial.model.cudnn:
        for layer in layers:
            layer.register_forward_pre_hook(lambda *_: _allow_fused_kernels(False))
            layer.register_forward_hook(lambda *_: _allow_fused_kernels(True))

    states: list[Tensor] = []
    spies = [
        layer.register_forward_hook(lambda _, __, output: states.append(output[1][0]))
        for layer in layers
    ]
    with device.autocast():
        objective(*objective.arguments(batch))
    for spy in spies:
        spy.remove()

    wanted = HALF_TYPES.get(trial.precision, torch.float32)
    if wrong := {state.dtype for state in states} - {wanted, layers[0].weight_ih_l0.dtype}:
        raise Unsupported(f"this PyTorch runs the LSTM in {wrong.pop()}, not in {trial.precision}")
    return "+".join(sorted({_kernel(state.grad_fn) for state in states})) or None


@torch.compiler.disable
def _allow_fused_kernels(allowed: bool) -> None:
    torch.backends.cudnn.enabled = allowed
    torch.backends.mkldnn.enabled = allowed  # type: ignore[assignment]


def _kernel(node: Any, depth: int = 3) -> str:
    if node is None or not depth:
        return "generic"
    fused = (name for prefix, name in FUSED_LSTMS.items() if node.name().startswith(prefix))
    return next(fused, None) or _kernel(
        node.next_functions[0][0] if node.next_functions else None, depth - 1
    )
