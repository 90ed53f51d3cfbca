"""The node agent's end of a fork server (`scaler.worker.server`)."""

import dataclasses
import json
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from scaler.worker.rank import Order
from scaler.worker.server import MAX_MESSAGE


def inherited_path() -> list[str]:
    """PYTHONPATH, for a process that starts in another folder."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [str(Path(entry).absolute()) for entry in entries]


class ServerDied(Exception):
    pass


def start_server(
    python: str, preload: Sequence[str], environment: Mapping[str, str], log: Path
) -> "ForkServer":
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, log.open("wb") as output:
        process = psutil.Popen(
            [python, "-m", "scaler.worker", "serve", str(theirs.fileno()), *preload],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,  # so that none of the user's files shadows a library
            env=environment,
            start_new_session=True,  # Ctrl-C is the driver's business
        )
    return ForkServer(python, ours, process, log)


@dataclass(frozen=True)
class ForkServer:
    python: str
    connection: socket.socket
    process: psutil.Process  # it need not be this process's child
    log: Path

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def alive(self) -> bool:
        try:
            self.process.wait(0)
        except psutil.TimeoutExpired:
            return True
        return False

    def start(self, order: Order, log: Path) -> tuple[int, int]:
        """Returns the new process's id, and the pipe on which its events arrive."""
        events, theirs = os.pipe()
        try:
            with log.open("ab") as output:
                request = {"do": "start", "order": dataclasses.asdict(order)}
                return self._ask(request, [output.fileno(), theirs]), events
        except BaseException:
            os.close(events)
            raise
        finally:
            os.close(theirs)

    def exit_code(self, pid: int) -> int | None:
        """None while it runs; negative for a signal. It answers once for each process."""
        code: int | None = self._ask({"do": "poll", "pid": pid})
        return code

    def clear(self) -> int:
        """Kill all that it started, and their children. Returns how many were running."""
        return int(self._ask({"do": "clear"}))

    def close(self) -> None:
        self.connection.close()
        try:
            self.process.wait(10)
        except psutil.TimeoutExpired:
            self.process.kill()

    def _ask(self, request: Mapping[str, Any], descriptors: Sequence[int] = ()) -> Any:
        try:
            socket.send_fds(self.connection, [json.dumps(request).encode()], descriptors)
            if reply := self.connection.recv(MAX_MESSAGE):
                return json.loads(reply)
        except ConnectionError:
            pass
        status = self.process.wait()  # only its parent is told
        ending = "exited" if status is None else f"exited with status {int(status)}"
        last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise ServerDied(f"{self.python} {ending}. {last_words}")
