"""Loads safetensors files into a module's own tensors."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorwell import _frameworks, _transfers
from tensorwell._arguments import Address
from tensorwell._errors import InvalidError, NoMemoryError
from tensorwell._filling import Fill, fill_all
from tensorwell._frameworks import Row
from tensorwell._load import open_tensors
from tensorwell._outgoing import dtype_name
from tensorwell._slices import Shape

_NAMES_SHOWN = 5
_RENAMING = "; tensorwell.huggingface.from_pretrained renames and merges as transformers does"


class Unmatched(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class _Slot(NamedTuple):
    """One of the module's tensors, or this rank's part of it."""

    tensor: Any
    whole: Shape
    start: Shape | None
    identity: Any  # tied tensors have the same


def load_into(
    module: Any,
    url: Address,
    store: Address | None = None,
    *,
    strict: bool = True,
    variant: str | None = None,
    path: str = "auto",
    stats: dict[str, Any] | None = None,
) -> Unmatched:
    """Fills the parameters and buffers of a PyTorch module, with no second copy of them.

    The tensors keep their memory, device, dtype and ties, so an optimiser or a CUDA graph that
    refers to them stays valid. A tied tensor needs only one of its names in the files. Of a
    `DTensor`, only this rank's part is read. All names and shapes are checked before any tensor
    changes. If a read fails after that, the tensors' values are unspecified.

    Args:
        module: A `torch.nn.Module`, or a dict of PyTorch's tensors by name.
        url: As for `load`.
        store: As for `load`.
        strict: Whether the module and the files must have the same names.
        variant: As for `load`.
        path: As for `load`.
        stats: As for `load`.

    Returns:
        A named tuple with `missing_keys` and `unexpected_keys`, as from `load_state_dict`.

    Raises:
        ValueError: A name or a shape does not fit the module, or a tensor is on "meta".
        FileNotFoundError: The file, one of the shards or the variant does not exist.
        OSError: A file cannot be read, is damaged, or changed while it was read.
    """
    torch = _frameworks.require("torch")
    slots = {name: _slot(torch, name, t) for name, t in _tensors_of(torch, module).items()}
    where = os.fsdecode(url)
    sizes: Counter[str] = Counter()
    for slot in slots.values():
        sizes[str(slot.tensor.device) if slot.tensor.is_cuda else "cpu"] += slot.tensor.numel()
    framework = _frameworks.choose("torch", max(sizes, key=sizes.__getitem__, default="cpu"))
    with _transfers.borrow(store, framework.device, path, stats) as transfer:
        _, found = open_tensors(transfer, url, None, variant)
        slots = _without_wrappers(slots, {name for name, *_ in found})
        try:
            fills, unmatched = _match(torch, slots, found, framework.device, strict)
            with torch.no_grad():
                fill_all(transfer, framework, fills)
        except InvalidError as cause:
            advice = _RENAMING if hasattr(module, "base_model_prefix") else ""
            raise InvalidError(f"{where}: {cause}{advice}") from None
        except MemoryError as cause:
            raise NoMemoryError(f"{where}: no memory to convert tensors in ({cause})") from None
    for device in sizes.keys() - {"cpu", framework.device}:
        torch.cuda.current_stream(device).synchronize()
    return unmatched


def _tensors_of(torch: Any, module: Any) -> Mapping[str, Any]:
    if isinstance(module, Mapping):
        return module
    if not isinstance(module, torch.nn.Module):
        raise InvalidError(
            f"expected a module or a dict of tensors, and then an address, not {module!r:.80}"
        )
    own = {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
    tensors = module.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        if id(tensor) not in own:
            raise InvalidError(
                f'"{name}" is made by the module\'s `state_dict`, so filling it would change '
                "nothing; call `module.load_state_dict(tw.load(url))`"
            )
    return dict(tensors)


def _slot(torch: Any, name: str, tensor: Any) -> _Slot:
    if not isinstance(tensor, torch.Tensor):
        raise InvalidError(f'"{name}" is a {type(tensor).__name__}, not a tensor')
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise InvalidError(
            f'"{name}" has no memory yet; call `to_empty` and tie the weights again, or use '
            "tensorwell.huggingface.from_pretrained"
        )
    whole = tuple(tensor.shape)
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed and isinstance(tensor, distributed.DTensor):
        mesh, placements = tensor.device_mesh, tensor.placements
        if not all(type(p) in (distributed.Shard, distributed.Replicate) for p in placements):
            raise InvalidError(f'"{name}" is placed as {placements}; expected Shard or Replicate')
        _, start = distributed._utils.compute_local_shape_and_global_offset(whole, mesh, placements)
        return _Slot(tensor.detach().to_local(), whole, tuple(start), id(tensor))
    plain = tensor.detach()
    if type(plain) is not torch.Tensor or not plain.numel():
        return _Slot(plain, whole, None, id(tensor))
    view = plain.device, plain.data_ptr(), plain.dtype, whole, plain.stride()
    return _Slot(plain, whole, None, view)


def _without_wrappers(slots: dict[str, _Slot], names: set[str]) -> dict[str, _Slot]:
    """torch.compile and DistributedDataParallel put names of their own before the module's."""
    if slots.keys() <= names:
        return slots
    if not any("_orig_mod." in name for name in names):
        slots = {name.replace("_orig_mod.", ""): slot for name, slot in slots.items()}
    if names.isdisjoint(slots) and all(name.startswith("module.") for name in slots):
        slots = {name.removeprefix("module."): slot for name, slot in slots.items()}
    return slots


def listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    shown = ", ".join(f'"{name}"' for name in names[:_NAMES_SHOWN])
    return f"{shown} and {more} more" if more > 0 else shown


def _match(
    torch: Any, slots: dict[str, _Slot], found: list[Row], device: str, strict: bool
) -> tuple[list[Fill], Unmatched]:
    in_files = {row[0]: row for row in found}
    # As in `load_state_dict`, the last name of a tied tensor decides.
    fills = {
        slot.identity: _plan(torch, slot, *in_files[name], device)
        for name, slot in slots.items()
        if name in in_files
    }
    missing = [name for name, slot in slots.items() if slot.identity not in fills]
    unexpected = [name for name in in_files if name not in slots]
    if strict and (missing or unexpected):
        causes = [f"the files lack {listed(missing)}"] if missing else []
        causes += [f"the module lacks {listed(unexpected)}"] if unexpected else []
        raise InvalidError(f"{'; '.join(causes)}; strict=False loads the rest")
    for fill in fills.values():
        if fill.address and not fill.into.is_inference():
            torch.autograd.graph.increment_version(fill.into)
    return list(fills.values()), Unmatched(missing, unexpected)


def _plan(
    torch: Any, slot: _Slot, name: str, dtype: str, shape: Shape, size: int, device: str
) -> Fill:
    into = slot.tensor
    if shape != slot.whole:
        raise InvalidError(f'"{name}" has the shape {shape}, but in the module {slot.whole}')
    if ("float" in dtype) != into.is_floating_point():
        raise InvalidError(f'"{name}" is {dtype}, but in the module {dtype_name(into.dtype)}')
    size = size and size // torch.Size(shape).numel() * into.numel()
    fits = (
        type(into) is torch.Tensor
        and dtype_name(into.dtype) == dtype
        and str(into.device) == device
        and into.is_contiguous()
        and not (into.is_conj() or into.is_neg())
    )
    address = into.data_ptr() if fits and size else 0
    return Fill(name, dtype, slot.start, tuple(into.shape), size, into, address)
