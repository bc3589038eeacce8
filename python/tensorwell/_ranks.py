"""A loader's share of the samples, which follows a process group that starts after it."""

import os
import sys
import warnings

from tensorwell import _arguments


class Ranks:
    """`current` is the rank and the world size. What the caller has given never changes."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._given = rank, world_size
        self.current = _arguments.ranks(rank, world_size)
        self._warned = world_size is not None
        self._used = False

    def update(self) -> tuple[int, int]:
        """What `current` should be. A group that has been destroyed changes nothing."""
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
