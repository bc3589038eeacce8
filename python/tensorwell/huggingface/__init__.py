"""Trains and loads the models of Hugging Face's transformers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorwell.huggingface._trainer import Trainer

__all__ = ["Trainer"]

# Each is imported when it is first used, since only Trainer needs Accelerate.
_MODULES = {"Trainer": "_trainer"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
