"""Loads safetensors files."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tensorwell import _frameworks, _transfers
from tensorwell._arguments import Address, text
from tensorwell._errors import InvalidError, NoMemoryError
from tensorwell._slices import Slicer


def _encoded(names: str | Iterable[str] | None) -> tuple[bytes, ...] | None:
    if names is None:
        return None
    return tuple(text("a name", name) for name in ([names] if isinstance(names, str) else names))


def describe(
    url: Address, names: str | Iterable[str] | None = None, store: Address | None = None
) -> dict[str, Any]:
    """What `load` would read: {"metadata": {…}, "tensors": {name: {"dtype", "shape", "bytes"}}}."""
    with _transfers.borrow(store) as transfer:
        metadata, found = transfer.open(os.fsencode(url), _encoded(names), None)
    tensors = {
        name: {"dtype": dtype, "shape": shape, "bytes": size} for name, dtype, shape, size in found
    }
    return {"metadata": json.loads(metadata), "tensors": tensors}


def load(
    url: Address,
    device: Any = "cuda",
    names: str | Iterable[str] | None = None,
    framework: str = "torch",
    store: Address | None = None,
    *,
    split: Mapping[str, int] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    slices: Mapping[str, Any] | None = None,
    path: str = "auto",
    stats: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Reads a safetensors file, an index, or a Hugging Face folder: a path, `tw://…` or `s3://…`.

    The tensors are ready on every stream, and each has memory of its own.

    Args:
        device: "cuda", "cuda:N" or "cpu".
        names: The tensors to read, by names or by patterns like "model.layers.0.*".
        framework: "torch", "numpy" or "dlpack".
        store: A folder or s3:// prefix. By default TENSORWELL_STORE, else the command line's.
        split: For names or patterns, the dimension to share among the ranks, as `torch.chunk` does.
        rank, world_size: For `split`. By default torch.distributed's, if it is initialised.
        slices: For names or patterns, a slice or a tuple of them. `split` shares what they leave.
        path: "auto", or one of "mapped", "staged", "gds", "rdma" and "host" to force it.
        stats: A dict that receives the bytes of each path, and any fallback.
    """
    target = _frameworks.choose(framework, f"cuda:{device}" if type(device) is int else str(device))
    slicer = Slicer(split, slices, rank, world_size)
    tensors: dict[str, Any] = {}
    with _transfers.borrow(store, target.device, path, stats) as transfer:
        _, found = transfer.open(os.fsencode(url), _encoded(names), None)
        try:
            parts = _allocate(os.fsdecode(url), found, slicer, names is None, target, tensors)
            transfer.read(parts)
        except BaseException:
            # The traceback would keep them.
            tensors.clear()
            raise
    return tensors


def _allocate(
    url: str,
    found: list[tuple[str, str, tuple[int, ...], int]],
    slicer: Slicer,
    is_whole_model: bool,
    target: _frameworks.Framework,
    tensors: dict[str, Any],
) -> list[tuple[str, int, int, Any, Any]]:
    plans, parts = [], []
    try:
        for name, dtype, whole, size in found:
            start, shape = slicer.box(name, whole)
            size = size and size // math.prod(whole) * math.prod(shape)
            plans.append((name, dtype, start, shape, size))
        if is_whole_model:
            slicer.check_all_used()
        for name, dtype, start, shape, size in plans:
            tensors[name], address = target.empty(dtype, shape, size)
            parts.append((name, address, size, start, shape))
    except InvalidError as cause:
        raise InvalidError(f"{url}: {cause}") from None
    except MemoryError as cause:
        needed, taken = sum(plan[4] for plan in plans), sum(part[2] for part in parts)
        raise NoMemoryError(
            f"{url}: out of memory on {target.device} after {taken / 2**20:,.0f} of the "
            f"{needed / 2**20:,.0f} MiB that the tensors need; `names` or `split` loads a part "
            f"({cause})"
        ) from None
    target.settle()
    return parts
