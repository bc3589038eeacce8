"""Loads safetensors files."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

from tensorwell import _frameworks, _jax, _pytrees, _transfers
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
    """Lists what `load` would read, from the files' headers alone.

    Args:
        url: A safetensors file, an index of shards, or a Hugging Face model's folder. It may be a
            path, a `tw://` address or an `s3://` address.
        names: The tensors to take, by names or by patterns such as "model.layers.0.*". The default
            is all of them.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.

    Returns:
        A dict with two entries. "metadata" is the files' metadata, as a dict of strings. "tensors"
        maps each tensor's name to a dict with its "dtype", "shape" and "bytes".

    Raises:
        FileNotFoundError: The file, or one of the shards, does not exist.
        ValueError: A name or a pattern matches no tensor.
        OSError: A file cannot be read, or is damaged.
    """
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
    like: Any = None,
    path: str = "auto",
    stats: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Reads tensors from safetensors files into GPU or host memory.

    Args:
        url: A safetensors file, an index of shards, or a Hugging Face model's folder. It may be a
            path, a `tw://` address or an `s3://` address.
        device: "cuda", "cuda:N" or "cpu".
        names: The tensors to take, by names or by patterns such as "model.layers.0.*". The default
            is all of them.
        framework: The kind of tensors to return: "torch", "numpy", "jax" or "dlpack". With "jax",
            a pytree comes back nested as it was saved, and its classes become dicts.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
        split: Maps names or patterns to a dimension. Those tensors are divided among the ranks
            along that dimension, as `torch.chunk` does, and only this rank's part is read.
        rank: This process's rank, for `split`. The default is that of `torch.distributed`.
        world_size: The number of ranks, for `split`. The default is that of `torch.distributed`.
        slices: Maps names or patterns to a slice, or to a tuple of slices. Only that part of those
            tensors is read. If `split` names a tensor too, it divides that part.
        like: With "jax", a pytree of arrays or `ShapeDtypeStruct`s. The result gets its structure,
            its classes and its shardings, in place of `device`.
        path: "auto", or one of "mapped", "staged", "gds", "rdma" and "host" to force that path.
        stats: A dict that receives the bytes that each path moved, and any fallback.

    Returns:
        A dict of tensors by name. Each has memory of its own, and is ready on every CUDA stream.

    Raises:
        FileNotFoundError: The file, or one of the shards, does not exist.
        ValueError: An argument is not valid, or a name or a pattern matches no tensor.
        MemoryError: The tensors do not fit in the device's memory.
        OSError: A file cannot be read, is damaged, or changed while it was read.
        RuntimeError: There is no such GPU, or the forced path cannot run here.
    """
    device = f"cuda:{device}" if type(device) is int else str(device)
    is_jax = framework == "jax"
    if like is not None and not is_jax:
        raise InvalidError('`like` is a pytree of JAX\'s; pass framework="jax" too')
    place = _jax.find_device(device) if is_jax and like is None else None
    # JAX keeps most of a GPU's memory for its own allocator, so its arrays go through the host.
    target = _frameworks.choose(*(("numpy", "cpu") if is_jax else (framework, device)))
    slicer = Slicer(split, slices, rank, world_size)
    tensors: dict[str, Any] = {}
    with _transfers.borrow(store, target.device, path, stats) as transfer:
        metadata, found = transfer.open(os.fsencode(url), _encoded(names), None)
        try:
            parts = _allocate(os.fsdecode(url), found, slicer, names is None, target, tensors)
            transfer.read(parts)
        except BaseException:
            # The traceback would keep them.
            tensors.clear()
            raise
    if not is_jax:
        return tensors
    restorer = _pytrees.Restorer(os.fsdecode(url), tensors, json.loads(metadata))
    tree = restorer.as_saved(place, names is None) if like is None else restorer.like(like)
    return cast("dict[str, Any]", tree)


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
