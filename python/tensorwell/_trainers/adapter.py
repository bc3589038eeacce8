"""What the adapters of all trainers share."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from tensorwell._errors import InvalidError
from tensorwell._loader import Loader

State = dict[str, Any] | list[dict[str, Any]]


class Step(NamedTuple):
    """What a loader has yielded, and what its transform may have hidden."""

    batch: Any
    samples: int  # the padding included
    padding: int
    is_last: bool = False


def has_length(loader: Loader) -> bool:
    try:
        return len(loader) >= 0
    except TypeError:
        return False


def epoch_of(state: State) -> int:
    return int((state[0] if isinstance(state, list) else state)["epoch"])


def differs_by_rank(state: State) -> bool:
    return isinstance(state, dict) and "rank" in state


def gathered(state: State) -> State:
    """A state that serves every rank. If the ranks' states differ, they must all call this."""
    distributed = torch.distributed
    if not (differs_by_rank(state) and distributed.is_available() and distributed.is_initialized()):
        return state
    states: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(states, state)
    return states


def steps(loader: Loader) -> Iterator[Step]:
    """Starts an iteration."""
    return (Step(batch, *loader._latest_counts) for batch in loader)


def marking_last(loader: Loader, iteration: Iterator[Step]) -> Iterator[Step]:
    """Sets `is_last`. It reads one batch ahead, which the loader's state does not show."""
    shown = loader.state_dict()
    step = next(iteration, None)
    while step is not None:
        loader._shown_state = None
        after = loader.state_dict()
        loader._shown_state = shown  # if the next batch fails, this one is not delivered either
        following = next(iteration, None)
        loader._shown_state = shown = after
        yield step._replace(is_last=following is None)
        step = following
    loader._shown_state = None


def check_it_ends(loader: Loader, remedy: str) -> None:
    if loader._is_endless():
        raise InvalidError(
            f"an evaluation over this loader would never end; {remedy}evaluate on data that "
            "`tw.prepare` has tokenised, or pass `pack=None` to `Tokens`"
        )


class Adapter:
    """Stands in for a loader, and has all of its attributes."""

    def __init__(self, loader: Loader, rank: int, world_size: int, device: Any) -> None:
        self.loader = loader
        loader._ranks.assume(rank, world_size)
        own = torch.device(loader._framework.device)
        if own.type == device.type == "cuda" and device.index not in (None, own.index):
            warnings.warn(
                f"the loader reads into {own}, from where each batch is copied to this process's "
                f"{device}; give the loader the trainer's device",
                RuntimeWarning,
                stacklevel=1,
            )

    def __getattr__(self, name: str) -> Any:
        if name == "loader" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True
