"""The fork server: imports a framework once, forks ranks on request, and cleans up after them.

It runs no operation and no user code, so each child gets a CUDA context of its own. When its
socket closes, however the agent ended, it kills everything that it started.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from scaler.serial import revive
from scaler.worker import rank

MAX_MESSAGE = 1 << 17
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def serve(descriptor: int, preload: Sequence[str]) -> None:
    # Orphans become this process's children, even those that start a session of their own.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    gc.disable()  # collections find nothing during imports, and take a quarter of their time
    for module in preload:
        with contextlib.suppress(Exception):  # the probe imports it again, and reports the error
            importlib.import_module(module)
    gc.freeze()  # a child that examined these objects would have to copy their pages
    gc.enable()

    with socket.socket(fileno=descriptor) as agent, contextlib.suppress(ConnectionError):
        while True:
            message, descriptors, _, _ = socket.recv_fds(agent, MAX_MESSAGE, 2)
            if not message:
                break
            agent.send(json.dumps(_answer(json.loads(message), descriptors, agent)).encode())
    _kill_descendants()
    os._exit(0)  # a framework takes a second to tear down, and has nothing to save


def _answer(request: dict[str, Any], descriptors: list[int], agent: socket.socket) -> Any:
    if request["do"] == "poll":
        pid, status = os.waitpid(request["pid"], os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None
    if request["do"] == "clear":
        return _kill_descendants()
    if not (pid := os.fork()):
        agent.close()
        _become(revive(rank.Order, request["order"]), *descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    return pid


def _become(order: rank.Order, log: int, events: int) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setsid()
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(order.environment)
        if order.cores:
            os.sched_setaffinity(0, order.cores)
        os.set_inheritable(events, True)
        if order.spawn and not order.argv:
            command = ["-m", "scaler.worker", "rank", order.to_json(), str(events)]
            os.execv(sys.executable, [sys.executable, *command])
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
