"""Parquet and Arrow, which pyarrow decodes. The library calls these on its own threads."""

import array
import importlib
from collections.abc import Iterator
from typing import Any

from tensorwell._errors import UnavailableError


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as cause:
        raise UnavailableError(
            f"pyarrow reads this format: {cause}; run `pip install tensorwell[parquet]`"
        ) from None


def index(name: str, file: tuple[int, int, int]) -> tuple[object, bytes, bytes]:
    """Returns the schema, the bytes of each of its fields, and the row groups, as C has them."""
    schema, sizes, groups = _module(name).index(_module("file").File(*file))
    return (
        _module("types").plain_schema(schema).__arrow_c_schema__(),
        array.array("Q", sizes).tobytes(),
        array.array("Q", [number for group in groups for number in group]).tobytes(),
    )


def measure(name: str, request: tuple[Any, ...]) -> int:
    """Returns about the most memory that `read` will hold."""
    file, group, _, names, bytes_max = request
    needed = _module(name).measure(_module("file").File(*file), group, names, bytes_max)
    return min(int(needed), 1 << 62)


def read(name: str, request: tuple[Any, ...]) -> Iterator[Any]:
    """Returns the record batches of a row group."""
    file, group, first, names, bytes_max = request
    batches = _module(name).read(_module("file").File(*file), group, first, names, bytes_max)
    plain: Iterator[Any] = _module("types").plain_batches(batches)
    return plain
