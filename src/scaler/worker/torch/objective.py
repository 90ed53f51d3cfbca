"""The user's model, placed on a device and joined to its loss."""

import functools
import random
import re
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from scaler.settings import Model, Settings
from scaler.worker.spec import locate


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def _elementwise(
    loss: Callable[[Tensor, Tensor], Tensor], outputs: Tensor, targets: Tensor
) -> Tensor:
    return loss(outputs, targets.view_as(outputs))  # an error, where the loss would broadcast


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross_entropy": _cross_entropy,
    "mse": functools.partial(_elementwise, functional.mse_loss),
    "mae": functools.partial(_elementwise, functional.l1_loss),
}


class Objective(nn.Module):
    """A batch in, its loss out: the unit that is compiled and that strategies replicate."""

    def __init__(self, model: nn.Module, spec: Model) -> None:
        super().__init__()
        self.model = model
        self.spec = spec
        self.loss = LOSSES.get(spec.loss) or locate(spec.loss)

    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        outputs = self.model(inputs)
        if isinstance(outputs, Tensor):
            self.spec.check_logits(outputs.shape[-1] if outputs.dim() else None)
        elif self.spec.loss in LOSSES:
            raise TypeError(
                f"the model returns a {type(outputs).__name__}, and {self.spec.loss} needs a "
                "tensor. Return the logits, or set model.loss=module:function."
            )
        loss: Tensor = self.loss(outputs, targets)
        if self.spec.l1 or self.spec.l2:
            weights = torch.cat([parameter.reshape(-1) for parameter in self.trainable()])
            loss = loss + self.spec.l1 * weights.abs().sum() + self.spec.l2 * weights.square().sum()
        return loss

    def require_gradients(self) -> None:
        """Refuse parameters that the loss does not reach: peers would wait for them forever."""
        named = self.model.named_parameters()
        if unused := [name for name, p in named if p.requires_grad and p.grad is None]:
            raise ValueError(
                f"the loss does not depend on {', '.join(unused[:4])}"
                f"{', ...' if unused[4:] else ''}. Remove such parameters from the model, or "
                "freeze them with requires_grad_(False)."
            )


def build_objective(trial: Settings, place: torch.device) -> Objective:
    """The same weights wherever it is called with the same seed."""
    random.seed(trial.seed)
    torch.manual_seed(trial.seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(trial.seed)

    spec = trial.model
    model = locate(spec.factory)(**spec.kwargs)
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"{spec.factory} returned a {type(model).__name__}, not a torch.nn.Module. "
            "For a Keras model, set framework=tensorflow."
        )
    if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
        model.eval()(torch.randn(1, *spec.input_shape))
    objective = Objective(model, spec).train().float().to(place)
    if not objective.trainable():
        raise ValueError(f"{spec.factory} returned a model with no trainable parameter.")
    if spec.takes_images:
        objective.to(memory_format=memory_format(trial))
    return objective


def likely_fix(error: RuntimeError, trial: Settings) -> str | None:
    """PyTorch's commonest complaints about a model are really about scaler's settings."""
    text, shape = str(error), ",".join(map(str, trial.model.input_shape))
    if "view size is not compatible" in text and memory_format(trial) == torch.channels_last:
        return "Or set layout=nchw, since nhwc makes the tensors channels-last."
    if re.search(r"expected input\[|shapes cannot be multiplied", text):
        return f"Check model.input_shape=[{shape}]: it is one example's, and images are [C,H,W]."
    return None


def memory_format(trial: Settings) -> torch.memory_format:
    channels_last = trial.model.takes_images and trial.layout == "nhwc"
    return torch.channels_last if channels_last else torch.contiguous_format
