"""Turns a batch into the arguments of a model."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from tensorwell import _values
from tensorwell._batch import Batch, Field
from tensorwell._errors import InvalidError

_BOUNDS = "cu_seq_lens_q", "cu_seq_lens_k"


def _by_sample(column: Any, kind: int) -> list[Any]:
    """Plain values, as a source gives them. Decoded images and the like stay tensors."""
    if not isinstance(column, Field):
        return list(column.tolist() if column.ndim <= 2 else column)
    if kind == _values.LIST:
        return [list(numbers) for numbers in column.tolist()]
    return list(map(_values.FieldType("", kind, "", None, (), None).value, column.tolist()))


def _as_collated(array: Any) -> Any:
    """In the dtype that the default collator gives to plain numbers."""
    if array.dtype == torch.float64:
        return array.float()
    is_image = array.dtype == torch.uint8 and array.ndim > 2
    return array if array.is_floating_point() or is_image else array.long()


def model_inputs(
    batch: Any,
    names: Collection[str] | None,
    collator: Callable[[list[dict[str, Any]]], Any],
    always_collates: bool,
) -> Any:
    """Keeps the fields that `names` has, or all. Fields of varying length go to the collator."""
    if not isinstance(batch, Batch):
        if not isinstance(batch, Mapping):
            raise InvalidError(
                f"the loader's transform gave a {type(batch).__name__}; Trainer needs a dict of "
                "the model's arguments"
            )
        return batch
    fields = batch.to_dict()
    if _BOUNDS[0] in fields:
        return fields
    kept = {name: value for name, value in fields.items() if names is None or name in names}
    if not kept.keys() - {"label", "labels"}:
        raise InvalidError(
            f"the model takes none of the batch's fields {list(fields)} as its input; for text, "
            "pass `tw.Loader(source, decode=tw.Tokens(…))`, and else a loader whose `transform` "
            "returns a dict of the model's arguments"
        )
    if always_collates or any(isinstance(value, Field) for value in kept.values()):
        kinds = {name: kind for name, kind, _ in batch._native.columns()}
        rows = zip(*(_by_sample(kept[name], kinds[name]) for name in kept), strict=True)
        return collator([dict(zip(kept, row, strict=True)) for row in rows])
    if "label" in kept:
        kept.setdefault("labels", kept.pop("label"))
    return {name: _as_collated(array) for name, array in kept.items()}


def first_rows(inputs: Mapping[str, Any], samples: int, count: int) -> dict[str, Any]:
    """The arguments for only the first `count` of a batch's samples."""

    def cut(name: str, value: Any) -> Any:
        if name in _BOUNDS:
            return value[value <= value[-1] // samples * count]
        is_by_sample = isinstance(value, list) or (torch.is_tensor(value) and value.ndim > 0)
        return value[:count] if is_by_sample and len(value) == samples else value

    return {name: cut(name, value) for name, value in inputs.items()}
