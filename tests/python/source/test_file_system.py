"""tw:// as an fsspec file system."""

import pickle

import fsspec
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from fsspec.tests import abstract

import tensorwell as tw
from tensorwell import _file_system


@pytest.fixture
def fs(store, monkeypatch):
    monkeypatch.setenv("TENSORWELL_STORE", str(store.folder))
    return fsspec.filesystem("tw")


class TestWhatFsspecAsksOfEveryFileSystem(
    abstract.AbstractFixtures,
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
):
    @pytest.fixture(scope="class")
    @classmethod
    def fs(cls, tmp_path_factory):
        return fsspec.filesystem("tw", store=tmp_path_factory.mktemp("store"))

    @pytest.fixture
    def fs_path(self):
        return "bucket"

    @pytest.fixture
    def supports_empty_directories(self):
        return False


def test_files_are_the_stores_objects(fs, store):
    assert fs.ls("") == [] and not fs.exists("notes/a.txt")
    for mode in "w", "a":
        with fsspec.open("tw://notes/a é.txt", mode) as file:
            file.write("hello")
    assert store.run("cat", "tw://notes/a é.txt").stdout == b"hellohello"
    store.put({"tw://notes/d/": b"", "tw://notes/d.txt": b"1", "tw://notes/e/f/g": b"22"})
    assert fs.ls("tw://", detail=False) == ["notes"] and fs.ls("notes/d") == []
    assert fs.isdir("notes/d") and fs.du("notes") == 13
    assert fs.glob("tw://notes/**/g") == ["notes/e/f/g"]
    assert fs.cat_file("notes/a é.txt", -3, -1) == b"ll" and fs.cat_file("notes/d.txt", 5) == b""
    assert pickle.loads(pickle.dumps(fs)).info("notes/d.txt")["size"] == 1
    with pytest.raises(IsADirectoryError):
        fs.rm("notes/e")
    with pytest.raises(FileNotFoundError):
        fs.rm("notes/nothing")
    fs.rm("notes", recursive=True)
    assert store.keys("tw://notes/") == []


def test_a_large_file_passes_through_a_temporary_one(fs, monkeypatch):
    monkeypatch.setattr(_file_system, "_MEMORY_BYTES", 1000)
    with fs.open("data/large", "wb") as file:
        for n in range(200):
            file.write(bytes([n]) * 999)
        assert file.tell() == 199_800 and not fs.exists("data/large")
    assert fs.cat("data/large") == b"".join(bytes([n]) * 999 for n in range(200))


def test_an_open_file_keeps_its_version_and_a_failed_write_keeps_the_old(fs):
    fs.pipe("data/a", b"old")
    with pytest.raises(KeyError), fs.open("data/a", "wb") as file:
        file.write(b"half")
        raise KeyError
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe("data/a", b"undone")
        raise KeyError
    with fs.open("data/a") as file:
        fs.pipe("data/a", b"newer")
        assert file.read() == b"old"
    assert fs.cat("data/a") == b"newer"


def test_a_move_never_deletes_the_only_copy(fs):
    fs.pipe({"data/d/a": b"a", "data/d/e/b": b"b"})
    fs.mv("tw://data/d/a", "data/d/a")
    for source, target in ("data/d/a", "data/d/"), ("data/d", "data"), ("data/d/*", "data/d"):
        with pytest.raises(ValueError, match="where they are"):
            fs.mv(source, target, recursive=True)
    fs.mv("data/d", "data/d/inner", recursive=True)
    assert fs.cat(fs.find("data")) == {"data/d/inner/a": b"a", "data/d/inner/e/b": b"b"}


def test_a_store_that_cannot_be_read_is_not_taken_for_empty(fs, store):
    fs.pipe("data/a", b"a")
    for path in store.folder.glob("catalog*"):
        path.unlink()
    for look in fs.exists, fs.isdir, fs.isfile, fs.find, lambda path: list(fs.walk(path)):
        with pytest.raises(tw.Error, match="no catalog"):
            look("data")


def test_pyarrow_writes_and_reads_a_partitioned_table(fs):
    table = pa.table({"n": range(1000), "kind": ["a", "b"] * 500})
    pyarrow.parquet.write_to_dataset(table, "tables/t", ["kind"], filesystem=fs)
    found = pyarrow.dataset.dataset("tables/t", filesystem=fs, partitioning="hive").to_table()
    assert found.sort_by("n").to_pydict() == table.to_pydict()
