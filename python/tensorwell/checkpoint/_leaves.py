"""Finds the plain tensors in a state, also inside tensor subclasses, and replaces them."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part)


def _parts(tensor: Any) -> dict[str, Any]:
    """By attribute, the tensors that hold a subclass's values."""
    if type(tensor) is DTensor:
        return {"_local_tensor": tensor._local_tensor}
    if not hasattr(tensor, "__tensor_flatten__"):
        return {}
    return {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}


def _leaves(tensor: Any) -> Iterator[Any]:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        for part in _parts(tensor).values():
            yield from _leaves(part)
    elif tensor.layout is torch.strided and not tensor.is_quantized:
        yield from [tensor] * (tensor.is_cuda or tensor.is_cpu)


def leaves(state: Any) -> dict[int, Any]:
    """The dense tensors on the CPU and on CUDA GPUs, by their ids."""
    return {id(leaf): leaf for tensor in tensors_in(state) for leaf in _leaves(tensor)}


def _rebuild(tensor: Any, new: dict[int, Any]) -> Any:
    if id(tensor) not in new and (parts := _parts(tensor)):
        parts = {name: _rebuild(part, new) for name, part in parts.items()}
        if type(tensor) is DTensor:
            new[id(tensor)] = DTensor(*parts.values(), tensor._spec, requires_grad=False)
        else:
            details = tensor.__tensor_flatten__()[1], tensor.size(), tensor.stride()
            new[id(tensor)] = type(tensor).__tensor_unflatten__(parts, *details)
    return new[id(tensor)] if id(tensor) in new else copy.deepcopy(tensor, new)


def replaced(state: Any, new_leaves: Mapping[int, Any]) -> Any:
    """A deep copy of the state, with these tensors in place of the leaves that have these ids."""
    new = dict(new_leaves)
    for tensor in tensors_in(state):
        _rebuild(tensor, new)
    return copy.deepcopy(state, new)


def with_own_storage(view: Any) -> Any:
    """`torch.save` writes the whole storage of a tensor, which may be a whole snapshot."""
    flat = view.detach().contiguous().reshape(-1)
    if not view.numel():
        return torch.empty_like(view)
    return torch.from_dlpack(flat.view(torch.uint8)).view(view.dtype).view(view.shape)
