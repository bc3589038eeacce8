"""Reads the format of DCP's `FileSystemWriter`: a pickled `.metadata`, and `.distcp` files."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata

from tensorwell import _transfers
from tensorwell._arguments import Address
from tensorwell._errors import StorageError, UnavailableError
from tensorwell.checkpoint import _folder, _pickles, _serialised

METADATA = ".metadata"  # DCP writes it last
_READ_BYTES = 2**28  # neighbouring items are read together up to this size
_GAP_BYTES = 2**20


def _runs(items: list[tuple[Any, Any]]) -> Iterator[tuple[str, int, int, list[tuple[Any, Any]]]]:
    """Groups places and their items. Gives each group's file, start and end too."""
    run: list[tuple[Any, Any]] = []
    file, start, end = "", 0, 0
    for place, item in sorted(items, key=lambda pair: (pair[0].relative_path, pair[0].offset)):
        is_near = place.offset - end <= _GAP_BYTES and end - start < _READ_BYTES
        if not (run and place.relative_path == file and is_near):
            yield from [(file, start, end, run)] * bool(run)
            run, file, start = [], place.relative_path, place.offset
        run.append((place, item))
        end = place.offset + place.length
    yield from [(file, start, end, run)] * bool(run)


class DcpCheckpoint:
    def __init__(self, folder: str, store: Address | None) -> None:
        self._folder, self._store = folder, store
        url = f"{folder}/{METADATA}"
        with _transfers.borrow(store) as transfer:
            content = transfer.get(os.fsencode(url), _folder.INDEX_MAX_BYTES)
        self.commit = hashlib.sha256(content).hexdigest()
        self.metadata = _pickles.read_plain(url, content)
        if not isinstance(self.metadata, Metadata) or not isinstance(
            self.metadata.storage_data, dict
        ):
            raise StorageError(f"{url}: this is not the metadata of a checkpoint")
        for place in self.metadata.storage_data.values():
            if "/" in place.relative_path:
                raise StorageError(f'{url}: "{place.relative_path}" lies outside the checkpoint')
            if extensions := getattr(place, "transform_descriptors", None):
                raise UnavailableError(
                    f"{url}: it needs the extensions {extensions}; load it with DCP's own reader"
                )

    def read(self, plan: Any, planner: Any) -> None:
        items = [(self.metadata.storage_data[item.storage_index], item) for item in plan.items]
        with _transfers.borrow(self._store) as transfer:
            for file, start, end, run in _runs(items):
                url = f"{self._folder}/{file}"
                content = memoryview(transfer.get(os.fsencode(url), end - start, start))
                if len(content) < end - start:
                    raise StorageError(
                        f"{url}: it is cut short; it should have {end} bytes or more"
                    )
                for place, item in run:
                    at = place.offset - start
                    _serialised.deliver(item, content[at : at + place.length], planner)
