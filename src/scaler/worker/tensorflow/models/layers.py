"""Layers that do what PyTorch's do, in as few operations.

Keras pads strided windows on one side only, transposes around nchw pooling, and spells batch
normalisation out in a dozen fp32 operations. Its stock layers would measure those differences.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from scaler.worker.tensorflow.devices import Tensor

Shape = tuple[Any, ...]  # None stands for a size that is not known yet
Pair = int | tuple[int, int]


def uniform(fan_in: int) -> Any:
    """PyTorch's default for a weight or a bias."""
    return keras.initializers.RandomUniform(-(fan_in**-0.5), fan_in**-0.5)


def he_normal(mode: str) -> Any:
    return keras.initializers.VarianceScaling(2.0, mode, "untruncated_normal")


def linear(inputs: int, outputs: int, activation: str | None = None) -> Any:
    return keras.layers.Dense(
        outputs, activation, kernel_initializer=uniform(inputs), bias_initializer=uniform(inputs)
    )


def channel_axis() -> int:
    return 1 if keras.config.image_data_format() == "channels_first" else 3


def image_input() -> Any:
    """RGB, of any size."""
    return keras.Input((3, None, None) if channel_axis() == 1 else (None, None, 3))


def concatenate(branches: Sequence[Any]) -> Any:
    return keras.layers.Concatenate(channel_axis())(branches)


def classify(features: Any, num_classes: int, dropout: float = 0.0) -> Any:
    pooled = keras.layers.GlobalAveragePooling2D()(features)
    if dropout:
        pooled = keras.layers.Dropout(dropout)(pooled)
    return linear(pooled.shape[-1], num_classes)(pooled)


class _Spatial(keras.Layer):
    """A layer over images, in the layout that Keras was set to when it was made."""

    def __init__(self) -> None:
        super().__init__()
        self.axis = channel_axis()
        self.data_format = "NCHW" if self.axis == 1 else "NHWC"

    def arrange(self, batch: Any, channels: Any, height: Any, width: Any) -> tuple[Any, ...]:
        if self.axis == 1:
            return batch, channels, height, width
        return batch, height, width, channels

    def paddings(self, padding: Pair) -> list[list[int]]:
        return [[each, each] for each in self.arrange(0, 0, *_pair(padding))]

    def compute_output_shape(self, shape: Shape) -> Shape:
        return self.arrange(shape[0], shape[self.axis], None, None)


class Conv(_Spatial):
    """With an `initializer` the bias starts at zero, as wherever torchvision sets one."""

    def __init__(
        self,
        filters: int,
        size: Pair,
        stride: int = 1,
        padding: Pair = 0,
        *,
        bias: bool = False,
        initializer: Any = None,
    ) -> None:
        super().__init__()
        self.filters, self.size, self.stride, self.padding = filters, _pair(size), stride, padding
        self.has_bias, self.initializer = bias, initializer

    def build(self, shape: Shape) -> None:
        window = (*self.size, shape[self.axis])
        default = uniform(math.prod(window))
        self.kernel = self.add_weight(
            shape=(*window, self.filters), initializer=self.initializer or default, name="kernel"
        )
        if self.has_bias:
            initializer = "zeros" if self.initializer else default
            self.bias = self.add_weight(shape=(self.filters,), initializer=initializer, name="bias")

    def call(self, images: Tensor) -> Tensor:
        padding: Any = self.paddings(self.padding)
        if _pair(self.padding) == (0, 0):
            padding = "VALID"
        elif self.stride == 1 and tuple(2 * each + 1 for each in _pair(self.padding)) == self.size:
            padding = "SAME"  # the same thing, by the name that every fast kernel knows
        images = tf.nn.conv2d(images, self.kernel, self.stride, padding, self.data_format)
        return tf.nn.bias_add(images, self.bias, self.data_format) if self.has_bias else images

    def compute_output_shape(self, shape: Shape) -> Shape:
        return self.arrange(shape[0], self.filters, None, None)


class BatchNorm(_Spatial):
    """One fused operation, cuDNN's on GPUs, which reads and writes half precision as it is."""

    def __init__(self, epsilon: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.epsilon, self.momentum = epsilon, momentum

    def build(self, shape: Shape) -> None:
        def vector(name: str, initializer: str, trainable: bool) -> Any:
            return self.add_weight(
                shape=(shape[self.axis],),
                initializer=initializer,
                trainable=trainable,
                autocast=False,
                name=name,
            )

        self.scale = vector("scale", "ones", trainable=True)
        self.offset = vector("offset", "zeros", trainable=True)
        self.mean = vector("mean", "zeros", trainable=False)
        self.variance = vector("variance", "ones", trainable=False)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        images, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=images,
            scale=self.scale.value,
            offset=self.offset.value,
            mean=self.mean.value,
            variance=self.variance.value,
            epsilon=self.epsilon,
            exponential_avg_factor=self.momentum,
            data_format=self.data_format,
            is_training=bool(training),
        )
        if training:
            self.mean.assign(mean)
            self.variance.assign(variance)
        return images


class MaxPool(_Spatial):
    def __init__(self, size: int, stride: int, padding: int = 0) -> None:
        super().__init__()
        self.size, self.stride, self.padding = size, stride, padding

    def call(self, images: Tensor) -> Tensor:
        padding = self.paddings(self.padding) if self.padding else "VALID"
        if self.padding and tf.__internal__.get_enclosing_xla_context():
            # XLA has no gradient for explicit padding.
            images, padding = tf.pad(images, padding, constant_values=images.dtype.min), "VALID"
        return tf.nn.max_pool2d(images, self.size, self.stride, padding, self.data_format)


class AveragePool(_Spatial):
    """At the border, "SAME" leaves the padding out of the mean, where PyTorch counts it."""

    def __init__(self, size: int, stride: int, padding: str = "VALID") -> None:
        super().__init__()
        self.size, self.stride, self.padding = size, stride, padding

    def call(self, images: Tensor) -> Tensor:
        return tf.nn.avg_pool2d(images, self.size, self.stride, self.padding, self.data_format)


class AdaptiveAveragePool(_Spatial):
    """Pools to a square of `side`. At the usual input sizes there is nothing to do."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def call(self, images: Tensor) -> Tensor:
        for axis in (2, 3) if self.axis == 1 else (1, 2):
            if images.shape[axis] != self.side:
                lines = tf.unstack(images, axis=axis)
                edges = [index * len(lines) / self.side for index in range(self.side + 1)]
                bins = [lines[int(edges[i]) : math.ceil(edges[i + 1])] for i in range(self.side)]
                images = tf.stack([tf.add_n(each) / len(each) for each in bins], axis)
        return images

    def compute_output_shape(self, shape: Shape) -> Shape:
        return self.arrange(shape[0], shape[self.axis], self.side, self.side)


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value
