"""The config files: scaler's own, and the user's from --config-dir.

Hydra takes about 0.2 s to compose a point. So each file is read once here, and the grid is merged
from plain mappings.
"""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from scaler.errors import UsageError, suggest
from scaler.plan.overrides import Axes, flatten, parse_overrides
from scaler.plan.schema import default_tree
from scaler.shipped import CONF

GROUPS = ("framework", "model", "strategy", "hardware", "data", "cluster")

# The first entry of config.yaml's defaults list, from which `--cfg job` composes its answer.
ConfigStore.instance().store("declared_defaults", default_tree(), provider="main")


class Library:
    def __init__(self, config_dir: str | None = None) -> None:
        setbase("1.3")
        Plugins.instance()  # registers the sources that read files
        search_path = create_config_search_path(str(CONF))
        if config_dir is not None:
            folder = Path(config_dir).expanduser().absolute()
            if not folder.is_dir():
                raise UsageError(f"--config-dir {config_dir} is not a folder.")
            search_path.prepend("user", f"file://{folder}", anchor="main")
        self.loader = ConfigLoaderImpl(search_path)
        self._options: dict[tuple[str, str], dict[str, Any]] = {}

        self.defaults = default_tree() | _tree(self._read("config"))
        self.defaults.pop("hydra", None)
        self.default_choices = _choices(self.defaults.pop("defaults"))

    def option(self, group: str, name: Any) -> dict[str, Any]:
        """The keys under `group` when it is set to `name`."""
        name = str(name)
        if (group, name) not in self._options:
            self._require(group, name)
            file = self._read(f"{group}/{name}")
            tree = _tree(file)
            if "defaults" in tree or file.header["package"]:
                with _explained(f"{group}/{name}.yaml"):
                    composed = self.loader.load_configuration(f"{group}/{name}", [], RunMode.RUN)
                tree = OmegaConf.to_container(composed[group])  # type: ignore[assignment]
            # A model that extends another is named after its own file, unless it says otherwise.
            named = "name" in _tree(file).get(group, _tree(file)) or group != "model"
            self._options[group, name] = tree if named else tree | {"name": name}
        return self._options[group, name]

    def sweep(self, name: Any) -> tuple[Axes, Axes]:
        """What a sweep sets: the part that scaler ships, and the part that is the user's own."""
        self._require("sweep", name := str(name))
        with _explained(f"sweep/{name}.yaml"):
            listed = self.loader.compute_defaults_list("config", [f"+sweep={name}"], RunMode.RUN)
        shipped: Axes = {}
        own: Axes = {}
        for entry in listed.defaults:
            if entry.config_path and entry.config_path.startswith("sweep/"):
                file = self._read(entry.config_path)
                layer = shipped if file.provider == "main" else own
                layer.update(self._axes(_tree(file)))
        return shipped, own

    def _axes(self, sweep: dict[str, Any]) -> Axes:
        choices = _choices(sweep.pop("defaults", []))
        params = flatten(sweep.pop("hydra", {}).get("sweeper", {}).get("params") or {})
        axes = {key: [value] for key, value in (choices | flatten(sweep)).items()}
        for key, value in params.items():
            if isinstance(value, str):
                axes |= parse_overrides([f"{key}={value}"], self.loader)
            else:
                axes[key.lstrip("+")] = [value]
        return axes

    def _require(self, group: str, name: str) -> None:
        if name not in (names := self.loader.get_group_options(group)):
            raise UsageError(f"there is no {group} {name!r}. {suggest(name, names)}")

    def _read(self, path: str) -> ConfigResult:
        source = next(source for source in self.loader.get_sources() if source.is_config(path))
        with _explained(f"{path}.yaml"):
            return source.load_config(path)


def _tree(file: ConfigResult) -> dict[str, Any]:
    tree: Any = OmegaConf.to_container(file.config)
    if not isinstance(tree, dict):
        raise UsageError(f"a config file in {file.path} is a list. Write it as KEY: VALUE lines.")
    return tree


def _choices(defaults: list[Any]) -> dict[str, Any]:
    """The groups that a defaults list picks, as in `- override /model: vgg16`."""
    pairs = (pair for entry in defaults if isinstance(entry, dict) for pair in entry.items())
    return {group: name for key, name in pairs if (group := key.split()[-1].lstrip("/")) in GROUPS}


@contextlib.contextmanager
def _explained(file: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about Hydra's own past versions
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, ValueError) as error:
        reason = " ".join(str(error).split("\n\n")[0].split())
        raise UsageError(f"cannot read {file}: {reason}") from None
