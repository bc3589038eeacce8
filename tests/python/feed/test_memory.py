"""Buffers are bounded by real bytes, however uneven the samples are."""

import os
import random
import re

import numpy as np
import pytest
from PIL import Image
from support import Store, check_epoch, cpu_loader, plain_server, python, write_tree
from table_files import write_table

import tensorwell as tw

MIB = 2**20
SHUFFLES = [True, False, "blocks"]

# Prints the growth of the process's own memory in MiB, under a consumer that lets prefetch fill up.
GROWTH = """
import sys, threading, time, numpy, tensorwell as tw
source, options = sys.argv[1], {"memory_budget": 32 << 20} | eval(sys.argv[2])
if options.pop("scan", False):
    import pyarrow.compute
    source = tw.scan(source)
def private():
    return next(int(l.split()[1]) >> 10 for l in open("/proc/self/status") if "RssAnon" in l)
def watch():
    global peak
    while True:
        peak = max(peak, private())
        time.sleep(0.002)
before = peak = private()
threading.Thread(target=watch, daemon=True).start()
with tw.Loader(source, device="cpu", framework="numpy", **options) as loader:
    for epoch in range(2):
        for step, batch in enumerate(loader):
            if step == 0:
                time.sleep(0.1)
print(peak - before)
"""


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A run of 48 samples of 3 MiB among 2,400 tiny ones, in a folder and a store."""
    root = tmp_path_factory.mktemp("skewed")
    generator = random.Random(0)
    large = generator.randbytes(3 * MIB + 48)
    files = {
        f"a/{i:05}.bin": large[i % 48 :] if 1200 <= i < 1248 else generator.randbytes(i % 99)
        for i in range(2400)
    }
    store = Store(root / "store")
    store.run("import", write_tree(root / "files", files), "tw://data/")
    return root, store, files


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("url", ["files", "tw://data/", "s3://data/"])
def test_a_few_huge_samples_keep_to_the_budget(skewed, monkeypatch, url, shuffle):
    root, store, files = skewed
    url = root / url if url == "files" else url
    options = {"batch_size": 2, "shuffle": shuffle, "store": str(store.folder)}
    with plain_server(store, monkeypatch):
        # The budget, and four batches of 8 MiB: two of the consumer's, the next, and an idle one.
        assert int(python(GROWTH, url, options)) < 32 + 4 * 8 + 8
        with cpu_loader(url, memory_budget=32 * MIB, **options) as loader:
            check_epoch(loader, files)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_batch_larger_than_the_budget_loads(skewed, shuffle):
    root, _, files = skewed
    with cpu_loader(root / "files", 1000, shuffle=shuffle, memory_budget=16 * MIB) as loader:
        next(iter(loader))  # an epoch that is abandoned while threads wait for room
        check_epoch(loader, files)


def test_fields_that_a_shuffle_buffer_leaves_out_arrive(tmp_path):
    files = {f"{i:03}.txt": b"%d" % i for i in range(300)}
    files |= {f"{i:03}.bin": bytes([i % 256]) * (2 * MIB if i < 12 else 9) for i in range(300)}
    options = {"fields": ["txt", "bin"], "shuffle": "blocks", "memory_budget": 16 * MIB}
    with cpu_loader(write_tree(tmp_path, files), 1, **options) as loader:
        got = {
            f"{int(batch.index[0]):03}.{name}": batch.fields[name].data.tobytes()
            for batch in loader
            for name in ("txt", "bin")
        }
    assert got == files


def test_a_batch_larger_than_the_machine_is_refused(tmp_path):
    write_tree(tmp_path, {f"{i:03}": b"x" for i in range(100)})
    os.truncate(tmp_path / "050", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") + MIB)
    with cpu_loader(tmp_path, 2) as loader, pytest.raises(MemoryError, match=r"050.*batch size"):
        list(loader)


def test_huge_images_are_decoded_in_turn(tmp_path):
    Image.new("RGB", (4000, 3000), "red").save(tmp_path / "0.jpg")
    for i in range(1, 12):
        os.link(tmp_path / "0.jpg", tmp_path / f"{i}.jpg")
    one_image = 36
    growth = int(python(GROWTH, tmp_path, "dict(batch_size=2, decode=tw.Images(8))"))
    assert growth < one_image + 24


def write_images(folder, files, rows, **options):
    """As the Hub has them. pyarrow puts up to 1,024 values in a page, however large they are."""
    generator = random.Random(0)
    images = [{"bytes": generator.randbytes(100_000), "path": None} for _ in range(rows)]
    first = write_table(folder / "0.parquet", {"image": images}, **options)
    for number in range(1, files):
        os.link(first, folder / f"{number}.parquet")
    return folder


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "compression": "zstd"}])
def test_open_row_groups_keep_to_the_budget(tmp_path, own_manifests, options):
    folder = write_images(tmp_path / "data", 16, 200, row_group_size=100, **options)
    given = {"scan": True, "batch_size": 16, "memory_budget": 128 * MIB}
    # The budget, four batches, and what the allocators keep.
    assert int(python(GROWTH, folder, given)) < 128 + 4 * 2 + 16


def test_a_row_group_that_cannot_keep_to_the_budget_is_refused(tmp_path, own_manifests):
    source = tw.scan(write_images(tmp_path / "data", 1, 200))
    with pytest.raises(MemoryError, match=r"0.parquet: row 0: .*raise that to (\d+) MiB") as caught:
        list(cpu_loader(source, 4, memory_budget=32 * MIB))
    advised = int(re.search(r"raise that to (\d+)", str(caught.value))[1])
    assert sum(map(len, cpu_loader(source, 4, memory_budget=advised * MIB))) == 200


def test_row_groups_that_outgrow_the_others_take_turns(tmp_path, own_manifests):
    """The group with the most rows sets how many are open at once, and here it is the smallest."""
    folder = write_images(tmp_path / "data", 6, 100)
    write_table(folder / "6.parquet", {"image": [{"bytes": b"x", "path": None}] * 101})
    source = tw.scan(folder)
    seen = []
    for batch in cpu_loader(source, 4, memory_budget=128 * MIB):
        seen += batch.index.tolist()
        assert batch["image"].tolist()[0] == source[int(batch.index[0])]["image"]
    assert sorted(seen) == list(range(701))


def test_the_hosts_ranks_share_the_memory_but_not_the_order(skewed, monkeypatch, tmp_path):
    def order():
        with cpu_loader(skewed[0] / "files", shuffle="blocks") as loader:
            return check_epoch(loader, skewed[2])

    alone = order()
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(2**20))
    assert order() == alone
    # A rank that saves alone may take far more than its share.
    tw.async_save({"x": np.zeros(8 * MIB)}, tmp_path / "x").result()
