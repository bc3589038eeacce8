"""A loader's promises hold for scanned datasets, and for every view of them."""

import base64
import collections
import gzip
import itertools
import json
import random

import pytest
from dataset_files import tar_of, values_of
from support import ROOT, Store, cpu_loader, plain_server, write_tree
from table_files import (  # noqa: F401
    MIB,
    manifests,
    real_index,
    write_numbered,
    write_numbered_tars,
    write_table,
)

import tensorwell as tw

# With this, a shuffle buffer of row groups holds about 2,400 of these rows.
TIGHT = {"memory_budget": 16 * MIB}
SIZE = 1000


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("numbered")
    counts = [3000, 1, 0, 700, 4500, 900]
    return {
        "small groups": write_numbered(root / "small", counts, 70, SIZE),
        "large groups": write_numbered(root / "large", counts, None, SIZE),
        "tars": write_numbered_tars(root / "tars", [300, 1, 70, 450], 20 * SIZE),
    }


def ids_of(batch):
    return batch["id" if "id" in batch else "cls"].tolist()


VIEWS = {
    "all": lambda source: source,
    "part": lambda source: source.split([0.3, 0.7], seed=1)[1],
    "few": lambda source: source.select([5, 700, 5, 3]),
    "reordered": lambda s: s.select(random.Random(0).sample(range(len(s)), len(s) // 2)),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("layout", ["small groups", "large groups", "tars"])
def test_each_sample_comes_once_through_resumes_on_other_ranks(folders, layout, shuffle, view):
    source = VIEWS[view](tw.scan(folders[layout]))
    generator = random.Random(f"{layout}{shuffle}{view}")
    shuffle = "exact" if shuffle and view == "part" else shuffle
    ids = [row.get("id", row.get("cls")) for row in source]
    state, seen = None, []
    for last in False, False, True:
        ranks, batch_size = generator.randint(1, 5), generator.choice([1, 7, 32][len(source) > 9 :])
        share, states, steps = generator.random() * 0.7, [], set()
        for rank in range(ranks):
            options = {"shuffle": shuffle, "rank": rank, "world_size": ranks, "seed": 3} | TIGHT
            with cpu_loader(source, batch_size, **options) as loader:
                if state:
                    loader.load_state_dict(state)
                wanted = int(share * (len(source) - len(seen) * (rank == 0)) / ranks / batch_size)
                wanted = next(iter(steps), wanted)
                batches = list(loader if last else itertools.islice(loader, wanted))
                states.append(loader.state_dict())
            steps.add(len(batches))
            seen += real_index(batches)
            for batch in batches[::5]:
                assert ids_of(batch) == [ids[i] for i in batch.index]
                texts = batch["text" if "text" in batch else "txt"].tolist()
                assert [int(text.partition(b":")[0]) for text in texts] == ids_of(batch)
        assert len(steps) == 1 and all(other == states[0] for other in states)
        state = states[0]
    assert sorted(seen) == list(range(len(source)))


@pytest.mark.parametrize("layout", ["small groups", "large groups", "tars"])
def test_the_order_follows_from_seed_and_epoch_and_survives_a_resume(folders, layout):
    source = tw.scan(folders[layout])
    loader = cpu_loader(source, 16, **TIGHT)
    first, second = real_index(loader), real_index(loader)
    assert first != second and first != real_index(cpu_loader(source, 16, seed=1, **TIGHT))
    loader.set_epoch(0)
    taken = real_index(itertools.islice(loader, 27))
    resumed = cpu_loader(tw.scan(folders[layout]), 16, **TIGHT)
    resumed.load_state_dict(loader.state_dict())
    assert taken + real_index(resumed) == first
    assert real_index(cpu_loader(source, shuffle=False, **TIGHT)) == list(range(len(source)))
    with pytest.raises(ValueError, match="has changed"):
        cpu_loader(source.select(range(len(source))[::-1]), 16).load_state_dict(loader.state_dict())


def test_dropping_the_last_batch_repeats_nothing(folders):
    source = tw.scan(folders["large groups"])
    loaders = [
        cpu_loader(source, 64, drop_last=True, rank=r, world_size=3, **TIGHT) for r in range(3)
    ]
    seen = [i for loader in loaders for batch in loader for i in batch.index.tolist()]
    assert len(set(seen)) == len(seen) == len(source) // 192 * 192


def test_large_row_groups_mix_and_are_read_once(tmp_path):
    generator = random.Random(0)
    for number in range(8):
        columns = {
            "file": [number] * 4000,
            "blob": [generator.randbytes(1000) for _ in range(4000)],
        }
        write_table(tmp_path / f"data/{number}.parquet", columns, write_batch_size=100)
    loader = cpu_loader(tw.scan(tmp_path / "data"), memory_budget=100 * MIB)
    assert min(len(set(batch["file"].tolist())) for batch in loader) >= 3
    assert loader.stats()["paths"]["host"] < 1.1 * 32_000_000


def test_ranks_fetch_their_share_of_the_wanted_columns(tmp_path, store, monkeypatch):
    generator = random.Random(0)
    for number in range(4):
        columns = {name: [generator.randbytes(300) for _ in range(2500)] for name in "ab"}
        write_table(tmp_path / f"data/{number}.parquet", columns, row_group_size=100)
    store.run("import", tmp_path / "data", "tw://data/")
    with plain_server(store, monkeypatch):
        source, fetched = tw.scan("s3://data/"), 0
        for rank in range(8):
            with cpu_loader(source, fields=["a"], rank=rank, world_size=8) as loader:
                assert len(values_of(loader, "a")) == 1250
            fetched += loader.stats()["s3"]["bytes"]
        assert 3_000_000 < fetched < 1.2 * 3_000_000
        cached = cpu_loader(source, fields=["a"], cache_dir=tmp_path / "downloads")
        first = sorted(values_of(cached, "a"))
        downloaded = cached.stats()["s3"]["bytes"]
        assert sorted(values_of(cached, "a")) == first
        assert cached.stats()["s3"]["bytes"] == downloaded


def test_weights_hold_in_every_epoch(folders):
    source = tw.scan(folders["small groups"]).select(range(999, -1, -1))
    weights = [(0, 1, 1, 6)[i % 4] for i in range(1000)]
    loader, epochs = cpu_loader(source.weighted(weights)), []
    for _ in range(2):
        batches = list(loader)
        assert values_of(batches, "id") == [999 - i for i in real_index(batches)]
        epochs.append(collections.Counter(real_index(batches)))
        assert all(abs(epochs[-1][i] - weight / 2) < 2 for i, weight in enumerate(weights))
        assert not any(epochs[-1][i] for i in range(0, 1000, 4))
    assert epochs[0] != epochs[1] and sum(epochs[0].values()) == 1000
    assert sorted(real_index(cpu_loader(source.weighted([0.1] * 1000)))) == list(range(1000))


@pytest.mark.filterwarnings("ignore:.*out of date, and is replaced")
@pytest.mark.parametrize(
    ("name", "sample", "is_current"),
    [("tars", "tars", True), ("parquet", "parquet", False), ("parquet", "parquet-2", True)],
)
def test_the_first_versions_manifest_and_state_still_serve(tmp_path, name, sample, is_current):
    """Never write these files again. The manifest of an older reader is built again."""
    kept = ROOT / "tests/stores/scan-v1"
    state, rest = json.loads((kept / "states.json").read_text())[name]
    manifest, saved = tmp_path / "manifest", (kept / f"{sample}.manifest").read_bytes()
    manifest.write_bytes(saved)
    store = Store(tmp_path / "store")
    store.run("import", kept / name, "tw://v1/")
    source = tw.scan("tw://v1/", store=store.folder, manifest=manifest)
    loader = cpu_loader(source, 4, rank=1, world_size=2)
    loader.load_state_dict(state)
    assert real_index(loader) == rest
    assert (manifest.read_bytes() == saved) == is_current


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz", "a.tar.gz"])
def test_a_long_gzip_stream_is_entered_in_its_middle(tmp_path, store, monkeypatch, name):
    generator = random.Random(0)
    texts = [base64.b64encode(generator.randbytes(9000)) for _ in range(2100)]
    forms = {
        "a.jsonl.gz": lambda: b"".join(b'{"txt": "%s"}\n' % text for text in texts),
        "a.csv.gz": lambda: b"txt\n" + b"\n".join(texts),
        "a.tar.gz": lambda: tar_of({f"{i:04}.txt": text for i, text in enumerate(texts)}),
    }
    data = gzip.compress(forms[name](), 1)
    local = tw.scan(write_tree(tmp_path / "data", {name: data}))
    batches = list(cpu_loader(local))
    assert values_of(batches, "txt") == [texts[i] for i in real_index(batches)]
    assert sorted(real_index(batches)) == list(range(len(texts)))
    store.run("import", tmp_path / "data", "tw://data/")
    with plain_server(store, monkeypatch):
        source = tw.scan("s3://data/")
        assert real_index(cpu_loader(source)) == real_index(batches)
        with cpu_loader(source, shuffle=False, rank=20, world_size=21) as last:
            assert values_of(last, "txt") == texts[-100:]
        assert last.stats()["s3"]["bytes"] < len(data) - 15 * MIB
