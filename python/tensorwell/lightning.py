"""Saves Lightning's checkpoints in the background. A `Loader` needs nothing from this module."""

import importlib
import io
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch

from tensorwell import _background, _transfers
from tensorwell._arguments import Address, anchored, is_path
from tensorwell._errors import InvalidError
from tensorwell.checkpoint._copies import Copy

__all__ = ["CheckpointIO"]

# Lightning comes in two packages, and each takes only plugins of its own.
_IS_STANDALONE = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
_Base: Any = importlib.import_module(
    "lightning_fabric.plugins" if _IS_STANDALONE else "lightning.fabric.plugins"
).TorchCheckpointIO

_FILE_MAX_BYTES = 2**62


def _is_ours(url: str) -> bool:
    return is_path(url) or url.lower().startswith(("tw://", "s3://"))


class CheckpointIO(_Base):  # type: ignore[misc]
    """A plugin for Lightning's `Trainer`, which writes checkpoints while training goes on.

    The checkpoints are Lightning's usual files, in a folder, under `tw://…` or under `s3://…`. A
    file is replaced in one step, and an older one is removed only once the newer one is durable.
    A save that fails raises its error from the next save, or at the end of `fit`.

    Args:
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
    """

    def __init__(self, store: Address | None = None) -> None:
        super().__init__()
        self._store = None if store is None else anchored(store)
        self._jobs: list[Future[None]] = []
        self._has_failed = self._is_torn_down = False

    def _submit(self, url: str, work: Callable[[], None]) -> None:
        self._jobs.append(_background.submit(url, work))

    def _wait(self, pending_max: int = 0) -> None:
        while self._jobs and (len(self._jobs) > pending_max or self._jobs[0].done()):
            self._jobs[0].exception()  # Ctrl-C leaves it in the list
            self._jobs.pop(0).result()

    def _write(self, url: str, checkpoint: Any) -> None:
        self._has_failed = True
        if _is_ours(url):
            content = io.BytesIO()
            torch.save(checkpoint, content)
            with _transfers.borrow(self._store) as transfer:
                transfer.make_folders(os.fsencode(url.rpartition("/")[0] or "/"))
                transfer.put(os.fsencode(url), content.getvalue())
        else:
            super().save_checkpoint(checkpoint, url)
        self._has_failed = False

    def save_checkpoint(self, checkpoint: Any, path: Address, storage_options: Any = None) -> None:
        """Copies the checkpoint to a snapshot, and starts to write it. Lightning calls this.

        Raises:
            OSError: An earlier save has failed.
        """
        url = anchored(path)
        if storage_options is not None:
            raise InvalidError(f"{url}: this plugin takes no storage_options")
        # One save and its removal may be pending, since `last.ckpt` follows another file at once.
        self._wait(pending_max=2)
        copy = Copy(checkpoint)
        self._submit(url, lambda: copy.write(lambda state: self._write(url, state)))
        if self._is_torn_down:
            # A script that saves after `fit` expects to find the file.
            self.teardown()
            self._is_torn_down = False

    def load_checkpoint(
        self, path: Address, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> Any:
        """Waits for the pending saves, and reads a checkpoint. All ranks must call this."""
        url = anchored(path)
        self._wait()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.barrier()
        if is_path(url) or not _is_ours(url):
            return super().load_checkpoint(url, map_location, weights_only)
        with _transfers.borrow(self._store) as transfer:
            content = io.BytesIO(transfer.get(os.fsencode(url), _FILE_MAX_BYTES))
        return torch.load(content, map_location, weights_only=weights_only)

    def _remove(self, url: str) -> None:
        if self._has_failed:
            return
        if is_path(url) or not _is_ours(url):
            super().remove_checkpoint(url)
            return
        with _transfers.borrow(self._store) as transfer:
            transfer.remove(os.fsencode(url))

    def remove_checkpoint(self, path: Address) -> None:
        """Removes a checkpoint after the pending saves, unless the last of them fails."""
        url = anchored(path)
        self._submit(url, lambda: self._remove(url))

    def teardown(self) -> None:
        """Waits until all checkpoints are durable. Lightning calls this at the end of `fit`.

        Raises:
            OSError: A save has failed.
        """
        self._is_torn_down = True
        self._wait()
