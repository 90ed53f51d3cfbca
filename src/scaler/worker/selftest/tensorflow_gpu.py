"""TensorFlow loads its CUDA libraries and differentiates a convolution, on a GPU if there is one.

Usage: python -m scaler.worker.selftest.tensorflow_gpu cuda|cpu
"""

import sys

import tensorflow as tf

from scaler.worker.selftest import expect
from scaler.worker.tensorflow import cuda, entry


def main(on_gpu: bool) -> None:
    expect(tf.test.is_built_with_cuda(), "this TensorFlow was built without CUDA")
    missing = cuda.missing_libraries()
    expect(not missing, f"TensorFlow cannot load {', '.join(missing)}")
    if on_gpu:
        problem = entry.probe("cuda").problem
        expect(not problem, str(problem))
    loaded = ", ".join(f"{name} {version}" for name, version in cuda.versions().items())
    print(f"ok: tensorflow {tf.__version__}: loaded its CUDA libraries ({loaded})")

    tf.config.set_soft_device_placement(False)
    with tf.device("GPU:0" if on_gpu else "CPU:0"):
        kernel = tf.ones([3, 3, 1, 1])
        with tf.GradientTape() as tape:
            tape.watch(kernel)
            total = tf.reduce_sum(tf.nn.conv2d(tf.ones([1, 4, 4, 1]), kernel, 1, "VALID"))
        gradient = tape.gradient(total, kernel).numpy()
    expect((abs(gradient - 4) < 1e-3).all(), f"a gradient of 4 came out as {gradient.ravel()}")
    where = "on a GPU" if on_gpu else "on the CPU only: there was no GPU to test CUDA"
    print(f"ok: tensorflow {tf.__version__}: differentiated a convolution {where}")


if __name__ == "__main__":
    main(sys.argv[1] == "cuda")
