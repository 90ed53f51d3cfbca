"""Factories for the built-in models that torchvision does not offer as they are."""

import itertools
from collections.abc import Callable, Sequence

import torchvision
from torch import Tensor, nn


def inception3() -> nn.Module:
    # torchvision's own initialiser takes seconds, and speed does not depend on it.
    model: nn.Module = torchvision.models.inception_v3(aux_logits=False, init_weights=False)
    return model


def fcn5() -> nn.Module:
    return _dense((784, 2048, 4096, 1024, 10), nn.Sigmoid)


def mlp() -> nn.Module:
    return _dense((1, 50, 50, 1), nn.ReLU)


def autoencoder() -> nn.Module:
    return _dense((300, 200, 100, 200, 300), nn.Tanh)


def lstm() -> nn.Module:
    return SequenceRegressor(features=24, width=64)


def ptb_lstm() -> nn.Module:
    return LanguageModel(vocabulary=10_000, width=256, layers=2)


def _dense(widths: Sequence[int], activation: Callable[[], nn.Module]) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


class SequenceRegressor(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features, width, batch_first=True)
        self.head = nn.Linear(width, 1)

    def forward(self, sequences: Tensor) -> Tensor:
        prediction: Tensor = self.head(self.lstm(sequences)[0][:, -1])
        return prediction


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(self.embedding(tokens))[0])
        return logits
