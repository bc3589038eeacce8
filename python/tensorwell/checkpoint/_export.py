"""Turns a checkpoint's weights into a folder that Hugging Face's libraries load."""

import json
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from tensorwell import _frameworks, _transfers
from tensorwell._arguments import Address, whole
from tensorwell._errors import InvalidError
from tensorwell._outgoing import dtype_name
from tensorwell._save import save
from tensorwell.checkpoint import _folder
from tensorwell.checkpoint._reader import Reader

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
# What torch.compile, activation checkpointing and FSDP add to the names of weights.
_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")


def _find_key(url: str, paths: list[tuple[Any, ...]]) -> str:
    """A model's state is one flat dict, so its tensors' paths differ only in their last part."""
    holders = {".".join(map(str, path[:-1])) for path in paths}
    models = {name for name in holders if name.rpartition(".")[2] in ("model", "state_dict")}
    if len(found := models or holders) != 1:
        raise InvalidError(f"{url}: say with `key` which is the model, of {sorted(found)[:10]}")
    return found.pop()


def _weights(url: str, metadata: Any, key: str | None) -> dict[str, str]:
    """The names that the model gives its weights, by their names in the checkpoint."""
    items = metadata.state_dict_metadata
    names = [name for name, item in items.items() if isinstance(item, dcp.TensorStorageMetadata)]
    if key is None:
        paths = metadata.planner_data or {}
        key = _find_key(url, [paths.get(name, (name,)) for name in names])
    prefix = key and f"{key}."
    weights = {n: _WRAPPERS.sub("", n[len(prefix) :]) for n in names if n.startswith(prefix)}
    if not weights:
        raise InvalidError(f'{url}: it has no tensors under the key "{key}"')
    return weights


def _divide(tensors: dict[str, Any], shard_bytes: int) -> list[list[str]]:
    shards: list[list[str]] = []
    room = -1
    for name, tensor in tensors.items():
        if tensor.nbytes > room:
            shards.append([])
            room = shard_bytes
        shards[-1].append(name)
        room -= tensor.nbytes
    return shards


def _settings(config: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, Mapping) and not hasattr(config, "to_json_string"):
        raise InvalidError(f"config is {config!r:.80}; expected a model, its `config`, or a dict")
    settings = dict(config if isinstance(config, Mapping) else json.loads(config.to_json_string()))
    # transformers loads the weights in the dtype that the configuration names.
    largest = max(tensors.values(), key=lambda t: (t.is_floating_point(), t.numel()))
    settings["dtype"] = settings["torch_dtype"] = dtype_name(largest.dtype)
    return settings


def _small_files(config: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, torch.nn.Module):
        return {} if config is None else {"config.json": _settings(config, tensors)}
    model = config
    while not hasattr(model, "config") and hasattr(model, "module"):
        model = model.module
    model = getattr(model, "_orig_mod", model)
    # vLLM chooses its model by this. FSDP2 puts its own name before that of the class.
    named = {"architectures": [type(model).__name__.removeprefix("FSDP")]}
    files = {"config.json": _settings(getattr(model, "config", model), tensors) | named}
    if generation := getattr(model, "generation_config", None):
        files["generation_config.json"] = json.loads(generation.to_json_string())
    return files


def export(
    url: Address,
    destination: Address,
    config: Any = None,
    *,
    key: str | None = None,
    dtype: Any = None,
    shard_bytes: int = 5 * 10**9,
    store: Address | None = None,
) -> None:
    """Writes the weights in a checkpoint as a Hugging Face model's folder.

    Call it in one process. It joins sharded tensors, and holds one shard in memory at a time.

    Args:
        url: The checkpoint, in Tensorwell's format or in DCP's own.
        destination: A folder, a `tw://` prefix or an `s3://` prefix that holds no model yet.
        config: The model, its `config` or a dict, for `config.json`. With None there is no such
            file. From a model come also the name of its class and its generation settings.
        key: Where the weights are in the saved state, such as "app.model". The default is the
            entry named "model", or the whole state if that is one dict of tensors.
        dtype: A floating type, such as "bfloat16", to which floating-point weights are converted.
        shard_bytes: The most bytes in one file, unless a single tensor is larger.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.

    Raises:
        FileNotFoundError: There is no complete checkpoint at `url`.
        ValueError: The weights cannot be found in the state, or the destination has a model.
    """
    if dtype is not None:
        dtype = getattr(torch, _frameworks.choose("torch", "cpu").float_name(dtype))
    reader, folder = Reader(url, store=store), _folder.address_of(destination)
    metadata = reader.read_metadata()
    names = _weights(reader.checkpoint_id, metadata, key)
    planned = {}
    for name in names:
        item = metadata.state_dict_metadata[name]
        stored = item.properties.dtype
        wanted = dtype if dtype and stored.is_floating_point else stored
        planned[name] = torch.empty(item.size, dtype=wanted, device="meta")
    shards = _divide(planned, whole("shard_bytes", shard_bytes, 1, 63))
    files = _small_files(config, planned)
    with _transfers.borrow(store) as transfer:
        transfer.make_folders(os.fsencode(folder))
        if {_WEIGHTS, _INDEX} & set(_folder.entries(transfer, folder)):
            raise InvalidError(f"{folder}: it has a model already; remove that, or choose another")
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors" if shards[1:] else _WEIGHTS
        tensors = {name: torch.empty_like(planned[name], device="cpu") for name in shard}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            dcp.load(tensors, storage_reader=reader, no_dist=True)
        save({names[n]: t for n, t in tensors.items()}, f"{folder}/{file}", {"format": "pt"}, store)
        weight_map |= {names[name]: file for name in shard}
    if shards[1:]:
        size = sum(tensor.nbytes for tensor in planned.values())
        files[_INDEX] = {"metadata": {"total_size": size}, "weight_map": weight_map}
    with _transfers.borrow(store) as transfer:
        for file, content in files.items():
            transfer.put(os.fsencode(f"{folder}/{file}"), json.dumps(content, indent=2).encode())
