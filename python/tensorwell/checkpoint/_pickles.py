"""Reads what a checkpoint can hold only as a pickle, and lets none of it run code."""

import dataclasses
import io
import pickle
from typing import Any

import torch
from torch.distributed.checkpoint import filesystem
from torch.distributed.checkpoint import metadata as dcp

from tensorwell._errors import StorageError

_ALLOW = "if you trust the checkpoint, pass that class to torch.serialization.add_safe_globals"


def _path_text(*parts: str) -> str:
    return "/".join(parts)


def _allowed() -> dict[tuple[str, str], Any]:
    """Classes that only hold data, and those that the program has declared safe."""
    classes: list[Any] = [
        *filter(dataclasses.is_dataclass, vars(dcp).values()),
        *filter(lambda item: hasattr(item, "__qualname__"), torch.serialization.get_safe_globals()),
        dcp._MEM_FORMAT_ENCODING,
        filesystem._StorageInfo,
        torch.Size,
        torch.serialization._get_layout,
    ]
    allowed = {(kind.__module__, kind.__qualname__): kind for kind in classes}
    allowed |= {("torch", name): v for name, v in vars(torch).items() if type(v) is torch.dtype}
    allowed |= {(module, "PosixPath"): _path_text for module in ("pathlib", "pathlib._local")}
    return allowed | {("collections", "OrderedDict"): dict}


class _Unpickler(pickle.Unpickler):
    def __init__(self, url: str, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self._url, self._allowed = url, _allowed()

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._allowed:
            raise StorageError(f"{self._url}: it asks to run {module}.{name}; {_ALLOW}")
        return self._allowed[module, name]


def read_plain(url: str, content: bytes) -> Any:
    try:
        return _Unpickler(url, content).load()
    except StorageError:
        raise
    except Exception as cause:
        raise StorageError(f"{url}: this is damaged: {cause!r}") from None


def read_saved(name: str, content: Any) -> Any:
    """What `torch.save` wrote, with the restrictions of PyTorch's own reader."""
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as cause:
        raise StorageError(f'"{name}" is damaged, or not safe to load: {cause}') from None
