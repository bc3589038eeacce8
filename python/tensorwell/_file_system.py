"""The store as an fsspec file system. An entry point registers it for tw:// addresses.

A path is "bucket/key". As on S3, a folder exists while some key lies under it.
"""

import ctypes
import errno
import io
import mmap
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from datetime import datetime, timezone
from typing import IO, Any

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from tensorwell import _native, _transfers
from tensorwell._arguments import Address, anchored
from tensorwell._errors import InvalidError, NotFoundError

# A file that is being written stays in memory up to this size, and then goes to TMPDIR.
_MEMORY_BYTES = 64 * 2**20
_COPY_BYTES = 16 * 2**20
_ALL = 2**63

Info = dict[str, Any]


def _url(path: str) -> bytes:
    return os.fsencode(f"tw://{path}")


def _folder(path: str) -> Info:
    return {"name": path, "size": 0, "type": "directory"}


def _refusal(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), f"tw://{path}")


class StoreFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """`store` is a folder or an s3:// prefix. The default is that of `tw.Loader`."""

    protocol = "tw"

    def __init__(self, store: Address | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.store = None if store is None else anchored(store)

    # ---- Looking ----

    def _entries(self, prefix: str, most: int = _ALL) -> list[Info]:
        """What starts with a prefix, one level deep. A folder's marker shows as that folder."""
        with _transfers.borrow(self.store) as transfer:
            rows = transfer.entries(_url(prefix), most)
        bucket = prefix[: prefix.find("/") + 1]
        return [
            _folder(bucket + key[:-1])
            if key.endswith("/")
            else {"name": bucket + key, "size": size, "type": "file", "mtime": time, "etag": etag}
            for key, size, time, etag in rows
        ]

    def info(self, path: str, **options: Any) -> Info:
        path = self._strip_protocol(path)
        if not path:
            return _folder(path)
        if "/" not in path:
            self._entries(f"{path}/", 1)
            return _folder(path)
        for entry in self._entries(path, 1):
            if entry["name"] == path:
                return entry
        if self._entries(f"{path}/", 1):
            return _folder(path)
        raise NotFoundError(f"tw://{path}: no such object")

    def _type(self, path: str) -> str | None:
        """fsspec's own tests of existence would take any failure for absence."""
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def exists(self, path: str, **options: Any) -> bool:
        return self._type(path) is not None

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path).get("mtime", 0), timezone.utc)

    def _children(self, path: str) -> list[Info]:
        try:
            entries = self._entries(f"{path}/" if path else "")
        except FileNotFoundError:
            return []
        return [entry for entry in entries if entry["name"] != path]

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        path = self._strip_protocol(path)
        entries = self._children(path)
        if not entries and (own := self.info(path))["type"] == "file":
            entries = [own]
        return entries if detail else [entry["name"] for entry in entries]

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **options: Any,
    ) -> Any:
        """Unlike fsspec's own, it does not pass over a folder that cannot be listed."""
        if maxdepth is not None and maxdepth < 1:
            raise InvalidError("maxdepth must be at least 1")
        path = self._strip_protocol(path)
        found, folders = {}, [(path, 1)]
        with suppress(FileNotFoundError):
            found = {path: self.info(path)} if path else {}
        for folder, depth in folders:
            for entry in self._children(folder):
                found.setdefault(entry["name"], entry)
                if entry["type"] == "directory" and depth != maxdepth:
                    folders.append((entry["name"], depth + 1))
        names = sorted(name for name in found if withdirs or found[name]["type"] == "file")
        return {name: found[name] for name in names} if detail else names

    def walk(self, path: str, *given: Any, **options: Any) -> Any:
        def fail(cause: OSError) -> None:
            if not isinstance(cause, FileNotFoundError):
                raise cause

        return super().walk(path, *given, **{"on_error": fail} | options)

    # ---- Reading and writing ----

    def _open(
        self,
        path: str,
        mode: str = "rb",
        block_size: int | None = None,
        autocommit: bool = True,
        cache_options: dict[str, Any] | None = None,
        cache_type: str = "readahead",
        **options: Any,
    ) -> AbstractBufferedFile:
        if mode == "rb":
            return _Reader(self, path, block_size, cache_type, cache_options)
        return _Writer(self, path, mode, autocommit)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **options: Any
    ) -> bytes:
        with self.open(path, "rb", cache_type="none") as file:
            wanted = range(file.size)[start:end]
            file.seek(wanted.start)
            return bytes(file.read(len(wanted)))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        with self.open(path, "xb" if mode == "create" else "wb") as file:
            file.write(value)

    def cp_file(self, path1: str, path2: str, **options: Any) -> None:
        if not self.isdir(path1):
            with self.open(path1, "rb", cache_type="none") as old, self.open(path2, "wb") as new:
                shutil.copyfileobj(old, new, _COPY_BYTES)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, **options: Any) -> None:
        """fsspec's own deletes the copies too, if they lie where the originals do."""
        moved = self.expand_path(path1, recursive=recursive, maxdepth=options.get("maxdepth"))
        targets = self._strip_protocol(path2 if isinstance(path2, list) else [path2])
        if targets == [self._strip_protocol(path1)]:
            return
        parents = {self._parent(name) for name in moved}
        for target in targets:
            if target in moved or target in parents:
                raise InvalidError(f"tw://{target}: cannot move files to where they are")
        files = self._files_among(moved, recursive)
        self.copy(path1, path2, recursive=recursive, on_error="raise", **options)
        self._remove(files)

    # ---- Removing ----

    def _files_among(self, paths: list[str], takes_folders: bool) -> list[str]:
        """Their keys. That of a folder is its marker's, which it need not have."""
        keys = []
        for path in paths:
            is_folder = self.info(path)["type"] == "directory"
            if is_folder and not takes_folders:
                raise _refusal(errno.EISDIR, path)
            if not is_folder:
                keys.append(path)
            elif "/" in path and self._entries(f"{path}/", 1)[:1] == [_folder(path)]:
                keys.append(f"{path}/")
        return keys

    def _remove(self, keys: list[str]) -> None:
        with _transfers.borrow(self.store) as transfer:
            for key in keys:
                transfer.remove(_url(key))
            if keys:
                transfer.sweep()

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        paths = self.expand_path(path, recursive=recursive, maxdepth=maxdepth)
        self._remove(self._files_among(paths, recursive))

    def rm_file(self, path: str) -> None:
        self._remove(self._files_among([self._strip_protocol(path)], False))

    def rmdir(self, path: str) -> None:
        path = self._strip_protocol(path)
        if self._children(path):
            raise _refusal(errno.ENOTEMPTY, path)
        if self.isdir(path):
            self._remove(self._files_among([path], True))


class _Reader(AbstractBufferedFile):  # type: ignore[misc]
    """It reads the version that it has opened, whatever is committed later."""

    def __init__(
        self,
        system: StoreFileSystem,
        path: str,
        block_size: int | None,
        cache_type: str,
        cache_options: dict[str, Any] | None,
    ) -> None:
        self._lock = threading.Lock()
        self._transfer: Any = _native.Transfer("cpu", 0)
        self._transfer.begin(None if system.store is None else os.fsencode(system.store), True)
        size = self._transfer.open_object(_url(path))
        block_size = block_size or 2**20
        super().__init__(system, path, "rb", block_size, True, cache_type, cache_options, size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        with self._lock:
            start = min(start, self.size)
            return bytes(self._transfer.read_object(start, max(min(end, self.size) - start, 0)))

    def close(self) -> None:
        super().close()
        if self.closed:
            self._transfer = None


class _Writer(AbstractBufferedFile):  # type: ignore[misc]
    """The object appears when the file is closed, whole and durable, or not at all."""

    def __init__(self, system: StoreFileSystem, path: str, mode: str, autocommit: bool) -> None:
        if "/" not in path:
            raise InvalidError(f"tw://{path}: this names a bucket; add a key")
        if mode == "xb" and system.exists(path):
            raise _refusal(errno.EEXIST, path)
        self._process = os.getpid()
        self._spool: IO[bytes] = io.BytesIO()
        self._discarded = True
        super().__init__(system, path, mode, autocommit=autocommit)
        if mode == "ab":
            with suppress(FileNotFoundError), system.open(path, cache_type="none") as old:
                shutil.copyfileobj(old, self, _COPY_BYTES)
        self._discarded = False

    def write(self, data: Any) -> int:
        if self.closed:
            raise InvalidError(f"tw://{self.path}: the file is closed")
        size = memoryview(data).nbytes
        try:
            if isinstance(self._spool, io.BytesIO) and self.loc + size > _MEMORY_BYTES:
                earlier = self._spool.getvalue()
                self._spool = tempfile.TemporaryFile()  # noqa: SIM115
                self._spool.write(earlier)
            self._spool.write(data)
        except BaseException:
            self.discard()
            raise
        self.loc += size
        return size

    def _upload_chunk(self, final: bool = False) -> bool:
        if final and self.autocommit:
            self.commit()
        return True

    def commit(self) -> None:
        if self._discarded or self._process != os.getpid():
            return
        try:
            if self.mode == "xb" and self.fs.exists(self.path):
                raise _refusal(errno.EEXIST, self.path)
            with _transfers.borrow(self.fs.store) as transfer:
                self._put(transfer)
        finally:
            self.discard()

    def _put(self, transfer: _native.Transfer) -> None:
        if isinstance(self._spool, io.BytesIO):
            transfer.put(_url(self.path), self._spool.getvalue())
            return
        self._spool.flush()
        with mmap.mmap(self._spool.fileno(), 0) as mapped:
            address = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
            transfer.put_memory(_url(self.path), address, len(mapped))

    def discard(self) -> None:
        self._discarded = True
        with suppress(OSError):
            self._spool.close()

    def __exit__(self, kind: type | None, *rest: object) -> None:
        """A block that fails leaves the old version, and not a part of the new one."""
        if kind:
            self.discard()
        self.close()
