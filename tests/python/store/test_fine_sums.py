"""A small part of a stored block is verified without the rest, and no damaged byte is delivered."""

import numpy as np
import pytest
from support import cpu_loader

import tensorwell as tw

ROW = 2049
TOKENS = np.random.default_rng(0).integers(0, 2**16, (400, ROW), "uint16")


@pytest.fixture
def rows(store):
    store.put({"tw://b/rows.bin": TOKENS.tobytes()})
    with cpu_loader("tw://b/", 16, store=store.folder, decode=tw.Arrays("uint16", ROW)) as loader:
        yield loader


def read_epoch(loader):
    for batch in loader:
        assert (batch.data == TOKENS[batch.index]).all()


def test_a_row_costs_little_more_than_its_bytes(rows):
    read_epoch(rows)
    before = rows.stats()["paths"]["host"]
    read_epoch(rows)
    assert TOKENS.nbytes < rows.stats()["paths"]["host"] - before < 1.3 * TOKENS.nbytes


@pytest.mark.parametrize("epochs_before", [0, 1])
@pytest.mark.parametrize("at", [0, 1023, 1024, 2 * ROW - 1])
def test_damage_is_found_before_and_after_a_block_is_first_read(store, rows, epochs_before, at):
    for _ in range(epochs_before):
        read_epoch(rows)
    store.flip_bit(TOKENS[200].tobytes(), at)
    with pytest.raises(tw.Error, match=r"rows\.bin.*checksum"):
        read_epoch(rows)
