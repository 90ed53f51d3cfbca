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
from scaler.worker.processes import adopt_orphans, children_by_parent

MAX_MESSAGE = 1024
PR_SET_PDEATHSIG = 1

_watchers: set[int] = set()  # the children that run a script


def serve(descriptor: int, preload: Sequence[str], libraries: Sequence[str]) -> None:
    adopt_orphans()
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
        _watchers.discard(pid)
        return os.waitstatus_to_exitcode(status) if pid else None
    if request["do"] == "clear":
        return _kill_descendants()
    if not (pid := os.fork()):
        agent.close()
        _become(*descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    if request["is_script"]:
        _watchers.add(pid)
    return pid


def _become(order_file: int, log: int, events: int) -> NoReturn:
    try:
        order = rank.Order.read(order_file)
        # If the server is killed, a child that runs a script must still end it.
        farewell = signal.SIGTERM if order.command else signal.SIGKILL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, farewell)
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
    while _watchers:  # one whose script still runs ends it first, at a moment when that is safe
        pid = _watchers.pop()
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
        os.waitpid(pid, 0)
    running = 0
    while children := children_by_parent().get(os.getpid()):
        for pid, is_running in children:
            running += is_running
            os.kill(pid, signal.SIGKILL)
        for pid, _ in children:
            os.waitpid(pid, 0)
    return running
