"""Each rank writes one safetensors file, and the coordinator then commits them all."""

import dataclasses
import functools
import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult

from tensorwell import _background, _transfers
from tensorwell._arguments import Address, anchored, whole
from tensorwell._errors import InvalidError
from tensorwell._save import upload
from tensorwell.checkpoint import _commit, _folder, _index, _serialised
from tensorwell.checkpoint._stager import Stager, release_staged


@contextmanager
def _logged() -> Iterator[None]:
    """In `dcp.async_save`, only a future would tell of a failure."""
    try:
        yield
    except Exception as cause:
        if threading.current_thread() is not threading.main_thread():
            _background.log.error("a save in the background failed: %s", cause)
        raise


def _as_tensor(data: io.BytesIO) -> Any:
    content = bytearray(data.getbuffer())
    empty = torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(content, dtype=torch.uint8) if content else empty


def _resolve(item: Any, planner: Any) -> tuple[str, Any]:
    data = planner.resolve_data(item)
    if item.tensor_data is None:
        return item.index.fqn, _as_tensor(data)
    chunk = item.tensor_data.chunk
    key = _index.key_of(item.index.fqn, item.tensor_data.size, chunk.offsets, chunk.sizes)
    data = data.detach()
    if _serialised.is_needed_for(data):
        return key + _index.SERIALISED, _as_tensor(_serialised.encode(data))
    if _index.is_stored_as_pairs(data.dtype):
        data = torch.view_as_real(data.resolve_conj())
    return key, data if data.shape[: len(chunk.sizes)] == chunk.sizes else data.reshape(chunk.sizes)


class Writer(StorageWriter, Stager):  # type: ignore[misc]
    """A `storage_writer` for `dcp.save` and `dcp.async_save`. It is a `Stager` too.

    Each rank writes one safetensors file, and then the coordinator commits them all. A checkpoint
    that is already at the address stays whole until the new one is committed.

    Args:
        url: The checkpoint's folder or prefix. It may be left out if DCP gets a `checkpoint_id`.
        keep: How many of this run's checkpoints to keep, the new one included. Older ones are
            removed after the commit. Checkpoints of other runs, and those at later steps, stay.
            The default is to keep all.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.

    Raises:
        ValueError: An argument is not valid.
    """

    __module__ = "tensorwell.checkpoint"

    def __init__(
        self, url: Address | None = None, *, keep: int | None = None, store: Address | None = None
    ) -> None:
        Stager.__init__(self)
        self._keep = None if keep is None else whole("keep", keep, 1, 32)
        self._store = None if store is None else anchored(store)
        self.checkpoint_id = ""
        self.reset(url)

    def reset(self, checkpoint_id: Address | None = None) -> None:
        """Points it at another checkpoint. DCP calls this.

        Args:
            checkpoint_id: The checkpoint's folder or prefix. With None, it stays the same.
        """
        if checkpoint_id is not None:
            self.checkpoint_id = _folder.address_of(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Address) -> bool:
        """Returns whether `checkpoint_id` can be an address. DCP calls this."""
        return bool(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Creates the checkpoint's folder, if it is one of plain files. DCP calls this.

        Raises:
            ValueError: `use_collectives` is false, or `keep` is given for a whole bucket.
        """
        with _logged():
            folder = _folder.address_of(self.checkpoint_id)
            if not kwargs.get("use_collectives", True):
                raise InvalidError(f"{folder}: one commit for all ranks needs use_collectives=True")
            if self._keep and _folder.root_of(folder).endswith(":/"):
                raise InvalidError(f"{folder}: this is a whole bucket; `keep` needs a prefix in it")
            with _transfers.borrow(None) as transfer:
                transfer.make_folders(os.fsencode(folder))
            _commit.begin(folder)

    def prepare_local_plan(self, plan: Any) -> Any:
        """Returns the plan as it is. DCP calls this."""
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        """Returns the plans, each marked with its rank. DCP calls this."""
        # A planner may cache this, so it must hold nothing that is particular to one save.
        return [
            dataclasses.replace(plan, storage_data=(rank, len(plans)))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: Any, planner: Any) -> Any:
        """Writes this rank's file, and returns a future that is done. DCP calls this."""
        file = _folder.new_file_name(*plan.storage_data)
        handover = b""
        with _logged():
            resolved = [_resolve(item, planner) for item in plan.items]
            if resolved:
                address = f"{self.checkpoint_id}/{file}"
                handover = upload(dict(resolved), address, {"format": "pt"}, self._store)
        results = [
            WriteResult(item.index, tensor.numel() * tensor.element_size(), (key, file, handover))
            for item, (key, tensor) in zip(plan.items, resolved, strict=True)
        ]
        release_staged(getattr(planner, "state_dict", {}).values())
        done = torch.futures.Future()
        done.set_result(results)
        return done

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        """Commits the checkpoint, and removes those that `keep` leaves out. DCP calls this.

        Raises:
            FileNotFoundError: The coordinator cannot see the file of some rank.
        """
        folder, weight_map, files, size = self.checkpoint_id, {}, {}, 0
        with _logged():
            for result in (result for of_rank in results for result in of_rank):
                key, file, handover = result.storage_data
                if key in weight_map:
                    raise InvalidError(f'{folder}: two items would be stored as "{key}"')
                weight_map[key], files[file] = file, handover
                size += result.size_in_bytes
            encode = functools.partial(_index.encode, metadata, weight_map, size)
            _commit.commit(folder, self._store, encode, files, self._keep)
