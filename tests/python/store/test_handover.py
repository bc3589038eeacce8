"""Ranks upload, and one commit makes all their objects visible."""

import struct

import pytest
from awscrt.checksums import crc32c
from cluster import Shared

from tensorwell import _transfers


def upload(store, name):
    with _transfers.borrow(store) as transfer:
        transfer.begin_changes(True)
        transfer.put(f"tw://data/{name}".encode(), name.encode())
        return transfer.end_changes()


def commit(store, handovers):
    with _transfers.borrow(store) as transfer:
        transfer.begin_changes(False)
        for handover in handovers:
            transfer.adopt(handover)
        transfer.put(b"tw://data/index", b"index")
        transfer.end_changes()


def test_uploads_show_only_with_their_commit(shared, with_catalog):
    with_catalog()
    node = shared.node(program="tensorwell")
    node.put({"tw://data/old": b"old"})
    entries = len(shared.objects("log/"))
    names = [f"rank{i}" for i in range(20)]
    handovers = [upload(shared.address, name) for name in names]
    assert node.keys("tw://data/") == ["old"]
    commit(shared.address, handovers)
    assert len(shared.objects("log/")) <= entries + 1
    assert node.contents("tw://data/") == {name: name.encode() for name in [*names, "index", "old"]}


def test_a_lone_save_and_a_batch_of_removals_are_one_commit_each(shared):
    with _transfers.borrow(shared.address) as transfer:
        transfer.put(b"tw://data/a", b"a")
        assert len(shared.objects("log/")) == 1
        transfer.put(b"tw://data/b", b"b")
        transfer.begin_changes(False)
        transfer.remove(b"tw://data/a")
        transfer.remove(b"tw://data/b")
        transfer.end_changes()
    assert len(shared.objects("log/")) == 3 and shared.node().keys("tw://data/") == []


def test_a_bad_handover_commits_nothing(shared, store, tmp_path):
    good, foreign = (upload(s.address, "rank") for s in (shared, Shared(shared.engine, tmp_path)))
    for address in shared.address, store.address:
        with pytest.raises(FileNotFoundError, match="another store"):
            commit(address, [foreign])
    for bad in good[:-1], good[:30] + bytes([good[30] ^ 1]) + good[31:]:
        with pytest.raises(ValueError, match="damaged"):
            commit(shared.address, [good, bad])
    assert shared.objects("log/") == {}
    commit(shared.address, [good])
    assert shared.node().contents("tw://data/") == {"rank": b"rank", "index": b"index"}


def test_a_handover_that_no_writer_can_have_made_is_refused(shared):
    """Its checksum is right."""

    def sealed(body):
        return body + struct.pack("<I", crc32c(body))

    good = upload(shared.address, "rank")
    body = good[:-4]
    assert sealed(body) == good
    for old, new in (b"\4data", b"\4DATA"), (b"\4rank", b"\4ronk"), (b"\4rank", b"\x7frank"):
        with pytest.raises(ValueError, match="damaged"):
            commit(shared.address, [sealed(body.replace(old, new))])
    assert shared.objects("log/") == {}


def test_a_local_store_commits_at_once(store):
    assert upload(store.address, "rank") == b""
    assert store.keys("tw://data/") == ["rank"]
