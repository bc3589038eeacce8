"""A loader's manifests of tw:// and s3:// datasets."""

import bisect
import itertools
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from image_files import encode, scene
from manifest_files import BODY, LOCATION, PAGE, Generated, Parsed, damage
from proxy import Reply, Scripted, refusal
from support import ROOT, Store, check_epoch, cpu_loader, npy, own_mounts, samples_of, varied_files

import tensorwell as tw

URL = "tw://data/set/"
LARGE = {f"{'abc'[i % 3]}/{i:06}.bin": b"%d" % i for i in range(60_000)}
SMALL = varied_files(300, largest=2**20)
UNCOPIED = {"shuffle": "blocks"}  # the table of locations is read as it is needed


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/tensorwell/manifests"


def kept(cache):
    return sorted(path for path in cache.glob("*") if "." not in path.name)


def put(store, files, url=URL):
    store.put({url + key: data for key, data in files.items()})


def epoch(store, url=URL, **options):
    """What a loader delivers, by key."""
    with cpu_loader(url, 5000, store=store.address, **options) as loader:
        pairs = [pair for b in loader for pair in zip(b.keys, samples_of(b), strict=True)]
    assert len(pairs) == len(dict(pairs))
    return {key.removeprefix("set/"): data for key, data in pairs}


@pytest.fixture(scope="module")
def large_store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("large") / "store")
    put(store, LARGE)
    return store


@pytest.fixture
def large(large_store, tmp_path):
    return Store(shutil.copytree(large_store.folder, tmp_path / "store"))


# ---- The manifests that a host keeps ----


def test_a_large_folder_gets_one_manifest_that_outlasts_writes_elsewhere(large, cache):
    assert epoch(large, URL + "a/") and not kept(cache)
    assert epoch(large) == LARGE
    (path,) = kept(cache)
    built = path.stat().st_ino
    large.put({"tw://data/checkpoints/1": b"1", "tw://other/set/a/new": b"2"})
    with cpu_loader(URL, 5000, store=large.address, **UNCOPIED) as loader:
        assert str(path) in Path("/proc/self/maps").read_text()
        check_epoch(loader, LARGE, "set/")
    assert [path.stat().st_ino for path in kept(cache)] == [built]


@pytest.mark.parametrize("shuffle", ["exact", "blocks"])
def test_the_order_and_the_state_are_those_of_a_listing(large, cache, shuffle):
    def start(**options):
        return cpu_loader(
            URL, 64, store=large.address, shuffle=shuffle, rank=1, world_size=3, **options
        )

    listed = start(cache_dir=os.devnull)
    batches = iter(listed)
    next(batches)
    state = listed.state_dict()
    assert not kept(cache)
    expected = [(b.index.tolist(), b.labels.tolist()) for b in batches]
    for _ in "built", "found":
        loader = start()
        loader.load_state_dict(state)
        assert [(b.index.tolist(), b.labels.tolist()) for b in loader] == expected
        assert (len(kept(cache)), loader.classes) == (1, listed.classes)


def test_ranks_that_start_together_map_one_file(large, cache):
    program = f"""
import sys, tensorwell as tw
loader = tw.Loader({URL!r}, device="cpu", framework="numpy", store={large.address!r})
print(*[line.split()[4] for line in open("/proc/self/maps") if {str(cache)!r} in line])
"""
    command = [sys.executable, "-c", program]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    inodes = {int(rank.communicate()[0]) for rank in ranks}
    assert inodes == {path.stat().st_ino for path in kept(cache)}


def test_an_open_loader_keeps_its_samples_while_the_next_one_sees_the_change(large, cache):
    old = cpu_loader(URL, 5000, store=large.address, **UNCOPIED)
    large.run("rm", "-r", URL + "b/")
    put(large, changed := {f"b/{i}": b"new" for i in range(20_000)})
    large.run("compact")
    assert epoch(large) == {k: v for k, v in LARGE.items() if k[0] != "b"} | changed
    check_epoch(old, LARGE, "set/")
    batch = next(iter(old))
    old.close()
    assert samples_of(batch) == [LARGE[key.removeprefix("set/")] for key in batch.keys]


def test_loaders_that_open_beside_a_writer_see_all_that_it_has_committed(large, cache):
    written = []

    def write():
        for i in range(30):
            put(large, {f"a/new{i}": b"new"})
            written.append(i)
            time.sleep(0.02)

    def read(_):
        least = len(written)
        with cpu_loader(URL, store=large.address) as loader:
            assert loader.samples >= len(LARGE) + least

    with ThreadPoolExecutor(4) as pool:
        writing = pool.submit(write)
        while not writing.done():
            list(pool.map(read, range(3)))
        writing.result()
    assert epoch(large) == LARGE | {f"a/new{i}": b"new" for i in range(30)}


def test_without_room_for_a_manifest_the_listing_serves(large, tmp_path):
    program = f"""
import tensorwell as tw
print(tw.Loader({URL!r}, device="cpu", framework="numpy", store={large.address!r}).samples)
"""
    (tmp_path / "home").mkdir()
    script = f'mount -t tmpfs -o size=64k none {tmp_path}/home && exec "$@"'
    command = [*own_mounts(), "sh", "-c", script, "sh", sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "60000\n"
    assert "No manifest could be made" in done.stderr and "No space left" in done.stderr


DAMAGES = {
    "header": lambda path, parsed: damage(path, 17),
    "magic": lambda path, parsed: damage(path, 0),
    "sums": lambda path, parsed: damage(path, path.stat().st_size - 1),
    "root": lambda path, parsed: damage(path, BODY + len(parsed.body) - 1),
    "table": lambda path, parsed: damage(path, BODY + 2 * PAGE, BODY + 4 * PAGE),
    "keys": lambda path, parsed: damage(path, BODY + parsed.keys[0] + 10),
    "cut": lambda path, parsed: os.truncate(path, 3 * PAGE),
}


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_manifest_is_built_again(large, cache, kind):
    cpu_loader(URL, store=large.address).close()
    (path,) = kept(cache)
    sound = path.read_bytes()
    DAMAGES[kind](path, Parsed(sound))
    assert epoch(large, **UNCOPIED) == LARGE
    assert path.read_bytes() == sound


@pytest.mark.parametrize("reader", ["loader", "dataset"])
def test_damage_that_is_found_after_a_change_is_an_error(large, cache, reader):
    opened = (cpu_loader if reader == "loader" else tw.Dataset)(
        URL, store=large.address, **(UNCOPIED if reader == "loader" else {})
    )
    damage(*kept(cache), BODY + 3 * PAGE)
    put(large, {"a/000000.bin": b"other"})
    with pytest.raises(OSError, match=r"manifest is damaged.* the dataset has changed"):
        list(opened) if reader == "loader" else opened[3 * PAGE // LOCATION + 1]
    assert epoch(large) == LARGE | {"a/000000.bin": b"other"}


# ---- Saved manifests ----


@pytest.fixture(params=["local", "log", "postgres"])
def any_store(request, store):
    if request.param == "local":
        return store
    shared = request.getfixturevalue("shared")
    if request.param == "postgres":
        request.getfixturevalue("on_postgres")()
    return shared.node(program="tensorwell")


def test_no_change_of_the_store_passes_a_manifest_by(any_store, tmp_path):
    store, saved, files = any_store, tmp_path / "saved", dict(SMALL)
    put(store, files)
    assert epoch(store, manifest=saved) == epoch(store, manifest=saved) == files
    store.run("snapshot", "create", "tw://data@first")
    first = "tw://data@first/set/", tmp_path / "first"
    assert epoch(store, first[0], manifest=first[1]) == SMALL

    def check(expected):
        with pytest.warns(RuntimeWarning, match="out of date"):
            assert epoch(store, manifest=saved) == expected
        assert epoch(store, manifest=saved) == expected

    key = max(files, key=lambda key: len(files[key]))
    put(store, {key: files[key][::-1]})
    check(files := files | {key: files[key][::-1]})
    put(store, {"cat/new": b"new"})
    check(files := files | {"cat/new": b"new"})
    store.run("rm", "-r", URL + "dog/")
    check({key: data for key, data in files.items() if not key.startswith("dog/")})
    assert epoch(store, first[0], manifest=first[1]) == SMALL
    store.run("snapshot", "restore", "tw://data@first")
    check(SMALL)

    store.run("snapshot", "remove", "tw://data@first")
    put(store, {"cat/new": b"newer"})
    store.run("snapshot", "create", "tw://data@first")
    with pytest.warns(RuntimeWarning, match="out of date"):
        assert epoch(store, first[0], manifest=first[1]) == SMALL | {"cat/new": b"newer"}


@pytest.mark.parametrize("url", [URL, "tw://data@v1/set/"])
def test_compaction_outdates_a_manifest(any_store, tmp_path, url):
    store, saved = any_store, tmp_path / "saved"
    store.put({"tw://junk/a": bytes(2**24)} | {URL + key: data for key, data in SMALL.items()})
    store.run("snapshot", "create", "tw://data@v1")
    assert epoch(store, url, manifest=saved) == SMALL
    store.run("rm", "tw://junk/a")
    store.run("compact")
    with pytest.warns(RuntimeWarning, match="out of date"):
        assert epoch(store, url, manifest=saved) == SMALL


def test_a_store_that_is_restored_and_written_again_is_not_mistaken(store, tmp_path):
    put(store, {"a": b"1"})
    store.run("backup", tmp_path / "backup")
    shutil.copytree(store.folder, tmp_path / "copy")
    put(store, {"b": b"2"})
    for source in "copy", "backup":
        saved = tmp_path / f"before-{source}"
        assert len(epoch(store, manifest=saved)) == 2
        shutil.rmtree(store.folder)
        shutil.copytree(tmp_path / source, store.folder)
        put(store, {source: b"3"})
        with pytest.warns(RuntimeWarning, match="out of date"):
            assert epoch(store, manifest=saved) == {"a": b"1", source: b"3"}


def test_fields_arrays_patterns_and_warnings_come_from_a_manifest_too(store, tmp_path):
    files = {f"{i % 2}0/{i}.npy": npy(np.full(4, i)) for i in range(50)}
    files |= {name.replace("npy", "cls"): b"%d" % i for i, name in enumerate(files)}
    put(store, files | {"loose.npy": npy(np.zeros(4, int)), "loose.cls": b"7"})
    images = {f"{i}.png": encode(scene(i, 20, 20), "PNG") for i in range(3)}
    put(store, images | {f"{i}.cls": b"%d" % (i + 5) for i in range(3)}, "tw://data/images/")
    choices = [
        ("tw://data/images/", {"decode": tw.Images(8), "glob": "*.png"}),
        (URL, {"fields": ["npy", "cls"]}),
        (URL, {"decode": tw.Arrays()}),
        (URL + "1*/*.npy", {"decode": tw.Arrays(split=True)}),
        (URL, {"glob": "*.cls"}),
    ]
    for number, (url, options) in enumerate(choices):
        seen = []
        for saved in None, tmp_path / f"{number}", tmp_path / f"{number}":
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                (batch,) = loader = cpu_loader(
                    url, 500, store=store.address, manifest=saved, **options
                )
            seen.append(
                (
                    [str(warning.message) for warning in said],
                    (batch.keys, batch.data.tolist(), batch.labels.tolist(), loader.classes),
                    loader.state_dict(),
                )
            )
        assert seen[0] == seen[1] == seen[2]
    assert "label -1" in seen[0][0][0]


def test_a_damaged_saved_manifest_is_replaced(large, cache, tmp_path, capfd):
    saved = tmp_path / "saved"
    cpu_loader(URL, store=large.address, manifest=saved).close()
    sound = saved.read_bytes()
    damage(saved, 17)
    with pytest.warns(RuntimeWarning, match="was damaged"):
        assert epoch(large, manifest=saved) == LARGE
    damage(saved, BODY + 3 * PAGE)
    shutil.rmtree(cache)
    assert epoch(large, manifest=saved, **UNCOPIED) == LARGE
    assert "was damaged, and is replaced" in capfd.readouterr().err
    assert saved.read_bytes() == sound


def test_the_workers_of_a_dataset_fetch_their_own_pages(large, cache):
    options = {"store": large.address, "manifest": "tw://data/manifests/set"}
    tw.Dataset(URL, **options)
    shutil.rmtree(cache)
    dataset = tw.Dataset(URL, **options)
    worker = multiprocessing.get_context("fork").Process(target=lambda: dataset[30_000])
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    assert pickle.loads(pickle.dumps(dataset))[-1] == (LARGE[max(LARGE)], 2)
    assert [dataset[i][0] for i in range(0, 60_000, 999)] == [
        LARGE[key] for key in sorted(LARGE)[::999]
    ]


def test_addresses_that_cannot_hold_a_manifest_are_refused(store, tmp_path):
    put(store, SMALL)
    notes = tmp_path / "notes"
    notes.write_text("not to be lost")
    for url, saved, words in [
        (URL, notes, "not a manifest, so it is left as it is"),
        (URL, URL + "manifest", "would be a part of the dataset"),
        (URL + "c*/*", URL + "manifest", "would be a part of the dataset"),
        (URL, "tw://data/folder/", "expected a file's path"),
        (tmp_path, tmp_path.parent / "saved", "only a tw:// or s3:// dataset"),
        (tw.scan(URL, "files", store=store.address), tmp_path / "saved", "give that to the scan"),
    ]:
        with pytest.raises(ValueError, match=words):
            cpu_loader(url, store=store.address, manifest=saved)
    assert notes.read_text() == "not to be lost"
    with pytest.warns(RuntimeWarning, match=r"No manifest could be made.*names one object"):
        cpu_loader(URL + min(SMALL), store=store.address, manifest=tmp_path / "saved")


def test_a_released_manifest_is_used_as_it_is(tmp_path):
    """Never write tests/stores/manifest-v1 again."""
    sample = shutil.copytree(ROOT / "tests/stores/manifest-v1", tmp_path / "sample")
    saved = sample / "manifest"
    before = saved.stat().st_ino
    (batch,) = loader = cpu_loader(
        URL, store=sample / "store", manifest=saved, fields=["txt", "bin"], shuffle=False
    )
    assert (batch.keys, loader.classes) == (["set/a/1.txt", "set/b/2.txt"], ["a", "b"])
    assert (samples_of(batch["bin"]), batch.labels.tolist()) == ([b"", b"two"], [0, 1])
    assert saved.stat().st_ino == before


def test_five_billion_samples_cost_a_rank_only_its_own_pages(store, tmp_path):
    count, period = 5 * 10**9, 2**18
    put(store, {f"{i:06}": i.to_bytes(8, "little") for i in range(period)})
    options = {"url": URL, "store": store.address}
    cpu_loader(**options, manifest=tmp_path / "real").close()
    generated = Generated((tmp_path / "real").read_bytes(), count)
    server = Scripted(generated.answer)
    options |= {"manifest": f"{server.url}/manifest", "batch_size": 8, "memory_budget": 2**26}
    highest = 0
    for shuffle in "exact", "blocks":
        with cpu_loader(**options, shuffle=shuffle, rank=1000, world_size=1024) as loader:
            assert (loader.samples, len(loader)) == (count, -(-count // 1024 // 8))
            batches = list(itertools.islice(loader, 4))
            state = loader.state_dict()
        for batch in batches:
            index = batch.index.tolist()
            assert batch.data.view("u8").tolist() == [i % period for i in index]
            assert [int(key[4:]) for key in batch.keys] == [i % period for i in index]
            assert batch.labels.tolist() == [i * 1000 // count for i in index]
            highest = max(highest, *index)
        assert state["samples"] == count
    assert highest > 2**32
    assert generated.sent_bytes < generated.size / 100
    server.close()


# ---- Prefixes of S3 ----


def listings(log):
    return sum("list-type" in path for _, path, *_ in log)


def test_the_ranks_of_a_host_list_a_prefix_once(served, proxy, monkeypatch):
    log = proxy(served.server).log

    def start(rank):
        return cpu_loader(served.url, 50, rank=rank, world_size=4)

    ranks = [start(rank) for rank in range(4)]
    assert listings(log) == 1
    check_epoch(itertools.chain(*ranks), served.files, "set/")
    again = [start(rank) for rank in (2, 0)]
    assert listings(log) == 2
    monkeypatch.setenv("MASTER_PORT", "1234")
    start(1).close()
    assert listings(log) == 3
    start(3)
    assert (listings(log), len(again)) == (4, 2)


def test_a_saved_manifest_spares_other_hosts_the_listing(served, s3, bucket, proxy, tmp_path):
    files = {f"a/{i}": bytes(i) for i in range(9)}
    for key, data in files.items():
        s3.put_object(Bucket=bucket, Key=f"set/{key}", Body=data)
    log = proxy(served.server).log

    def start(host):
        options = {"manifest": f"s3://{bucket}/manifest", "cache_dir": tmp_path / host}
        return cpu_loader(f"s3://{bucket}/set/", **options)

    for host in "ab":
        check_epoch(start(host), files, "set/")
    assert listings(log) == 1
    s3.put_object(Bucket=bucket, Key="set/a/4", Body=b"xxxx")
    with pytest.raises(OSError, match=r"set/a/4.*changed"):
        list(start("c"))
    s3.delete_object(Bucket=bucket, Key="set/a/8")
    del files["a/8"]
    with pytest.warns(RuntimeWarning, match="out of date"):
        check_epoch(start("d"), files | {"a/4": b"xxxx"}, "set/")


def bucket_of(keys, page=10, refuses_start=False):
    def answer(request):
        query = request.query()
        if refuses_start and "start-after" in query:
            return refusal(400, "InvalidArgument")
        at = bisect.bisect(keys, query.get("start-after", ""))
        at = int(query.get("continuation-token", at))
        end = at + min(int(query.get("max-keys", page)), page)
        rows = [f"<Contents><Key>{key}</Key><Size>0</Size></Contents>" for key in keys[at:end]]
        if end < len(keys):
            rows.append(f"<NextContinuationToken>{end}</NextContinuationToken>")
        return Reply(200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode())

    return answer


@pytest.mark.parametrize(
    "name",
    [
        "train-images-sample_{:07}.jpg".format,
        lambda i: f"{i * 0x9E3779B9 % 2**32:08x}",
        "é{}ü".format,
    ],
    ids=["numbered", "hashed", "accented"],
)
def test_a_prefix_without_folders_is_listed_in_ranges(proxy, name):
    keys = sorted(map(name, range(3000)))
    log = proxy(answer=bucket_of(keys)).log
    (batch,) = cpu_loader("s3://data/", 3000, shuffle=False)
    assert batch.keys == keys
    assert sum("start-after" in path for _, path, *_ in log) > 15
    assert listings(log) < 2 * 300


def test_a_server_that_cannot_start_after_a_key_is_listed_page_by_page(proxy):
    keys = [f"{i:04}" for i in range(200)]
    proxy(answer=bucket_of(keys, refuses_start=True))
    (batch,) = cpu_loader("s3://data/", 200, shuffle=False)
    assert batch.keys == keys
