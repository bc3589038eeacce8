"""A checkpoint's index: Hugging Face's, with what DCP knows of each item as its metadata."""

import base64
import functools
import json
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import metadata as dcp

from tensorwell._errors import StorageError
from tensorwell._outgoing import dtype_name
from tensorwell.checkpoint import _pickles
from tensorwell.checkpoint._folder import INDEX, LINEAGE_VERSION, VERSION, Checkpoint

# The end of the key of a tensor subclass, which only the second version of the format has.
SERIALISED = "#torch.save"


def key_of(name: str, shape: Sequence[int], start: Sequence[int], lengths: Sequence[int]) -> str:
    """A whole tensor keeps its name, so that any safetensors reader finds it."""
    if tuple(lengths) == tuple(shape):
        return name
    return f"{name}[{','.join(f'{at}:{at + n}' for at, n in zip(start, lengths, strict=True))}]"


def is_stored_as_pairs(dtype: Any) -> bool:
    """Safetensors lacks these types, so their values get one more dimension, of two."""
    return bool(dtype.is_complex and dtype != torch.complex64)


def encode(metadata: Any, weight_map: dict[str, str], total_size: int, saved: Checkpoint) -> bytes:
    items = {
        name: {
            "dtype": dtype_name(item.properties.dtype),
            "shape": item.size,
            "chunks": [(chunk.offsets, chunk.sizes) for chunk in item.chunks],
        }
        if isinstance(item, dcp.TensorStorageMetadata)
        else None
        for name, item in metadata.state_dict_metadata.items()
    }
    has_subclasses = any(key.endswith(SERIALISED) for key in weight_map)
    own = {
        "tensorwell_checkpoint": VERSION if has_subclasses else 1,
        "saved_ns": saved.saved_ns,
        "lineage": {"version": LINEAGE_VERSION, "run": saved.run, "varies": saved.varies},
        "total_size": total_size,
        "items": items,
        "planner_data": base64.b64encode(pickle.dumps(metadata.planner_data, 4)).decode(),
    }
    return json.dumps({"metadata": own, "weight_map": weight_map}, separators=(",", ":")).encode()


class _Metadata(dcp.Metadata):  # type: ignore[misc]
    """The planner's data is a pickle, which is read only if a planner asks for it."""

    def defer(self, url: str, planner_pickle: bytes) -> None:
        del self.planner_data
        self._pickle = url, planner_pickle

    @functools.cached_property
    def planner_data(self) -> Any:
        return _pickles.read_plain(*self._pickle)


class Index(NamedTuple):
    saved_ns: int
    metadata: Any
    weight_map: dict[str, str]
    keys: dict[tuple[str, tuple[int, ...]], str]  # of the chunks with values, by name and start


def decode(folder: str, text: bytes) -> Index:
    try:
        index = json.loads(text)
        own, weight_map, items, keys = index["metadata"], index["weight_map"], {}, {}
        for name, item in own["items"].items():
            if item is None:
                items[name] = dcp.BytesStorageMetadata()
                continue
            chunks = []
            for start, lengths in item["chunks"]:
                chunks.append(dcp.ChunkStorageMetadata(torch.Size(start), torch.Size(lengths)))
                if all(lengths):
                    key = key_of(name, item["shape"], start, lengths)
                    is_serialised = key not in weight_map and key + SERIALISED in weight_map
                    keys[name, tuple(start)] = key + SERIALISED * is_serialised
            properties = dcp.TensorProperties(getattr(torch, item["dtype"]))
            items[name] = dcp.TensorStorageMetadata(properties, torch.Size(item["shape"]), chunks)
        metadata = _Metadata(items)
        metadata.defer(f"{folder}/{INDEX}", base64.b64decode(own["planner_data"]))
        return Index(own["saved_ns"], metadata, weight_map, keys)
    except (ValueError, LookupError, TypeError, AttributeError) as cause:
        raise StorageError(f"{folder}/{INDEX}: the index is damaged: {cause!r}") from None
