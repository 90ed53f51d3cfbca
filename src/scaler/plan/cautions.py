"""What a user should hear before the GPU time is spent: a grid that runs, but misleads."""

from collections.abc import Sequence

from scaler.plan.trial import Trial

SLOW_LAYOUT = (
    "In fp32, layout=nhwc is usually the slower layout for PyTorch on a GPU. "
    "Add layout=nchw, or layout=nhwc,nchw to compare them."
)


def kind_of(trial: Trial) -> str | None:
    """All that the cautions ask of a trial: its layout, if it is one in which that is slow."""
    settings = trial.settings
    how = (settings.framework, settings.hardware, settings.precision)
    is_affected = (
        not trial.skip and settings.model.takes_images and how == ("torch", "cuda", "fp32")
    )
    return settings.layout if is_affected else None


def cautions(trials: Sequence[Trial]) -> list[str]:
    found = [SLOW_LAYOUT] if set(filter(None, map(kind_of, trials))) == {"nhwc"} else []
    return found + list(dict.fromkeys(filter(None, map(_stand_in, trials))))


def _stand_in(trial: Trial) -> str | None:
    meant, name = trial.point.shipped.get("model"), trial.settings.model.name
    if meant in (None, name) or any(key in trial.point.own for key in ("model", "model.name")):
        return None
    return f"On CPU devices this sweep runs {name} in place of {meant}."
