"""A checkpoint's folder, and those beside it. Writing its index commits a checkpoint, and removing
that withdraws it. See docs/internals/formats.md."""

import contextlib
import os
import re
import secrets
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from tensorwell import _native, _transfers
from tensorwell._arguments import Address, anchored, is_path
from tensorwell._errors import (
    DeniedError,
    InvalidError,
    NotFoundError,
    StorageError,
    UnavailableError,
)
from tensorwell.checkpoint import _names

VERSION = 2
LINEAGE_VERSION = 1
INDEX = "checkpoint.safetensors.index.json"
INDEX_MAX_BYTES = 2**30
_HEAD_BYTES = 4096
_HEAD = re.compile(rb'"tensorwell_checkpoint":\s*(\d+),\s*"saved_ns":\s*(\d+)(,\s*"lineage":)?')
_LINEAGE = re.compile(rb'\s*{\s*"version":\s*(\d+),\s*"run":\s*"([ -~]*?)",\s*"varies":\s*(\w+)')
_RANK_FILE = re.compile(r"([0-9a-f]{16})[0-9a-f]{8}-\d{5,}-of-\d{5,}\.safetensors")
_TEMPORARY = re.compile(r"\.tensorwell-[0-9a-f]{16}")


class Checkpoint(NamedTuple):
    """What the start of its index says. _lineage.py explains the terms."""

    folder: str
    name: _names.Name
    saved_ns: int
    run: str
    varies: bool = False
    has_lineage: bool = True


def address_of(url: Address) -> str:
    if not isinstance(url, str | os.PathLike) or not os.fspath(url):
        raise InvalidError(f"a checkpoint's address is {url!r}; expected a folder or a prefix")
    return anchored(url).rstrip("/")


def new_file_name(rank: int, ranks: int) -> str:
    """No two saves share a name, so neither can spoil the other."""
    return f"{time.time_ns():016x}{secrets.token_hex(4)}-{rank + 1:05}-of-{ranks:05}.safetensors"


def name_of(folder: str) -> _names.Name:
    return _names.parse(folder.rpartition("/")[2])


def root_of(folder: str) -> str:
    return folder.rpartition("/")[0]


def entries(transfer: _native.Transfer, folder: str) -> list[str]:
    """The names right under it. Those of folders end in a slash."""
    return os.fsdecode(transfer.names(os.fsencode(f"{folder}/"))).split("\0")[:-1]


def subfolders(transfer: _native.Transfer, root: str) -> list[str]:
    # Only the superuser can read a file system's lost+found.
    names = sorted(set(entries(transfer, root)) - {"/", "lost+found/"})
    return [f"{root}/{name[:-1]}" for name in names if name.endswith("/")]


def is_link(folder: str) -> bool:
    return is_path(folder) and Path(folder).is_symlink()


def is_stale_alias(folder: str) -> bool:
    """A link such as "best", to a checkpoint beside it that has been removed."""
    if not is_link(folder):
        return False
    target = Path(os.path.realpath(folder))
    return target.parent == Path(folder).parent.resolve() and not os.path.lexists(target)


def describe(folder: str, index: bytes) -> Checkpoint:
    head = _HEAD.search(index, 0, _HEAD_BYTES)
    if not head:
        raise StorageError(f"{folder}/{INDEX}: this is damaged, or not a checkpoint's index")
    if int(head[1]) > VERSION:
        raise UnavailableError(
            f"{folder}: the checkpoint has format {int(head[1])}, and this Tensorwell reads up to "
            f"{VERSION}; upgrade it"
        )
    name, saved_ns = name_of(folder), int(head[2])
    if not head[3]:
        run = " ".join(["unrecorded", *name.unsure])
        return Checkpoint(folder, name, saved_ns, run, has_lineage=False)
    lineage = _LINEAGE.match(index, head.end())
    if not lineage or int(lineage[1]) > LINEAGE_VERSION:
        # It loads all the same. No run takes it for its own.
        return Checkpoint(folder, name, saved_ns, "")
    return Checkpoint(folder, name, saved_ns, lineage[2].decode(), lineage[3] == b"true")


def read_index(folder: str, store: Address | None, whole: bool = True) -> bytes:
    with _transfers.borrow(store) as transfer:
        most = INDEX_MAX_BYTES if whole else _HEAD_BYTES
        try:
            index = transfer.get(os.fsencode(f"{folder}/{INDEX}"), most)
        except NotFoundError as cause:
            raise NotFoundError(
                f"{folder}: there is no complete checkpoint here; latest() finds one among several "
                f"({cause})"
            ) from None
    describe(folder, index)
    return index


def examine(transfer: _native.Transfer, folder: str) -> Checkpoint | None:
    """None only if a listing shows that the folder has no index."""
    index = os.fsencode(f"{folder}/{INDEX}")
    # S3 denies a missing key to those who may list only some prefixes.
    with contextlib.suppress(NotFoundError, DeniedError):
        return describe(folder, transfer.get(index, _HEAD_BYTES))
    if not {INDEX, f"{INDEX}/"}.intersection(entries(transfer, folder)):
        return None
    return describe(folder, transfer.get(index, _HEAD_BYTES))


def begun_ns(folder: str, files: Collection[str]) -> int | None:
    """When the last of a save's files was begun, if there is one. If a kill has left only
    temporary names, their last write stands in for that."""
    starts = [int(found[1], 16) for found in map(_RANK_FILE.fullmatch, files) if found]
    if not starts and is_path(folder):
        # One that has gone since the listing belongs to a save that is alive.
        with contextlib.suppress(OSError):
            temporaries = filter(_TEMPORARY.fullmatch, files)
            starts = [Path(folder, name).lstat().st_mtime_ns for name in temporaries]
    return max(starts, default=None)


def remove(transfer: _native.Transfer, folder: str, files: Collection[str]) -> int:
    """Only what a save has written."""
    ours = [INDEX] * (INDEX in files)
    ours += [file for file in files if _RANK_FILE.fullmatch(file) or _TEMPORARY.fullmatch(file)]
    transfer.begin_changes(False)
    for file in ours:
        transfer.remove(os.fsencode(f"{folder}/{file}"))
    transfer.end_changes()
    if ours and is_path(folder):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
    return len(ours)
