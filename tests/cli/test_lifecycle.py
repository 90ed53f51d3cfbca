"""The whole command, on embedded Ray, from its start to each way of ending."""

import contextlib
import csv
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.marks import longest
from support.rig import (
    eventually,
    is_running,
    recorded,
    scaler_command,
    scaler_environment,
    specimen,
    start,
)

SLOW_ECHO = (
    "framework=command",
    "command.argv=sh -c 'sleep 0.3; echo 5 it/s'",
    r"command.pattern=(\d+) it/s",
    "cluster=none",
)


def test_the_smoke_sweep_is_quiet_stays_on_loopback_and_leaves_nothing(tmp_path):
    """Only its addresses need strace, which returns when every descendant has ended."""
    (home := tmp_path / "home").mkdir()
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", "trace"]
    if not shutil.which("strace"):
        trace = []
    run = subprocess.run(
        [*trace, *scaler_command("+sweep=smoke", "out=é 1.0")],
        cwd=tmp_path,
        env=scaler_environment({"HOME": str(home), "RAY_ADDRESS": "127.0.0.1:1"}),
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    assert all(
        re.match(r"\[\d+/\d+\] mlp|\d+ samples to|Results|Measuring took", x)
        for x in run.stderr.splitlines()
    )
    assert max(map(len, run.stdout.splitlines())) <= 100
    if trace:
        calls = (tmp_path / "trace").read_text()
        addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
        assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not (home / ".ray").exists()

    out = tmp_path / "é 1.0"
    with (out / "summary.csv").open(encoding="utf-8-sig") as summary:
        measured = [row for row in csv.DictReader(summary) if row["status"] == "ok"]
    assert {(row["strategy"], row["gpu"], row["samples"]) for row in measured} >= {
        ("ps_cpu", "1", "3"),
        ("allreduce", "1", "3"),
    }
    assert all((out / name).stat().st_size for name in ("scaling.md", "report.html"))


@pytest.mark.slow
def test_kill_9_leaves_no_process_and_loses_no_sample(cli, tmp_path):
    sweep = (*specimen("sleeper", seconds=0.1), "gpus=2", "steps=5", "samples=4", "out=r")
    driver = start(*sweep, cwd=tmp_path)
    eventually(lambda: recorded(tmp_path / "r"), 120)

    def ranks_are_up():
        family = driver.children(recursive=True)
        return family if sum("serve" in p.cmdline() for p in family if is_running(p)) == 3 else None

    family = eventually(ranks_are_up)
    finished = recorded(tmp_path / "r")
    driver.kill()
    driver.communicate()
    eventually(lambda: not any(map(is_running, family)), seconds=10)

    assert cli(*sweep, "cluster=none").returncode == 0
    samples = recorded(tmp_path / "r")
    assert samples[: len(finished)] == finished
    assert [(s.trial, s.round, s.status) for s in samples] == [
        (samples[0].trial, n, "ok") for n in range(4)
    ]


@pytest.mark.parametrize(
    ("number", "cluster"),
    [(signal.SIGINT, "none"), (signal.SIGTERM, "local"), (signal.SIGHUP, "none")],
)
def test_a_signal_prints_the_table_and_the_command_that_resumes(cli, tmp_path, number, cluster):
    driver = start(*SLOW_ECHO, f"cluster={cluster}", "samples=8", cwd=tmp_path)
    (folder,) = eventually(lambda: [f for f in tmp_path.glob("runs/*") if recorded(f)])
    family = driver.children(recursive=True)
    os.killpg(driver.pid, number)
    table, messages = driver.communicate()
    assert driver.returncode == 130
    assert "5.00" in table
    assert "Traceback" not in messages
    assert len(recorded(folder)) < 8
    eventually(lambda: not any(map(is_running, family)), seconds=10)

    if number == signal.SIGINT:
        _, *resume = shlex.split(messages.splitlines()[-1])
        assert cli(*resume).returncode == 0
        assert len(recorded(folder)) == 8


@pytest.mark.slow
def test_a_sweep_ends_with_the_share_of_its_time_that_it_measured(cli, tmp_path):
    model = specimen("sleeper", seconds=0.5)
    began = time.monotonic()
    run = cli(*model, "cluster=none", "hardware=cpu", "samples=1", "warmup_steps=1", "steps=4")
    elapsed = time.monotonic() - began
    last = run.stderr.splitlines()[-1]
    said = re.fullmatch(r"Measuring took (\d+)% of (\d+) s, .* warming up (\d+)%\.", last)
    measuring, seconds, warming = map(int, said.groups())
    assert seconds == pytest.approx(elapsed, abs=2)
    assert measuring / 100 * seconds == pytest.approx(4 * 0.5, rel=0.25)
    assert warming / 100 * seconds == pytest.approx(0.5, rel=0.5)


@pytest.mark.slow
def test_a_fork_server_that_dies_after_its_hand_over_is_reported(cli, tmp_path):
    """The one that was started before it stays alive."""
    for name, script in {"sound": f'exec {scaler_command()[0]} "$@"', "dying": "sleep 8"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    run = cli(*SLOW_ECHO, "cluster=local", "framework.python=./sound,./dying")
    assert run.returncode == 2
    assert "dying exited" in run.stderr


@pytest.mark.slow
def test_a_private_ray_runs_only_what_it_needs(tmp_path):
    driver = start(*SLOW_ECHO, "cluster=local", "samples=3", "out=r", cwd=tmp_path)
    eventually(lambda: recorded(tmp_path / "r"))
    programs = set()
    for process in driver.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # the sample's own come and go
            programs |= {Path(word).name for word in process.cmdline()[:3]}
    driver.communicate()
    assert {"raylet", "gcs_server"} <= programs
    assert not programs & {"monitor.py", "log_monitor.py", "dashboard.py"}


@pytest.mark.slow
def test_a_terminal_gets_a_live_bar(tmp_path):
    ours, theirs = pty.openpty()
    driver = start(*SLOW_ECHO, "samples=8", cwd=tmp_path, stderr=theirs)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # at its end
        while True:
            shown += terminal.read(4096)
    driver.communicate()
    assert re.search(r"━.*\d/8.*about \d+ s left", shown.decode())
    assert "[1/8]" not in shown.decode()


@pytest.mark.slow
def test_the_python_api_runs_twice_on_ray_in_one_process(tmp_path):
    code = (
        "import scaler\n"
        "for n in (1, 2):\n"
        f"    frame = scaler.run(*{SLOW_ECHO[:3]!r}, f'samples={{n}}', 'out=r')\n"
        "print(frame[['mean', 'samples']].to_json(orient='records'))"
    )
    output = subprocess.check_output([scaler_command()[0], "-c", code], cwd=tmp_path, text=True)
    assert json.loads(output) == [{"mean": 5, "samples": 2}]


@pytest.mark.slow
@pytest.mark.parametrize("count", [70, longest(500)])
def test_a_long_sweep_does_not_grow(tmp_path, count):
    driver = start(
        "model=mlp", "steps=2", "gpus=2", "strategy=ps_cpu,allreduce", "out=r",
        f"samples={count // 2}", "hardware=cpu", "oversubscribe=true",
        cwd=tmp_path, stderr=subprocess.DEVNULL,
    )  # fmt: skip

    def footprint(after):
        record = tmp_path / "r/samples.jsonl"
        while not record.exists() or record.read_bytes().count(b"\n") < after:
            assert driver.poll() is None
            time.sleep(0.5)
        # Ranks and their pipes come and go, so a process counts with the least that it holds.
        open_files = {process: [] for process in [driver, *driver.children(recursive=True)]}
        until = time.monotonic() + 2
        while time.monotonic() < until:
            for process, counts in open_files.items():
                with contextlib.suppress(psutil.Error):
                    counts.append(process.num_fds())
            time.sleep(0.02)
        lasting = [process for process in open_files if is_running(process)]
        return (
            len(lasting),
            sum(min(open_files[process]) for process in lasting),
            sum(process.memory_info().rss for process in lasting) >> 20,
        )

    early, late = footprint(after=count // 10), footprint(after=count - 30)
    print("processes, open files, MB:", early, late)
    driver.communicate()
    assert len(recorded(tmp_path / "r")) == count
    assert late[0] <= early[0]
    assert late[1] <= early[1] + 8  # a sample's pipes
    assert late[2] <= early[2] + 50


def test_without_ray_the_error_names_both_ways_on(command, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)  # which is how Python hides a package
    said = command("model=mlp", "hardware=cpu", f"out={tmp_path}/out", status=2)
    assert "pip install 'ray[default]'" in said
    assert "cluster=none" in said
