"""How many nodes a sweep can use, before anything but their size is known."""

from scaler.plan import Plan, commands
from scaler.plan.resolve import fewest_nodes
from scaler.plan.schema import Config


class Needs:
    def __init__(self, plan: Plan) -> None:
        self.largest: int = max(config["gpus"] for config in plan.configs)
        self._spanning = {config["gpus"] for config in plan.configs if _can_span(config)}

    def nodes(self, size: int, available: int | None = None) -> int:
        """Those of its widest trial, or of the widest that the `available` nodes can hold."""
        widths = (fewest_nodes(gpus, size) for gpus in self._spanning)
        return max((n for n in widths if available is None or n <= available), default=1)


def _can_span(config: Config) -> bool:
    if config["hardware.name"] == "cpu" and config.options.oversubscribe:
        return False
    if config.framework.runs_own_loop:
        return commands.command_of(config).spans_nodes
    return config["framework.name"] not in config["strategy.one_node_in"]
