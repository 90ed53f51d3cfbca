"""The checks of `scaler doctor` that need no framework, each with its fix."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from scaler.hardware.inventory import Inventory
from scaler.hardware.tenants import BUSY_BYTES

GIB = 2**30
# What NCCL's guide gives containers. The host strategies keep whole models there besides.
_MIN_SHM_BYTES = GIB
# CUDA 13 wheels have no suffix and a folder of their own. These kept both, so they collide.
_SHARED_FOLDER_WHEEL = re.compile(r"(nvidia-(?:nccl|cudnn|cusparselt|nvshmem))-cu\d+")


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    subject: str
    message: str
    fix: str = ""
    log: str | None = None  # of a live check, relative to the results folder

    @property
    def sentence(self) -> str:
        return f"{self.subject}: {self.message.rstrip('.')}. {self.fix}".strip()


def inspect(inventory: Inventory) -> list[Finding]:
    """What is right and wrong with a node, as far as its inventory shows."""
    checks = (_driver, _shm, _types, _mig, _busy, _pcie, _power, _peer_access, _nvlinks)
    return [finding for check in checks for finding in check(inventory)]


def inspect_wheels(distributions: Mapping[str, str]) -> list[Finding]:
    """Wheels for different CUDA versions that overwrite each other, from names and versions."""
    libraries = defaultdict(list)
    for name, version in distributions.items():
        if match := _SHARED_FOLDER_WHEEL.fullmatch(re.sub(r"[-_.]+", "-", name).lower()):
            libraries[match[1]].append(f"{match[0]} {version}")
    if clashes := [" and ".join(sorted(group)) for group in libraries.values() if len(group) > 1]:
        return [
            Finding(
                "error",
                "CUDA wheels",
                f"These write the same files, and the last installed wins: {'; '.join(clashes)}.",
                "Rebuild this environment with one CUDA version. For TensorFlow on GPUs, run "
                "`scaler env create tensorflow-gpu` and leave tensorflow[and-cuda] out of it.",
            )
        ]
    return [Finding("ok", "CUDA wheels", "None overwrites another.")] if libraries else []


def link_matrix(inventory: Inventory) -> str:
    """A table like `nvidia-smi topo -m`, with ? for unknown. Empty without GPUs."""
    if not inventory.gpus:
        return ""
    names = [f"GPU{gpu.index}" for gpu in inventory.gpus]
    rows = [["", *names, "NUMA", "Cores"]]
    for name, gpu, links in zip(names, inventory.gpus, inventory.links, strict=True):
        numa = "?" if gpu.numa_node is None else str(gpu.numa_node)
        rows.append([name, *(link or "?" for link in links), numa, _ranges(gpu.cores or ()) or "?"])
    width = max(map(len, names)) + 2
    return "\n".join("".join(cell.ljust(width) for cell in row).rstrip() for row in rows)


def _driver(node: Inventory) -> Iterator[Finding]:
    if node.problem:
        cause, _, fix = node.problem.partition(". ")
        yield Finding("error", "GPUs", f"{cause}.", fix)
    elif not node.gpus:
        yield Finding("ok", "GPUs", f"None is visible; {len(node.cores)} cores of {node.cpu}.")
    if not node.gpus or not node.driver:
        return
    message = f"{node.driver}, for CUDA up to {node.cuda_driver or 'an unknown version'}."
    if node.cuda_driver and int(node.cuda_driver.split(".")[0]) < 12:
        fix = "Install driver 580 or newer for CUDA 13 builds, or 525 or newer for CUDA 12 builds."
        yield Finding("error", "driver", f"{message} Current frameworks need CUDA 12.", fix)
    else:
        yield Finding("ok", "driver", message)


def _shm(node: Inventory) -> Iterator[Finding]:
    if node.shm_bytes >= _MIN_SHM_BYTES:
        yield Finding("ok", "/dev/shm", f"{node.shm_bytes / GIB:.1f} GiB.")
    else:
        yield Finding(
            "warning",
            "/dev/shm",
            f"Only {node.shm_bytes // 2**20} MiB. NCCL and data loaders fail when it fills.",
            "Start Docker with `--shm-size=16g`. On Kubernetes, mount an emptyDir with "
            "`medium: Memory` at /dev/shm.",
        )


def _types(node: Inventory) -> Iterator[Finding]:
    types = Counter(gpu.name for gpu in node.gpus)
    listed = ", ".join(f"{count} × {name}" for name, count in types.items())
    if len(types) > 1:
        yield Finding(
            "warning",
            "GPU types",
            f"{listed}. The slowest sets the pace, so speed-ups across types mean nothing.",
            "Choose GPUs of one type with CUDA_VISIBLE_DEVICES and UUIDs from `nvidia-smi -L`.",
        )
    elif types:
        yield Finding("ok", "GPU types", f"{listed}.")


def _mig(node: Inventory) -> Iterator[Finding]:
    if node.mig_gpus and node.gpus:
        whole = node.gpus[0].index not in node.mig_gpus
        yield Finding(
            "warning",
            "MIG",
            f"MIG mode is on for GPU {_ranges(node.mig_gpus)}. NCCL cannot join instances, so "
            f"scaler uses {'the other GPUs' if whole else 'one instance'}.",
            "Turn it off with `sudo nvidia-smi -i INDEX -mig 0` to measure whole GPUs.",
        )


def _busy(node: Inventory) -> Iterator[Finding]:
    for gpu in node.gpus:
        used = gpu.used_memory_bytes or 0
        if gpu.processes or used > BUSY_BYTES:
            pids = ", ".join(map(str, gpu.processes or ()))
            holder = f"PID {pids}" if pids else "a process that is not visible from here"
            memory = f" ({used / GIB:.1f} GiB)" if used else ""
            yield Finding(
                "warning",
                f"GPU {gpu.index}",
                f"In use by {holder}{memory}, which would slow its samples.",
                "Wait for it to finish, or choose other GPUs with devices=[...].",
            )


def _pcie(node: Inventory) -> Iterator[Finding]:
    for gpu in node.gpus:
        if gpu.pcie_width and gpu.max_pcie_width and gpu.pcie_width < gpu.max_pcie_width:
            yield Finding(
                "warning",
                f"GPU {gpu.index}",
                f"Its PCIe link is x{gpu.pcie_width} of x{gpu.max_pcie_width}, "
                "which slows copies to and from the host.",
                "Some cards narrow it when idle: check `nvidia-smi -q` under load. "
                "If it stays so, reseat the card or replace the node.",
            )


def _power(node: Inventory) -> Iterator[Finding]:
    for gpu in node.gpus:
        limit, default = gpu.power_limit_w, gpu.default_power_limit_w
        if limit and default and limit < default:
            yield Finding(
                "warning",
                f"GPU {gpu.index}",
                f"Its power limit is {limit:g} W, below the default of {default:g} W.",
                f"Restore it with `sudo nvidia-smi -i {gpu.index} -pl {default:g}`.",
            )


def _peer_access(node: Inventory) -> Iterator[Finding]:
    pairs = list(combinations(range(len(node.gpus)), 2))
    missing = [(a, b) for a, b in pairs if node.peer_access[a][b] is False]
    # Healthy machines have none between sockets.
    if near := [(a, b) for a, b in missing if node.links[a][b] != "SYS"]:
        a, b = (node.gpus[position].index for position in near[0])
        yield Finding(
            "warning",
            "peer access",
            f"Missing for {len(missing)} of {len(pairs)} pairs, such as GPUs {a} and {b}. "
            "Their copies go through host memory.",
            "GeForce cards and many virtual machines have none. Elsewhere, check "
            "`nvidia-smi topo -p2p r`, and turn off ACS and the IOMMU in the firmware.",
        )
    elif missing:
        yield Finding("ok", "peer access", "Missing only between sockets, as is usual.")
    elif pairs and all(node.peer_access[a][b] for a, b in pairs):
        yield Finding("ok", "peer access", "Between all GPUs.")


def _nvlinks(node: Inventory) -> Iterator[Finding]:
    for gpu in node.gpus:
        if gpu.active_nvlinks is None:
            continue
        # Unused links are normal on a card without a bridge, so the measure is its fellows.
        # Only an SXM board is always wired.
        most = max(other.active_nvlinks or 0 for other in node.gpus if other.name == gpu.name)
        unwired = most == 0 and "SXM" in gpu.name and len(node.gpus) > 1
        if gpu.active_nvlinks < most or unwired:
            yield Finding(
                "warning",
                f"GPU {gpu.index}",
                f"{gpu.active_nvlinks} of its {gpu.nvlinks} NVLinks are active.",
                "See `nvidia-smi nvlink -s`. Check the bridge, or with NVSwitch that "
                "nvidia-fabricmanager is running; otherwise reset the GPU or replace the node.",
            )


def _ranges(numbers: tuple[int, ...]) -> str:
    """(0, 1, 2, 5) as 0-2,5."""
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
