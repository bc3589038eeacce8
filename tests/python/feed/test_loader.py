"""tw.Loader on the CPU."""

import gc
import os
import subprocess

import numpy as np
import pytest
from support import UNPRIVILEGED, check_epoch, cpu_loader, python, samples_of, write_tree

import tensorwell as tw


def open_corpus(corpus, batch_size=100, **options):
    return cpu_loader(corpus.url, batch_size, store=corpus.store.folder, **options)


def order_of(loader):
    return [i for batch in loader for i in batch.index.tolist()]


@pytest.mark.parametrize("shuffle", [True, "blocks", False])
def test_the_store_and_the_folder_give_the_same_epoch(corpus, shuffle):
    options = {"shuffle": shuffle, "memory_budget": 2**24}
    keys = check_epoch(open_corpus(corpus, **options), corpus.files)
    assert check_epoch(cpu_loader(corpus.folder, **options), corpus.files) == keys
    assert (keys == sorted(keys)) == (shuffle is False)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_the_order_follows_from_seed_and_epoch(corpus, shuffle):
    loader = open_corpus(corpus, shuffle=shuffle, seed=1)
    first, second = order_of(loader), order_of(loader)
    assert first != second
    loader.set_epoch(1)
    assert order_of(loader) == second
    assert order_of(open_corpus(corpus, shuffle=shuffle, seed=1)) == first
    assert order_of(open_corpus(corpus, shuffle=shuffle, seed=0)) not in (first, second)


def test_block_shuffle_mixes_classes_in_each_batch(corpus):
    batches = open_corpus(corpus, shuffle="blocks", memory_budget=2**24)
    assert all(len(set(batch.labels.tolist())) == 3 for batch in batches)


@pytest.mark.parametrize("shuffle", [True, "blocks", False])
def test_ranks_share_the_samples(corpus, shuffle):
    def shares(**options):
        return [
            order_of(open_corpus(corpus, shuffle=shuffle, rank=rank, world_size=7, **options))
            for rank in range(7)
        ]

    padded, dropped = shares(), shares(drop_last=True)
    assert [len(share) for share in padded] == [858] * 7
    assert set().union(*padded) == set(range(6000))
    assert len(set().union(*dropped)) == sum(map(len, dropped)) == 7 * 800


def test_batch_sizes_at_the_edges(corpus):
    assert [len(batch) for batch in open_corpus(corpus, 10**7)] == [6000]
    assert list(open_corpus(corpus, 6001, drop_last=True, shuffle="blocks")) == []
    assert len(open_corpus(corpus, 7)) == 858
    assert len(order_of(open_corpus(corpus, 1))) == 6000


def test_arrays_outlive_their_batch_and_loader(corpus):
    with open_corpus(corpus) as loader:
        kept = [(batch.keys, batch.data[:]) for batch in loader]
        order_of(loader)
    del loader
    gc.collect()
    assert all(data.tobytes() == b"".join(map(corpus.files.get, keys)) for keys, data in kept)
    assert kept[0][1].flags.writeable


def test_dlpack_shares_and_copies(corpus):
    batch = next(iter(open_corpus(corpus, framework="dlpack")))
    shared, copied = np.from_dlpack(batch.index), np.from_dlpack(batch.index, copy=True)
    assert np.shares_memory(shared, np.from_dlpack(batch.index))
    assert not np.shares_memory(shared, copied)
    assert shared.tolist() == copied.tolist()
    assert np.from_dlpack(batch.data).tobytes() == b"".join(map(corpus.files.get, batch.keys))


def test_keys_and_labels_under_a_prefix(store):
    keys = ["t/a-b/1", "t/a/1", "t/a/deep/2", "t/loose", "t/z/1", "t2/a/1"]
    store.put({f"tw://b/{key}": b"" for key in [*keys, "t/marker/"]})
    (batch,) = cpu_loader("tw://b/t", shuffle=False, store=store.folder)
    assert (batch.keys, batch.labels.tolist()) == (keys[:-1], [1, 0, 0, -1, 2])
    assert samples_of(batch) == [b""] * 5
    (batch,) = cpu_loader("tw://b/t/loose", store=store.folder)
    assert (batch.keys, batch.labels) == (["t/loose"], None)


def test_statistics(corpus):
    loader = open_corpus(corpus)
    assert loader.stats()["samples_per_second"] == 0
    order_of(loader)
    loader.close()
    stats = loader.stats()
    total = sum(map(len, corpus.files.values()))
    assert (stats["samples"], stats["batches"], stats["bytes"]) == (6000, 60, total)
    assert stats["paths"] == {
        "host": total,
        "mapped": 0,
        "staged": 0,
        "gds": 0,
        "gds-compat": 0,
    } | dict.fromkeys(["rdma", "ucx-tcp", "ucx-shm"], 0)
    assert stats["samples_per_second"] == pytest.approx(6000 / stats["seconds"])
    assert 0 <= stats["wait_share"] <= 1
    assert stats["cpu_seconds"] > 0
    assert set(corpus.store.json("feed", corpus.url, "--device=cpu")) == {"device", *stats}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.5}, "batch_size is 2.5"),
        ({"batch_size": 2**25}, "the limit is"),
        ({"shuffle": "yes"}, "shuffle is 'yes'"),
        ({"rank": 2, "world_size": 2}, "the rank is 2"),
        ({"world_size": 2}, "no rank"),
        ({"framework": "mxnet"}, "the framework is 'mxnet'"),
        ({"device": "cuda"}, "NumPy has no arrays"),
        ({"device": "tpu", "framework": "dlpack"}, 'the device is "tpu"'),
        ({"path": "fast"}, 'the path is "fast"'),
        ({"path": "mapped"}, "`mapped` works on GPU memory"),
        ({"memory_budget": 1000}, "16 MiB at least"),
    ],
)
def test_bad_options(corpus, options, message):
    with pytest.raises(ValueError, match=message) as raised:
        open_corpus(corpus, **options)
    assert isinstance(raised.value, tw.Error)


def test_nothing_to_load(corpus, tmp_path):
    for url, message in (
        ("tw://absent/", "tw://absent: no such bucket"),
        ("tw://corpus/ca", "tw://corpus/ca: there are no objects"),
        (tmp_path, "has no files"),
        (tmp_path / "absent", "absent: No such file"),
    ):
        with pytest.raises(FileNotFoundError, match=message) as raised:
            cpu_loader(url, store=corpus.store.folder)
        assert isinstance(raised.value, tw.Error)


def test_batches_that_cannot_fit_are_refused(tmp_path):
    for name in "abcd":
        with (tmp_path / name).open("wb") as file:
            file.truncate(2**42)
    with pytest.raises(MemoryError, match="lower the batch size"):
        cpu_loader(tmp_path)


def test_no_gpu(corpus):
    code = """
import sys, tensorwell as tw
try:
    tw.Loader(sys.argv[1], framework="dlpack")
except tw.Error as error:
    print(isinstance(error, RuntimeError), error)
"""
    assert "True there is no NVIDIA GPU" in python(code, corpus.folder, CUDA_VISIBLE_DEVICES="")


def test_a_plain_folders_bad_files_are_named(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    folder = write_tree(tmp_path, {name: b"1", "b": b"2"})
    loader = cpu_loader(folder, shuffle=False)
    assert next(iter(loader)).keys == ["b", name]
    (folder / name).write_bytes(b"longer")
    with pytest.raises(OSError, match=r"caf\\xe9: the file has changed"):
        list(loader)
    (folder / "b").unlink()
    with pytest.raises(FileNotFoundError, match="/b: cannot open"):
        list(loader)
    (folder / name).chmod(0)
    command = [*UNPRIVILEGED, "tensorwell", "feed", folder]
    assert b"Permission denied" in subprocess.run(command, capture_output=True).stderr
    (folder / "loop").symlink_to(".")
    with pytest.raises(tw.Error, match="loop/: a symbolic link loops"):
        cpu_loader(folder)


def test_stale_iterations_and_closed_loaders(corpus):
    loader = open_corpus(corpus)
    stale, fresh = iter(loader), iter(loader)
    with pytest.raises(tw.Error, match="a later iteration"):
        next(stale)
    loader.close()
    loader.close()
    with pytest.raises(ValueError, match="closed"):
        next(fresh)


FORKED = """
import ctypes, os, sys, tensorwell as tw
def opened():
    return tw.Loader("tw://corpus/", 10, device="cpu", framework="numpy", store=sys.argv[1])
loader = opened()
batches = iter(loader)
batch = next(batches)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(loader))
if os.fork() == 0:
    try:
        next(batches)
    except tw.Error as error:
        print(error, sum(map(len, opened())), len(batch.keys))
    sys.exit()
print(os.wait()[1], sum(map(len, batches)))
next(iter(loader))
"""


def test_fork_and_exit_with_a_loader_that_is_never_closed(corpus):
    child, parent = python(FORKED, corpus.store.folder).splitlines()
    assert child == "a loader does not survive a fork; open one in this process 6000 10"
    assert parent == "0 5990"
