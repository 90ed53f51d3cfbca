"""A real Ray cluster of several nodes on this machine, which contacts nothing outside it."""

import contextlib
import json
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from rig import eventually, scaler_environment

RAY = str(Path(sys.executable).with_name("ray"))
PENDING = """
import json, ray, sys
ray.init(sys.argv[1], logging_level=50)
groups = [g for g in ray.util.placement_group_table().values() if g["state"] == "PENDING"]
print(json.dumps([bundle for group in groups for bundle in group["bundles"].values()]))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RayCluster:
    def __init__(self, host="127.0.0.2"):  # Ray swaps 127.0.0.1 for the machine's outside address
        self._home = tempfile.TemporaryDirectory(
            prefix="ray-", dir="/tmp", ignore_cleanup_errors=True
        )
        self.home = Path(self._home.name)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.host, self.port = host, free_port()
        self.address = f"{host}:{self.port}"
        self.nodes = []
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PYTHONPATH": "",  # the user's code must travel through Ray
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_initial_delay_ms": "0",
        }

    def start_head(self, *options, cpus=0, prefix=()):
        dashboard = (
            ()
            if any("dashboard" in option for option in options)
            else ("--include-dashboard=false",)
        )
        head = ["--head", f"--port={self.port}", f"--temp-dir={self.home}", *dashboard, *options]
        return self._start(head, cpus, self.host, prefix, {})

    def add_node(self, cpus, *options, host=None, prefix=(), env=None):
        joining = [f"--address={self.address}", *options]
        return self._start(
            joining, cpus, host or f"127.0.0.{2 + len(self.nodes)}", prefix, env or {}
        )

    def _start(self, options, cpus, host, prefix, env):
        log = self.home / f"node{len(self.nodes)}.log"
        ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        with log.open("w") as output:
            node = psutil.Popen(
                [
                    *prefix,
                    RAY,
                    "start",
                    "--block",
                    "--disable-usage-stats",
                    f"--num-cpus={cpus}",
                    f"--node-ip-address={host}",
                    "--object-store-memory=100000000",
                    *ports,
                    *options,
                ],
                cwd=self.home,
                env=scaler_environment(self.env | {"PYTHONUNBUFFERED": "1"} | env),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.nodes.append(node)
        eventually(lambda: "--block" in log.read_text() or node.poll() is not None, 120)
        assert node.poll() is None, log.read_text()
        return node

    def kill(self, node):
        """As a power cut would."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [node, *node.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()

    def pending_bundles(self):
        """What an autoscaler would be asked for."""
        command = [sys.executable, "-c", PENDING, self.address]
        environment = scaler_environment(self.env | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
        return json.loads(subprocess.check_output(command, env=environment))

    def close(self):
        for node in reversed(self.nodes):
            self.kill(node)
        self._home.cleanup()
