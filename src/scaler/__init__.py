"""Multi-GPU scaling experiments. `__all__` is the public Python API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scaler.api import SweepStopped, UsageError, compare, fit, load, plot, run, tune

__version__ = "0.2.0"
__all__ = ["SweepStopped", "UsageError", "compare", "fit", "load", "plot", "run", "tune"]


def __getattr__(name: str) -> Any:
    # Lazy, because workers import this package in environments without Hydra or pandas.
    if name in __all__:
        from scaler import api

        return getattr(api, name)
    raise AttributeError(f"module 'scaler' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
