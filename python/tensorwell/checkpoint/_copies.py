"""A copy of a state, from which `torch.save` or `save_pretrained` writes in the background."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

from tensorwell import _background
from tensorwell._errors import NoMemoryError
from tensorwell.checkpoint._leaves import leaves, replaced, tensors_in, with_own_storage
from tensorwell.checkpoint._stager import Stager, release_staged


class Copy:
    """Its tensors lie in a pinned snapshot. Tied ones are copied once, and stay tied.

    Making one waits for earlier saves, if they hold the memory that it needs.
    """

    def __init__(self, state: Any) -> None:
        distinct: dict[Any, Any] = {}
        same = {}
        for key, leaf in leaves(state).items():
            place = leaf.device, leaf.data_ptr(), leaf.dtype, leaf.shape, leaf.stride()
            can_be_tied = leaf.numel() and not (leaf.is_conj() or leaf.is_neg())
            same[key] = distinct.setdefault(place if can_be_tied else key, leaf)
        self.size = sum(leaf.nbytes for leaf in distinct.values())
        tied = replaced(state, same)
        while True:
            earlier = _background.pending()
            try:
                self._state = Stager().stage(tied)
                return
            except NoMemoryError:
                if not earlier:
                    raise
            concurrent.futures.wait(earlier[:1])

    def write(self, save: Callable[[Any], None]) -> None:
        """Gives the copy to `save`, which must keep none of it. A later copy reuses its memory."""
        state, self._state = self._state, None
        try:
            save(replaced(state, {i: with_own_storage(t) for i, t in leaves(state).items()}))
        finally:
            release_staged(tensors_in(state))
