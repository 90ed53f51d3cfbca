"""PyTorch's half of each comparison. Each function runs in a new PyTorch process."""

import functools
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import RandomResizedCrop

from scaler.serial import revive
from scaler.worker.spec import Job, locate
from scaler.worker.torch.optimizers import make_optimizer
from scaler.worker.torch.preparation import build_objective


def size_and_work(data):
    spec = revive(Job, data).trial.model
    with torch.device("meta"):
        model = locate(spec.factory)()
        dtype = torch.int64 if spec.task == "language" else torch.float32
        with FlopCounterMode(display=False) as counter:
            model(torch.zeros(2, *spec.input_shape, dtype=dtype))
    # PyTorch's LSTM has two biases that are only ever added together.
    counted = [p for name, p in model.named_parameters() if "bias_hh" not in name]
    return sum(p.numel() for p in counted), counter.get_total_flops() / 2


def train_from(data, path):
    """The loss at each step, from the weights and the batch of `probes.train_and_save`."""
    trial, saved = revive(Job, data).trial, np.load(path)
    objective = build_objective(trial, torch.device("cpu"))
    for index, parameter in enumerate(objective.trainable()):
        parameter.data.copy_(torch.tensor(saved[f"arr_{index}"].T))
    optimizer = make_optimizer(trial.model.optimizer, objective.trainable())
    losses = []
    for _ in range(trial.steps):
        optimizer.zero_grad()
        loss = objective(torch.tensor(saved["inputs"]), torch.tensor(saved["targets"]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@torch.no_grad()
def logits_and_save(data, path):
    """A batch's logits in training mode. The batch and the weights go to `path` in Keras's form."""
    spec = revive(Job, data).trial.model
    model, arrays = locate(spec.factory)(), []
    # The first dense layer reads a flattened image, whose channels Keras puts last.
    pixels = {"alexnet": 6 * 6, "vgg16": 7 * 7}.get(spec.name, 1)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
        elif isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)  # so that the input still matters at the end
            if isinstance(module, nn.Conv2d):
                kernel = module.weight.permute(2, 3, 1, 0)
            else:
                by_channel = module.weight.view(module.out_features, -1, pixels)
                kernel, pixels = by_channel.permute(2, 1, 0).flatten(0, 1), 1
            arrays += [kernel] if module.bias is None else [kernel, module.bias]
    inputs = torch.randn(2, *spec.input_shape)
    np.savez(path, *(each.numpy() for each in arrays), inputs=inputs.permute(0, 2, 3, 1).numpy())
    # The one known difference: TensorFlow leaves padding out of an average.
    pool = functools.partial(functional.avg_pool2d, count_include_pad=False)
    with mock.patch("torchvision.models.inception.F", wraps=functional, avg_pool2d=pool):
        return model(inputs).tolist()


def crops(size, count):
    torch.manual_seed(0)
    crop, image = RandomResizedCrop(1), torch.empty(3, *size)
    return [crop.get_params(image, crop.scale, crop.ratio) for _ in range(count)]
