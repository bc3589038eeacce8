import operator
import os
import sys
from collections.abc import Iterator
from typing import Any, Literal

from tensorwell import _frameworks, _native
from tensorwell._batch import Batch
from tensorwell._errors import InvalidError

# To the values of tw_shuffle.
_SHUFFLES = {True: 0, "exact": 0, "blocks": 1, False: 2, "none": 2}


def _whole(name: str, value: int, low: int, bits: int) -> int:
    if not hasattr(value, "__index__") or not low <= operator.index(value) < 2**bits:
        raise InvalidError(f"{name} is {value!r}; expected a whole number from {low} to 2**{bits}")
    return operator.index(value)


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    # A program that has not imported it cannot have initialised it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        world_size = distributed.get_world_size() if world_size is None else world_size
        rank = distributed.get_rank() if rank is None and world_size != 1 else rank
    if rank is None and world_size not in (None, 1):
        raise InvalidError(f"world_size is {world_size}, but there is no rank")
    return (
        _whole("rank", rank or 0, 0, 32),
        _whole("world_size", 1 if world_size is None else world_size, 1, 32),
    )


class Loader:
    """Streams the objects under `tw://bucket/prefix/`, or a folder's files, as batches.

    It sees the data as it was when it opened. Each iteration is one epoch, and the next one has a
    new order.

    Args:
        shuffle: True for an exact permutation, "blocks" for data that is cold or larger than
            memory, False for key order.
        rank, world_size: This process's share. By default torch.distributed's, if it is
            initialised.
        device: "cuda", "cuda:N" or "cpu".
        framework: The arrays' kind: "torch", "numpy" or "dlpack".
        path: "auto", or one of "mapped", "staged", "gds" and "host" to force it.
        store: The store's folder. By default TENSORWELL_STORE, else $XDG_DATA_HOME/tensorwell.
        memory_budget: The most bytes to pin and buffer. By default half of the memory.
    """

    __module__ = "tensorwell"

    def __init__(
        self,
        url: str | os.PathLike[str],
        batch_size: int = 256,
        *,
        shuffle: bool | Literal["blocks"] = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = "cuda",
        framework: Literal["torch", "numpy", "dlpack"] = "torch",
        path: Literal["auto", "mapped", "staged", "gds", "host"] = "auto",
        store: str | os.PathLike[str] | None = None,
        memory_budget: int | None = None,
    ) -> None:
        if shuffle not in _SHUFFLES:
            raise InvalidError(f'shuffle is {shuffle!r}; expected True, "blocks" or False')
        name = f"cuda:{device}" if isinstance(device, int) else str(device).lower()
        self._framework = _frameworks.choose(framework, name)
        self._native = _native.Loader(
            os.fsencode(url),
            None if store is None else os.fsencode(store),
            self._framework.device,
            path,
            0 if memory_budget is None else _whole("memory_budget", memory_budget, 1, 63),
            _whole("batch_size", batch_size, 1, 32),
            _SHUFFLES[shuffle],
            _whole("seed", seed, -(2**63), 64),
            drop_last,
            *_ranks(rank, world_size),
        )
        self._batches = self._native.batches()
        self._final_stats: dict[str, Any] | None = None
        self._epoch = 0
        self._iterations = 0

    def __len__(self) -> int:
        """The batches in an epoch of this rank."""
        return self._batches

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch, and so the order, of the next iteration."""
        self._epoch = _whole("epoch", epoch, 0, 63)

    def __iter__(self) -> Iterator[Batch]:
        self._native.start(self._epoch)
        self._epoch += 1
        self._iterations += 1
        return self._deliver(self._iterations)

    def _deliver(self, iteration: int) -> Iterator[Batch]:
        while iteration == self._iterations:
            native = self._native.next(self._framework.stream())
            if native is None:
                return
            yield Batch(native, self._framework)
        raise InvalidError("a later iteration of this loader has ended this one")

    def stats(self) -> dict[str, Any]:
        """Totals since the loader opened: rate, CPU time, waiting, and the bytes of each path."""
        return self._final_stats or self._native.stats()

    def close(self) -> None:
        """Frees the loader's threads, memory and snapshot. Batches and statistics remain."""
        self._final_stats = self.stats()
        self._native.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
