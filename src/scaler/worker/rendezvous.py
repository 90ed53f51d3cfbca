"""Lets Horovod's ranks find each other without `horovodrun`.

The ranks trade their addresses through a key-value store over HTTP. Horovod's own server listens
on every interface, so rank 0 serves this one, on the job's address alone.
"""

import os
import socket
import socketserver
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from scaler.worker.spec import Job

# Nodes differ in how long their imports take. The sample's own deadline catches a real hang.
PATIENCE_S = 600


def join_horovod(job: Job) -> None:
    """Prepare this process for `hvd.init()`. Every rank calls it, once."""
    address = (job.hosts[0], job.ports[0])
    if job.rank == 0:
        threading.Thread(target=_Store(address).serve_forever, daemon=True).start()
    else:
        _wait_for(address)
    settings = {
        "CONTROLLER": "gloo",
        "CPU_OPERATIONS": "gloo",
        "GLOO_IFACE": job.interface,
        "GLOO_RENDEZVOUS_ADDR": address[0],
        "GLOO_RENDEZVOUS_PORT": address[1],
        "GLOO_TIMEOUT_SECONDS": PATIENCE_S,
        "HOSTNAME": f"node{job.node}",  # only a label, and nodes may share an address
        "RANK": job.rank,
        "SIZE": job.trial.gpus,
        "LOCAL_RANK": job.local_rank,
        "LOCAL_SIZE": job.devices_per_node,
        "CROSS_RANK": job.node,
        "CROSS_SIZE": len(job.hosts),
        "FUSION_THRESHOLD": round(job.trial.bucket_mb * 2**20),
    }
    os.environ.update({f"HOROVOD_{name}": str(value) for name, value in settings.items()})


def _wait_for(address: tuple[str, int]) -> None:
    """Horovod itself gives up after a second and a half."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            socket.create_connection(address, PATIENCE_S).close()
            return
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


class _Store(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, _Handler)
        self.values: dict[str, bytes] = {}


class _Handler(BaseHTTPRequestHandler):
    server: _Store

    def do_GET(self) -> None:
        value = self.server.values.get(self.path)
        self._reply(HTTPStatus.NOT_FOUND if value is None else HTTPStatus.OK, value or b"")

    def do_PUT(self) -> None:
        self.server.values[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self._reply(HTTPStatus.OK)

    def do_DELETE(self) -> None:
        """A rank has finished. The store serves one rendezvous, so nothing needs clearing."""
        self._reply(HTTPStatus.OK)

    def _reply(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response_only(status)  # `send_response` would log every poll
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
