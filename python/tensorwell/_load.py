"""Loads safetensors files."""

import functools
import json
import math
import operator
import os
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from tensorwell import _frameworks, _jax, _native, _pytrees, _transfers
from tensorwell._arguments import Address, text
from tensorwell._errors import InvalidError, NoMemoryError
from tensorwell._filling import Fill, fill_all
from tensorwell._frameworks import Row
from tensorwell._slices import Slicer

# The types that `dtype` converts. Packed values and the exponents that scale them stay as they are.
_FLOATS = "bfloat16", "float16", "float32", "float64", "float8_e4m3", "float8_e5m2"


def _encoded(names: str | Iterable[str] | None) -> tuple[bytes, ...] | None:
    if names is None:
        return None
    return tuple(text("a name", name) for name in ([names] if isinstance(names, str) else names))


def open_tensors(
    transfer: _native.Transfer, url: Address, names: str | Iterable[str] | None, variant: str | None
) -> tuple[str, list[Row]]:
    chosen = text("variant", variant) if variant else None
    return transfer.open(os.fsencode(url), _encoded(names), None, chosen)


def describe(
    url: Address,
    names: str | Iterable[str] | None = None,
    store: Address | None = None,
    *,
    variant: str | None = None,
) -> dict[str, Any]:
    """Lists what `load` would read, from the files' headers alone.

    Args:
        url: A safetensors file, an index of shards, or a Hugging Face model's folder. It may be a
            path, or an address such as `tw://`, `s3://`, `hf://` or `https://`.
        names: The tensors to take, by names or by patterns such as "model.layers.0.*". The default
            is all of them.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
        variant: As for `load`.

    Returns:
        A dict with two entries. "metadata" is the files' metadata, as a dict of strings. "tensors"
        maps each tensor's name to a dict with its "dtype", "shape" and "bytes".

    Raises:
        FileNotFoundError: The file, or one of the shards, does not exist.
        ValueError: A name or a pattern matches no tensor.
        OSError: A file cannot be read, or is damaged.
    """
    with _transfers.borrow(store) as transfer:
        metadata, found = open_tensors(transfer, url, names, variant)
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
    dtype: Any = None,
    variant: str | None = None,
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
            path, or an address such as `tw://`, `s3://`, `hf://` or `https://`.
        device: "cuda", "cuda:N" or "cpu".
        names: The tensors to take, by names or by patterns such as "model.layers.0.*". The default
            is all of them.
        framework: The kind of tensors to return: "torch", "numpy", "jax" or "dlpack". With "jax",
            a pytree comes back nested as it was saved, and its classes become dicts.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
        dtype: A floating type, such as "bfloat16" or `torch.float16`. Floating tensors are
            converted to it on the device, and the others stay as they are.
        variant: Takes a folder's files of this variant, such as "fp16" for
            `model.fp16.safetensors`. The default is the plain files, or else the only variant.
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
        A dict of tensors by name. Each has its own storage, and is ready on every CUDA stream.
        Names that were tied when `save` wrote them give the same tensor.

    Raises:
        FileNotFoundError: The file, one of the shards or the variant does not exist.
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
    wanted = None if dtype is None else target.float_name(dtype)
    with _transfers.borrow(store, target.device, path, stats) as transfer:
        metadata, found = open_tensors(transfer, url, names, variant)
        where, ties = os.fsdecode(url), transfer.ties()
        if slicer.cuts or wanted:
            tensors = _read_parts(where, transfer, target, found, slicer, names is None, wanted)
        else:
            own = [row for row in found if row[0] not in ties] if ties else found
            tensors = read_whole(where, transfer, target, own)
            tensors |= {name: tensors[first] for name, first in ties.items()}
    if not is_jax:
        return tensors
    restorer = _pytrees.Restorer(os.fsdecode(url), tensors, json.loads(metadata))
    tree = restorer.as_saved(place, names is None) if like is None else restorer.like(like)
    return cast("dict[str, Any]", tree)


@contextmanager
def _allocating(url: str, device: str, rows: list[Row]) -> Iterator[list[Any]]:
    """Gives a list for the rows' tensors, and names a failure."""
    made: list[Any] = []
    try:
        yield made
    except BaseException as cause:
        taken = sum(row[3] for row in rows[: len(made)])
        # The traceback would keep them.
        made.clear()
        traceback.clear_frames(cause.__traceback__)
        if isinstance(cause, InvalidError) and url not in str(cause):
            raise InvalidError(f"{url}: {cause}") from None
        if isinstance(cause, MemoryError):
            if cause.__context__:
                traceback.clear_frames(cause.__context__.__traceback__)
            raise NoMemoryError(
                f"{url}: out of memory on {device} after {taken / 2**20:,.0f} of the "
                f"{sum(row[3] for row in rows) / 2**20:,.0f} MiB that the tensors need; `names` or "
                f"`split` loads a part ({cause})"
            ) from None
        raise


def read_whole(
    url: str, transfer: _native.Transfer, target: _frameworks.Framework, rows: list[Row]
) -> dict[str, Any]:
    with _allocating(url, target.device, rows) as made:
        target.read_new(rows, made, functools.partial(transfer.read_whole, rows))
    return dict(zip(map(operator.itemgetter(0), rows), made, strict=True))


def allocate(
    url: str, target: _frameworks.Framework, rows: list[Row]
) -> tuple[list[Any], list[int]]:
    """The rows' tensors and their addresses, for a read that is to come."""
    addresses: list[int] = []
    with _allocating(url, target.device, rows) as made:
        target.read_new(rows, made, addresses.extend)
    return made, addresses


def _read_parts(
    url: str,
    transfer: _native.Transfer,
    target: _frameworks.Framework,
    found: list[Row],
    slicer: Slicer,
    is_whole_model: bool,
    wanted: str | None,
) -> dict[str, Any]:
    """Tied tensors stay tied if the same box is taken of them."""
    ties, boxes = transfer.ties(), []
    rows: list[Row] = []
    numbers: dict[str, int] = {}
    known: dict[Any, int] = {}
    with _allocating(url, target.device, rows) as made:
        wanted_bytes = target.empty(wanted, (), 8)[0].itemsize if wanted else 0
        for name, dtype, whole, size in found:
            start, shape = slicer.box(name, whole)
            numbers[name] = known.setdefault((ties.get(name, name), start, shape), len(rows))
            if numbers[name] == len(rows):
                size = size and size // math.prod(whole) * math.prod(shape)
                boxes.append((name, dtype, start, shape, size))
                if wanted and dtype.startswith(_FLOATS):
                    dtype, size = wanted, wanted_bytes * math.prod(shape)
                rows.append((name, dtype, shape, size))
        if is_whole_model:
            slicer.check_all_used()
        addresses = target.empty_all(rows, made)
        fill_all(
            transfer,
            target,
            [
                Fill(*box, tensor, address if box[1] == row[1] else 0)
                for box, row, tensor, address in zip(boxes, rows, made, addresses, strict=True)
            ],
        )
    return {name: made[number] for name, number in numbers.items()}
