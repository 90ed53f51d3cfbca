"""What users made with the first release still works. See tests/released."""

import csv
import io
import json
import shutil

import pytest
from rig import TESTS, specimen

RELEASED = TESTS / "released"
SWEEP = ("model=mlp", "strategy=ps_cpu,allreduce", "gpus=1,2", "steps=8", "samples=2")


def test_a_folder_gives_the_same_value_in_every_column_that_it_had(command):
    with (RELEASED / "results/summary.csv").open(encoding="utf-8-sig") as file:
        before = list(
            csv.DictReader(line.replace(" 1 more samples", " 1 more sample") for line in file)
        )
    text = command("report", RELEASED / "results", "--format", "csv")
    now = list(csv.DictReader(io.StringIO(text.lstrip("\ufeff"))))
    assert len(before) == 10
    assert [{column: row[column] for column in before[0]} for row in now] == before


def test_compare_matches_its_trials_with_a_new_run(rig, command):
    rig.samples(*SWEEP)
    compared = json.loads(command("compare", RELEASED / "results", rig.folder, "--format", "json"))
    new = [pair["new"]["settings"] for pair in compared["matched"]]
    matched = {(settings["strategy"], settings["gpus"]) for settings in new}
    assert matched == {(strategy, n) for strategy in ("ps_cpu", "allreduce") for n in (1, 2)}


def test_a_sweep_can_go_on_in_it(rig, tmp_path):
    shutil.copytree(RELEASED / "results", tmp_path / "r")
    old = (tmp_path / "r/samples.jsonl").read_text()
    samples = rig.samples("model=mlp", "steps=8", out=tmp_path / "r")
    assert (tmp_path / "r/samples.jsonl").read_text().startswith(old)
    assert (len(samples), samples[-1].status) == (old.count("\n") + 1, "ok")


@pytest.mark.parametrize("name", ["summed", "pooled", "central"])
def test_a_users_strategy_trains_and_is_measured(rig, name):
    trial = (*specimen("plain"), f"strategy={name}", "gpus=2", f"--config-dir={RELEASED}/conf")
    assert all(rank.error <= 1e-5 < rank.moved for rank in rig.verify(*trial))
    assert rig.sample(*trial, "steps=2").status == "ok"
