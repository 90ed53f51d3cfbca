import json

import pytest

from scaler.cli import main


@pytest.fixture
def command(capsys):
    """Run the command, check its exit status, and return what it printed for that status."""

    def run(*args, status=0):
        code = main([str(arg) for arg in args])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status == 2 else printed.out

    return run


@pytest.fixture
def summary(command):
    """The rows of `scaler report --format json`."""
    return lambda *args: json.loads(command("report", *args, "--format", "json"))
