"""Gets GPU memory for a model's tensors from PyTorch, with few calls of the driver.

PyTorch asks the driver once for each large tensor, and once for every 2 MiB of small ones. For a
model of small experts, that takes longer than to read it.

- For large tensors, memory is reserved in PyTorch's cache first. They are ordinary tensors.
- A crowd is thousands of small tensors of one type and shape. They are cut from blocks, which are
  ordinary tensors too. Each has a storage of its own, so that `torch.save`, safetensors and
  transformers see no sharing. A block is freed with the last of its tensors.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from tensorwell import _native

SMALL_BYTES = 2**20  # as in PyTorch's allocator
CROWD_MIN_TENSORS = 2048
BLOCK_BYTES = 2**26
RESERVATION_BYTES = 2**30

_RESERVING_MIN_TENSORS = 8
_ALIGN = 512

_Rows = list[tuple[str, str, tuple[int, ...], int]]


def _padded(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN


def reserve(torch: Any, gpu: int, wanted: Iterable[int]) -> None:
    """Leaves free memory in PyTorch's cache, in pieces that the large tensors fill exactly."""
    sizes = [_padded(size) for size in wanted if size > SMALL_BYTES]
    if len(sizes) < _RESERVING_MIN_TENSORS:
        return
    cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    pieces = [0]
    for size in sizes:
        if size <= cached:
            cached -= size
        elif pieces[-1] + size <= RESERVATION_BYTES:
            pieces[-1] += size
        else:
            pieces.append(size)
    held: list[Any] = []
    # The tensor that does not fit is named later.
    with suppress(torch.cuda.OutOfMemoryError):
        held += (torch.empty(size, dtype=torch.uint8, device=gpu) for size in pieces)


def _wait_for_users(cuda: Any, block: Any) -> None:
    # A GPU that has failed, or the child of a fork, runs no more work.
    with suppress(RuntimeError):
        if block.is_cuda and not cuda.is_current_stream_capturing():
            cuda.synchronize(block.device)


class _Memory:
    """`record_stream` does not reach a block through its tensors, so freeing it waits instead."""

    def __init__(self, torch: Any, tensor: Any) -> None:
        self.tensor = tensor
        weakref.finalize(self, _wait_for_users, torch.cuda, tensor).atexit = False


class _Block(NamedTuple):
    memory: _Memory
    numbers: list[int]  # of its rows
    addresses: list[int]


class Blocks:
    """The memory of the crowds among some rows."""

    def __init__(
        self, torch: Any, device: Any, rows: _Rows, crowds: list[list[int]], others: list[int]
    ) -> None:
        self._torch, self._rows = torch, rows
        self._others = others
        self._blocks: list[_Block] = []
        planned = []
        for crowd in crowds:
            step = _padded(rows[crowd[0]][3])
            count = BLOCK_BYTES // step
            planned += [(crowd[at : at + count], step) for at in range(0, len(crowd), count)]
        if device != "cpu":
            reserve(torch, device, (len(numbers) * step for numbers, step in planned))
        for numbers, step in planned:
            block = torch.empty(len(numbers) * step, dtype=torch.uint8, device=device)
            addresses = range(block.data_ptr(), block.data_ptr() + len(block), step)
            self._blocks.append(_Block(_Memory(torch, block), numbers, list(addresses)))

    def other_rows(self) -> _Rows:
        return [self._rows[number] for number in self._others]

    def fill(
        self, others: list[Any], addresses: list[int], read: Callable[[list[int]], None]
    ) -> list[Any]:
        """Given the other rows' tensors, has `read` fill all of them, and returns them."""
        places = self._in_order(addresses, [block.addresses for block in self._blocks])
        # Making the objects takes about as long as the read, which needs no interpreter.
        with ThreadPoolExecutor(1, "tensorwell-load") as thread:
            try:
                cutting = thread.submit(self._cut_all)
            except RuntimeError:  # the interpreter is shutting down
                cutting = None
            read(places)
            return self._in_order(others, cutting.result() if cutting else self._cut_all())

    def _in_order(self, others: list[Any], by_block: list[list[Any]]) -> list[Any]:
        ordered = [None] * len(self._rows)
        numbers = [self._others, *(block.numbers for block in self._blocks)]
        for some, values in zip(numbers, [others, *by_block], strict=True):
            for number, value in zip(some, values, strict=True):
                ordered[number] = value
        return ordered

    def _cut_all(self) -> list[list[Any]]:
        return [self._cut(block) for block in self._blocks]

    def _cut(self, block: _Block) -> list[Any]:
        _, dtype, shape, _ = self._rows[block.numbers[0]]
        # Older releases of PyTorch take no float of one byte through DLPack.
        carried = "uint8" if dtype.startswith(("float8", "float4")) else dtype
        gpu = block.memory.tensor.get_device()
        capsules = _native.divide_block(block.memory, block.addresses, gpu, carried, shape)
        tensors = list(map(self._torch.from_dlpack, capsules))
        wanted = getattr(self._torch, dtype)
        return tensors if carried == dtype else [tensor.view(wanted) for tensor in tensors]


def allocate(torch: Any, device: Any, rows: _Rows) -> Blocks | None:
    """None if there is no crowd, or no room for its blocks."""
    if len(rows) < CROWD_MIN_TENSORS:
        return None
    kinds = defaultdict(list)
    for number, row in enumerate(rows):
        kinds[row[1:]].append(number)
    crowds: list[list[int]] = []
    others: list[int] = []
    for (dtype, _, size), numbers in kinds.items():
        if len(numbers) >= CROWD_MIN_TENSORS and 0 < size <= SMALL_BYTES and hasattr(torch, dtype):
            crowds.append(numbers)
        else:
            others += numbers
    with suppress(torch.cuda.OutOfMemoryError):
        return Blocks(torch, device, rows, crowds, sorted(others)) if crowds else None
    return None
