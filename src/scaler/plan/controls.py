"""What `explain=true` adds to a trial. Each control takes one more cost out of its step."""

from scaler import shipped
from scaler.declaring import Tag
from scaler.plan.grid import Point
from scaler.plan.trial import Trial
from scaler.settings import IN_TRIAL, cuts_at_buckets, shard_count, tagged


def controls_of(trial: Trial) -> list[Point]:
    """The trial with its data on the device, then with no exchange too, then on one device."""
    settings = trial.settings
    if trial.skip or settings.command:
        return []
    traits = settings.strategy.traits
    exchange = set(tagged(Tag.EXCHANGE)) - set(tagged(Tag.STRATEGY))
    if cuts_at_buckets(settings.framework, settings.compile):
        exchange.remove("bucket_mb")  # there it shapes the computation too
    changes = {name: IN_TRIAL[name].default for name in exchange}
    if traits.sharded:  # the whole model may not fit, so its controls keep their part of it
        size = settings.strategy.shard_size
        changes["strategy.shard_size"] = shard_count(traits, size, settings.gpus, trial.nodes)
    resident = trial.point.but(data="replay" if settings.data_factory else "synthetic")
    alone = resident.but(
        strategy=traits.controlled_by or shipped.control(),
        batch_size=settings.batch_size,
        effective_batch_size=None,
        accumulate=settings.accumulate,
        **changes,
    )
    return [resident, alone, alone.but(gpus=1)]
