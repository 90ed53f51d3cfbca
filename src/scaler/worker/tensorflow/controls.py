"""Parts of a step timed on their own, after the window, to help explain it."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import tensorflow as tf

from scaler.worker.tensorflow.collectives import Peers
from scaler.worker.tensorflow.devices import Tensor, read, variable_on
from scaler.worker.tensorflow.tower import Tower

ALLREDUCE_REPEATS = 5
# A tower is repeated for this long, and at least once.
TOWER_S = 0.1


def time_towers(towers: Sequence[Tower], *, eager: bool) -> tuple[float, ...]:
    """Each device's forward and backward pass in ms, with its weights and batch already there."""
    computations = [tower.bind() for tower in towers]
    if not eager:
        computations = [
            tf.function(compute, autograph=False).get_concrete_function()
            for compute in computations
        ]

    def once(index: int) -> float:
        start = perf_counter()
        with tf.device(towers[index].device):
            computations[index]()
        towers[index].loss.numpy()  # a copy to the host waits for all that the device has queued
        return perf_counter() - start

    def repeatedly(index: int) -> float:
        times = [once(index)]
        while sum(times) < TOWER_S:
            times.append(once(index))
        return statistics.median(times) * 1000

    # All at once, unless they take turns in a step too.
    with ThreadPoolExecutor(1 if eager else len(towers)) as pool:
        list(pool.map(once, range(len(towers))))  # compiles
        return tuple(pool.map(repeatedly, range(len(towers))))


def time_allreduce(
    peers: Peers, devices: Sequence[str], size: int, elements: int, dtype: tf.DType
) -> float:
    """The median time in ms of one all-reduce over `size` devices. Its values are checked."""
    with tf.device(devices[0]):
        ones = tf.ones(elements, dtype)
    buffers = [variable_on(device, ones) for device in devices]

    @tf.function(autograph=False)
    def all_reduce() -> list[Tensor]:
        return peers.all_reduce([read(buffer) for buffer in buffers])

    times = []
    for _ in range(1 + ALLREDUCE_REPEATS):
        peers.maximum(0)
        start = perf_counter()
        totals = all_reduce()
        tf.test.experimental.sync_devices()
        times.append(peers.maximum(perf_counter() - start) * 1000)
    if any((total.numpy() != size).any() for total in totals):
        raise RuntimeError("the all-reduce returned wrong values")
    return statistics.median(times[1:])
