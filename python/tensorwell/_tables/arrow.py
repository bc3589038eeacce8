"""Arrow's IPC files, such as Feather's, and its streams, which `datasets` writes.

Both are a schema and then messages, each with a header that tells its size. The index goes from
header to header. A row group is a run of record batches. It is read as a stream of its own: what
comes before the first record batch of the file, and then its messages.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from tensorwell._errors import NoMemoryError, StorageError
from tensorwell._tables.file import File, make_room

_MIB = 1 << 20
_GROUP_BYTES = _MIB
_LOOK_BYTES = 4096
_SMALL_MESSAGE_BYTES = 256 << 10
_HEADER_MAX_BYTES = 64 * _MIB
_FILE_MAGIC = b"ARROW1\0\0"
_CONTINUATION = b"\xff\xff\xff\xff"
_DICTIONARY, _RECORD_BATCH = 2, 3


class _Message(NamedTuple):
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


def _parse(header: bytes, body: int) -> _Message:
    message = struct.unpack_from("<I", header)[0]
    kind, end = _number(header, message, 1, "<B"), body + _number(header, message, 3, "<Q")
    if kind != _RECORD_BATCH:
        return _Message(kind, 0, body, end, [])
    batch = _follow(header, message, 2)
    starts = []
    if _field(header, batch, 3):
        vector = _follow(header, batch, 2) + 4
        count = struct.unpack_from("<I", header, vector - 4)[0]
        buffers = struct.iter_unpack("<QQ", header[vector : vector + 16 * count])
        starts = [body + offset for offset, size in buffers if size >= 8]
    return _Message(kind, _number(header, batch, 0, "<Q"), body, end, starts)


def _messages(file: File, start: int, end: int, is_part: bool) -> Iterator[_Message]:
    seen, seen_start, look = b"", start, _LOOK_BYTES

    def take(offset: int, size: int) -> bytes:
        nonlocal seen, seen_start
        if offset + size > seen_start + len(seen):
            seen = file.read_at(offset, min(max(size, look), end - offset)).to_pybytes()
            seen_start = offset
        return seen[offset - seen_start : offset - seen_start + size]

    while start < end:
        prefix = take(start, 8)
        size = int.from_bytes(prefix[4:], "little")
        if prefix[:4] != _CONTINUATION or size > min(_HEADER_MAX_BYTES, end - start - 8):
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
        look = _MIB if message.end - start < _SMALL_MESSAGE_BYTES and message.rows else _LOOK_BYTES
        start = message.end
    if not is_part:
        raise StorageError("the file is cut short: it lacks the mark that ends a stream")


class _Stream:
    """Ranges of a file, one after another."""

    closed = False

    def __init__(self, file: File, ranges: list[tuple[int, int]]) -> None:
        self._file, self._ranges = file, ranges

    def read_buffer(self, size: int) -> pa.Buffer:
        self._ranges = [(start, left) for start, left in self._ranges if left > 0] or [(0, 0)]
        start, left = self._ranges[0]
        size = min(size, left)
        self._ranges[0] = start + size, left - size
        return self._file.read_at(start, size)

    read = read_buffer

    def close(self) -> None:
        pass


def _open(file: File, ranges: list[tuple[int, int]], fields: list[int] | None = None) -> Any:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    return pa.ipc.open_stream(pa.PythonFile(_Stream(file, ranges), "r"), options=options)


def _decoded_bytes(file: File, message: _Message) -> int:
    """A compressed buffer starts with its size, or with -1 if it is stored as it is."""
    sizes = [file.read_at(start, 8) for start in message.compressed]
    return max(
        sum(max(struct.unpack("<q", size)[0], 0) for size in sizes), message.end - message.body
    )


def _head_start(file: File) -> int:
    return len(_FILE_MAGIC) if file.read_at(0, len(_FILE_MAGIC)).to_pybytes() == _FILE_MAGIC else 0


def index(file: File) -> tuple[pa.Schema, list[int], list[tuple[int, int, int, int]]]:
    file.fetch([(0, min(file.size, 4 * _LOOK_BYTES))])
    start = head_start = _head_start(file)
    head_end = rows = stored = 0
    expansion, is_whole = 0.0, False
    groups = []
    for message in _messages(file, head_start, file.size, False):
        if message.kind != _RECORD_BATCH and not expansion:
            start = head_end = message.end
        # A later dictionary changes what all the batches after it mean.
        is_whole |= message.kind == _DICTIONARY and expansion > 0
        if message.kind == _RECORD_BATCH and not expansion:
            expansion = (_decoded_bytes(file, message) + 1) / (message.end - message.body + 1)
        rows += message.rows
        stored = message.end
        if message.end - start >= _GROUP_BYTES:
            groups.append((rows, start, message.end - start, head_end << 1 | (head_start > 0)))
            rows, start = 0, message.end
    groups.append((rows, start, stored - start, head_end << 1 | (head_start > 0)))
    if is_whole:
        groups = [(sum(group[0] for group in groups), head_end, stored - head_end, groups[0][3])]
    schema = _open(file, [(head_start, head_end - head_start)]).schema
    total = sum(group[0] for group in groups)
    fixed = [_fixed_bytes(field.type) * total for field in schema]
    rest = max(int(stored * expansion) - sum(fixed), 0) // max(fixed.count(0), 1)
    return schema, [size or rest for size in fixed], groups


def _fixed_bytes(kind: pa.DataType) -> int:
    try:
        return int(kind.bit_width + 7) // 8
    except ValueError:
        return 0


def _is_fetched_whole(size: int, bytes_max: int) -> bool:
    return size <= min(32 * _MIB, bytes_max // 4)


def measure(file: File, group: tuple[int, int, int, int], names: list[str], bytes_max: int) -> int:
    """The dictionaries stay, and so does one record batch, both as stored and as decoded."""
    _, start, size, note = group
    if size <= 2 * _GROUP_BYTES:
        return 4 * _GROUP_BYTES + 2 * (note >> 1)
    is_whole = _is_fetched_whole(size, bytes_max)
    largest = max(
        (
            (0 if is_whole else message.end - message.body)
            + (_decoded_bytes(file, message) if message.compressed else 0)
            for message in _messages(file, start, start + size, True)
        ),
        default=0,
    )
    return 2 * (note >> 1) + size * is_whole + largest


def read(
    file: File, group: tuple[int, int, int, int], first: int, names: list[str], bytes_max: int
) -> Iterator[pa.RecordBatch]:
    _, start, size, note = group
    head_start = len(_FILE_MAGIC) * (note & 1)
    ranges = [(head_start, (note >> 1) - head_start), (start, size)]
    make_room(size, bytes_max)
    file.fetch(ranges if _is_fetched_whole(size, bytes_max) else ranges[:1])
    for message in _messages(file, start, start + size, True):
        if (decoded := _decoded_bytes(file, message)) > bytes_max:
            raise NoMemoryError(
                f"a record batch here takes {decoded // _MIB} MiB, which is too much for the "
                "memory budget; raise it, or write the file in smaller batches"
            )
    schema = _open(file, ranges[:1]).schema
    fields = [number for number, name in enumerate(schema.names) if name in names]
    for batch in _open(file, ranges, fields):
        # pyarrow hands a file's offsets on unchecked.
        batch.validate(full=True)
        step = max(batch.num_rows * _GROUP_BYTES // (batch.nbytes + 1), 1)
        for at in range(first, batch.num_rows, step):
            yield batch.slice(at, step)
        first = max(first - batch.num_rows, 0)
