"""TensorFlow as a `Framework`. Importing this loads all that is slow, and touches no device."""

import keras
import tensorflow as tf

from scaler.worker.spec import Hardware, Job
from scaler.worker.tensorflow import reference
from scaler.worker.tensorflow.devices import use_gpus
from scaler.worker.tensorflow.training import Training
from scaler.worker.workload import Probe, Verification, Workload

OUT_OF_MEMORY = (
    "out of memory",
    "OUT_OF_MEMORY",
    "_ALLOC_FAILED",  # cuBLAS and cuDNN
    "Dst tensor is not initialized",  # no room for a copy from another device
)


def probe(hardware: Hardware) -> Probe:
    versions = {"tensorflow": tf.__version__, "keras": keras.__version__}
    if hardware == "cpu":
        return Probe(versions)

    built_for = tf.sysconfig.get_build_info()
    versions |= {name: str(built_for.get(f"{name}_version")) for name in ("cuda", "cudnn")}
    reason = "it finds no GPU, or not its CUDA libraries"
    try:
        if gpus := tf.config.list_physical_devices("GPU"):
            use_gpus(gpus)
            tf.config.set_soft_device_placement(False)
            for index in range(len(gpus)):
                with tf.device(f"GPU:{index}"):
                    (tf.ones(1) + 1).numpy()
            return Probe(versions, gpus=len(gpus))
    except (tf.errors.OpError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
    return Probe(
        versions,
        problem=f"tensorflow {tf.__version__} cannot use the GPUs ({reason}). Its CUDA libraries "
        "cannot share an environment with PyTorch's: run `scaler env create tensorflow-gpu`.",
    )


def build(job: Job) -> Workload:
    return Training(job)


def verify(job: Job) -> Verification:
    return reference.verify(Training(job))


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, tf.errors.ResourceExhaustedError | MemoryError) or (
        isinstance(error, tf.errors.OpError) and any(sign in str(error) for sign in OUT_OF_MEMORY)
    )
