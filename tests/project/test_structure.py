"""The rules of docs/architecture.md that a tool can check."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import scaler
from scaler import shipped

PACKAGE = Path(scaler.__file__).parent
TREES = {
    ".".join(("scaler", *file.relative_to(PACKAGE).with_suffix("").parts)): ast.parse(
        file.read_bytes()
    )
    for file in PACKAGE.rglob("*.py")
}


def imports(tree):
    """Of scaler's own modules, also inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("scaler"):
            for name in node.names:
                options = (f"{node.module}.{name.name}", node.module, f"{node.module}.__init__")
                yield next(option for option in options if option in TREES)


def package_of(module):
    return module.split(".")[1]


def test_no_import_goes_round_in_a_cycle():
    # The top module only passes on `api`, when it is first asked for.
    modules = {
        name: set(imports(tree)) for name, tree in TREES.items() if name != "scaler.__init__"
    }
    packages = {}
    for name, imported in modules.items():
        others = {package_of(other) for other in imported} - {package_of(name)}
        packages.setdefault(package_of(name), set()).update(others)
    assert "cluster" in packages["experiment"]
    for graph in (modules, packages):
        graphlib.TopologicalSorter(graph).prepare()  # it raises an error that lists the cycle


def test_only_the_importers_know_a_strategy_by_its_name():
    # These two are also the names of a transport, a package or a tool.
    names = set(shipped.strategies()) - {"nccl", "horovod"}
    names |= {file["variable_update"] for file in shipped.strategies().values()} - {"horovod"}
    found = [
        f"{module}:{node.lineno}"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in names
        if package_of(module) != "importers"
    ]
    assert "ps_cpu" in names and not found


def test_the_driver_imports_no_framework_and_workers_import_no_ray_or_hydra():
    def loaded(module):
        code = f"import sys, {module}; print(*{{name.split('.')[0] for name in sys.modules}})"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not loaded("scaler.experiment.sweep") & {"torch", "tensorflow", "ray"}
    libraries = {"ray", "hydra", "numpy", "pydantic", "yaml"}
    assert not loaded("scaler.worker.tasks, scaler.worker.server") & libraries
