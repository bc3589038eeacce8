"""Turns each of Arrow's types into one of the few that a batch can hold."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from tensorwell._errors import StorageError

_is = pa.types

# The structs in which the Hub keeps images, audio and video.
_MEDIA_FIELDS = {"bytes", "path"}
_HUB_ARRAY = re.compile(r"datasets\.features\.features\.Array\dDExtensionType")


def _is_number(kind: pa.DataType) -> bool:
    return bool(_is.is_integer(kind) or _is.is_floating(kind) or _is.is_boolean(kind))


def _is_time(kind: pa.DataType) -> bool:
    return bool(_is.is_temporal(kind) and not _is.is_interval(kind))


def _is_text(kind: pa.DataType) -> bool:
    return bool(_is.is_string(kind) or _is.is_large_string(kind))


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(_is.is_binary(kind) or _is.is_large_binary(kind))


def _is_array(kind: pa.DataType) -> bool:
    while _is.is_fixed_size_list(kind) and kind.list_size > 0:
        kind = kind.value_type
    return _is_number(kind)


def is_media(kind: pa.DataType) -> bool:
    if not _is.is_struct(kind) or {field.name for field in kind} != _MEDIA_FIELDS:
        return False
    data = kind.field("bytes").type
    data = data.value_type if _is.is_dictionary(data) else data
    return bool(_is_bytes(data) or _is.is_binary_view(data))


def _plain_type(kind: pa.DataType) -> pa.DataType | None:
    """None for a type that becomes JSON."""
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    if _is.is_dictionary(kind):
        values = kind.value_type
        if _is_text(values) or _is_bytes(values):
            return kind
        if _is.is_string_view(values) or _is.is_binary_view(values):
            return pa.dictionary(kind.index_type, _plain_type(values))
        return _plain_type(values)
    if is_media(kind):
        return _plain_type(kind.field("bytes").type)
    if _is_array(kind) or _is_time(kind) or _is_text(kind) or _is_bytes(kind):
        return kind
    if _is.is_list(kind) or _is.is_large_list(kind):
        return kind if _is_number(kind.value_type) else None
    if _is.is_string_view(kind) or _is.is_decimal(kind) or _is.is_null(kind):
        return pa.large_string()
    if _is.is_binary_view(kind) or _is.is_fixed_size_binary(kind):
        return pa.large_binary()
    return None


def _hub_array_type(field: pa.Field) -> pa.DataType | None:
    """`datasets` keeps its Array2D and the like as lists of lists, with their shape beside them.
    pyarrow makes a type of that only if `datasets` has been imported."""
    notes = field.metadata or {}
    name = notes.get(b"ARROW:extension:name", b"").decode(errors="replace")
    if not _HUB_ARRAY.fullmatch(getattr(field.type, "extension_name", name)):
        return None
    kind = getattr(field.type, "storage_type", field.type)
    text = notes.get(b"ARROW:extension:metadata") or field.type.__arrow_ext_serialize__()
    shape, _ = json.loads(text)
    for _ in shape:
        kind = kind.value_type
    if not _is_number(kind) or not all(shape):
        return None
    for size in reversed(shape):
        kind = pa.list_(kind, size)
    return kind


def _wanted_type(field: pa.Field) -> pa.DataType | None:
    array = _hub_array_type(field)
    return _plain_type(field.type) if array is None else array


def _hub_features(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _plain_field(field: pa.Field, feature: Any = None) -> pa.Field:
    kind = _wanted_type(field)
    notes = {}
    if kind is None:
        notes["ARROW:extension:name"] = "arrow.json"
    elif _is_time(field.type) or _is.is_decimal(field.type) or _is.is_null(field.type):
        notes["tensorwell:origin"] = str(field.type)
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        notes["tensorwell:classes"] = "".join(f"{name}\0" for name in feature.get("names") or ())
    return pa.field(field.name, pa.large_string() if kind is None else kind, metadata=notes)


def plain_schema(schema: pa.Schema) -> pa.Schema:
    features = _hub_features(schema)
    return pa.schema([_plain_field(field, features.get(field.name)) for field in schema])


def _as_json_value(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json_value).encode


def _media_bytes(values: pa.StructArray) -> pa.Array:
    # Only nulls need `flatten`, which costs another turn at the interpreter's lock.
    data = values.field("bytes")
    if values.null_count == data.null_count == 0:
        return data
    data, paths = (values.flatten()[values.type.get_field_index(n)] for n in ("bytes", "path"))
    if data.null_count == len(data) > paths.null_count:
        raise StorageError(
            f"the rows hold only the paths of their files, such as {paths.drop_null()[0]}; write "
            "the dataset with `save_to_disk`, which puts the files in, or leave that field out"
        )
    return data


def _plain_array(values: pa.Array, wanted: pa.DataType | None) -> pa.Array:
    if wanted is None:
        texts = [None if value is None else _encode(value) for value in values.to_pylist()]
        return pa.array(texts, pa.large_string())
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if _is.is_struct(values.type):
        values = _media_bytes(values)
    return values if values.type == wanted else values.cast(wanted)


def plain_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """All of a loader's threads wait for this, so it looks at types only when they change."""
    schema = pa.schema([])
    changes: list[tuple[int, pa.Field, pa.DataType | None]] = []
    for batch in batches:
        if not schema.equals(batch.schema, check_metadata=True):
            schema = batch.schema
            changes = [
                (place, _plain_field(field), wanted)
                for place, field in enumerate(schema)
                if (wanted := _wanted_type(field)) is not field.type
            ]
        plain = batch
        for place, field, wanted in changes:
            plain = plain.set_column(place, field, _plain_array(batch.column(place), wanted))
        yield plain
