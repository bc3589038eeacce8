"""The bytes of a source's fields as plain Python values."""

import decimal
import importlib
import json
import math
import re
import struct
from typing import Any, NamedTuple

# The values of tw_kind.
BYTES, TEXT, NUMBER, LIST, JSON = range(5)

_CODES = {
    "bool": "?",
    **dict(zip(("int8", "int16", "int32", "int64"), "bhiq", strict=True)),
    **dict(zip(("uint8", "uint16", "uint32", "uint64"), "BHIQ", strict=True)),
    **dict(zip(("float16", "float32", "float64"), "efd", strict=True)),
}


def _nested(numbers: list[Any], shape: tuple[int, ...]) -> Any:
    if len(shape) <= 1:
        return numbers if shape else numbers[0]
    step = math.prod(shape[1:])
    return [_nested(numbers[at : at + step], shape[1:]) for at in range(0, len(numbers), step)]


def _time(number: int, origin: str) -> Any:
    pyarrow = importlib.import_module("pyarrow")
    zoned = re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", origin)
    kind = pyarrow.timestamp(*zoned.groups()) if zoned else pyarrow.type_for_alias(origin)
    try:
        return pyarrow.scalar(number, kind).as_py()
    except (ValueError, OverflowError):
        return number  # Python's own types end at microseconds, and at the year 9999.


class FieldType(NamedTuple):
    """As tw_source_field."""

    name: str
    kind: int
    type: str
    dtype: str | None
    shape: tuple[int, ...]
    origin: str | None

    def _numbers(self, data: bytes, has_nulls: bool) -> list[Any]:
        code = _CODES[self.dtype or ""]
        count = len(data) // (struct.calcsize(code) + has_nulls)
        numbers = list(struct.unpack_from(f"<{count}{code}", data))
        if has_nulls:
            flags = data[len(data) - count :]
            return [number if flag else None for number, flag in zip(numbers, flags, strict=True)]
        return numbers

    def value(self, data: bytes | tuple[bytes] | None) -> Any:
        """A tuple holds tw_value's `partial`."""
        has_nulls = isinstance(data, tuple)
        data = data[0] if isinstance(data, tuple) else data
        if data is None or self.kind == BYTES:
            return data
        origin = self.origin or ""
        if self.dtype is None:
            text = data.decode(errors="surrogateescape")
            if self.kind == JSON:
                return json.loads(text)
            return decimal.Decimal(text) if origin.startswith("decimal") else text
        numbers = self._numbers(data, has_nulls)
        if origin.startswith(("time", "date", "duration")):
            return _time(numbers[0], origin)
        return numbers if self.kind == LIST else _nested(numbers, self.shape)
