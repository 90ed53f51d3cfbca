"""The torch.distributed process group of a sample."""

import os
import socket
import tempfile
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, Store, TCPStore

from scaler.worker.spec import Job
from scaler.worker.torch.device import Device

# The node agent owns the deadline, and stops every rank together.
NO_TIMEOUT = timedelta(days=1)


def join_group(job: Job, device: Device) -> None:
    if dist.is_initialized():  # the check before a sweep tries one strategy after another
        return
    os.environ["GLOO_SOCKET_IFNAME"] = job.interface
    dist.init_process_group(
        device.backend,
        store=_store(job),
        rank=job.rank,
        world_size=job.trial.gpus,
        timeout=NO_TIMEOUT,
        device_id=device.place if device.transport == "nccl" else None,
    )


def _store(job: Job) -> Store:
    if len(job.hosts) == 1:
        return FileStore(str(Path(tempfile.gettempdir()) / "store"), job.trial.gpus)
    host, port = job.hosts[0], job.ports[0]
    # Left to itself, the store listens on every interface.
    listener = socket.create_server((host, port)).detach() if job.rank == 0 else None
    return TCPStore(
        host, port, job.trial.gpus, job.rank == 0, NO_TIMEOUT, master_listen_fd=listener
    )
