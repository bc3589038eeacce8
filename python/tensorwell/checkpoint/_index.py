"""A checkpoint's index: Hugging Face's, with what DCP knows of each item as its metadata."""

import base64
import json
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import metadata as dcp

from tensorwell._errors import StorageError
from tensorwell._outgoing import dtype_name
from tensorwell.checkpoint._folder import INDEX, LINEAGE_VERSION, VERSION, Checkpoint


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
    own = {
        "tensorwell_checkpoint": VERSION,
        "saved_ns": saved.saved_ns,
        "lineage": {"version": LINEAGE_VERSION, "run": saved.run, "varies": saved.varies},
        "total_size": total_size,
        "items": items,
        "planner_data": base64.b64encode(pickle.dumps(metadata.planner_data, 4)).decode(),
    }
    return json.dumps({"metadata": own, "weight_map": weight_map}, separators=(",", ":")).encode()


class Index(NamedTuple):
    saved_ns: int
    metadata: Any
    weight_map: dict[str, str]
    keys: dict[tuple[str, tuple[int, ...]], str]  # of the chunks with values, by name and start


def decode(folder: str, text: bytes) -> Index:
    try:
        index = json.loads(text)
        own, items, keys = index["metadata"], {}, {}
        for name, item in own["items"].items():
            if item is None:
                items[name] = dcp.BytesStorageMetadata()
                continue
            chunks = []
            for start, lengths in item["chunks"]:
                chunks.append(dcp.ChunkStorageMetadata(torch.Size(start), torch.Size(lengths)))
                if all(lengths):
                    keys[name, tuple(start)] = key_of(name, item["shape"], start, lengths)
            properties = dcp.TensorProperties(getattr(torch, item["dtype"]))
            items[name] = dcp.TensorStorageMetadata(properties, torch.Size(item["shape"]), chunks)
        metadata = dcp.Metadata(items, pickle.loads(base64.b64decode(own["planner_data"])))
        return Index(own["saved_ns"], metadata, index["weight_map"], keys)
    except (ValueError, LookupError, TypeError, AttributeError, pickle.PickleError) as cause:
        raise StorageError(f"{folder}/{INDEX}: the index is damaged: {cause!r}") from None
