"""Facts about a model that take a pass of their own, outside the timed window."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from scaler.settings import Settings
from scaler.worker.spec import Unsupported
from scaler.worker.torch.data import synthetic_batch
from scaler.worker.torch.device import HALF_TYPES, Device

FUSED_LSTMS = {"CudnnRnn": "cudnn", "MkldnnRnn": "onednn"}


def checksum(tensors: Sequence[Tensor]) -> int:
    total = 0
    for tensor in tensors:
        total = zlib.crc32(tensor.detach().cpu().contiguous().numpy().data, total)
    return total


def forward_flops(model: nn.Module, trial: Settings) -> float | None:
    """Per example. Counted on the meta device, where fused LSTMs show their matrix products."""
    meta = torch.device("meta")
    state = {name: tensor.to(meta) for name, tensor in model.state_dict().items()}
    state |= {name: tensor.to(meta) for name, tensor in model.named_buffers()}
    inputs, _ = synthetic_batch(trial, 0, meta)
    try:
        with FlopCounterMode(display=False) as counter:
            torch.func.functional_call(model, state, (inputs,), tie_weights=False)
    except Exception:  # the user's forward pass may need real values; the count is then unknown
        return None
    return float(counter.get_total_flops()) / trial.batch_size


def choose_lstm_kernel(model: nn.Module, trial: Settings, device: Device) -> str | None:
    """Apply `model.cudnn`, and find out from the autograd graph which kernel then runs."""
    layers = [module for module in model.modules() if isinstance(module, nn.LSTM)]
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
        model(synthetic_batch(trial, 0, device.place)[0])
    for spy in spies:
        spy.remove()

    wanted = HALF_TYPES.get(trial.precision, torch.float32)
    if wrong := {state.dtype for state in states} - {wanted, torch.float32}:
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
