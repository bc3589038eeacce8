"""What transformers and vLLM need of a model: its small files, and its tensors in turn."""

import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorwell import _frameworks, _native, _transfers
from tensorwell._arguments import Address, anchored
from tensorwell._errors import DeniedError, InvalidError, NotFoundError
from tensorwell._frameworks import Row
from tensorwell._load import allocate, open_tensors, read_whole

CONFIG = "config.json"
WINDOW_BYTES = 2**29
_FILE_MAX_BYTES = 2**30


def join(address: str, name: str) -> str:
    """The query of a web address stays at the end."""
    is_web = re.match("https?://", address, re.IGNORECASE)
    folder, mark, query = address.partition("?") if is_web else (address, "", "")
    return f"{folder.rstrip('/')}/{name}{mark}{query}"


def pin(url: Address, store: Address | None = None) -> str:
    with _transfers.borrow(store) as transfer:
        return transfer.pin(os.fsencode(anchored(url)))


def copy_small_files(
    address: str,
    store: Address | None,
    wants: Callable[[str], bool],
    usual: tuple[str, ...],
    folder: Path,
) -> list[str]:
    """Copies the wanted files, or the `usual` ones if the model's folder cannot be listed."""
    with _transfers.borrow(store) as transfer:
        try:
            listed = os.fsdecode(transfer.names(os.fsencode(address))).split("\0")
            names = [name for name in listed if "/" not in name and wants(name)]
            optional: set[str] = set()
        except (DeniedError, InvalidError):
            names, optional = list(usual), set(usual) - {CONFIG}
        copied = []
        for name in names:
            try:
                data = transfer.get(os.fsencode(join(address, name)), _FILE_MAX_BYTES + 1)
            except (NotFoundError, DeniedError):
                # S3 denies a missing key to those who may not list.
                if name in optional:
                    continue
                raise
            if len(data) > _FILE_MAX_BYTES:
                raise InvalidError(f"{join(address, name)}: such a file has at most 1 GiB")
            # Other processes may be reading the same folder.
            with tempfile.NamedTemporaryFile(dir=folder, prefix=".", delete=False) as file:
                file.write(data)
            Path(file.name).replace(folder / name)
            copied.append(name)
    return copied


def _natural(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


class Weights:
    """A model's tensors, for a framework that takes them one at a time and converts them.

    Taking one reads a window of those that follow it, so transfers stay large, and the memory
    beyond the framework's own stays small. Any thread may take tensors.
    """

    def __init__(self, address: str, transfer: _native.Transfer, device: str, found: list[Row]):
        self._address, self._transfer = address, transfer
        self._framework = _frameworks.choose("torch", device)
        self._lock = threading.Lock()
        self._is_open = True
        self._failure: Exception | None = None
        self._ready: dict[str, Any] = {}
        self.ties = transfer.ties()
        self.window_bytes = WINDOW_BYTES
        self.rows = {row[0]: row for row in sorted(found, key=lambda row: _natural(row[0]))}
        self.keep(lambda name: True)

    def keep(self, wants: Callable[[str], bool]) -> None:
        """Leaves the others out. The rest come in the order of the layers' numbers."""
        self.rows = {name: row for name, row in self.rows.items() if wants(name)}
        self._order = list(self.rows)
        self._unread = {name: at for at, name in enumerate(self._order)}

    def read_ahead(self, most_bytes: int) -> None:
        """Starts reading the first tensors, while the framework builds its model."""
        if not self._order:
            return
        rows = self._next_window(self._order[0], most_bytes)
        # Another thread would wait for the interpreter's lock after each tensor.
        tensors, addresses = allocate(self._address, self._framework, rows)

        def read() -> None:
            with self._lock:
                has_lock.set()
                try:
                    if self._is_open:
                        self._transfer.read_whole(rows, addresses)
                        self._ready |= {row[0]: t for row, t in zip(rows, tensors, strict=True)}
                except Exception as cause:
                    self._failure = cause
                tensors.clear()

        has_lock = threading.Event()
        threading.Thread(target=read, name="tensorwell-load").start()
        has_lock.wait()

    def take(self, name: str) -> Any:
        with self._lock:
            if not self._is_open:
                raise InvalidError(f"{self._address}: the load has ended")
            if self._failure:
                raise self._failure
            if name not in self._ready:
                rows = self._next_window(name, self.window_bytes)
                self._ready |= read_whole(self._address, self._transfer, self._framework, rows)
            return self._ready.pop(name)

    def _next_window(self, name: str, most_bytes: int) -> list[Row]:
        rows = [self.rows[name]]
        size = rows[0][3]
        for at in range(self._unread.pop(name, len(self._order)) + 1, len(self._order)):
            row = self.rows[self._order[at]]
            size += row[3]
            if size > most_bytes or self._unread.pop(row[0], None) is None:
                break
            rows.append(row)
        return rows

    def close(self) -> None:
        """The transfer must outlast another thread's read, so Ctrl-C waits for that too."""
        self._is_open = False
        try:
            with self._lock:
                self._ready.clear()
        except KeyboardInterrupt:
            self.close()
            raise


@contextmanager
def open_weights(
    address: str,
    device: str,
    store: Address | None = None,
    variant: str | None = None,
    stats: dict[str, Any] | None = None,
) -> Iterator[Weights]:
    with _transfers.borrow(store, device, "auto", stats) as transfer:
        _, found = open_tensors(transfer, address, None, variant)
        weights = Weights(address, transfer, device, found)
        try:
            yield weights
        finally:
            weights.close()
