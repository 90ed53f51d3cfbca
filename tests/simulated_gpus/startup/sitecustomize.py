"""Python imports this as it starts. It installs the operators as soon as torch is imported."""

import importlib.machinery
import sys


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None:
            return None
        load = spec.loader.exec_module

        def load_and_install(module):
            load(module)
            importlib.import_module("simulated_gpus.operators").install()

        spec.loader.exec_module = load_and_install
        return spec


sys.meta_path.insert(0, AfterTorch())
