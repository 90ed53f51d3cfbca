import pytest

from scaler.cli import main

CUSTOM = ["model=custom", "model.input_shape=[8]", "model.num_classes=4"]
SCRIPT = ["framework=command", "command.pattern=(\\d+)"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["gpu=2"], "Did you mean gpus?"),
        (["model=resnet5O"], "Did you mean resnet50?"),
        (["model=mlp,resnet5O"], "Did you mean resnet50?"),
        (["+sweep=inceptoin"], "Did you mean inception?"),
        (["model.optimiser.lr=1"], "Did you mean model.optimizer?"),
        (["precision=fp61"], "precision=fp61 is not valid"),
        (["layout=NHWC"], "Did you mean nhwc?"),
        (["batch_size=0"], "batch_size=0 is not valid: it should be greater than 0"),
        (["batch_size=big"], "batch_size=big is not valid"),
        (["gpus=1,2.5"], "gpus=2.5 is not valid"),
        (["gpus=true"], "gpus=True is not valid"),
        (["timeout_s=nan"], "timeout_s=nan is not valid"),
        (["gpus="], "gpus= has no value"),
        (["gpus=range(2,2)"], "matches no value"),
        (["model=glob(nothing*)"], "matches no value"),
        (["gpus=interval(1,4)"], "List them"),
        (["gpus=1,,2"], "cannot read gpus=1,,2"),
        (["gpus=1,", "2"], "cannot read gpus=1,"),
        (["samples=1,2"], "Give it one value"),
        (["gpus=1,3", "global_batch_size=64"], "does not divide among gpus=3"),
        (["batch_size=2", "global_batch_size=64"], "Set one"),
        (["batch_size=range(1,1000000000)"], "the limit is 100,000"),
        (["batch_size=range(1,400)", "seed=range(400)"], "159,600 trials"),
        (["strategy=nccl", "hardware=cpu"], "Use strategy=allreduce"),
        (["hardware=cuda"], "needs an NVIDIA GPU"),
        (["model=custom"], "needs model.factory"),
        ([*CUSTOM, "model.factory=my_module"], "module:function"),
        ([*CUSTOM, "model.factory=a:b", "model.loss=mse"], "does not fit model.task"),
        (["data=imagefolder"], "needs data.path"),
        (["data.path=pictures"], "Add data=imagefolder"),
        (["cluster.address=head:6379"], "Add cluster=ray"),
        (["gpus=4", "devices=[0,1]"], "List more"),
        (["framework=command"], "needs command.argv"),
        ([*SCRIPT, "command.argv=train {gpu}"], "Did you mean gpus?"),
        ([*SCRIPT, "command.argv=train", "batch_size=1,2"], "Put {batch_size} in command.argv"),
        (["framework=command", "command.argv=x", "command.pattern=(a)(b)"], "has 2 groups"),
        (["framework=command", "command.argv=x", "command.format=horovd"], "Did you mean horovod?"),
        (["out=/proc/scaler"], "cannot write to out=/proc/scaler"),
        (["--config-dir", "nowhere", "gpus=1"], "is not a folder"),
        (["--gpus=2"], "unrecognized arguments"),
        (["reprot"], "Did you mean report?"),
    ],
)
def test_it_exits_2_with_the_cause_and_the_fix(arguments, expected, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert expected in output.err
    assert len(output.err.splitlines()) == 1
    assert output.out == ""
    assert not list(tmp_path.iterdir())


def test_a_broken_sweep_file_is_named(tmp_path, capsys):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/mine.yaml").write_text("gpus: [1")
    assert main(["--config-dir", str(tmp_path), "+sweep=mine"]) == 2
    assert "cannot read sweep/mine.yaml" in capsys.readouterr().err
