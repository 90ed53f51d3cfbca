"""torchvision's DenseNet-121."""

import keras
from keras.layers import ReLU

from scaler.worker.tensorflow.devices import Tensor
from scaler.worker.tensorflow.models.layers import (
    AveragePool,
    BatchNorm,
    Conv,
    MaxPool,
    channel_axis,
    classify,
    concatenate,
    he_normal,
    image_input,
)

GROWTH = 32


def densenet121(num_classes: int = 1000) -> keras.Model:
    images = image_input()
    x = MaxPool(3, 2, padding=1)(_norm(_conv(images, 64, 7, stride=2)))
    for block, depth in enumerate((6, 12, 24, 16)):
        if block:
            x = AveragePool(2, 2)(_conv(_norm(x), x.shape[channel_axis()] // 2, 1))
        for _ in range(depth):
            narrow = _conv(_norm(x), 4 * GROWTH, 1)
            x = concatenate([x, _conv(_norm(narrow), GROWTH, 3)])
    return keras.Model(images, classify(_norm(x), num_classes))


def _norm(x: Tensor) -> Tensor:
    return ReLU()(BatchNorm()(x))


def _conv(x: Tensor, filters: int, size: int, stride: int = 1) -> Tensor:
    return Conv(filters, size, stride, size // 2, initializer=he_normal("fan_in"))(x)
