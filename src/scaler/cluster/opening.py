"""Opens whichever kind of cluster a sweep asks for."""

import contextlib
import importlib.util
from collections.abc import Callable, Collection, Iterator

from scaler.cluster.nodes import Cluster, OneMachine
from scaler.errors import UsageError
from scaler.node.agent import Agent
from scaler.plan import Plan
from scaler.worker.spec import Runtime


@contextlib.contextmanager
def open_cluster(
    plan: Plan,
    say: Callable[[str], None],
    runtimes: Collection[Runtime] = (),
    *,
    every_node: bool = False,
) -> Iterator[Cluster]:
    """Reserve whole nodes, and give everything back on the way out.

    A private Ray starts while the frameworks of `runtimes` are being imported. With
    `every_node`, it takes all that are free, and not only those that the plan needs.
    """
    kind = plan.options.cluster.name
    if kind == "none":
        with contextlib.closing(Agent()) as agent:
            yield OneMachine(agent)
        return

    if not importlib.util.find_spec("ray"):
        raise UsageError(
            f"cluster={kind} needs Ray: pip install 'ray[default]'. "
            "On one machine, cluster=none does without it."
        )
    from scaler.cluster import ray_session  # Ray is slow to import, and reads its settings then

    if kind == "local":
        session = ray_session.embedded(plan, say, runtimes)
    else:
        session = ray_session.existing(plan, say, every_node)
    with session as cluster:
        yield cluster
