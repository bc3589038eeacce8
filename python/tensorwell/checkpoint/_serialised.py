"""Items that are stored as `torch.save` writes them.

They are the values that are no tensors, the tensor subclasses, whose class is part of their value,
and everything in DCP's own format.
"""

import io
from typing import Any

import torch
from torch.distributed.checkpoint.planner import LoadItemType

from tensorwell._errors import StorageError
from tensorwell.checkpoint import _leaves, _pickles


def is_needed_for(tensor: Any) -> bool:
    """Whether its values are something other than the memory that it points to."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def encode(tensor: Any) -> io.BytesIO:
    found = _leaves.leaves(tensor)
    on_host = {key: _leaves.with_own_storage(leaf.cpu()) for key, leaf in found.items()}
    content = io.BytesIO()
    torch.save(_leaves.replaced(tensor, on_host) if found else tensor.cpu(), content)
    return content


def copy_to(target: Any, tensor: Any, item: Any, planner: Any) -> None:
    if target.shape != tensor.shape:
        name = item.storage_index.fqn
        raise StorageError(f'"{name}" has the shape {tensor.shape}, not {target.shape}')
    target.copy_(tensor)
    planner.commit_tensor(item, target)


def deliver(item: Any, content: Any, planner: Any) -> None:
    name = item.storage_index.fqn
    if item.type == LoadItemType.BYTE_IO:
        # The planner unpickles anything. The checkpoint must not get that by renaming an item.
        if isinstance(getattr(planner, "state_dict", {}).get(item.dest_index.fqn), torch.Tensor):
            _pickles.read_saved(name, content)
        planner.load_bytes(item, io.BytesIO(content))
        return
    tensor = _pickles.read_saved(name, content)
    for axis, (start, length) in enumerate(zip(item.storage_offsets, item.lengths, strict=True)):
        if length < tensor.size(axis):
            tensor = tensor.narrow(axis, start, length)
    copy_to(planner.resolve_tensor(item).detach(), tensor, item, planner)
