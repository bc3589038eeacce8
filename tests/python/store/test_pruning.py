"""What a checkpoint's `keep=` costs, and what it frees, beside a catalog too large to scan."""

import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from outages import in_front_of
from support import plain_server, python

import tensorwell as tw
from tensorwell import _transfers

MIB = 2**20
# With their long keys, these make a catalog of about 8 MiB.
NEIGHBOURS = {f"tw://data/{i:0400}": b"x" for i in range(16_000)}


def save(step, size=MIB):
    tw.save({"w": np.full(size, step, np.uint8)}, f"tw://runs/{step}")


def is_whole(step):
    return (tw.load(f"tw://runs/{step}", "cpu", framework="numpy")["w"] == step).all()


def remove(*steps):
    with _transfers.borrow(None) as transfer:
        for step in steps:
            transfer.remove(f"tw://runs/{step}".encode())


def sweep():
    with _transfers.borrow(None) as transfer:
        transfer.sweep()


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def prune(*steps):
    """Returns whether that has read little: a scan reads the whole catalog twice."""
    before = bytes_read()
    remove(*steps)
    sweep()
    return bytes_read() - before < MIB


def saved_in(store, step, size=MIB):
    before = set(store.segments())
    save(step, size)
    (segment,) = set(store.segments()) - before
    return segment


@pytest.fixture
def local(store, monkeypatch):
    monkeypatch.setenv("TENSORWELL_STORE", str(store.folder))
    store.put(NEIGHBOURS)
    return store


@pytest.fixture
def link(store, tmp_path, monkeypatch):
    """The way to a shared store, which is the default store."""
    store.put({"tw://engine/other": b""})
    with (
        plain_server(store, monkeypatch),
        closing(in_front_of(os.environ["AWS_ENDPOINT_URL"], monkeypatch)) as started,
    ):
        store.address = "s3://engine/store"
        monkeypatch.setenv("TENSORWELL_STORE", store.address)
        monkeypatch.setenv("TENSORWELL_CACHE_DIR", str(tmp_path / "cache"))
        yield started


@pytest.mark.parametrize("size", [0, 1000, 100_000, 3 * MIB])
def test_a_prune_reads_little(local, size):
    segments = [saved_in(local, step, size) for step in range(4)]
    for step in range(3):
        assert prune(step)
        assert [path.exists() for path in segments] == [i > step for i in range(4)]
    assert is_whole(3)
    local.run("check")


def test_a_prune_of_a_shared_store_reads_little(link, store, tmp_path):
    store.put(NEIGHBOURS)
    save(0, 65 * MIB)
    save(1)
    assert prune(0)
    (path,) = tmp_path.glob("cache/store-*/catalog.db")
    with closing(sqlite3.connect(path)) as catalog:
        dead = catalog.execute("SELECT size FROM placed WHERE died_s > 0 ORDER BY id").fetchall()
    assert [size // MIB for (size,) in dead] == [64, 1]
    assert is_whole(1)


def test_a_pinned_segment_goes_at_a_later_prune(local):
    pinned, other = saved_in(local, 0, 20 * MIB), saved_in(local, 1)
    with tw.Loader("tw://runs/0", 1, device="cpu", framework="numpy"):
        assert prune(0) and pinned.exists()
    assert prune(1) and not pinned.exists() and not other.exists()


def test_a_prune_finishes_the_one_that_was_killed(local):
    segments = [saved_in(local, step) for step in range(2)]
    python("import os, store.test_pruning as t; t.remove(0); os._exit(0)")
    assert prune(1) and not any(path.exists() for path in segments)


def test_a_prune_frees_what_a_killed_writer_has_left(local):
    before = local.segments()
    code = """if True:
        import ctypes, os
        from support import StoreOptions, call
        store, writer = ctypes.c_void_p(), ctypes.c_void_p()
        options = StoreOptions(ctypes.sizeof(StoreOptions), True)
        call("tw_store_open", None, ctypes.byref(options), ctypes.byref(store))
        call("tw_writer_open", store, ctypes.byref(writer))
        call("tw_put", writer, b"tw://runs/0", bytes(3 << 20), ctypes.c_size_t(3 << 20))
        os._exit(0)
    """
    python(code)
    assert local.segments() != before
    sweep()
    assert local.segments() == before
    assert prune()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("size", [0, 100])
def test_a_segment_with_another_object_stays(local, order, size):
    objects = [("tw://runs/kept", b"k" * size), ("tw://runs/0", bytes(2 * MIB))]
    local.put(dict(objects[::order]))
    segments = local.segments()
    assert prune(0) and local.segments() == segments
    assert local.contents("tw://runs/") == {"kept": b"k" * size}


def test_a_segment_with_an_earlier_commit_stays(local):
    """The small object's frame fits into the padding that a large one has anyway."""
    with _transfers.borrow(None) as transfer:
        transfer.put(b"tw://runs/kept", b"kept")
        transfer.put(b"tw://runs/0", bytes(2 * MIB))
    assert prune(0)
    assert local.contents("tw://runs/") == {"kept": b"kept"}


def test_an_object_that_a_repair_brings_back_stays(local):
    save(0)
    remove(0)
    (local.folder / "catalog.db").unlink()
    local.run("check", "--repair")
    sweep()
    assert is_whole(0)


def test_a_row_that_the_catalog_hides_keeps_its_segment(local):
    removed, hidden = saved_in(local, 0), saved_in(local, 1)
    with closing(sqlite3.connect(local.folder / "catalog.db")) as catalog, catalog:
        catalog.execute("UPDATE objects SET bucket = 99 WHERE key = ?", [b"1"])
    assert prune(0, 1) and hidden.exists() and not removed.exists()


@pytest.mark.parametrize("cause", ["growth", "age"])
def test_what_no_prune_removed_is_found_once_a_scan_is_due(local, cause):
    save(0)
    assert prune(0)
    overwritten = saved_in(local, 1)
    save(1)
    assert prune() and overwritten.exists()
    if cause == "growth":
        save(2, 20 * MIB)
    else:
        os.utime(local.folder / "scanned-v1", (0, time.time() - 2 * 86400))
    assert not prune() and not overwritten.exists()
    assert prune() and is_whole(1)


@pytest.mark.parametrize(("kind", "method"), [("reset", "GET"), ("503", "PUT"), ("silent", "PUT")])
def test_a_sweep_does_not_wait_out_an_outage(link, kind, method, monkeypatch):
    monkeypatch.setenv("TENSORWELL_S3_TIMEOUT", "1")
    save(0)
    remove(0)
    link.fail(kind, 100, lambda request: request.command == method)
    with pytest.raises(tw.Error, match="does not wait for an outage"):
        sweep()
    assert not link.over.is_set()
    link.recover()
    sweep()
