"""Looks for GPUs inside a TensorFlow rank. It imports only what a worker environment has."""

import ctypes
import importlib.metadata
import os
from unittest import mock

import tensorflow as tf

from scaler.serial import revive
from scaler.worker.spec import Job
from scaler.worker.tensorflow import cuda, devices, entry


def load_driver(libraries):
    """TensorFlow asks for these by name, and gets the copies that are already loaded."""
    for library in libraries:
        ctypes.CDLL(library)


def probed_for_gpus(driver):
    load_driver(driver)
    return entry.probe("cuda").problem


def probed_without_libraries(driver):
    with mock.patch.object(cuda, "_load_from_wheels"):
        return probed_for_gpus(driver), cuda.missing_libraries()


def probed_with_an_operation_that_fails(kind, message):
    error = getattr(tf.errors, kind)(None, None, message)
    with (
        mock.patch.object(tf.config, "list_physical_devices", return_value=["a"]),
        mock.patch.object(entry, "use_gpus"),
        mock.patch.object(entry, "_exercise", side_effect=error),
    ):
        return entry.probe("cuda").problem


def found_with_the_libraries(data, driver):
    """The devices that a rank opens, the versions that it loaded, and those of the wheels."""
    load_driver(driver)
    os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-a"
    opened = devices.open_devices(revive(Job, data), process_per_device=False)
    wheels = ("cuda-runtime", "cudnn", "nccl")
    installed = [importlib.metadata.version(f"nvidia-{name}-cu12") for name in wheels]
    with mock.patch.object(entry, "_exercise"):
        return opened.compute, entry.probe("cuda").versions, installed


def nccl_error_after_a_bad_call():
    cuda.list_gpus()
    ctypes.CDLL("libnccl.so.2").ncclCommCount(None, None)
    return cuda.last_nccl_error()


def compiled_with_nvrtc():
    """The status of compiling a kernel with the NVRTC that cuDNN would get by asking for it."""
    cuda.list_gpus()
    nvrtc, program = ctypes.CDLL("libnvrtc.so.12"), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void f() {}", None, 0, None, None)
    return nvrtc.nvrtcCompileProgram(program, 0, None)
