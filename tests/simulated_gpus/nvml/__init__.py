"""Simulated GPU machines behind a real `libnvidia-ml.so.1`, for the real bindings to load.

machine = nvml.machine(tmp_path, "dgx1")
process = subprocess.Popen(command, env=os.environ | machine.env)
machine.throttle(3)  # the running process sees it at its next query
"""

import ctypes
import functools
import os
import subprocess
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pynvml

from simulated_gpus.nvml.shapes import GIB, SHAPES, Value

_LIBRARY = "libnvidia-ml.so.1"
_SYSTEM, _MIG_STRIDE = 0, 100  # device numbers, as in nvml.c


@dataclass(frozen=True)
class Machine:
    folder: Path
    uuids: tuple[str, ...]

    @property
    def library(self) -> Path:
        return self.folder / _LIBRARY

    @property
    def env(self) -> dict[str, str]:
        """What a process needs, on top of its usual environment, to see this machine."""
        search = filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")])
        return {"LD_LIBRARY_PATH": ":".join(search), "SIMULATED_GPUS": str(self.folder)}

    def load(self, monkeypatch) -> None:
        """Make this the machine of the calling process, until `monkeypatch` is undone."""
        monkeypatch.setenv("SIMULATED_GPUS", str(self.folder))
        # By its path, so that no later test finds it under the real library's name.
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(self.library)))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})

    def set(self, gpu: int, **fields: Value) -> None:
        """Change fields that `shapes.py` lists. None makes their queries unsupported."""
        self._write(gpu + 1, fields)

    def set_system(self, **fields: Value) -> None:
        """Change `driver`, `cuda` or `count`, or make `nvmlInit` return `error`."""
        self._write(_SYSTEM, fields)

    def throttle(
        self, gpu: int, reasons: int = pynvml.nvmlClocksEventReasonSwThermalSlowdown
    ) -> None:
        self.set(gpu, clock_mhz=900, temperature_c=88, reasons=reasons)

    def occupy(self, gpu: int, pids: Sequence[int], used_bytes: int = 4 * GIB) -> None:
        """Make `pids` the processes on a GPU."""
        self.set(gpu, used_bytes=used_bytes, pids=pids)

    def lose(self, gpu: int) -> None:
        self.set(gpu, error=pynvml.NVML_ERROR_GPU_IS_LOST)

    def split(self, gpu: int, instances: int) -> list[str]:
        """Turn MIG on, and return the UUIDs of the instances. They answer few queries."""
        self.set(gpu, mig=1, mig_slots=7, utilisation_percent=None, used_bytes=None, pids=None)
        name = (self.folder / str(gpu + 1) / "name").read_text()
        uuids = [_uuid("MIG", f"{self.uuids[gpu]}/{slot}") for slot in range(instances)]
        for slot, instance in enumerate(uuids):
            fields: dict[str, Value] = {
                "uuid": instance,
                "name": f"{name} MIG 1g.10gb",
                "memory_bytes": 10 * GIB,
                "used_bytes": 0,
                "pids": [],
                "gpu_instance": 7 + slot,
                "compute_instance": 0,
            }
            self._write(gpu + 1 + _MIG_STRIDE * (slot + 1), fields)
        return uuids

    def _write(self, device: int, fields: dict[str, Value]) -> None:
        folder = self.folder / str(device)
        folder.mkdir(exist_ok=True)
        for name, value in fields.items():
            if value is None:
                (folder / name).unlink(missing_ok=True)
                continue
            text = str(value) if isinstance(value, int | str) else " ".join(map(str, value))
            draft = folder / f"{name}.new"  # a reader must never see half a value
            draft.write_text(text)
            draft.replace(folder / name)


def machine(folder: Path, shape: str) -> Machine:
    """Build "dgx1", "h100" or "pcie4" in `folder`. Each folder gives different UUIDs."""
    gpus = SHAPES[shape]()
    folder = folder.resolve() / "nvml"
    folder.mkdir(parents=True)
    built = Machine(folder, tuple(_uuid("GPU", f"{folder}/{i}") for i in range(len(gpus))))
    built.library.write_bytes(_compiled())
    built.set_system(driver="580.95.05", cuda=13000, count=len(gpus))
    for index, fields in enumerate(gpus):
        built.set(index, uuid=built.uuids[index], **fields)
    return built


def _uuid(prefix: str, seed: str) -> str:
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, seed)}"


@functools.cache
def _compiled() -> bytes:
    source = Path(__file__).with_name("nvml.c")
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, _LIBRARY)
        subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True)
        return library.read_bytes()
