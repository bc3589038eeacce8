"""Checks the arguments that several functions share."""

import itertools
import operator
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorwell._errors import InvalidError

Address = str | os.PathLike[str]

# In the order of tw_path.
_PATHS = "auto", "mapped", "staged", "gds", "host", "rdma"


def whole(name: str, value: Any, low: int, bits: int) -> int:
    if not hasattr(value, "__index__") or not low <= operator.index(value) < 2**bits:
        raise InvalidError(f"{name} is {value!r}; expected a whole number from {low} to 2**{bits}")
    return operator.index(value)


def path_number(name: str) -> int:
    if str(name).lower() not in _PATHS:
        raise InvalidError(
            f'the path is "{name}"; expected auto, mapped, staged, gds, rdma or host'
        )
    return _PATHS.index(name.lower())


def ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    # A program that has not imported it cannot have initialised it.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        world_size = distributed.get_world_size() if world_size is None else world_size
        rank = distributed.get_rank() if rank is None and world_size != 1 else rank
    if rank is None and world_size not in (None, 1):
        raise InvalidError(f"world_size is {world_size}, but there is no rank")
    return (
        whole("rank", rank or 0, 0, 32),
        whole("world_size", 1 if world_size is None else world_size, 1, 32),
    )


def text(what: str, value: Any) -> bytes:
    """As a header can hold it."""
    if isinstance(value, str) and "\0" not in value:
        return value.encode(errors="surrogatepass")
    raise InvalidError(f"{what} is {value!r:.200}; expected a str without NUL")


def name(value: Any) -> bytes:
    """Of a field or a class, which may come from a file name that is not UTF-8."""
    if isinstance(value, str) and "\0" not in value:
        return value.encode(errors="surrogateescape")
    raise InvalidError(f"{value!r:.200} is no name; expected a str without NUL")


def is_path(url: Address) -> bool:
    return not re.match(r"(?:[^:/]+::)*[^:/]+://", os.fsdecode(url))


def expanded(url: Address) -> str:
    """With "~" as the home folder, unless a folder here really has that name."""
    given = os.fsdecode(url)
    if given.startswith("~") and not Path(given.partition("/")[0]).exists():
        return os.path.expanduser(given)  # noqa: PTH111
    return given


def anchored(url: Address) -> str:
    """An address that a later change of the working folder does not move."""
    given = expanded(url)
    if re.match(r"(tw|s3):/[^/]", given) and not isinstance(url, str):
        raise InvalidError(f"{given}: a Path drops a slash from an address; pass a str")
    relative = given and is_path(given) and not given.startswith("/")
    return f"{Path.cwd()}/{given}" if relative else given


class Source(NamedTuple):
    """As native/options.c takes it."""

    url: bytes
    store: bytes | None
    glob: bytes | None
    fields: tuple[bytes, ...]
    cache_dir: bytes | None
    cache_size: int
    manifest: bytes | None


def source(
    url: Address,
    store: Address | None,
    glob: str | None,
    fields: Sequence[str] | None,
    cache_dir: Address | None,
    cache_size: int | None,
    manifest: Address | None = None,
) -> Source:
    names = tuple(fields.split() if isinstance(fields, str) else fields or ())
    if not all(isinstance(field, str) for field in names):
        raise InvalidError(f'fields is {fields!r}; expected names, like ["jpg", "cls"]')
    if not isinstance(glob, str | None):
        raise InvalidError(f'glob is {glob!r}; expected one pattern, like "*.{{jpg,png}}"')
    return Source(
        os.fsencode(expanded(url)),
        None if store is None else os.fsencode(expanded(store)),
        None if glob is None else os.fsencode(glob),
        tuple(map(name, names)),
        None if cache_dir is None else os.fsencode(os.path.expanduser(cache_dir)),  # noqa: PTH111
        0 if cache_size is None else whole("cache_size", cache_size, 1, 63),
        None if manifest is None else os.fsencode(anchored(manifest)),
    )


def classes(name_of: Callable[[int], str | None]) -> list[str]:
    names = map(name_of, itertools.count())
    return list(map(str, itertools.takewhile(lambda found: found is not None, names)))
