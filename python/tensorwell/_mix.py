"""Several sources as one."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from tensorwell._arguments import Address
from tensorwell._errors import InvalidError
from tensorwell._source import Source, scan


class Mix:
    """Named sources with weights, which `mix` makes. Pass it to a `Loader`.

    Attributes:
        sources: Each source by its name. `Batch.source` counts in this order.
        weights: Each source's share. They add up to 1.
        repeat: Whether a source that runs out starts over.
    """

    __module__ = "tensorwell"

    def __init__(self, sources: dict[str, Source], weights: dict[str, float], repeat: bool) -> None:
        self.sources, self.weights, self.repeat = sources, weights, repeat
        self._url = " + ".join(sources)

    def __repr__(self) -> str:
        parts = (
            f"{self.weights[name]:.1%} {name} ({len(source):,} samples)"
            for name, source in self.sources.items()
        )
        return f"<Mix of {', '.join(parts)}>"

    def _native(self) -> tuple[Any, ...]:
        parts = (
            (name, source._open(), self.weights[name]) for name, source in self.sources.items()
        )
        return not self.repeat, tuple(parts)


def _shares(names: list[str], weights: Any) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        raise InvalidError(f"weights is {weights!r:.200}; expected a number for each source's name")
    for name, weight in weights.items():
        if name not in names:
            known = ", ".join(f'"{name}"' for name in names)
            raise InvalidError(f'the weight of "{name}" names no source; the sources are {known}')
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise InvalidError(
                f'the weight of "{name}" is {weight!r}; expected a number, 0 or more'
            )
    if missing := [name for name in names if name not in weights]:
        raise InvalidError(f'the source "{missing[0]}" has no weight; give it 0 to leave it unread')
    if not 0 < (total := math.fsum(weights.values())) < math.inf:
        raise InvalidError(f"the weights add up to {total:g}")
    return {name: float(weights[name]) / total for name in names}


def mix(
    sources: Mapping[str, Source | Address],
    weights: Mapping[str, float] | None = None,
    *,
    repeat: bool = True,
) -> Mix:
    """Mixes sources in set shares, which count tokens with `Tokens`, and else samples.

    The shares hold within every few batches. The weights may change at a resume, and sources may be
    added. `Loader.stats` gives each source's share and epochs.

    Args:
        sources: Each source by a name of your choice. An address is scanned.
        weights: A number from 0 up for each name. Only their proportions count. By default they are
            equal.
        repeat: If true, a source that runs out starts over in a new order, so an epoch never ends,
            and the loader has no length. If false, the first to run out ends the epoch.

    Raises:
        ValueError: A weight is negative or names no source, or a source has no weight.
    """
    if not isinstance(sources, Mapping) or not sources:
        raise InvalidError(f"sources is {sources!r:.200}; expected a dict of sources by name")
    for name, source in sources.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise InvalidError(f"a source is named {name!r}; expected a text")
        if isinstance(source, Mix):
            raise InvalidError(f'"{name}" is a mix; list its sources, and multiply their weights')
    shares = _shares(list(sources), dict.fromkeys(sources, 1) if weights is None else weights)
    scanned = {name: s if isinstance(s, Source) else scan(s) for name, s in sources.items()}
    return Mix(scanned, shares, bool(repeat))
