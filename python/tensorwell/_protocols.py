"""Answers the library's requests for addresses such as gs://, through fsspec.

native/protocol.c has the queue. The threads here are daemons, so that the exit does not wait for a
file system that hangs.
"""

import hashlib
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from tensorwell import _native

THREADS_MAX = 64

# The values of tw_status.
_OK, _INVALID, _NOT_FOUND, _DENIED, _IO, _CHANGED, _UNSUPPORTED = 0, 1, 2, 3, 6, 8, 9

# Where file systems tell a file's version, the most exact first.
_VERSION_FIELDS = "generation", "etag", "ETag", "mtime", "last_modified", "LastModified", "created"

Info = dict[str, Any]


class _Refusal(Exception):
    """Its arguments are a status and a message."""


class _Threads:
    """One more starts whenever all are busy."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = self.busy = 0


_threads = _Threads()
os.register_at_fork(after_in_child=lambda: _Threads.__init__(_threads))


def serve() -> None:
    with _threads.lock:
        if _threads.busy == _threads.count < THREADS_MAX:
            threading.Thread(target=_answer_all, name="tensorwell-fsspec", daemon=True).start()
            _threads.count += 1


def _answer_all() -> None:
    while True:
        _native.answer_request(_answer_in_turn)


def _answer_in_turn(*request: Any) -> tuple[int, bytes]:
    with _threads.lock:
        _threads.busy += 1
    try:
        with suppress(RuntimeError):  # the exit has begun
            serve()
        return answer(*request)
    finally:
        with _threads.lock:
            _threads.busy -= 1


def answer(operation: str, url: bytes, version: bytes, *numbers: int) -> tuple[int, bytes]:
    """A status, and then a range's bytes, a listing or a message."""
    try:
        system, path = _open(os.fsdecode(url))
        if operation == "read":
            return _OK, _read(system, path, version.decode(), *numbers)
        if operation == "find":
            return _OK, _encode(_find(system, path))
        return _OK, _encode(_list(system, path, recursive=operation == "walk"))
    except _Refusal as refusal:
        status, message = refusal.args
    except Exception as cause:
        status = _DENIED if isinstance(cause, PermissionError) else _IO
        message = f"{type(cause).__name__}: {cause}"
    return status, message.encode(errors="backslashreplace")


def _open(url: str) -> tuple[Any, str]:
    expected = "expected a path, or a tw://, s3://, hf:// or https:// address"
    try:
        import fsspec
    except ImportError:
        raise _Refusal(_INVALID, f"{expected}; install fsspec for other protocols") from None
    try:
        fsspec.get_filesystem_class(url.partition("://")[0].rpartition("::")[2])
    except ValueError:
        raise _Refusal(_INVALID, f"{expected}, or a protocol that fsspec knows") from None
    except ImportError as cause:
        raise _Refusal(_INVALID, f"{expected}, or a protocol that is installed: {cause}") from None
    system, path = fsspec.core.url_to_fs(url)
    return system, path


def _version(info: Info, field: str | None = None) -> str:
    """Names its field, since a listing and `info` need not have the same ones."""
    field = field or next((name for name in _VERSION_FIELDS if info.get(name)), None)
    value = info.get(field or "")
    if not value:
        return ""
    value = value.timestamp() if isinstance(value, datetime) else value
    text = f"{value:.6f}" if isinstance(value, float) else str(value).strip('"')
    return f"{field}={hashlib.sha256(text.encode()).hexdigest()[:24]}"


def _encode(files: Iterable[tuple[str, Info]]) -> bytes:
    rows = []
    for name, info in files:
        size = 0 if name.endswith("/") else info.get("size")
        if size is None:
            raise _Refusal(_UNSUPPORTED, f"the file system does not tell the size of {name}")
        rows.append(f"{name}\0{int(size)}\0{_version(info)}\0")
    return os.fsencode("".join(rows))


def _info(system: Any, path: str) -> Info | None:
    system.invalidate_cache(path)
    try:
        return dict(system.info(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _find(system: Any, path: str) -> list[tuple[str, Info]]:
    info = _info(system, path)
    if info is None or info["type"] == "directory":
        raise _Refusal(_NOT_FOUND, "no such file")
    return [("file", info)]


def _list(system: Any, path: str, recursive: bool) -> list[tuple[str, Info]]:
    """It walks by itself, as fsspec's `find` passes over folders that cannot be listed."""
    root = f"{path.strip('/')}/".lstrip("/")
    found, folders = [], [path]
    for folder in folders:
        system.invalidate_cache(folder)
        try:
            entries = system.ls(folder, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            if folder is path:
                return []
            raise
        for info in entries:
            name = info["name"].strip("/")
            # A file lists itself, and so does a folder's marker in a bucket.
            if name == folder.strip("/"):
                continue
            if not name.startswith(root):
                raise _Refusal(_IO, f"the file system lists {name}, which is not in the folder")
            if info["type"] != "directory":
                found.append((name.removeprefix(root), info))
            elif recursive:
                folders.append(info["name"])
            else:
                found.append((f"{name.removeprefix(root)}/", info))
    return found


def _read(system: Any, path: str, version: str, size: int, offset: int, count: int) -> bytes:
    """No read of fsspec's names a version, so this looks at the file once it has the bytes."""
    failure = None
    try:
        data = bytes(system.cat_file(path, start=offset, end=offset + count))
    except Exception as cause:
        failure = cause
    info = _info(system, path)
    if info is None:
        raise _Refusal(_CHANGED, "the file has been removed since it was listed")
    now = _version(info, version.partition("=")[0]) if version else ""
    if info.get("size") != size or now not in ("", version):
        raise _Refusal(_CHANGED, "the file has changed since it was listed")
    if failure:
        raise failure
    return data
