"""The dense and recurrent models."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras

from scaler.worker.tensorflow.models.layers import linear, uniform


def fcn5() -> keras.Model:
    return _dense((784, 2048, 4096, 1024, 10), "sigmoid")


def mlp() -> keras.Model:
    return _dense((1, 50, 50, 1), "relu")


def autoencoder() -> keras.Model:
    return _dense((300, 200, 100, 200, 300), "tanh")


def lstm() -> keras.Model:
    return keras.Sequential([_lstm(64, return_sequences=False), linear(64, 1)])


def ptb_lstm() -> keras.Model:
    vocabulary, width = 10_000, 256
    return keras.Sequential(
        [
            keras.layers.Embedding(vocabulary, width, keras.initializers.RandomNormal(0, 1)),
            _lstm(width, return_sequences=True),
            _lstm(width, return_sequences=True),
            linear(width, vocabulary),
        ]
    )


def _dense(widths: Sequence[int], activation: str) -> keras.Model:
    *hidden, last = itertools.pairwise(widths)
    return keras.Sequential([*(linear(*pair, activation) for pair in hidden), linear(*last)])


def _lstm(width: int, *, return_sequences: bool) -> Any:
    return keras.layers.LSTM(
        width,
        kernel_initializer=uniform(width),
        recurrent_initializer=uniform(width),
        bias_initializer=uniform(width),
        unit_forget_bias=False,
        return_sequences=return_sequences,
    )
