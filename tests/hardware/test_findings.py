import dataclasses

import pynvml
import pytest
from simulated_gpus.nvml.shapes import LINK_DOWN, LINK_TO_SWITCH

from scaler.hardware.findings import Finding, inspect, inspect_wheels, link_matrix
from scaler.hardware.inventory import read_inventory


def complaints(shm_bytes: int = 2**34) -> list[Finding]:
    inventory = dataclasses.replace(read_inventory(), shm_bytes=shm_bytes)
    found = [finding for finding in inspect(inventory) if finding.level != "ok"]
    assert all(finding.fix for finding in found)
    return found


@pytest.mark.parametrize("shape", ["dgx1", "h100", "pcie4"])
def test_a_healthy_machine_draws_no_complaint(simulate, shape):
    simulate(shape)
    assert complaints() == []


@pytest.mark.parametrize(
    ("fields", "subject", "words"),
    [
        ({"pids": [77], "used_bytes": 2**31}, "GPU 3", "PID 77 (2.0 GiB)"),
        ({"used_bytes": 2**33}, "GPU 3", "not visible from here"),
        ({"pcie_width": 4}, "GPU 3", "x4 of x16"),
        ({"power_limit_mw": 450_000}, "GPU 3", "450 W, below the default of 700 W"),
        ({"nvlinks": [LINK_DOWN] + 17 * [LINK_TO_SWITCH]}, "GPU 3", "17 of its 18"),
        ({"p2p": 8 * [pynvml.NVML_P2P_STATUS_NOT_SUPPORTED]}, "peer access", "GPUs 3 and 4"),
        ({"name": "NVIDIA H200"}, "GPU types", "7 × NVIDIA H100 80GB HBM3, 1 × NVIDIA H200"),
        ({"mig": 1}, "MIG", "GPU 3. NCCL cannot join instances, so scaler uses the other GPUs"),
    ],
)
def test_one_fault_gives_one_warning(simulate, fields, subject, words):
    simulate("h100").set(3, **fields)
    (finding,) = complaints()
    assert (finding.level, finding.subject) == ("warning", subject)
    assert words in finding.message


def test_an_sxm_board_with_no_active_link(simulate):
    machine = simulate("dgx1")
    for gpu in range(8):
        machine.set(gpu, nvlinks=6 * [LINK_DOWN])
    assert sum("0 of its 6 NVLinks" in finding.message for finding in complaints()) == 8


def test_dockers_default_shm(simulate):
    simulate("pcie4")
    (finding,) = complaints(shm_bytes=64 * 2**20)
    assert "64 MiB" in finding.message
    assert "--shm-size" in finding.fix


@pytest.mark.parametrize(
    ("fields", "cause", "fix"),
    [
        ({"driver": "470.256.02", "cuda": 11040}, "CUDA up to 11.4", "580 or newer"),
        ({"error": pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH}, "version mismatch", "reboot"),
    ],
)
def test_a_bad_driver_is_an_error(simulate, fields, cause, fix):
    simulate("pcie4").set_system(**fields)
    (finding,) = complaints()
    assert finding.level == "error"
    assert cause in finding.message
    assert fix in finding.fix


def test_wheels_that_overwrite_each_other():
    (finding,) = inspect_wheels({"nvidia_nccl_cu12": "2.27.5", "nvidia-nccl-cu13": "2.29.7"})
    assert finding.level == "error"
    assert "nvidia-nccl-cu12 2.27.5 and nvidia-nccl-cu13 2.29.7" in finding.message


def test_wheels_that_do_not():
    side_by_side = {"nvidia-nccl-cu13": "2", "nvidia-cublas": "13", "nvidia-cublas-cu12": "12"}
    assert [finding.level for finding in inspect_wheels(side_by_side)] == ["ok"]
    assert inspect_wheels({"numpy": "2.3"}) == []


def test_link_matrix(simulate, monkeypatch):
    simulate("pcie4").set(1, ancestors=None, cores=None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,3")
    assert link_matrix(read_inventory()).splitlines() == [
        "      GPU1  GPU2  GPU3  NUMA  Cores",
        "GPU1  X     ?     ?     0     ?",
        "GPU2  SYS   X     PIX   1     28-55,84-111",
        "GPU3  SYS   PIX   X     1     28-55,84-111",
    ]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert link_matrix(read_inventory()) == ""
