"""A hash of the user's code, so that samples from before and after an edit are never pooled."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_SCALER_ROOT = Path(__file__).parents[2]


class Sources:
    """Reads each file once per sweep, and imports none."""

    def __init__(self) -> None:
        self._digests: dict[tuple[str, ...], str | None] = {}

    def of_functions(self, *paths: str) -> str | None:
        """Of each "module:function"'s file, and of what it imports from the same place."""
        if paths not in self._digests:
            roots = [Path.cwd(), _SCALER_ROOT, *map(Path, filter(None, sys.path))]
            starts = []
            for module in (path.partition(":")[0] for path in paths if ":" in path):
                root = next((root for root in roots if _module_file(root, module)), None)
                if root is not None and not module.startswith("torchvision."):  # it has a version
                    starts.append((root, module))
            self._digests[paths] = _digest(starts)
        return self._digests[paths]

    def of_scripts(self, argv: Sequence[str]) -> str | None:
        scripts = tuple(word for word in argv if word.endswith((".py", ".sh")))
        if scripts not in self._digests:
            files = [Path(script) for script in scripts if Path(script).is_file()]
            self._digests[scripts] = _digest([(file.parent, file) for file in files])
        return self._digests[scripts]


def _digest(starts: Iterable[tuple[Path, str | Path]]) -> str | None:
    texts: dict[Path, bytes] = {}
    for root, start in starts:
        # An installed library is followed only within the package that holds the factory.
        local = isinstance(start, Path) or root == Path.cwd()
        scope = "" if local else str(start).rpartition(".")[0] or str(start)
        queue = [start if isinstance(start, Path) else _module_file(root, start)]
        while queue:
            if (file := queue.pop()) and file not in texts:
                texts[file] = file.read_bytes()
                imported = _imports(texts[file], file.relative_to(root).parts[:-1])
                queue += [_module_file(root, name) for name in imported if name.startswith(scope)]
    if not texts:
        return None
    return hashlib.sha256(b"\0".join(sorted(texts.values()))).hexdigest()[:12]


def _module_file(root: Path, module: str) -> Path | None:
    base = root.joinpath(*module.split("."))
    files = (base / "__init__.py", base.parent / f"{base.name}.py")
    return next((file for file in files if file.is_file()), None)


def _imports(source: bytes, package: Sequence[str]) -> Iterator[str]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # a shell script, or an error that the worker will name
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = list(package[: len(package) - node.level + 1]) if node.level else []
            base = parents + ([node.module] if node.module else [])
            yield from (".".join([*base, alias.name]) for alias in node.names)
            if base:
                yield ".".join(base)
