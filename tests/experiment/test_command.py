"""framework=command: the user's own script."""

import sys

import psutil
import pytest

PATTERN = r"command.pattern=([\d.,]+) images/sec"


@pytest.fixture
def script(rig, tmp_path):
    def run(code, *overrides, arguments="", read=PATTERN):
        (tmp_path / "train.py").write_text(code)
        argv = f"command.argv={{python}} {tmp_path}/train.py {arguments}"
        return rig.sample("framework=command", argv, read, *overrides)

    return run


@pytest.mark.offline
@pytest.mark.slow
def test_a_torchrun_script_gives_a_scaling_table(cli, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.all_reduce(total := torch.tensor(100.0))\n"
        "print(f'{total.item()} images/sec', flush=True)\n"
        "dist.barrier()\n"
        "os._exit(0)\n"  # Gloo's threads sometimes abort the interpreter as it shuts down
    )
    run = cli(
        "framework=command", "cluster=none", "hardware=cpu", "oversubscribe=true", "gpus=1,2",
        "samples=1", PATTERN,
        "command.argv=torchrun --nproc-per-node={gpus} --master-port={port} train.py",
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )  # fmt: skip
    assert run.returncode == 0, run.stderr
    assert all(
        text in " ".join(run.stdout.split()) for text in ("200.0", "2.00 times", "self-reported")
    )


def test_the_last_match_counts_and_thousands_are_read(script):
    measured = script("print('10 images/sec\\n1,234.5 images/sec')").measurement
    assert (measured.throughput, measured.self_reported) == (1234.5, True)


def test_a_value_is_one_word_and_never_meets_a_shell(script, tmp_path):
    text = "a b; touch x $(touch y) {gpus}"
    code = f"import sys; assert sys.argv[1:] == [{text!r}, '{{n}}']; print('1 images/sec')"
    assert script(code, f"params.text='{text}'", arguments="{text} {{n}}").status == "ok"


@pytest.mark.parametrize(
    ("code", "status", "note"),
    [
        ("print('done')", "failed", "no line that matches"),
        ("print('0 images/sec')", "failed", "not a throughput"),
        ("print('12,5 images/sec')", "failed", "not a throughput"),
        (
            "print('5 images/sec'); raise KeyError('labels')",
            "failed",
            "status 1: KeyError: 'labels'",
        ),
        ("raise RuntimeError('CUDA out of memory')", "oom", "CUDA out of memory"),
        ("print('loss: nan\\n5 images/sec')", "diverged", "nan"),
    ],
)
def test_a_script_that_gives_no_result(script, code, status, note):
    sample = script(code)
    assert (sample.status, sample.measurement) == (status, None)
    assert note in sample.note


def test_a_program_that_does_not_exist(rig):
    sample = rig.sample("framework=command", "command.argv=no-such-program", PATTERN)
    assert "cannot run no-such-program" in sample.note


@pytest.mark.parametrize(
    ("ending", "status", "note"),
    [
        ("print('5 images/sec')", "ok", "left 1 process running"),
        ("child.wait()", "timeout", "timeout_s=2"),
    ],
)
def test_children_are_reported_and_killed_even_in_their_own_session(
    script, rig, ending, status, note
):
    start = "import subprocess as s; child = s.Popen(['sleep', '99'], start_new_session=True)"
    sample = script(f"{start}; print(child.pid); {ending}", "timeout_s=2")
    assert sample.status == status
    assert note in sample.note
    assert not psutil.pid_exists(int((rig.folder / sample.log).read_text().split()[0]))


def test_a_log_format_that_scaler_imports(script):
    log = "Model: vgg16\nBatch size: 64\nNumber of GPUs: 2\nTotal img/sec on 2 GPU(s): 410.5 +-2.5"
    read = "command.format=horovod"
    assert script(f"print({log!r})", "gpus=2", read=read).measurement.throughput == 410.5
    assert "given 1 devices and logged 2" in script(f"print({log!r})", read=read).note


def test_two_installations_in_one_sweep(rig, tmp_path):
    (other := tmp_path / "python").symlink_to(sys.executable)
    samples = rig.samples(
        "framework=command", f"framework.python={sys.executable},{other}", PATTERN,
        "command.argv={python} -c 'import sys; print(len(sys.executable), \"images/sec\")'",
    )  # fmt: skip
    assert {s.settings["framework.python"]: s.measurement.throughput for s in samples} == {
        sys.executable: len(sys.executable),
        str(other): len(str(other)),
    }


def test_arguments_may_be_long_and_a_throughput_may_not_be_absurd(rig):
    script = ("framework=command", r"command.pattern=^(\S+)$")
    assert (
        rig.sample(*script, "command.argv=sh -c 'echo 5' " + f"{'x' * 50_000} " * 4).status == "ok"
    )
    for text in ("nan", "1e308"):
        assert "not a throughput" in rig.sample(*script, f"command.argv=echo {text}").note
