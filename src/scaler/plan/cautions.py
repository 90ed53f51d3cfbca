"""What a user should hear before the GPU time is spent: a grid that runs, but misleads."""

from collections.abc import Sequence

from scaler.plan.resolve import Planned

SLOW_LAYOUT = (
    "In fp32, layout=nhwc is usually the slower layout for PyTorch on a GPU. "
    "Add layout=nchw, or layout=nhwc,nchw to compare them."
)


def cautions(trials: Sequence[Planned]) -> list[str]:
    layouts = {
        trial.layout
        for trial in (planned.trial for planned in trials if not planned.skip)
        if trial.model.takes_images
        and (trial.framework, trial.hardware, trial.precision) == ("torch", "cuda", "fp32")
    }
    return [SLOW_LAYOUT] if layouts == {"nhwc"} else []
