"""A decoder's work, done once."""

import os
import warnings
from collections.abc import Mapping

from tensorwell import _arguments, _native
from tensorwell._arguments import Address
from tensorwell._decode import Decoder, by_field, native_decoders
from tensorwell._errors import InvalidError
from tensorwell._mix import Mix
from tensorwell._source import Progress, Source, scan


def prepare(
    source: Source | Address,
    url: Address,
    *,
    decode: Decoder | Mapping[str, Decoder],
    store: Address | None = None,
) -> Source:
    """Tokenises a source or shrinks its images, once, on all cores, into files that `scan` opens.

    Tokens do not depend on the length of a row or on the packing. Images keep their shapes, and are
    stored as JPEGs of the size from which `Images` takes its centre crop, beside all other fields.

    If the call is stopped, the same call goes on with the files that are missing. Once all are
    there, it does nothing. Call it in one process, and not on every rank.

    Args:
        source: A source, or an address to scan.
        url: A new or empty folder, under any address that can be written.
        decode: A `Tokens`, an `Images`, or a dict with the `Images` of some fields.
        store: The store that a `tw://` address refers to, as for a `Loader`.

    Returns:
        The prepared source, as `scan(url)` gives it.

    Raises:
        ValueError: The folder has other files, or was prepared from other data or in another way.
        OSError: A sample cannot be read or converted, or a file cannot be written.
    """
    decoders = by_field(decode)
    if not decoders or not all(decoder._prepares for decoder in decoders.values()):
        raise InvalidError(f"decode is {decode!r}; expected Tokens(…) or Images(…)")
    if isinstance(source, Mix):
        raise InvalidError("a mix has no end; prepare each of its sources, and mix the results")
    source = source if isinstance(source, Source) else scan(source, store=store)
    folder = os.fsdecode(_arguments.anchored(url)).rstrip("/") + "/"
    line, skipped = Progress("prepared", "samples"), [0]

    def report(done: int, samples: int, left_out: int) -> None:
        skipped[0] = left_out
        line(done, samples)

    place = _arguments.source(folder, store, None, None, None, None)
    _native.prepare(source._open(), place.url, place.store, native_decoders(decoders), report)
    if skipped[0]:
        message = f"{source._url}: {skipped[0]:,} samples were bad, and are left out"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return scan(folder, store=store)
