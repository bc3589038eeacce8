"""JAX's pytrees in safetensors files.

An array is stored under its path, with dots between the parts. The file's metadata holds the tree's
outline as JSON, in which each node is one of these:

{"array": name}                  It also has "key": the generator's name, for a key of jax.random.
{"value": v}                     A Python number, string or None.
{"dict": [[key, node], …]}       A named tuple or a registered class becomes a dict too.
{"list": […]} or {"tuple": […]}
"""

import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tensorwell import _jax
from tensorwell._errors import InvalidError, StorageError, UnavailableError
from tensorwell._frameworks import require

_OUTLINE = "tensorwell.pytree"
_VERSION = 1
_PLAIN = bool, int, float, str, type(None)


def _children(tree: Any) -> tuple[list[tuple[Any, Any]], Any] | None:
    """A node's keys and children, and what rebuilds it. None for a leaf."""
    pairs, structure = require("jax").tree_util.tree_flatten_with_path(
        tree, lambda x: x is not tree
    )
    if tree is None or (pairs and not pairs[0][0]):
        return None
    names = "key", "idx", "name"
    keys = [next(getattr(at, n) for n in names if hasattr(at, n)) for (at,), _ in pairs]
    keys = [key if isinstance(key, int | str) else str(key) for key in keys]
    return list(zip(keys, (child for _, child in pairs), strict=True)), structure


def _is_key(array: Any) -> bool:
    dtypes = require("jax").dtypes
    return hasattr(array, "dtype") and bool(dtypes.issubdtype(array.dtype, dtypes.prng_key))


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


# ---- Saving ----


def _outline(tree: Any, path: tuple[Any, ...], arrays: dict[str, Any]) -> dict[str, Any]:
    jax, name = require("jax"), _name(path)
    if type(tree) in _PLAIN:
        return {"value": tree}
    if node := _children(tree):
        parts = [[key, _outline(child, (*path, key), arrays)] for key, child in node[0]]
        is_sequence = type(tree) in (list, tuple)
        return {type(tree).__name__: [p for _, p in parts]} if is_sequence else {"dict": parts}
    if name in arrays:
        raise InvalidError(f'two arrays of the tree would be stored as "{name}"')
    details = {"key": str(jax.random.key_impl(tree))} if _is_key(tree) else {}
    tree = jax.random.key_data(tree) if details else tree
    if isinstance(tree, jax.Array):
        if not (tree.is_fully_addressable or tree.is_fully_replicated):
            raise InvalidError(
                f'"{name}" is spread over several processes; gather the tree first, with '
                "jax.experimental.multihost_utils.process_allgather"
            )
        tree.copy_to_host_async()
    arrays[name] = tree
    return {"array": name, **details}


def _is_one_buffer(jax: Any, value: Any) -> bool:
    if not isinstance(value, jax.Array):
        return hasattr(value, "__dlpack__") or hasattr(value, "__array_interface__")
    return len(value.devices()) == 1 and not _is_key(value)


def flatten(tree: Any, metadata: Any) -> tuple[Any, Any]:
    """The tensors and metadata to save. They are the given ones, unless a tree has JAX's arrays."""
    jax = sys.modules.get("jax")
    if not jax or isinstance(tree, jax.Array) or not isinstance(metadata, Mapping | None):
        return tree, metadata
    if isinstance(tree, Mapping) and all(
        isinstance(name, str) and _is_one_buffer(jax, value) for name, value in tree.items()
    ):
        return tree, metadata
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
        return tree, metadata
    arrays: dict[str, Any] = {}
    outline = json.dumps({"version": _VERSION, "tree": _outline(tree, (), arrays)})
    on_host = {n: jax.device_get(a) if isinstance(a, jax.Array) else a for n, a in arrays.items()}
    return on_host, {**(metadata or {}), _OUTLINE: outline}


# ---- Loading ----


class Restorer:
    """Turns a file's NumPy arrays into a tree of JAX's."""

    def __init__(self, url: str, arrays: dict[str, Any], metadata: Mapping[str, str]) -> None:
        self._url, self._arrays, self._jax = url, arrays, require("jax")
        self._nodes: dict[str, dict[str, Any]] = {name: {"array": name} for name in arrays}
        self._outline = None
        if _OUTLINE not in metadata:
            return
        try:
            saved = json.loads(metadata[_OUTLINE])
            if saved["version"] > _VERSION:
                raise UnavailableError(f"{url}: a newer Tensorwell saved the tree; upgrade it")
            self._walk(saved["tree"], (), self._nodes.__setitem__)
            self._outline = saved["tree"]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as cause:
            raise StorageError(f"{url}: the tree's outline is damaged: {cause!r}") from None

    def _walk(self, node: Any, path: tuple[Any, ...], leaf: Callable[[str, Any], Any]) -> Any:
        if "dict" in node:
            return {key: self._walk(child, (*path, key), leaf) for key, child in node["dict"]}
        for kind in list, tuple:
            if (children := node.get(kind.__name__)) is not None:
                return kind(self._walk(child, (*path, i), leaf) for i, child in enumerate(children))
        if "value" not in node and node["array"] != _name(path):
            raise ValueError(f"{node['array']} is not at {path}")
        return leaf(_name(path), node)

    def _leaf(self, name: str, place: Any) -> Any:
        node = self._nodes[name]
        if "value" in node:
            return node["value"]
        if name not in self._arrays:
            raise StorageError(f'{self._url}: the tree\'s array "{name}" is missing')
        array = _jax.narrowed(self._arrays[name], f'{self._url}: "{name}"')
        if "key" in node:
            array = self._jax.random.wrap_key_data(array, impl=node["key"])
        return self._jax.device_put(array, place)

    def as_saved(self, device: Any, is_whole: bool) -> Any:
        if self._outline is None or not is_whole:
            return {name: self._leaf(name, device) for name in self._arrays}
        return self._walk(self._outline, (), lambda name, _: self._leaf(name, device))

    def like(self, model: Any, path: tuple[Any, ...] = ()) -> Any:
        if node := _children(model):
            children, structure = node
            return structure.unflatten([self.like(child, (*path, key)) for key, child in children])
        name = _name(path)
        if name not in self._nodes:
            if model is None:
                return None
            raise InvalidError(f'{self._url}: it has no "{name}", which `like` has')
        # An array that was never placed stays free to go wherever a computation runs.
        is_placed = getattr(model, "committed", True)
        leaf = self._leaf(name, getattr(model, "sharding", None) if is_placed else None)
        shape = getattr(leaf, "shape", ())
        if shape != getattr(model, "shape", shape):
            raise InvalidError(f'{self._url}: "{name}" has the shape {shape}, not {model.shape}')
        return leaf
