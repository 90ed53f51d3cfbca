"""torchvision's AlexNet and VGG-16: a stack of convolutions, then three dense layers."""

from typing import Any

import keras
from keras.layers import Dense, Dropout, ReLU, Reshape

from scaler.worker.tensorflow.models.layers import (
    AdaptiveAveragePool,
    Conv,
    MaxPool,
    he_normal,
    image_input,
    linear,
)


def alexnet(num_classes: int = 1000, dropout: float = 0.5) -> keras.Model:
    return keras.Sequential(
        [
            image_input(),
            *(Conv(64, 11, stride=4, padding=2, bias=True), ReLU(), MaxPool(3, 2)),
            *(Conv(192, 5, padding=2, bias=True), ReLU(), MaxPool(3, 2)),
            *(Conv(384, 3, padding=1, bias=True), ReLU()),
            *(Conv(256, 3, padding=1, bias=True), ReLU()),
            *(Conv(256, 3, padding=1, bias=True), ReLU(), MaxPool(3, 2)),
            *(AdaptiveAveragePool(6), Reshape([256 * 6 * 6])),
            *(Dropout(dropout), linear(256 * 6 * 6, 4096, "relu")),
            *(Dropout(dropout), linear(4096, 4096, "relu")),
            linear(4096, num_classes),
        ]
    )


def vgg16(num_classes: int = 1000, dropout: float = 0.5) -> keras.Model:
    def dense(units: int, activation: str | None = None) -> Any:
        return Dense(units, activation, kernel_initializer=keras.initializers.RandomNormal(0, 0.01))

    layers = [image_input()]
    for filters, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            layers += [Conv(filters, 3, 1, 1, bias=True, initializer=he_normal("fan_out")), ReLU()]
        layers.append(MaxPool(2, 2))
    return keras.Sequential(
        [
            *layers,
            *(AdaptiveAveragePool(7), Reshape([512 * 7 * 7])),
            *(dense(4096, "relu"), Dropout(dropout)),
            *(dense(4096, "relu"), Dropout(dropout)),
            dense(num_classes),
        ]
    )
