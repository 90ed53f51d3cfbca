"""torchvision's ResNet v1.5: the 3×3 convolution has the stride, and no convolution has a bias."""

from collections.abc import Sequence

import keras
from keras.layers import Add, ReLU

from scaler.worker.tensorflow.devices import Tensor
from scaler.worker.tensorflow.models.layers import (
    BatchNorm,
    Conv,
    MaxPool,
    classify,
    he_normal,
    image_input,
)

EXPANSION = 4


def resnet50(num_classes: int = 1000) -> keras.Model:
    return _resnet((3, 4, 6, 3), num_classes)


def resnet152(num_classes: int = 1000) -> keras.Model:
    return _resnet((3, 8, 36, 3), num_classes)


def _resnet(depths: Sequence[int], num_classes: int) -> keras.Model:
    images = image_input()
    x = MaxPool(3, 2, padding=1)(ReLU()(_conv_norm(images, 64, 7, stride=2)))
    for stage, depth in enumerate(depths):
        width, stride = 64 * 2**stage, 2 if stage else 1
        x = _bottleneck(x, width, stride, projects=True)
        for _ in range(depth - 1):
            x = _bottleneck(x, width, 1, projects=False)
    return keras.Model(images, classify(x, num_classes))


def _bottleneck(x: Tensor, width: int, stride: int, *, projects: bool) -> Tensor:
    y = ReLU()(_conv_norm(x, width, 1))
    y = ReLU()(_conv_norm(y, width, 3, stride))
    y = _conv_norm(y, EXPANSION * width, 1)
    shortcut = _conv_norm(x, EXPANSION * width, 1, stride) if projects else x
    return ReLU()(Add()([y, shortcut]))


def _conv_norm(x: Tensor, filters: int, size: int, stride: int = 1) -> Tensor:
    return BatchNorm()(Conv(filters, size, stride, size // 2, initializer=he_normal("fan_out"))(x))
