"""Where the messages of an Arrow file or stream lie, which pyarrow does not tell."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tensorwell._errors import StorageError
from tensorwell._tables.file import File

LOOK_BYTES = 4096
FILE_MAGIC = b"ARROW1\0\0"
CONTINUATION = b"\xff\xff\xff\xff"
_DICTIONARY, RECORD_BATCH = 2, 3  # of a message's kind, and of the footer's fields that list them

_MIB = 1 << 20
_SMALL_MESSAGE_BYTES = 256 << 10
_HEADER_MAX_BYTES = 64 * _MIB
_TAIL_BYTES = 16 << 10
_TRAILER = struct.Struct("<I6s")


class Message(NamedTuple):
    kind: int
    rows: int
    body: int  # where it starts
    end: int
    compressed: list[int]  # where each buffer starts, if they are compressed


def _field(data: bytes, table: int, number: int) -> int:
    """Where a field of a FlatBuffers table lies, or 0."""
    fields = table - struct.unpack_from("<i", data, table)[0]
    if fields < 0 or 4 + 2 * number >= struct.unpack_from("<H", data, fields)[0]:
        return 0
    offset = struct.unpack_from("<H", data, fields + 4 + 2 * number)[0]
    return int(offset and table + offset)


def _number(data: bytes, table: int, number: int, code: str) -> int:
    place = _field(data, table, number)
    return int(place and struct.unpack_from(code, data, place)[0])


def _follow(data: bytes, table: int, number: int) -> int:
    return _field(data, table, number) + _number(data, table, number, "<I")


def _structs(data: bytes, table: int, number: int, layout: str) -> Iterator[tuple[int, ...]]:
    vector = _follow(data, table, number) + 4
    count = struct.unpack_from("<I", data, vector - 4)[0]
    return struct.iter_unpack(layout, data[vector : vector + struct.calcsize(layout) * count])


def _parse(header: bytes, body: int) -> Message:
    message = struct.unpack_from("<I", header)[0]
    kind, end = _number(header, message, 1, "<B"), body + _number(header, message, 3, "<Q")
    if kind != RECORD_BATCH:
        return Message(kind, 0, body, end, [])
    batch = _follow(header, message, 2)
    starts = []
    if _field(header, batch, 3):
        buffers = _structs(header, batch, 2, "<QQ")
        starts = [body + offset for offset, size in buffers if size >= 8]
    return Message(kind, _number(header, batch, 0, "<Q"), body, end, starts)


def messages(file: File, start: int, end: int, is_part: bool) -> Iterator[Message]:
    seen, seen_start, look = b"", start, LOOK_BYTES

    def take(offset: int, size: int) -> bytes:
        nonlocal seen, seen_start
        if offset + size > seen_start + len(seen):
            seen = file.read_at(offset, min(max(size, look), end - offset)).to_pybytes()
            seen_start = offset
        return seen[offset - seen_start : offset - seen_start + size]

    while start < end:
        prefix = take(start, 8)
        size = int.from_bytes(prefix[4:], "little")
        if prefix[:4] != CONTINUATION or size > min(_HEADER_MAX_BYTES, end - start - 8):
            raise StorageError("the file is cut short or damaged, or is no Arrow file")
        if size == 0:
            return
        try:
            message = _parse(take(start + 8, size), start + 8 + size)
        except struct.error:
            raise StorageError("the header of a record batch is damaged") from None
        if message.end > end:
            raise StorageError("the file is cut short within a record batch")
        yield message
        look = _MIB if message.end - start < _SMALL_MESSAGE_BYTES and message.rows else LOOK_BYTES
        start = message.end
    if not is_part:
        raise StorageError("the file is cut short: it lacks the mark that ends a stream")


def _blocks(footer: bytes, kind: int) -> list[tuple[int, int]]:
    table = struct.unpack_from("<I", footer)[0]
    if not _field(footer, table, kind):
        return []
    blocks = _structs(footer, table, kind, "<QI4xQ")
    return [(start, header + body) for start, header, body in blocks]


def listed_head(file: File) -> list[tuple[int, int]]:
    """The start and the size of a file's schema, and of each dictionary, as its footer has them."""
    tail = file.read_at(max(file.size - _TAIL_BYTES, 0), _TAIL_BYTES).to_pybytes()
    size, magic = _TRAILER.unpack(tail[-_TRAILER.size :].ljust(_TRAILER.size))
    start = file.size - _TRAILER.size - size
    if magic != FILE_MAGIC[:6] or size > _HEADER_MAX_BYTES or start < 2 * len(FILE_MAGIC):
        raise StorageError("the file is cut short or damaged: it has no footer")
    if file.size - start > len(tail):
        tail = file.read_range(start, file.size - start).to_pybytes()
    footer = tail[start - file.size : -_TRAILER.size]
    try:
        dictionaries, batches = _blocks(footer, _DICTIONARY), _blocks(footer, RECORD_BATCH)
    except struct.error:
        raise StorageError("the footer of this Arrow file is damaged") from None
    schema_end = min([start - 2 * len(CONTINUATION), *(at for at, _ in dictionaries + batches)])
    return [(len(FILE_MAGIC), schema_end - len(FILE_MAGIC)), *dictionaries]
