"""Which box of each tensor a load takes."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from tensorwell import _arguments
from tensorwell._errors import InvalidError

Shape = tuple[int, ...]


class Slicer:
    def __init__(
        self,
        split: Mapping[str, int] | None,
        slices: Mapping[str, Any] | None,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        for name, given in ("split", split), ("slices", slices):
            if not isinstance(given, Mapping | None):
                raise InvalidError(f"{name} is {given!r}; expected a dict, by names or patterns")
        self._rank, self._ranks = _arguments.ranks(rank, world_size) if split else (0, 1)
        if self._rank >= self._ranks:
            raise InvalidError(f"rank is {self._rank}, and world_size only {self._ranks}")
        self._split, self._slices = _Rules(split or {}), _Rules(slices or {})

    @property
    def cuts(self) -> bool:
        return self._split.has_any or self._slices.has_any

    def box(self, name: str, shape: Shape) -> tuple[Shape | None, Shape]:
        """Its start, which is None for the whole tensor, and its shape."""
        index, dimension = self._slices.find(name), self._split.find(name)
        if index is None and dimension is None:
            return None, shape
        spans = _spans(name, shape, ... if index is None else index)
        if dimension is not None:
            if not isinstance(dimension, int) or not -len(shape) <= dimension < len(shape):
                raise InvalidError(f'"{name}" has the shape {shape}, with no dimension {dimension}')
            share = -(-len(spans[dimension]) // self._ranks)
            spans[dimension] = spans[dimension][self._rank * share : (self._rank + 1) * share]
        return tuple(span.start if span else 0 for span in spans), tuple(map(len, spans))

    def check_all_used(self) -> None:
        for pattern in [*self._split.unused, *self._slices.unused]:
            raise InvalidError(f'there is no tensor "{pattern}" to cut')


class _Rules:
    """A tensor's own name goes before the patterns, and of those the first that matches."""

    def __init__(self, rules: Mapping[str, Any]) -> None:
        self._rules = rules
        self._patterns = [key for key in rules if "*" in key or "?" in key]
        self.has_any = bool(rules)
        self.unused = dict.fromkeys(rules)

    def find(self, name: str) -> Any:
        keys = [name] if name in self._rules else []
        keys += [key for key in self._patterns if fnmatch.fnmatchcase(name, key)]
        for key in keys:
            self.unused.pop(key, None)
        return self._rules[keys[0]] if keys else None


def _spans(name: str, shape: Shape, index: Any) -> list[range]:
    parts = list(index) if isinstance(index, tuple) else [index]
    at = parts.index(...) if ... in parts else len(parts)
    parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + (at < len(parts)))
    plain = all(isinstance(part, slice) and part.step in (None, 1) for part in parts)
    if not plain or len(parts) != len(shape):
        raise InvalidError(
            f'"{name}" has the shape {shape}; expected a slice with no step for each dimension '
            f"at most, not {index!r}"
        )
    return [range(length)[part] for length, part in zip(shape, parts, strict=True)]
