"""Trains and loads the models of Hugging Face's transformers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorwell.huggingface._pretrained import from_pretrained
    from tensorwell.huggingface._trainer import Trainer

__all__ = ["Trainer", "from_pretrained"]

# Each is imported when it is first used, since only Trainer needs Accelerate.
_MODULES = {"Trainer": "_trainer", "from_pretrained": "_pretrained"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
