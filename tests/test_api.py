"""The Python API, and the published K80 figures through it."""

import runpy
import sys
from pathlib import Path

import pytest
from records import around, sweep, trial, write

import scaler

ANALYSIS = Path(__file__).parents[1] / "analysis"


def published(name):
    return scaler.load(ANALYSIS / "k80" / f"{name}.csv").set_index(["strategy", "gpu"])


def test_load_gives_a_frame_to_calculate_with(tmp_path):
    frame = scaler.load(write(tmp_path, sweep()), price=2)
    assert len(frame) == 18 and frame["mean"].isna().sum() == 2
    assert list(frame[frame.recommended].strategy) == ["ps_cpu", "ps_cpu", "allreduce", "allreduce"]
    assert (frame.cost_per_million.dropna() > 0).all()
    assert frame.images_per_joule.dtype == float


def test_load_takes_the_options_of_the_command(tmp_path):
    folder = write(tmp_path, trial(around(100)), trial(around(150), compile="graph"))
    frame = scaler.load(str(folder), by="compile", assume={"params.site": "lab"})
    assert list(frame.verdict) == ["slower", "best"] and set(frame["params.site"]) == {"lab"}


def test_bad_input_raises_the_public_error(tmp_path):
    with pytest.raises(scaler.UsageError, match="No such file"):
        scaler.load(tmp_path / "missing")


def test_run_returns_the_rows_of_its_sweep(tmp_path):
    overrides = ("model=mlp", "hardware=cpu", "cluster=none", "gpus=1", f"out={tmp_path}")
    assert scaler.run(*overrides, "dry_run=true").empty
    frame = scaler.run(*overrides, "samples=2", "steps=3")
    assert frame[["model", "status", "samples"]].to_numpy().tolist() == [["mlp", "ok", 2]]
    assert frame.equals(scaler.load(tmp_path))


def test_inception_on_aws():
    rows = published("inception3_aws")
    row = rows.loc["ps_cpu", 8]
    assert (round(row.efficiency, 4), round(row.ci_high - row["mean"], 2)) == (0.9004, 5.04)
    assert list(rows.index[rows.verdict == "slower"]) == [("ps_gpu", 8)]
    assert (rows.verdict["replicated_gpu", 8], row.verdict) == ("best", "tie")
    assert list(rows.index[rows.recommended]) == [("ps_cpu", gpus) for gpus in (1, 2, 4, 8)]


def test_inception_on_gce():
    rows = published("inception3_gce")
    assert "slower" not in set(rows.verdict) and rows.recommended["ps_cpu"].all()


def test_alexnet_on_aws():
    rows = published("alexnet_aws")
    assert list(rows.efficiency[:, 8].round(4)) == [0.4107, 0.7114]
    assert list(rows.verdict["ps_cpu"]) == ["tie", "slower", "slower", "slower"]


def test_the_analysis_sets_results_beside_the_published_ones(tmp_path, monkeypatch, capsys):
    mine = write(tmp_path / "mine", *(trial([9], model="alexnet", batch_size=b) for b in (8, 16)))
    monkeypatch.setattr(sys, "argv", ["published_k80.py", str(tmp_path / "out"), str(mine)])
    runpy.run_path(str(ANALYSIS / "published_k80.py"), run_name="__main__")
    alexnet = capsys.readouterr().out.partition("inception3")[0]
    assert "3,395.7 (71%) *" in alexnet and "Toby Boyd" in alexnet and "NVIDIA A100" in alexnet
    assert (tmp_path / "out" / "alexnet_aws" / "alexnet-throughput.png").exists()
