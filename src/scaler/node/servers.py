"""A node's fork servers: one for each interpreter and framework, started when first needed."""

import os
import socket
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

import scaler
from scaler import envs
from scaler.errors import UsageError
from scaler.node.forkserver import ForkServer, inherited_path, start_server
from scaler.worker.spec import Runtime
from scaler.worker.tasks import entry_module

Key = tuple[str, str]  # the interpreter and the framework


@dataclass(frozen=True)
class Offer:
    """Servers that another process of this machine has started, and where to collect them."""

    address: str
    servers: Sequence[tuple[Key, int, Path]]  # each with its process id and its log


class Servers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._running: dict[Key, ForkServer] = {}
        # Other interpreters get scaler, and none of the packages that are installed beside it.
        (folder / "lib").mkdir()
        (folder / "lib" / "scaler").symlink_to(Path(scaler.__file__).parent)

    def of(self, runtime: Runtime) -> ForkServer:
        """It returns at once. A new server answers when it has imported its framework."""
        ready = (envs.interpreter(name, runtime.framework) for name in runtime.environments)
        python = runtime.python or str(next(filter(None, ready), sys.executable))
        key = (python, runtime.framework)
        if key not in self._running or not self._running[key].alive:
            self._running[key] = self._start(python, runtime)
        return self._running[key]

    def offer(self) -> Offer:
        """Give the servers up to the first process that calls `accept`."""
        address = str(self._folder / "servers")
        listener = socket.create_server(address, family=socket.AF_UNIX)
        servers = list(self._running.values())

        def hand_over() -> None:
            with listener, listener.accept()[0] as taker:
                socket.send_fds(taker, [b"."], [server.connection.fileno() for server in servers])
            for server in servers:
                server.connection.close()  # a server ends when its only owner does

        for server in servers:  # until its parent waits for it, a dead one seems to be running
            threading.Thread(target=server.process.wait, daemon=True).start()
        threading.Thread(target=hand_over, daemon=True).start()
        return Offer(address, [(key, s.pid, s.log) for key, s in self._running.items()])

    def accept(self, offer: Offer) -> None:
        with socket.socket(socket.AF_UNIX) as giver:
            giver.connect(offer.address)
            _, descriptors, _, _ = socket.recv_fds(giver, 1, len(offer.servers))
        for (key, pid, log), descriptor in zip(offer.servers, descriptors, strict=True):
            connection = socket.socket(fileno=descriptor)
            try:
                self._running[key] = ForkServer(key[0], connection, psutil.Process(pid), log)
            except psutil.NoSuchProcess:  # `of` will start another, and report why that one dies
                connection.close()

    def close(self) -> None:
        for server in self._running.values():
            server.close()

    def _start(self, python: str, runtime: Runtime) -> ForkServer:
        preload = ["scaler.worker.tasks"]
        if not runtime.own_loop:
            preload.append(entry_module(runtime.framework))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(self._folder / "lib"), *inherited_path()]),
            "PYTHONUNBUFFERED": "1",
            "PATH": f"{Path(python).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        }
        environment.pop("OMP_NUM_THREADS", None)  # Ray sets it; each rank is given its own count
        log = self._folder / f"server{len(self._running)}.log"
        try:
            return start_server(python, preload, environment, log)
        except (FileNotFoundError, PermissionError) as error:
            raise UsageError(
                f"cannot run framework.python={python} on {socket.gethostname()}: "
                f"{error.strerror}. Give the path of a Python interpreter."
            ) from None
