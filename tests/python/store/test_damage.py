"""Seeded damage to a store's files: no reader gets wrong bytes, and `check` accounts for it all."""

import os
import random
import re
from http.client import IncompleteRead

import pytest
from serving import Server
from support import cpu_loader, read_tree, samples_of, varied_files

import tensorwell as tw


def damage(store, generator):
    for path in generator.sample(store.segments(), 3):
        size = path.stat().st_size
        if generator.random() < 0.4:
            os.truncate(path, generator.randrange(size))
            continue
        with path.open("r+b") as file:
            # Headers lie at the start and directories at the end.
            for at in (
                generator.randrange(n) % size * s for n, s in [(size, 1), (200, 1), (200, -1)]
            ):
                file.seek(at % size)
                (byte,) = file.read(1)
                file.seek(at % size)
                file.write(bytes([byte ^ 1 << generator.randrange(8)]))


def refused_by_each_reader(store, files):
    store.run("export", "tw://b/", store.folder.parent / "out", status=1)
    exported = read_tree(store.folder.parent / "out")
    assert exported.items() <= files.items()
    with (
        pytest.raises(tw.Error, match="tw://b/"),
        cpu_loader("tw://b/", 1, store=store.folder) as loader,
    ):
        for batch in loader:
            assert samples_of(batch) == [files[batch.keys[0]]]
    unserved = set()
    with Server(store, program="tensorwell") as server:
        for key, data in files.items():
            try:
                reply = server.ask("GET", f"/b/{key}")
                assert reply.status == 500 or reply.body == data
                unserved |= {key} if reply.status == 500 else set()
            except IncompleteRead as cut:
                assert data.startswith(cut.partial)
                unserved.add(key)
    assert unserved == files.keys() - exported.keys()
    return unserved


@pytest.mark.parametrize("catalog", ["kept", "lost"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("DAMAGE_SEEDS", "2"))))
def test_damage_is_named_and_the_rest_is_salvaged(store, seed, catalog):
    files = varied_files(60, seed, largest=2**21)
    homes = [{key: files[key] for key in list(files)[i::5]} for i in range(5)]
    for some in homes:
        store.put({f"tw://b/{key}": data for key, data in some.items()})
    before = [path.read_bytes() for path in store.segments()]
    damage(store, random.Random(seed))
    after = [path.read_bytes() for path in store.segments()]
    untouched = {k for some, a, b in zip(homes, before, after, strict=True) if a == b for k in some}

    lost = refused_by_each_reader(store, files)
    named = re.findall(
        r"tw://b/(\S+): (?!its block checksums)", store.run("check", status=1).stderr
    )
    assert sorted(named) == sorted(lost) and not lost & untouched
    if catalog == "lost":
        (store.folder / "catalog.db").unlink()
    said = store.run("check", "--repair", status=1).stderr
    salvaged = store.contents("tw://b/")
    assert salvaged.items() <= files.items() and untouched <= salvaged.keys()
    assert (
        "without a trace" in said if catalog == "lost" else salvaged.keys() == files.keys() - lost
    )
    assert store.json("check")["damaged"] == 0
