"""The order of checkpoints, and which run each belongs to.

docs/guides/checkpoints.md states the rules. These are the terms:

saved_ns  The time of a commit, raised if need be above that of every commit that its writer has
          seen in the same root. So a wrong clock cannot put a new checkpoint before an old one.
parent    The checkpoint that a new one continues. Its name is alike, at an earlier step.
run       A random name. A checkpoint takes its parent's, and one without a parent starts a run.
varies    The run has been seen to change the numbers that _names.py is unsure of.
"""

import itertools
import secrets
import time
from collections import defaultdict
from collections.abc import Collection

from tensorwell import _native, _transfers
from tensorwell._arguments import Address
from tensorwell._errors import StorageError
from tensorwell.checkpoint import _dcp_format, _folder
from tensorwell.checkpoint._folder import Checkpoint

_LOOKS_MAX = 3

# By root: what this process has saved or loaded, in that order; and the last commit it has seen.
_handled: defaultdict[str, list[Checkpoint]] = defaultdict(list)
_seen_ns: defaultdict[str, int] = defaultdict(int)


def _see(root: str, checkpoints: Collection[Checkpoint]) -> None:
    _seen_ns[root] = max([_seen_ns[root], *(seen.saved_ns for seen in checkpoints)])


def remember(checkpoint: Checkpoint) -> None:
    """This process has saved or loaded it."""
    root = _folder.root_of(checkpoint.folder)
    _handled[root].append(checkpoint)
    _see(root, [checkpoint])


def handled(root: str) -> list[Checkpoint]:
    return list(_handled[root])


def _in_order(checkpoints: Collection[Checkpoint]) -> list[Checkpoint]:
    now = time.time_ns()

    def rank(one: Checkpoint) -> tuple[int, tuple[float, ...]]:
        times = [one.saved_ns]
        # Without lineage the time is a bare clock's. If that ran fast, the steps know better.
        if not one.has_lineage and one.saved_ns > now:
            times += [other.saved_ns for other in checkpoints if one.name.precedes(other.name)]
        return min(times), one.name.counters

    return sorted(checkpoints, key=rank)


def _look(transfer: _native.Transfer, root: str) -> list[Checkpoint]:
    # Beside a run that prunes, one look can miss both the old checkpoint and the new one.
    for _ in range(_LOOKS_MAX):
        folders = _folder.subfolders(transfer, root)
        stale = [folder for folder in folders if _folder.is_stale_alias(folder)]
        examined = [_folder.examine(transfer, folder) for folder in folders if folder not in stale]
        found = [checkpoint for checkpoint in examined if checkpoint]
        if found or not folders:
            return found
    if stale:
        raise StorageError(f"{stale[0]} is a link to what is missing; restore that, or remove it")
    return []


def complete(root: Address, store: Address | None = None) -> list[str]:
    """Lists the complete checkpoints right under a folder or a prefix.

    Args:
        root: The folder or prefix that holds the checkpoints, each in a folder of its own.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.

    Returns:
        Their addresses, with the oldest commit first. An empty list means that there are none.

    Raises:
        OSError: It cannot see all of them, for example because a server does not answer.
    """
    address = _folder.address_of(root)
    with _transfers.borrow(store) as transfer:
        found = _look(transfer, address)
    _see(address, found)
    return [checkpoint.folder for checkpoint in _in_order(found)]


def latest(root: Address, store: Address | None = None) -> str | None:
    """Finds the checkpoint to resume from.

    Args:
        root: The folder or prefix that holds the checkpoints, each in a folder of its own.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.

    Returns:
        The address of the last one in `complete(root)`, or None if there is none. If there are
        only checkpoints in DCP's own format, it is the one of those with the highest step.

    Raises:
        OSError: It cannot see all the checkpoints.
    """
    return next(reversed(complete(root, store) or _in_dcp_format(root, store)), None)


def _in_dcp_format(root: Address, store: Address | None) -> list[str]:
    """They record no time and no run, so only their names can put them in order."""
    address = _folder.address_of(root)
    with _transfers.borrow(store) as transfer:
        folders = _folder.subfolders(transfer, address)
        found = [f for f in folders if _dcp_format.METADATA in _folder.entries(transfer, f)]
    names = {folder: _folder.name_of(folder) for folder in found}
    found = [folder for folder in found if names[folder].counters] or found
    if not all(names[a].is_like(names[b]) for a, b in itertools.pairwise(found)):
        raise StorageError(
            f"{address}: the names of its checkpoints in DCP's format, such as {found[0]} and "
            f"{found[-1]}, do not tell which is the latest; give one of them to Reader"
        )
    return sorted(found, key=lambda folder: names[folder].counters)


def find_parent(folder: str, beside: Collection[Checkpoint]) -> Checkpoint | None:
    name = _folder.name_of(folder)
    alike = [other for other in beside if other.run and other.name.is_like(name)]
    # Where some name has the same unsure numbers, those are taken for settings.
    exact = [other for other in alike if other.name.unsure == name.unsure]
    candidates = exact if any(not other.varies for other in exact) else alike
    earlier = {other for other in candidates if other.name.precedes(name) or other.folder == folder}
    for own in reversed(handled(_folder.root_of(folder))):
        if own in earlier:
            return own
    # A run that resumes without Reader goes on from the last commit, and past all of its steps.
    last = next(reversed(_in_order(candidates)), None)
    if last is None or last not in earlier:
        return None
    if any(other.run == last.run and name.precedes(other.name) for other in candidates):
        return None
    return last if last.varies or (last in exact and not name.is_guess) else None


def follow(folder: str, parent: Checkpoint | None, beside: Collection[Checkpoint]) -> Checkpoint:
    """Describes the checkpoint that is about to be committed."""
    root, name = _folder.root_of(folder), _folder.name_of(folder)
    _see(root, beside)
    saved_ns = max(time.time_ns(), _seen_ns[root] + 1)
    if not parent:
        return Checkpoint(folder, name, saved_ns, secrets.token_hex(8))
    moved = name.unsure != parent.name.unsure or (name.is_guess and folder != parent.folder)
    return Checkpoint(folder, name, saved_ns, parent.run, parent.varies or moved)
