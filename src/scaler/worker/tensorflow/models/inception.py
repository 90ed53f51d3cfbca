"""torchvision's Inception v3 without the auxiliary head. Blocks A to E are named as there."""

import keras
from keras.layers import ReLU

from scaler.worker.tensorflow.devices import Tensor
from scaler.worker.tensorflow.models.layers import (
    AveragePool,
    BatchNorm,
    Conv,
    MaxPool,
    classify,
    concatenate,
    image_input,
)

Window = tuple[int, int]
POINT, SQUARE, ROW, COLUMN = (1, 1), (3, 3), (1, 7), (7, 1)


def inception3(num_classes: int = 1000, dropout: float = 0.5) -> keras.Model:
    images = image_input()
    x = _unpadded(_unpadded(images, 32, stride=2), 32, stride=1)
    x = MaxPool(3, 2)(_chain(x, (64, SQUARE)))
    x = MaxPool(3, 2)(_unpadded(_chain(x, (80, POINT)), 192, stride=1))
    for pooled in (32, 64, 64):
        x = _block_a(x, pooled)
    x = _block_b(x)
    for width in (128, 160, 160, 192):
        x = _block_c(x, width)
    x = _block_e(_block_e(_block_d(x)))
    return keras.Model(images, classify(x, num_classes, dropout))


def _block_a(x: Tensor, pooled: int) -> Tensor:
    return concatenate(
        [
            _chain(x, (64, POINT)),
            _chain(x, (48, POINT), (64, (5, 5))),
            _chain(x, (64, POINT), (96, SQUARE), (96, SQUARE)),
            _pooled(x, pooled),
        ]
    )


def _block_b(x: Tensor) -> Tensor:
    return concatenate(
        [
            _unpadded(x, 384, stride=2),
            _unpadded(_chain(x, (64, POINT), (96, SQUARE)), 96, stride=2),
            MaxPool(3, 2)(x),
        ]
    )


def _block_c(x: Tensor, width: int) -> Tensor:
    return concatenate(
        [
            _chain(x, (192, POINT)),
            _chain(x, (width, POINT), (width, ROW), (192, COLUMN)),
            _chain(x, (width, POINT), (width, COLUMN), (width, ROW), (width, COLUMN), (192, ROW)),
            _pooled(x, 192),
        ]
    )


def _block_d(x: Tensor) -> Tensor:
    return concatenate(
        [
            _unpadded(_chain(x, (192, POINT)), 320, stride=2),
            _unpadded(_chain(x, (192, POINT), (192, ROW), (192, COLUMN)), 192, stride=2),
            MaxPool(3, 2)(x),
        ]
    )


def _block_e(x: Tensor) -> Tensor:
    def fork(stem: Tensor) -> Tensor:
        return concatenate([_chain(stem, (384, (1, 3))), _chain(stem, (384, (3, 1)))])

    return concatenate(
        [
            _chain(x, (320, POINT)),
            fork(_chain(x, (384, POINT))),
            fork(_chain(x, (448, POINT), (384, SQUARE))),
            _pooled(x, 192),
        ]
    )


def _chain(x: Tensor, *convolutions: tuple[int, Window]) -> Tensor:
    """Convolutions that keep the image's size, each given by its filters and its window."""
    for filters, (height, width) in convolutions:
        x = _norm(Conv(filters, (height, width), padding=(height // 2, width // 2))(x))
    return x


def _unpadded(x: Tensor, filters: int, stride: int) -> Tensor:
    return _norm(Conv(filters, SQUARE, stride)(x))


def _pooled(x: Tensor, filters: int) -> Tensor:
    return _chain(AveragePool(3, 1, "SAME")(x), (filters, POINT))


def _norm(x: Tensor) -> Tensor:
    return ReLU()(BatchNorm(epsilon=0.001)(x))
