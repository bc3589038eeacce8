"""Sources as map-style datasets, their views, their manifests, and their threads."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from dataset_files import megatron_of, tar_of, values_of
from image_files import encode, scene
from support import cpu_loader, plain_server, python, write_tree
from table_files import manifests, text_of, write_numbered, write_numbered_tars, write_table  # noqa: F401

import tensorwell as tw


@pytest.fixture
def numbered(tmp_path):
    return tw.scan(write_numbered(tmp_path / "data", [400, 601], 64))


def ids(source):
    return [row["id"] for row in source]


def test_indexing(numbered):
    assert numbered[np.int64(7)] == {"id": 7, "text": text_of(7)} and numbered[-1]["id"] == 1000
    assert [row["id"] for row in numbered.__getitems__([900, 3, 900])] == [900, 3, 900]
    with pytest.raises(IndexError, match="1001 samples has no sample 1001"):
        numbered[1001]


@pytest.mark.parametrize("shares", [[0.99, 0.01], [0.5, 0.3, 0.2], [1, 1000], [0, 1], [1]])
def test_a_split_has_each_sample_once(numbered, shares):
    parts = [ids(part) for part in numbered.split(shares, seed=5)]
    assert sorted(i for part in parts for i in part) == list(range(1001))
    for part, share in zip(parts, shares, strict=True):
        assert part == sorted(part) and abs(len(part) - 1001 * share / sum(shares)) < 1
    assert parts == [ids(part) for part in numbered.split(shares, seed=5)]


def test_every_sample_is_as_likely_to_be_in_a_part(numbered):
    first = numbered.select(range(100))
    counts = np.bincount([i for seed in range(400) for i in ids(first.split([0.1, 0.9], seed)[0])])
    assert len(counts) == 100 and counts.min() > 15 and counts.max() < 70


def test_views_of_views(numbered):
    backwards = numbered.select(range(1000, -1, -1))
    assert ids(backwards.select([0, 2, 1])) == [1000, 998, 999]
    assert ids(numbered.select(np.arange(1001) % 500 == 0)) == [0, 500, 1000]
    assert set(ids(numbered.select([3, 4]).weighted([0, 1]))) == {4}
    for call, words in {
        lambda: numbered.split([0.5, 0.4]): "add up to 0.9",
        lambda: numbered.split([1.5, -0.5]): "shares",
        lambda: numbered.select([True]): "mask has 1 values",
        lambda: numbered.weighted([1]): "1 weights for 1001 samples",
        lambda: numbered.weighted([float("nan")] * 1001): "weight 0 is nan",
        lambda: numbered.weighted([0] * 1001): "all the weights are 0",
        lambda: numbered.weighted([1] * 1001).select([0]): "weights last",
        lambda: cpu_loader(numbered.select([])): "no samples",
        lambda: tw.scan(numbered._url, "parket"): "expected one of .*parquet",
    }.items():
        with pytest.raises(ValueError, match=words):
            call()


@pytest.fixture
def photos(tmp_path):
    image = encode(scene(0, 20, 20), "JPEG")
    return write_tree(tmp_path / "photos", dict.fromkeys(["a/1.jpg", "a/2.jpg", "b/3.jpg"], image))


@pytest.mark.parametrize(
    "names", ["a/1.jpg a/2.jpg b/3.jpg", "1.jpg 2.jpg 3.jpg", "1 2 3", r"a\1.jpg ./a/2.jpg b/3"]
)
def test_files_join_a_table_by_their_names(photos, names):
    rows = [f"{name},{label},0.5" for name, label in zip(names.split(), "zyz", strict=True)]
    (photos / "labels.csv").write_text("\n".join(["FileName,label,score", *rows[::-1]]))
    source = tw.scan(photos).join(photos / "labels.csv", on="filename")
    assert source.fields == {"data": "bytes", "label": "text", "score": "float64"}
    loader = cpu_loader(source, shuffle=False, decode=tw.Images(8))
    (batch,) = loader
    assert (loader.classes, batch.labels.tolist()) == (["y", "z"], [1, 0, 1])
    assert batch["score"].tolist() == [0.5] * 3 and batch.keys == ["a/1.jpg", "a/2.jpg", "b/3.jpg"]


def test_a_join_relabels_nothing_in_silence(photos, tmp_path):
    def join(names, **options):
        table = write_table(
            tmp_path / f"{len(names)}.parquet", {"f": names, "n": range(len(names))}
        )
        return tw.scan(photos, **options).join(table, on="f")

    with pytest.raises(ValueError, match=r"b/3.jpg: no row of .* 1 of the 3 samples"):
        join(["1.jpg", "2.jpg"])
    assert sorted(values_of(cpu_loader(join(["1.jpg", "2.jpg"], on_error="skip")), "n")) == [0, 1]
    with pytest.raises(ValueError, match='row 3: an earlier row has the f "1" too'):
        join(["1", "2", "3", "1"])
    write_tree(photos, {"b/1.jpg": b"x"})
    with pytest.raises(ValueError, match=r'b/1.jpg: the table.s f "1" fits this sample and an'):
        join(["1", "2", "3"])


def test_rows_join_on_a_field(numbered, tmp_path):
    table = write_table(tmp_path / "t.parquet", {"id": range(1001)[::-1], "cls": range(1001)})
    for batch in cpu_loader(numbered.split([0.5, 0.5])[1].join(table, on="id"), fields=["id"]):
        assert (batch.labels == 1000 - batch["id"]).all()


def test_folders_are_classes_that_can_be_pinned(photos):
    for source in tw.scan(photos), photos:
        loader = cpu_loader(source, shuffle=False, classes=["b", "c", "a"])
        assert (next(iter(loader)).labels.tolist(), loader.classes) == ([2, 2, 0], ["b", "c", "a"])
        with pytest.raises(ValueError, match=r'3.jpg: the class "b" is not among'):
            list(cpu_loader(source, classes=["a"]))


def test_samples_that_are_hardly_what_was_meant_get_a_warning(photos, tmp_path):
    shutil.copytree(photos, tmp_path / "outer/train")
    with pytest.warns(RuntimeWarning, match='all samples have the label "train"'):
        assert "3 samples in 3 files;" in repr(tw.scan(tmp_path / "outer"))
    files = {"pandas.json": b'{"a": {"0": 1, "1": 2}}', "a.tar": tar_of({"a.csv": b"a\n1\n2\n"})}
    for name in files:
        with pytest.warns(RuntimeWarning, match="one sample"):
            assert len(tw.scan(write_tree(tmp_path, files) / name)) == 1


def test_either_of_two_members(tmp_path):
    members = {
        f"{i}.{kind}": encode(scene(i, 20, 20), kind.replace("jpg", "jpeg").upper())
        for i, kind in enumerate(["jpg", "png"])
    }
    source = tw.scan(write_tree(tmp_path, {"a.tar": tar_of(members)}) / "a.tar")
    with pytest.raises(OSError, match=r'a.tar: row 1 \(1\): the field "jpg" is missing'):
        list(cpu_loader(source, fields=["jpg"]))
    (batch,) = cpu_loader(source, shuffle=False, decode={"jpg;png": tw.Images(4)})
    assert batch.data.shape == (2, 3, 4, 4) and batch.keys == ["0", "1"]


# ---- Manifests ----


def test_a_manifest_is_cached_until_a_file_changes_and_is_repaired(tmp_path, manifests):  # noqa: F811
    folder = write_numbered_tars(tmp_path / "data", [5, 5])
    tw.scan(folder)
    (kept,) = [path for path in manifests.iterdir() if not path.suffix]
    sound, inode = kept.read_bytes(), kept.stat().st_ino
    assert len(tw.scan(folder)) == 10 and kept.stat().st_ino == inode
    for damaged in b"", sound[:-1], sound[:4100] + b"\xff" + sound[4101:]:
        kept.write_bytes(damaged)
        assert [row["cls"] for row in tw.scan(folder)] == list(range(10))
        assert kept.read_bytes() == sound
    (folder / "0000.tar").write_bytes(tar_of({"x.txt": b"new", "x.cls": b"9"}))
    assert [row["cls"] for row in tw.scan(folder)] == [9, 5, 6, 7, 8, 9]
    assert sorted(path.name for path in folder.iterdir()) == ["0000.tar", "0001.tar"]


def test_a_page_that_is_found_damaged_later_is_built_again(tmp_path, manifests):  # noqa: F811
    data, index = megatron_of([[i % 1000] for i in range(400_000)])
    folder = write_tree(tmp_path / "data", {"a.bin": data, "a.idx": index})
    tw.scan(folder / "a")
    (kept,) = [path for path in manifests.iterdir() if not path.suffix]
    with kept.open("r+b") as file:
        file.seek(4096 + 12 * 50_007)
        file.write(b"\xff\xff")
    assert list(tw.scan(folder / "a")[50_007].values()) == [[7]]


def test_a_saved_manifest_spares_listing_and_indexing(tmp_path, store, monkeypatch):
    store.run("import", write_numbered(tmp_path / "data", [5] * 20), "tw://data/set/")
    with plain_server(store, monkeypatch):
        tw.scan("s3://data/set/", manifest="s3://data/set.manifest")
        store.run("import", write_numbered(tmp_path / "more", [1]), "tw://data/set/more/")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
        source = tw.scan("s3://data/set/", manifest="s3://data/set.manifest")
        assert ids(source) == list(range(100)) and len(tw.scan("s3://data/set/")) == 101


def test_a_saved_manifest_is_replaced_when_it_must_be(tmp_path):
    folder, saved = write_numbered(tmp_path / "data", [5]), tmp_path / "new/data.manifest"
    tw.scan(folder, manifest=saved)
    write_numbered(folder, [6])
    with pytest.warns(RuntimeWarning, match="out of date, and is replaced"):
        assert len(tw.scan(folder, manifest=saved)) == 6
    saved.write_bytes(saved.read_bytes()[:-3])
    with pytest.warns(RuntimeWarning, match="damaged, and is replaced"):
        assert len(tw.scan(folder, manifest=saved)) == 6
    with pytest.raises(ValueError, match="not a manifest, so it is left as it is"):
        tw.scan(folder, manifest=folder / "0000.parquet")


def test_no_cache_folder_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")
    assert len(tw.scan(write_numbered(tmp_path / "data", [5]))) == 5


# ---- Processes and threads ----


def check_in_child(source):
    assert ids(source) == sorted(values_of(cpu_loader(source), "id")) and len(source) == 500


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_source_works_in_a_fork_beside_a_running_loader(numbered):
    part, batches = numbered.split([500, 501])[0], iter(cpu_loader(numbered, 1))
    part[0]
    child = multiprocessing.get_context("fork").Process(target=check_in_child, args=[part])
    child.start()
    child.join()
    assert child.exitcode == 0 and len(list(batches)) == 1001


def test_a_source_pickles_and_notices_a_change(numbered, tmp_path):
    part = numbered.split([0.5, 0.5])[1].select([4, 2])
    pickled = pickle.dumps(part)
    assert list(pickle.loads(pickled)) == list(part)
    write_numbered(tmp_path / "data", [401, 600])
    with pytest.raises(OSError, match="has changed since it was scanned"):
        pickle.loads(pickled)[0]


def test_pyarrow_is_loaded_by_the_callers_thread(tmp_path):
    code = """
import sys, threading, tensorwell as tw
def watch(event, words):
    if event == "import" and words[0] == "pyarrow":
        print(threading.get_ident() == threading.main_thread().ident)
sys.addaudithook(watch)
tw.scan(sys.argv[1])
print("pyarrow" in sys.modules)
"""
    assert set(python(code, write_numbered(tmp_path / "data", [5, 5])).split()) == {"True"}


ENDLESS = """
import sys, tensorwell as tw
loader = tw.Loader(tw.scan(sys.argv[1]), device="cpu", framework="dlpack", memory_budget=1 << 24)
next(iter(loader))
print(flush=True)
while sys.argv[2] == "interrupt":
    for batch in loader:
        pass
"""


@pytest.mark.parametrize(("ending", "status"), [("exit", 0), ("interrupt", -signal.SIGINT)])
def test_a_program_ends_while_its_threads_decode(tmp_path, ending, status):
    folder = write_numbered(tmp_path / "data", [20_000], 100, 1000)
    command = [sys.executable, "-c", ENDLESS, folder, ending]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        program.stdout.readline()
        if status:
            program.send_signal(signal.SIGINT)
        assert program.wait(60) == status
        assert program.stderr.read().split()[-1:] == [b"KeyboardInterrupt"][: bool(status)]


@pytest.mark.parametrize("write", [write_numbered, write_numbered_tars])
def test_feed_takes_scanned_datasets(tmp_path, store, write, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")  # noqa: PTH120
    folder = write(tmp_path / "data", [30, 20])
    options = "--device", "cpu", "--batch-size", "10"
    result = store.json("feed", folder, *options, "--epochs", "2", "--step-time", "0.001")
    assert (result["samples"], result["batches"]) == (100, 10) and result["compute_seconds"] > 0
    assert result["bytes"] == 2 * sum(8 + len(text_of(i).encode()) for i in range(50))
    assert store.json("feed", folder, *options, "--format", "files")["samples"] == 2
    failed = store.run("feed", folder, *options, "--fields", "nope", status=2)
    assert 'no field "nope"' in failed.stderr
