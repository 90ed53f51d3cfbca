"""The checks before a GPU sweep, run here on CPU devices."""

import pytest
from rig import recorded

from scaler.errors import SweepStopped

SWEEP = ("model=mlp", "gpus=2", "steps=1")


@pytest.fixture(autouse=True)
def also_on_cpus(monkeypatch):
    monkeypatch.setattr("scaler.cluster.preflight.CHECKED_ON", ("cpu",))


def replace_strategy(folder, name, implementation):
    (folder / "strategy").mkdir()
    (folder / "strategy" / f"{name}.yaml").write_text(
        f"name: {name}\nps_server: gpu\nvariable_update: {name}\n"
        f"implementation: {{torch: 'broken_links:{implementation}'}}"
    )
    return "--config-dir", str(folder)


def test_a_healthy_node_passes_and_the_checks_are_not_recorded(rig):
    assert rig.sample(*SWEEP).status == "ok"


def test_a_hang_is_tried_again_without_peer_access_to_name_the_cause(rig, tmp_path, capsys):
    broken = replace_strategy(tmp_path, "independent", "HangsWithPeerAccess")
    with pytest.raises(SweepStopped, match="no node passed"):
        rig.samples(*SWEEP, "timeout_s=4", *broken)
    assert "it works without peer access. PCIe ACS" in capsys.readouterr().err
    assert recorded(rig.folder) == []


def test_wrong_weights_stop_the_sweep_unless_the_checks_are_off(rig, tmp_path, capsys):
    broken = replace_strategy(tmp_path, "allreduce", "CorruptsGradients")
    with pytest.raises(SweepStopped):
        rig.samples(*SWEEP, *broken)
    assert "away from one process" in capsys.readouterr().err
    assert rig.sample(*SWEEP, "preflight=false", *broken).status == "ok"
