"""A loader's share of the samples, which follows a process group that starts after it."""

import os
import re
import sys
import warnings
from typing import Any

from tensorwell import _arguments
from tensorwell._errors import InvalidError

# Words in the names that PyTorch, torchtitan, Lightning and Accelerate give a mesh's dimensions.
_DATA_WORDS = {"dp", "ddp", "fsdp", "hsdp", "data", "batch", "replicate", "shard"}
_MODEL_WORDS = {"tp", "pp", "cp", "sp", "mp", "tensor", "pipeline", "context", "sequence", "model"}


def _divides_data(mesh: Any, dimension: int) -> bool:
    name = mesh.mesh_dim_names[dimension] if mesh.mesh_dim_names else ""
    words = set(re.findall("[a-z]+", name.lower()))
    data, model = bool(words & _DATA_WORDS), bool(words & _MODEL_WORDS)
    if data != model:
        return data
    if mesh.ndim == 1 or mesh.size(dimension) == 1:
        return True
    raise InvalidError(
        f"the name of the mesh's dimension {name or dimension!r} does not say whether it is "
        'data-parallel; pass only the data-parallel part of the mesh, such as mesh["dp"]'
    )


def ranks_of(group: Any) -> tuple[int, int]:
    """This process's data-parallel rank in a process group or device mesh, and their number."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and isinstance(group, distributed.ProcessGroup):
        return group.rank(), group.size()
    # `new_group` gives a number to the processes that it leaves out.
    coordinate = group.get_coordinate() if hasattr(group, "get_coordinate") else None
    if coordinate is None:
        raise InvalidError(
            f"group is {group!r}; expected a process group or DeviceMesh that has this process"
        )
    rank, world_size = 0, 1
    for dimension, position in enumerate(coordinate):
        if _divides_data(group, dimension):
            rank = rank * group.size(dimension) + position
            world_size *= group.size(dimension)
    return rank, world_size


class Ranks:
    """`current` is the rank and the world size. What the caller has given never changes."""

    def __init__(self, rank: int | None, world_size: int | None, group: Any = None) -> None:
        if group is not None:
            if (rank, world_size) != (None, None):
                raise InvalidError("pass either `group`, or `rank` and `world_size`")
            rank, world_size = ranks_of(group)
        self._given = rank, world_size
        self.current = _arguments.ranks(rank, world_size)
        self._warned = world_size is not None
        self._used = False
        self._assumed: tuple[int, int] | None = None

    def assume(self, rank: int, world_size: int) -> None:
        """Takes a framework's data-parallel ranks, unless the caller has given some."""
        if self._given == (None, None):
            self._assumed, self._warned = (rank, world_size), True

    def update(self) -> tuple[int, int]:
        """What `current` should be. A group that has been destroyed changes nothing."""
        if self._assumed:
            return self._assumed
        found = _arguments.ranks(*self._given) if self.current[1] == 1 else self.current
        if found != self.current and self._used:
            self._warn(
                f"the loader gave its length or some batches before the process group started, as "
                f"if it were alone, and from here on is one of {found[1]} ranks; start the group "
                "first, or pass `rank` and `world_size`"
            )
        return found

    def use(self) -> None:
        """Warns if other processes are likely to get the same samples."""
        self._used = True
        expected = os.environ.get("WORLD_SIZE", "")
        data = sys.modules.get("torch.utils.data")
        worker = data and data.get_worker_info()
        if worker and worker.num_workers > 1:
            self._warn(
                f"each of the DataLoader's {worker.num_workers} workers gets the same samples from "
                "this loader; iterate it without a DataLoader, use `Dataset`, or give each worker "
                "its own `rank` and `world_size`"
            )
        elif expected.isdecimal() and int(expected) != self.current[1]:
            self._warn(
                f"WORLD_SIZE is {expected}, but the loader's world size is {self.current[1]}, so "
                "its length and its share of the samples may be wrong; call "
                "`torch.distributed.init_process_group` before you use the loader, or pass `rank` "
                "and `world_size`"
            )

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(message, RuntimeWarning, stacklevel=5)
