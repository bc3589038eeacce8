"""Checks the arguments that the loader and the dataset share."""

import itertools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorwell._errors import InvalidError

Address = str | os.PathLike[str]


def whole(name: str, value: Any, low: int, bits: int) -> int:
    if not hasattr(value, "__index__") or not low <= operator.index(value) < 2**bits:
        raise InvalidError(f"{name} is {value!r}; expected a whole number from {low} to 2**{bits}")
    return operator.index(value)


class Source(NamedTuple):
    """As native/options.c takes it."""

    url: bytes
    store: bytes | None
    glob: bytes | None
    fields: tuple[str, ...]
    cache_dir: bytes | None
    cache_size: int


def source(
    url: Address,
    store: Address | None,
    glob: str | None,
    fields: Sequence[str] | None,
    cache_dir: Address | None,
    cache_size: int | None,
) -> Source:
    names = tuple(fields.split() if isinstance(fields, str) else fields or ())
    if not all(isinstance(name, str) for name in names):
        raise InvalidError(f'fields is {fields!r}; expected extensions, like ["jpg", "cls"]')
    if not isinstance(glob, str | None):
        raise InvalidError(f'glob is {glob!r}; expected one pattern, like "*.{{jpg,png}}"')
    return Source(
        os.fsencode(url),
        None if store is None else os.fsencode(store),
        None if glob is None else os.fsencode(glob),
        names,
        None if cache_dir is None else os.fsencode(os.path.expanduser(cache_dir)),  # noqa: PTH111
        0 if cache_size is None else whole("cache_size", cache_size, 1, 63),
    )


def classes(name_of: Callable[[int], str | None]) -> list[str]:
    return [str(name) for name in itertools.takewhile(bool, map(name_of, itertools.count()))]
