"""What `explain=true` adds to a trial. Each control takes one more cost out of its step."""

from scaler import shipped
from scaler.declaring import Tag
from scaler.plan.grid import Point
from scaler.plan.trial import Trial
from scaler.settings import IN_TRIAL, cuts_at_buckets, tagged


def controls_of(trial: Trial) -> list[Point]:
    """The trial on synthetic data, then with no exchange either, then on one device as well."""
    settings = trial.settings
    if trial.skip or settings.command:
        return []
    exchange = set(tagged(Tag.EXCHANGE)) - set(tagged(Tag.STRATEGY))
    if cuts_at_buckets(settings.framework, settings.compile):
        exchange.remove("bucket_mb")  # there it shapes the computation too
    synthetic = trial.point.but(data="synthetic")
    alone = synthetic.but(
        strategy=shipped.control(),
        batch_size=settings.batch_size,
        **{name: IN_TRIAL[name].default for name in exchange},
    )
    return [synthetic, alone, alone.but(gpus=1)]
