"""Reads tensors into memory that exists, whatever its type, layout and device.

Where the bytes fit as they are, the library puts them in place. The others pass through a staging
buffer on the transfer's device, and the framework converts them from there.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorwell import _native
from tensorwell._frameworks import Framework
from tensorwell._slices import Shape

STAGING_BYTES = 256 * 2**20
_ALIGN = 256


class Fill(NamedTuple):
    name: str
    dtype: str  # in the file
    start: Shape | None  # None for the whole tensor
    shape: Shape
    size: int  # in the file
    into: Any
    address: int = 0  # of `into`, if the bytes fit there as they are


def _pieces(fill: Fill) -> Iterator[Fill]:
    """Cuts it along its first long dimension, into parts that the buffer can hold."""
    if fill.size <= STAGING_BYTES:
        yield fill
        return
    at = next(i for i, length in enumerate(fill.shape) if length > 1)
    row_size = fill.size // fill.shape[at]
    step = max(STAGING_BYTES // row_size, 1)
    for first in range(0, fill.shape[at], step):
        count = min(step, fill.shape[at] - first)
        start, shape = list(fill.start or [0] * len(fill.shape)), list(fill.shape)
        start[at], shape[at] = start[at] + first, count
        into = fill.into[(*[slice(None)] * at, slice(first, first + count))]
        part = Fill(fill.name, fill.dtype, tuple(start), tuple(shape), count * row_size, into)
        yield from _pieces(part)


def _padded(size: int) -> int:
    return math.ceil(size / _ALIGN) * _ALIGN


def _rounds(fills: list[Fill], room: int) -> Iterator[list[tuple[Fill, int]]]:
    """What the buffer holds at one time, with each part's place in it."""
    held: list[tuple[Fill, int]] = []
    used = 0
    for piece in (piece for fill in fills for piece in _pieces(fill)):
        if used + piece.size > room:
            yield held
            held, used = [], 0
        held.append((piece, used))
        used += _padded(piece.size)
    yield held


def fill_all(transfer: _native.Transfer, framework: Framework, fills: list[Fill]) -> None:
    """It returns once the tensors are ready on every stream."""
    staged = [fill for fill in fills if fill.size and not fill.address]
    room = min(sum(_padded(fill.size) for fill in staged), STAGING_BYTES)
    buffer, base = framework.empty("uint8", (room,), room)
    framework.settle()
    transfer.read([(f.name, f.address, f.size, f.start, f.shape) for f in fills if f.address])
    for held in _rounds(staged, room) if staged else ():
        transfer.read([(f.name, base + at, f.size, f.start, f.shape) for f, at in held])
        for fill, at in held:
            framework.convert(buffer[at : at + fill.size], fill.dtype, fill.shape, fill.into)
        framework.settle()
