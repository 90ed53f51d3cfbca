"""Small Keras models with one peculiarity each. Only ranks import this."""

import threading

import keras
import tensorflow as tf
from keras import layers

from scaler.worker.tensorflow.models import layers as ours


def plain(width=16):
    return keras.Sequential(
        [layers.Dense(width, "tanh"), layers.Dense(width, "tanh"), layers.Dense(4)]
    )


def noisy():
    """With state of its own on each device."""
    return keras.Sequential(
        [
            layers.Conv2D(6, 3),
            layers.BatchNormalization(momentum=0.5),
            layers.Dropout(0.5),
            ours.BatchNorm(),
            layers.GlobalAveragePooling2D(),
            layers.Dense(4),
        ]
    )


def every_layer():
    images = ours.image_input()
    x = ours.MaxPool(3, 2, padding=1)(ours.BatchNorm()(ours.Conv(6, 3, 2, 1)(images)))
    branch = ours.Conv(5, (1, 3), padding=(0, 1), bias=True)(x)
    x = ours.concatenate([branch, ours.AveragePool(3, 1, "SAME")(x)])
    return keras.Model(images, ours.classify(ours.AdaptiveAveragePool(2)(x), 4))


def every_product():
    """For [4, 6, 6] inputs. A test states its operation count."""
    return keras.Sequential(
        [
            layers.DepthwiseConv2D(3),
            layers.Conv2DTranspose(5, 2),
            layers.Reshape((25, 5)),
            layers.EinsumDense("abc,cd->abd", (25, 3)),
            layers.Flatten(),
            layers.Dense(4),
        ]
    )


class Awkward(keras.Model):
    """Unbuilt, with frozen, tied, unused, embedded and regularised variables."""

    def __init__(self):
        super().__init__()
        self.frozen = layers.Dense(8, trainable=False)
        self.tied = layers.Dense(8, "tanh", kernel_regularizer="l2")
        self.table = layers.Embedding(2, 8)
        self.head = layers.Dense(4)
        self.spare = self.add_weight(shape=(3,))

    def call(self, inputs):
        looked_up = self.table(tf.cast(inputs[:, 0] > 0, tf.int64))
        return self.head(self.tied(self.tied(self.frozen(inputs))) + looked_up)


class Untracked(layers.Dense):
    def __init__(self):
        super().__init__(4)
        self.gain = tf.Variable(1.0)


def not_a_model():
    return "resnet"


def all_frozen():
    return layers.Dense(4, trainable=False)


def huber(outputs, labels):
    return keras.losses.huber(tf.one_hot(labels, 4), outputs)


class Troubled(layers.Dense):
    """Passes its outputs through `trouble`."""

    def __init__(self, trouble):
        super().__init__(4)
        self.trouble = trouble

    def call(self, inputs):
        return self.trouble(super().call(inputs))


def meeting(towers):
    """Fails unless that many towers are in their forward pass at once."""
    barrier = threading.Barrier(towers)

    def meet():
        barrier.wait(timeout=20)
        return True

    def trouble(outputs):
        with tf.control_dependencies([tf.numpy_function(meet, [], tf.bool)]):
            return tf.identity(outputs)

    return Troubled(trouble)


def gigantic():
    return Troubled(lambda outputs: outputs + tf.reduce_sum(tf.random.normal([2**50])))


def not_a_number():
    return Troubled(lambda outputs: outputs * float("nan"))


def steep():
    """Its fp16 gradients overflow until the loss scale has fallen a long way."""
    return Troubled(lambda outputs: outputs * 200)


def off_device():
    """Asks for a device that does not exist, which soft placement would paper over."""

    def trouble(outputs):
        with tf.device("GPU:0"):
            return tf.tanh(outputs)

    return Troubled(trouble)


def two_towers():
    left, right = keras.Input((8,)), keras.Input((3,))
    return keras.Model([left, right], layers.Dense(4)(layers.Concatenate()([left, right])))


def own_step():
    class OwnStep(keras.Sequential):
        def train_step(self, data):
            super().train_step(data)
            return super().train_step(data)

    return OwnStep([layers.Dense(4)])
