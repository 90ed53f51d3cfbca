"""`scaler history`."""

import csv
import dataclasses
import json
import random
import shutil
import subprocess

import pytest
from support.records import around, nightly, trial, unmeasured, write
from support.rig import recorded


def history(command, *paths):
    return json.loads(command("history", *paths, "--format", "json"))


def test_it_names_the_run_and_what_else_changed_there(command, tmp_path):
    folders = nightly(tmp_path)
    random.Random(0).shuffle(folders)
    steady, slowed = sorted(history(command, *folders), key=lambda each: each["settings"]["gpus"])
    assert [run["measured_on"] for run in slowed["runs"]] == [
        f"2026-03-{d:02}" for d in range(1, 21)
    ]
    (change,) = slowed["changes"]
    assert (change["series"], change["runs"]) == ("night-13", 8) and not steady["changes"]
    assert change["change_low"] < -0.1 < change["change_high"] < -0.07
    assert change["differences"] == {
        "commit": ["c12", "c13"],
        "hardware.driver": ["570", "580"],
        "software.torch": ["2.10", "2.11"],
    }
    said = " ".join(command("history", tmp_path).split())
    assert "At night-13 (2026-03-13), 2 GPUs changed by -" in said and "torch 2.10 → 2.11" in said
    assert command("history", tmp_path, "--format", "md").startswith("**At night-13")


def day(number, rate, **more):
    return trial(around(rate), sample={"started": f"2026-03-{number:02}T01:00:00"}, **more)


def test_other_hardware_work_or_nodes_are_never_one_series(command, tmp_path):
    others = [{"machine": {"device": "NVIDIA L4"}}, {"machine": {"cpu": "Xeon"}}]
    others += [{"batch_size": 64}, {"nodes": ("a", "b")}]
    for number in range(1, 26):
        more = others[number // 5 - 1] if 5 <= number < 25 else {}
        write(tmp_path / str(number), day(number, 200 if more else 100, gpus=2, **more))
    found = history(command, tmp_path)
    assert [len(each["runs"]) for each in found] == [5] * 5
    assert not any(each["changes"] for each in found)
    assert "Runs on other hardware are other trials" in command("history", tmp_path)


def test_a_copy_is_no_run_and_an_axis_is_no_change(command, tmp_path):
    for number in range(1, 6):
        write(tmp_path / str(number), day(number, 100, seed=0), day(number, 50, seed=1))
    shutil.copytree(tmp_path / "3", tmp_path / "copy")
    found = history(command, tmp_path)
    assert [(len(each["runs"]), each["changes"]) for each in found] == [(5, [])] * 2


def test_a_summary_is_no_second_run_though_a_spreadsheet_has_rounded_it(command, tmp_path):
    folder, saved = write(tmp_path / "night", day(1, 100.123456)), tmp_path / "saved.csv"
    (row,) = csv.DictReader(command("report", folder, "--format", "csv").splitlines())
    with saved.open("w", newline="") as file:
        csv.writer(file).writerows([row, (row | {"mean": "100.12"}).values()])
    for paths in ((folder, saved), (saved, folder)):
        ((run,),) = (each["runs"] for each in history(command, *paths))
        assert run["mean"] == pytest.approx(100.123456)


def test_tables_of_one_day_with_other_means_are_other_runs(command, tmp_path):
    for rate in (100, 101):
        text = f"gpus,images/sec,measured_on,last_run\n1,{rate},2026-03-01,2026-03-01\n"
        (tmp_path / f"{rate}.csv").write_text(text)
    (found,) = history(command, tmp_path)
    assert [run["mean"] for run in found["runs"]] == [100, 101]


def test_it_says_when_a_trial_has_stopped_working_or_has_too_few_runs(command, tmp_path):
    write(tmp_path / "a", day(1, 100))
    (failed,) = unmeasured("oom", "out of memory")
    write(tmp_path / "b", [dataclasses.replace(failed, started="2026-03-02T01:00:00")])
    said = " ".join(command("history", tmp_path).split())
    assert "Too few runs to tell" in said and "it last ran at a (2026-03-01). Now it is oom" in said
    assert "No rate has changed" not in said
    assert "nothing was measured" in command("history", tmp_path / "b", status=2)


def test_tables_with_no_date_are_taken_as_given(command, tmp_path):
    files = [tmp_path / f"{name}.csv" for name in "zyxwvuts"]
    for at, file in enumerate(files):
        file.write_text(f"gpus,images/sec\n1,{100 + at % 2 - 30 * (at >= 5)}\n")
    ((change,),) = (each["changes"] for each in history(command, *files))
    assert change["series"].startswith("u") and change["change"] == pytest.approx(-0.3, abs=0.01)
    assert "in the order in which they were given" in " ".join(command("history", *files).split())


def test_a_sweep_records_the_commit_of_its_folder(cli, tmp_path):
    git = ("git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@localhost")
    for words in (("init",), ("commit", "--allow-empty", "-m", "first")):
        subprocess.run([*git, *words], check=True, capture_output=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    script = ("command.pattern=(\\d+) it/s", "--", "echo", "5 it/s")
    run = cli("cluster=none", "hardware=cpu", "samples=1", "out=r", *script)
    assert [sample.commit for sample in recorded(tmp_path / "r")] == [head[:12]], run.stderr


def test_a_version_that_every_night_varies_is_an_axis(command, tmp_path):
    for night in range(1, 15):
        ring = day(night, 100 if night < 8 else 85, software={"env.NCCL_ALGO": "Ring"})
        write(tmp_path / str(night), ring, day(night, 70, software={"env.NCCL_ALGO": "Tree"}))
    changes = [[each["series"] for each in own["changes"]] for own in history(command, tmp_path)]
    assert changes == [["8"], []]


def test_a_folder_that_is_topped_up_keeps_its_place(command, tmp_path):
    for night in range(1, 11):
        write(tmp_path / str(night), day(night, 100 if night < 6 else 80))
    write(tmp_path / "2", day(11, 100))
    ((change,),) = (each["changes"] for each in history(command, tmp_path))
    assert change["series"] == "6"


def test_trials_that_are_skipped_or_never_ran_are_named(command, tmp_path):
    def lacking(night, status, gpus):
        (sample,) = unmeasured(status, "why", gpus=gpus)
        return [dataclasses.replace(sample, started=f"2026-03-{night:02}T01:00:00")]

    for night in range(1, 7):
        eight = day(night, 700, gpus=8) if night < 6 else lacking(night, "skipped", 8)
        write(
            tmp_path / str(night), eight, lacking(night, "failed", 2), lacking(night, "skipped", 16)
        )
    said = " ".join(command("history", tmp_path).split())
    assert "8 GPUs: it last ran at 5 (2026-03-05). Now it is skipped" in said
    assert "2 GPUs: it has never run" in said and "16 GPUs" not in said
