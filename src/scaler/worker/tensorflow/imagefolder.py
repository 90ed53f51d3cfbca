"""`data=imagefolder`: a rank's shard, decoded on the host and prefetched to its device."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from scaler.worker.images import MEAN, STD, list_images
from scaler.worker.spec import Job
from scaler.worker.tensorflow.data import Batches
from scaler.worker.tensorflow.devices import Tensor

PREFETCH = 2  # updates' worth of batches
UNREADABLE = "cannot decode {}. Remove or replace it."

# torchvision's RandomResizedCrop.
AREAS = (0.08, 1.0)
RATIOS = (3 / 4, 4 / 3)
ATTEMPTS = 10


class ImageFolder:
    def __init__(self, job: Job, rank: int, device: str, host: str) -> None:
        trial = job.trial
        images = list_images(trial.data_path or "")
        if len(images) < trial.gpus:
            raise ValueError(
                f"data.path={trial.data_path} has fewer images than there are devices."
            )
        decoders = trial.data_workers or job.threads
        with tf.device(host):
            dataset = examples(
                images[rank :: trial.gpus], trial.model.input_shape[1:], trial.seed + rank, decoders
            )
            dataset = dataset.batch(trial.batch_size * trial.accumulate, drop_remainder=True)
            options = tf.data.Options()
            options.autotune.enabled = False
            options.threading.private_threadpool_size = decoders
            options.threading.max_intra_op_parallelism = 1
            dataset = dataset.with_options(options)
            dataset = dataset.apply(tf.data.experimental.copy_to_device(device, host))
        with tf.device(device):
            self._iterator = iter(dataset.prefetch(PREFETCH))
        self._trial = trial

    def take(self) -> Batches:
        pixels, labels = self._iterator.get_next()
        mean, std = (tf.constant([255 * value for value in values]) for values in (MEAN, STD))
        images = (tf.cast(pixels, tf.float32) - mean) / std
        if self._trial.layout == "nchw":
            images = tf.transpose(images, [0, 3, 1, 2])
        leading = [self._trial.accumulate, self._trial.batch_size]
        return tf.reshape(images, [*leading, *images.shape[1:]]), tf.reshape(labels, leading)

    def drain(self) -> None:
        for _ in range(PREFETCH):
            self._iterator.get_next()


def examples(
    shard: Sequence[tuple[str, int]], size: Sequence[int], seed: int, decoders: int
) -> Any:
    """Augmented uint8 images with their labels, reshuffled every epoch and without end.

    A decoder's error does not name its file. So failures are dropped, and the files that come out
    are checked against those that went in.
    """
    paths, labels = zip(*shard, strict=True)
    files = tf.constant(paths), tf.constant(labels, tf.int64)
    try:
        _decode(paths[0])  # if none were readable, nothing would ever come out
    except tf.errors.OpError:
        raise OSError(UNREADABLE.format(paths[0])) from None

    def epochs() -> Any:
        return tf.data.Dataset.from_tensor_slices(files).shuffle(len(shard), seed).repeat()

    def load(position: Tensor, file: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return file[0], _augment(_decode(file[0]), size, tf.stack([position, seed]))

    def check(file: tuple[Tensor, Tensor], loaded: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (path, label), (loaded_path, image) = file, loaded
        before, after = UNREADABLE.split("{}")
        tf.Assert(tf.equal(path, loaded_path), [tf.strings.join([before, path, after])])
        return image, label

    loaded = epochs().enumerate().map(load, decoders, deterministic=True).ignore_errors()
    return tf.data.Dataset.zip(epochs(), loaded).map(check)


def _decode(path: str | Tensor) -> Tensor:
    return tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)


def _augment(image: Tensor, size: Sequence[int], seed: Tensor) -> Tensor:
    crop_seed, flip_seed = tf.unstack(tf.random.split(seed))
    top, left, height, width = random_crop(tf.shape(image)[:2], crop_seed)
    resized = tf.image.resize(image[top : top + height, left : left + width], size)
    pixels = tf.ensure_shape(tf.cast(resized + 0.5, tf.uint8), [*size, 3])
    return tf.image.stateless_random_flip_left_right(pixels, flip_seed)


def random_crop(size: Tensor, seed: Tensor) -> list[Tensor]:
    """Top, left, height and width: the first attempt that fits, or else the image's centre."""
    size = tf.cast(size, tf.float32)
    areas, ratios, corner = tf.unstack(tf.random.stateless_uniform([3, ATTEMPTS], seed))
    areas = size[0] * size[1] * (AREAS[0] + areas * (AREAS[1] - AREAS[0]))
    ratios = RATIOS[0] * tf.exp(ratios * math.log(RATIOS[1] / RATIOS[0]))
    attempts = tf.round(tf.sqrt(tf.stack([areas / ratios, areas * ratios], axis=1)))
    fits = tf.reduce_all((attempts > 0) & (attempts <= size), axis=1)

    found = tf.reduce_any(fits)
    central = tf.minimum(size, tf.round([size[1] / RATIOS[0], size[0] * RATIOS[1]]))
    extent = tf.where(found, attempts[tf.argmax(fits)], central)
    origin = tf.floor((size - extent + 1) * tf.where(found, corner[:2], 0.5))
    return list(tf.unstack(tf.cast(tf.concat([origin, extent], axis=0), tf.int32)))
