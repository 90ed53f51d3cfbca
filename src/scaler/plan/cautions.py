"""What a user should hear before the GPU time is spent: a grid that runs, but misleads."""

from collections.abc import Sequence

from scaler.plan.trial import Trial

SLOW_LAYOUT = (
    "In fp32, layout=nhwc is usually the slower layout for PyTorch on a GPU. "
    "Add layout=nchw, or layout=nhwc,nchw to compare them."
)


def cautions(trials: Sequence[Trial]) -> list[str]:
    runnable = [trial.settings for trial in trials if not trial.skip]
    layouts = {
        settings.layout
        for settings in runnable
        if settings.model.takes_images
        and (settings.framework, settings.hardware, settings.precision) == ("torch", "cuda", "fp32")
    }
    return [SLOW_LAYOUT] if layouts == {"nhwc"} else []
