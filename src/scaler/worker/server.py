"""The fork server: imports a framework once, forks ranks on request, and cleans up after them.

It imports the model's libraries too, but runs no operation and no user code, so each child gets a
CUDA context of its own. When its socket closes, however the agent ended, it kills everything that
it started.
"""

import contextlib
import ctypes
import gc
import json
import os
import pkgutil
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from scaler.worker import inputs, rank

MAX_MESSAGE = 1024
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def serve(descriptor: int, preload: Sequence[str], libraries: Sequence[str]) -> None:
    # Orphans become this process's children, even those that start a session of their own.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    gc.disable()  # collections find nothing during imports, and take a quarter of their time
    _import(preload)
    if libraries:
        inputs.fix_sources({})
        inputs.watch(rank.preloaded_files.__setitem__, [str(Path.cwd())])
        _import(libraries)
        inputs.stop()
    gc.freeze()  # a child that examined these objects would have to copy their pages
    gc.enable()

    with socket.socket(fileno=descriptor) as agent, contextlib.suppress(ConnectionError):
        while True:
            message, descriptors, _, _ = socket.recv_fds(agent, MAX_MESSAGE, 3)
            if not message:
                break
            agent.send(json.dumps(_answer(json.loads(message), descriptors, agent)).encode())
    _kill_descendants()
    os._exit(0)  # a framework takes a second to tear down, and has nothing to save


def _import(names: Sequence[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # a probe imports it again, and reports the error
            pkgutil.resolve_name(name)


def _answer(request: dict[str, Any], descriptors: list[int], agent: socket.socket) -> Any:
    if request["do"] == "poll":
        pid, status = os.waitpid(request["pid"], os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None
    if request["do"] == "clear":
        return _kill_descendants()
    if not (pid := os.fork()):
        agent.close()
        _become(*descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _become(order_file: int, log: int, events: int) -> NoReturn:
    try:
        order = rank.Order.read(order_file)
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        os.dup2(log, 1)
        os.dup2(log, 2)
        for name, value in order.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if order.cores:
            os.sched_setaffinity(0, order.cores)
        os.set_inheritable(events, True)
        if order.spawn and not order.command:
            os.set_inheritable(order_file, True)
            command = ["-m", "scaler.worker", "rank", str(order_file), str(events)]
            os.execv(sys.executable, [sys.executable, *command])
        os.close(order_file)
        rank.carry_out(order, events)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _kill_descendants() -> int:
    """Returns how many were still running. Each death hands its orphans to this process."""
    running = 0
    while children := _children():
        for pid, state in children:
            running += state != "Z"
            os.kill(pid, signal.SIGKILL)
        for pid, _ in children:
            os.waitpid(pid, 0)
    return running


def _children() -> list[tuple[int, str]]:
    children = []
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(OSError):  # it ended just now
            stat = Path(f"/proc/{entry}/stat").read_bytes()
            state, parent = stat.rpartition(b")")[2].split()[:2]
            if int(parent) == os.getpid():
                children.append((int(entry), state.decode()))
    return children
