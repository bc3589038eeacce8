"""Stores that released versions wrote stay readable. Never write these folders again."""

import shutil

import pytest
from support import ROOT, Store

# What tests/stores/* hold. The large object has a table of block checksums.
OBJECTS = {
    "tw://one/empty": b"",
    "tw://one/a b/é.txt": b"written twice",
    "tw://one/blocks": bytes(i * i % 251 for i in range(70_000)),
    "tw://two/k": b"in another bucket and segment",
}


@pytest.mark.parametrize("catalog", ["kept", "lost"])
@pytest.mark.parametrize("version", ["v1"])
def test_a_released_format_opens_whole(tmp_path, version, catalog):
    store = Store(shutil.copytree(ROOT / "tests/stores" / version, tmp_path / "store"))
    if catalog == "lost":
        (store.folder / "catalog.db").unlink()
    assert store.json("check", "--repair")["objects"] == len(OBJECTS)
    store.put({"tw://one/new": b"new"})
    store.run("compact")
    for url, data in OBJECTS.items():
        assert store.run("cat", url).stdout == data
