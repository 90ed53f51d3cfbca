"""The user's model, placed on a device and joined to its loss."""

import random
import sys
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from scaler.settings import Model, Settings
from scaler.worker.spec import Mistake, locate
from scaler.worker.torch.device import Batch
from scaler.worker.torch.workloads.nests import Nest, is_pair
from scaler.worker.torch.workloads.steps import describe, is_scalar, step_of
from scaler.worker.torch.workloads.tasks import memory_format

NAMED_IN_ERRORS = 4


class Objective(nn.Module):
    """A batch in, its loss out: the unit that is compiled and that strategies replicate."""

    def __init__(self, model: nn.Module, spec: Model) -> None:
        super().__init__()
        self.model = model
        self.spec = spec
        self.step = step_of(spec)
        self.input_type: torch.dtype | None = None  # to which scaler's own batches are cast

    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def arguments(self, batch: Nest) -> Batch:
        """Those of `forward`: the inputs and the targets of a pair, or else the batch itself."""
        return tuple(batch) if is_pair(batch) and not self.spec.step else (batch,)

    def forward(self, *arguments: Nest) -> Tensor:
        batch = arguments if len(arguments) > 1 else arguments[0]
        if self.input_type:
            batch = tuple(t.to(self.input_type) if t.is_floating_point() else t for t in batch)
        loss = self.step(self.model, batch)
        if not is_scalar(loss):
            key = (
                f"model.step={self.spec.step}" if self.spec.step else f"model.loss={self.spec.loss}"
            )
            raise Mistake(f"{key} returned {describe(loss)}. It must return the loss, a scalar.")
        if self.spec.l1 or self.spec.l2:
            weights = torch.cat([parameter.reshape(-1) for parameter in self.trainable()])
            loss = loss + self.spec.l1 * weights.abs().sum() + self.spec.l2 * weights.square().sum()
        return loss

    def require_gradients(self) -> None:
        """Refuse parameters that the loss does not reach: peers would wait for them forever."""
        if missing := [parameter for parameter in self.trainable() if parameter.grad is None]:
            raise self.unused(missing)

    def unused(self, parameters: Sequence[Tensor]) -> Mistake:
        return Mistake(
            f"in one step the loss does not depend on {self.names_of(parameters)}. Set "
            "model.unused_parameters=true, or freeze what is never used with requires_grad_(False)."
        )

    def names_of(self, parameters: Sequence[Tensor]) -> str:
        wanted = set(parameters)
        names = [name for name, each in self.model.named_parameters() if each in wanted]
        more = ", ..." if names[NAMED_IN_ERRORS:] else ""
        return ", ".join(names[:NAMED_IN_ERRORS]) + more or "some parameters"

    def sparse(self) -> list[Tensor]:
        """The parameters whose gradients are sparse."""
        kinds = nn.Embedding | nn.EmbeddingBag
        tables = (module for module in self.modules() if isinstance(module, kinds))
        return [table.weight for table in tables if table.sparse and table.weight.requires_grad]

    def not_fp32(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.trainable() if parameter.dtype != torch.float32]


def seed_everything(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def build_objective(trial: Settings, place: torch.device) -> Objective:
    """The same weights wherever it is called with the same seed. Its modes and types are kept."""
    seed_everything(trial.seed)
    spec = trial.model
    model = locate(spec.factory)(**spec.kwargs)
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"{spec.factory} returned a {type(model).__name__}, not a torch.nn.Module. "
            "For a Keras model, set framework=tensorflow."
        )
    if isinstance(model, DataParallel | DistributedDataParallel):
        raise Mistake(
            f"{spec.factory} returned a {type(model).__name__}. Return the model inside it, and "
            "let strategy= replicate it."
        )
    objective = Objective(model, spec).to(place)
    if not objective.trainable():
        raise ValueError(f"{spec.factory} returned a model with no trainable parameter.")
    types = {parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()}
    if not trial.has_own_batches and len(types) == 1 and types != {torch.float32}:
        objective.input_type = types.pop()
    return objective


def settle_shapes(objective: Objective, trial: Settings, batch: Nest) -> None:
    """Give lazy layers their shapes by a step without gradients, and then apply `layout`."""
    if any(map(nn.parameter.is_lazy, objective.parameters())):
        seed_everything(trial.seed)
        with torch.no_grad():
            objective(*objective.arguments(batch))
    if lazy := list(filter(nn.parameter.is_lazy, objective.parameters())):
        raise Mistake(
            f"the first step does not reach the lazy {objective.names_of(lazy)}. Give such a layer "
            "its size, and set model.unused_parameters=true."
        )
    for tensor in (*objective.parameters(), *objective.buffers()):
        if tensor.dim() == 4:
            tensor.data = tensor.data.to(memory_format=memory_format(trial))
