"""Commits a checkpoint, and then removes what its run has superseded."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tensorwell import _background, _native, _transfers
from tensorwell._arguments import Address
from tensorwell._errors import Error, InvalidError, NotFoundError
from tensorwell.checkpoint import _folder, _lineage
from tensorwell.checkpoint._folder import INDEX, Checkpoint

# No save is still at work this long after it began.
_SAVE_MAX_NS = 24 * 3600 * 10**9

_begun: set[str] = set()  # the folders in which this process has saves that are not committed
_first_commit_ns: dict[tuple[str, tuple[str, ...]], int] = {}  # by root and series
_warned: set[tuple[str, tuple[str, ...]]] = set()


@dataclass
class _Survey:
    """The folders of one series."""

    complete: list[Checkpoint] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    failure: Error | None = None


def _survey(transfer: _native.Transfer, own: str, keep: int | None) -> _Survey:
    root, series = _folder.root_of(own), _folder.name_of(own).series
    # A save that removes nothing looks once, to learn its place. It may have no right to look.
    if len(series) == 1 or root.endswith(":/") or (not keep and (root, series) in _first_commit_ns):
        return _Survey([one for one in _lineage.handled(root) if one.name.series == series])
    survey = _Survey()
    try:
        for folder in _folder.subfolders(transfer, root):
            if _folder.name_of(folder).series != series or _folder.is_stale_alias(folder):
                continue
            if checkpoint := _folder.examine(transfer, folder):
                survey.complete.append(checkpoint)
            elif folder != own:
                survey.unfinished.append(folder)
    except Error as cause:
        return _Survey(survey.complete + _lineage.handled(root), failure=cause)
    return survey


def _remove_superseded(
    transfer: _native.Transfer, own: Checkpoint, survey: _Survey, keep: int
) -> int:
    others = [other for other in survey.complete if other.folder != own.folder]
    earlier = [other for other in others if other.run == own.run and other.name.precedes(own.name)]
    spared = [other.folder for other in others if other not in earlier]
    series = _folder.root_of(own.folder), own.name.series
    if spared and series not in _warned:
        _warned.add(series)
        _background.log.warning(
            "%s: keep=%d does not count or remove %s%s, which may be another run's or at a later "
            "step. Remove what you do not need, and give each run a folder of its own",
            own.folder,
            keep,
            spared[0],
            f" and {len(spared) - 1} more" if spared[1:] else "",
        )
    earlier.sort(key=lambda other: (other.name.counters, other.saved_ns), reverse=True)
    return sum(
        _folder.remove(transfer, old.folder, _folder.entries(transfer, old.folder))
        for old in reversed(earlier[keep - 1 :])
        if not _folder.is_link(old.folder)
    )


def _remove_dead(
    transfer: _native.Transfer, own: Checkpoint, parent: Checkpoint, survey: _Survey
) -> int:
    """An unfinished save names no run, so it must fit this run and no other that may be alive."""
    other_runs = [other for other in survey.complete if other.run != own.run]
    first_commit_ns = _first_commit_ns[_folder.root_of(own.folder), own.name.series]
    removed = 0
    for folder in survey.unfinished:
        name = _folder.name_of(folder)
        fits = name.precedes(own.name) and (own.varies or name.unsure == own.name.unsure)
        if not fits or _folder.is_link(folder):
            continue
        if folder in _begun:
            dead_before_ns = parent.saved_ns
        elif any(other.name.precedes(name) for other in other_runs):
            dead_before_ns = time.time_ns() - _SAVE_MAX_NS
        else:
            dead_before_ns = max(first_commit_ns, time.time_ns() - _SAVE_MAX_NS)
        files = _folder.entries(transfer, folder)
        begun_ns = _folder.begun_ns(folder, files)
        if begun_ns is None or INDEX in files:
            continue
        if begun_ns < min(dead_before_ns, parent.saved_ns):
            removed += _folder.remove(transfer, folder, files)
    return removed


def _prune(
    transfer: _native.Transfer,
    own: Checkpoint,
    parent: Checkpoint | None,
    survey: _Survey,
    keep: int,
) -> int:
    if survey.failure:
        raise survey.failure
    removed = _remove_superseded(transfer, own, survey, keep)
    return removed + (_remove_dead(transfer, own, parent, survey) if parent else 0)


def _sweep(store: Address | None) -> None:
    try:
        with _transfers.borrow(store) as transfer:
            transfer.sweep()
    except Error as cause:
        _background.log.warning("the space of old checkpoints is not freed yet: %s", cause)


def begin(folder: str) -> None:
    _begun.add(folder)


def commit(
    folder: str,
    store: Address | None,
    encode: Callable[[Checkpoint], bytes],
    files: dict[str, bytes],
    keep: int | None,
) -> None:
    """`files` has each rank's file, with its handover if the rank has only uploaded it."""
    with _transfers.borrow(store) as transfer:
        survey = _survey(transfer, folder, keep)
        parent = _lineage.find_parent(folder, survey.complete)
        own = _lineage.follow(folder, parent, survey.complete)
        index = encode(own)
        if len(index) > _folder.INDEX_MAX_BYTES:
            raise InvalidError(f"{folder}: the index has {len(index)} bytes; the limit is 1 GiB")
        present = set(_folder.entries(transfer, folder))
        for file in sorted(file for file in files.keys() - present if not files[file]):
            raise NotFoundError(
                f"{folder}: {file} is missing; all ranks must see the same folder or store, and "
                "one save must end before the next to this address begins"
            )
        transfer.begin_changes(False)
        for handover in files.values():
            transfer.adopt(handover)
        transfer.put(os.fsencode(f"{folder}/{INDEX}"), index)
        transfer.end_changes()
        _lineage.remember(own)
        _begun.discard(folder)
        _first_commit_ns.setdefault((_folder.root_of(folder), own.name.series), time.time_ns())
        try:
            removed = _folder.remove(transfer, folder, present - files.keys() - {INDEX})
            if keep and len(own.name.series) > 1:
                removed += _prune(transfer, own, parent, survey, keep)
        except Error as cause:
            _background.log.warning("%s is saved, but older files remain: %s", folder, cause)
            return
    if removed and folder.lower().startswith("tw://"):
        _background.submit(folder, lambda: _sweep(store))
