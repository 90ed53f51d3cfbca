"""The files in launch/, checked without the services that they are for."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start as ray_start

from scaler.envs import recipe
from scaler.plan import plan_sweep

ROOT = Path(__file__).parents[2]
LAUNCH = ROOT / "launch"
FILES = sorted(path.name for path in LAUNCH.iterdir())
SHELLCHECK = shutil.which("shellcheck", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

clouds = pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])


def text(name: str) -> str:
    return (LAUNCH / name).read_text()


def launcher_config(name: str) -> dict:
    """As `ray up` sees it, with the provider's defaults filled in."""
    return prepare_config(yaml.safe_load(text(name)))


def commands(config: dict) -> list[str]:
    return [line for key, lines in config.items() if key.endswith("_commands") for line in lines]


def assert_plans(command: list[str]) -> None:
    assert command[0] == "scaler"
    assert plan_sweep(command[1:]).points


def assert_ray_accepts(options: list[str]) -> None:
    assert ray_start.make_context("start", options).params["dashboard_host"] != "0.0.0.0"


@clouds
def test_a_launcher_file_fits_rays_schema_and_scales_to_zero(name):
    config = launcher_config(name)
    validate_config(config)
    types = config["available_node_types"]
    assert "GPU" not in types[config["head_node_type"]]["resources"]
    assert (types["gpu"]["min_workers"], types["gpu"]["resources"]["GPU"]) == (0, 8)


@clouds
def test_a_launcher_file_inherits_no_command_and_opens_nothing(name):
    config = launcher_config(name)
    assert set(commands(config)) == set(commands(yaml.safe_load(text(name))))
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    for command in config["head_start_ray_commands"] + config["worker_start_ray_commands"]:
        assert_ray_accepts(shlex.split(command.partition("ray start")[2]))


@clouds
def test_a_launcher_file_sends_what_the_installation_reads(name):
    mounts = launcher_config(name)["file_mounts"]
    assert all((ROOT / source).exists() for source in mounts.values())
    assert {"conf", "src", "constraints.txt"} <= {Path(source).name for source in mounts.values()}


def test_the_image_copies_files_that_exist():
    copied = re.findall(r"^COPY (.+) \S+$", text("Dockerfile"), re.MULTILINE)
    sources = " ".join(copied).split()
    assert "constraints.txt" in sources
    assert all((ROOT / source).exists() for source in sources)


def test_the_rayjob_is_private_and_matches_the_tested_ray():
    cluster = yaml.safe_load(text("rayjob.yaml"))["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster["workerGroupSpecs"][0]["minReplicas"] == 0
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


@pytest.mark.parametrize("name", FILES)
def test_no_file_ends_other_processes_or_installs_the_name_from_an_index(name):
    assert not re.search(r"ray stop|symmetric.run|pkill|killall|0\.0\.0\.0", text(name))
    for arguments in re.findall(r"pip\"? install (.*)", text(name)):
        assert "constraints.txt" in arguments
        assert "scaler" not in arguments.split()


def test_the_environments_that_the_files_build_exist():
    everything = "\n".join(map(text, FILES))
    named = re.findall(r"env create ([a-z][\w-]*)|ENVIRONMENTS[-=]\"?([\w -]+)", everything)
    names = {name for match in named for name in "".join(match).split()}
    assert {"horovod", "tensorflow-gpu"} <= names <= set(recipe.names())


def test_shellcheck():
    assert subprocess.run([SHELLCHECK, *LAUNCH.glob("*.sh")]).returncode == 0


@clouds
def test_shellcheck_of_launcher_commands(name):
    script = "\n".join(commands(launcher_config(name)))
    assert (
        subprocess.run([SHELLCHECK, "--shell=bash", "-"], input=script, text=True).returncode == 0
    )


@clouds
def test_the_sweep_in_a_launcher_file_plans(name):
    (command,) = re.findall(r"ray exec .* '(scaler .*)'", text(name))
    assert_plans(shlex.split(command))


def test_the_rayjobs_sweep_plans():
    assert_plans(shlex.split(yaml.safe_load(text("rayjob.yaml"))["spec"]["entrypoint"]))


def test_the_images_sweep_plans():
    (command,) = re.findall(r"^CMD (.*)", text("Dockerfile"), re.MULTILINE)
    assert_plans(json.loads(command))


def test_the_sweeps_in_the_guide_plan():
    guide = (ROOT / "docs" / "cluster.md").read_text().replace("\\\n", " ")
    found = re.findall(r"(?:\bscaler|slurm\.sh) +((?:\+sweep|model)=[^'`\n]*)", guide)
    assert found
    for arguments in found:
        assert_plans(["scaler", *shlex.split(arguments, comments=True)])


# Each stand-in records how it was called. The one for srun then waits, as Ray would, to be ended.
STAND_INS = {
    "srun": 'echo "$$ $RAY_AUTH_MODE $RAY_AUTH_TOKEN $*" >>steps; exec sleep 600',
    "ray": "test -s steps",
    "python": 'until [ "$(wc -l <steps)" -ge "$STEPS" ]; do sleep 0.01; done',
    "scaler": """
        [ "$1" = env ] && exit 1
        echo "$RAY_ADDRESS $RAY_AUTH_TOKEN scaler $*" >sweep
        exit 7
    """,
    "sleep": "case $1 in 600) exec /bin/sleep 600 ;; *) exec /bin/sleep 0.01 ;; esac",
}


@pytest.mark.parametrize(
    ("nodes", "arguments"), [(1, []), (4, ["model=resnet50", "gpus=8,16,32", "out=runs/nodes"])]
)
def test_the_slurm_script_runs_its_sweep_and_ends_its_own_steps(tmp_path, nodes, arguments):
    programs = tmp_path / ".venv" / "bin"
    programs.mkdir(parents=True)
    for name, body in STAND_INS.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    job = {
        "SLURMD_NODENAME": "node1",
        "SLURM_JOB_NUM_NODES": str(nodes),
        "STEPS": str(min(nodes, 2)),
    }

    done = subprocess.run([LAUNCH / "slurm.sh", *arguments], cwd=tmp_path, env=os.environ | job)

    assert done.returncode == 7
    address, token, *sweep = (tmp_path / "sweep").read_text().split()
    assert (address, len(token)) == ("node1:6379", 64)
    assert "cluster=ray" in sweep
    assert_plans(sweep)
    steps = [line.split() for line in (tmp_path / "steps").read_text().splitlines()]
    assert len(steps) == min(nodes, 2)
    for pid, mode, step_token, *step in steps:
        assert (mode, step_token) == ("token", token)
        assert_ray_accepts(step[step.index("start") + 1 :])
        assert not Path("/proc", pid).exists()
