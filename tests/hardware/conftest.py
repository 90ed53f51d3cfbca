"""Simulated machines inside the test process, behind the real binding."""

import ctypes
import itertools

import fake_nvml
import pynvml
import pytest

from scaler.hardware import host


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """A function that makes a shape this process's machine, until the test ends."""
    numbers = itertools.count()

    def load(shape: str) -> fake_nvml.Machine:
        machine = fake_nvml.machine(tmp_path / str(next(numbers)), shape)
        monkeypatch.setenv("FAKE_NVML_STATE", machine.env["FAKE_NVML_STATE"])
        # By its path, so that no later test finds it under the real library's name.
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(machine.library)))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return machine

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setattr(host, "shares_host_pids", lambda: True)
    return load
