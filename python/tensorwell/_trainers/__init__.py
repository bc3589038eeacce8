"""Makes a `Loader` work in Lightning and Accelerate with no code of the user's.

Both do their work on data only for PyTorch's `DataLoader`, and neither has a way to register
another kind. So their public methods that receive a loader are wrapped, to put an adapter around a
`Loader`. The wrappers pass everything else through. They are installed when a program makes its
first loader of PyTorch's tensors, or later, when it imports the framework.
"""

import importlib
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

# For each framework's module, the module of this package whose `install` takes it.
_waiting = {
    "accelerate": "accelerate",
    "lightning.pytorch.strategies.strategy": "lightning",
    "pytorch_lightning.strategies.strategy": "lightning",
}


def _install(module: ModuleType) -> None:
    if name := _waiting.pop(module.__name__, None):
        importlib.import_module(f"{__name__}.{name}").install(module)


class _SourceLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _install(module)


class _Finder:
    """Notices a framework's import."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _waiting else None
        if spec is None or not (spec.origin or "").endswith(".py"):
            return None
        spec.loader = _SourceLoader(name, str(spec.origin))
        return spec


def install() -> None:
    for name in list(_waiting):
        if module := sys.modules.get(name):
            _install(module)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
