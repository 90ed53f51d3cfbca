"""Joins the processes of a trial that spans nodes, so that collectives can reach them all."""

import contextlib
import fcntl
import os
import socket
from pathlib import Path

import tensorflow as tf
from tensorflow.python.eager import context

from scaler.worker.spec import Job

SIOCGIFADDR = 0x8915


def join_nodes(job: Job) -> str:
    """Start this node's server, as MultiWorkerMirroredStrategy would, and return its task name."""
    tasks = [f"/job:worker/replica:0/task:{node}" for node in range(len(job.hosts))]
    addresses = [f"{host}:{port}" for host, port in zip(job.hosts, job.ports, strict=True)]
    # gRPC would send the nodes' traffic to the shell's http_proxy.
    direct = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [*job.hosts, direct]))  # noqa: SIM112
    runtime = context.context()
    runtime.configure_collective_ops(
        collective_leader=tasks[0],
        scoped_allocator_enabled_ops=(),  # gradients are already in buckets
        device_filters=(tasks[job.node],),
    )
    runtime.enable_collective_ops(
        tf.train.ServerDef(
            cluster=tf.train.ClusterSpec({"worker": addresses}).as_cluster_def(),
            default_session_config=runtime.config,
            job_name="worker",
            task_index=job.node,
            protocol="grpc",
        )
    )
    runtime.ensure_initialized()
    if _address_of(job.interface) == job.hosts[job.node]:
        _confine(job.ports[job.node], job.interface)
    return tasks[job.node]


def _address_of(interface: str) -> str | None:
    with contextlib.suppress(OSError), socket.socket() as any_socket:
        reply = fcntl.ioctl(any_socket, SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
        return socket.inet_ntoa(reply[20:24])
    return None


def _confine(port: int, interface: str) -> None:
    """Tie the server's socket to one interface.

    The server runs any graph that it is sent, and has no setting for its address: it listens on
    all of them. Kernels before 5.7 allow this only to root.
    """
    for entry in list(Path("/proc/self/fd").iterdir()):
        with (
            contextlib.suppress(OSError),  # most descriptors are not sockets
            socket.fromfd(int(entry.name), socket.AF_INET6, socket.SOCK_STREAM) as candidate,
        ):
            listens = candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if listens and candidate.getsockname()[1:2] == (port,):
                candidate.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
