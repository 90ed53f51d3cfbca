"""Programs that `scaler env create` runs inside a new environment, before it counts as ready.

Each fails with an exception, or prints a line that starts with "ok: " and says what it really ran.
"""


def expect(condition: object, problem: str) -> None:
    """An `assert` that `python -O` keeps."""
    if not condition:
        raise RuntimeError(problem)
