"""Parquet files and tars of numbered rows, for the tests of scans."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_files import tar_of

MIB = 1 << 20


@pytest.fixture(autouse=True)
def manifests(tmp_path, monkeypatch):
    """The folder in which this test's manifests are cached."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tensorwell/manifests"


def text_of(number, size=20):
    return f"{number}:é".ljust(size + number % 7, ".")


def write_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(columns if isinstance(columns, pa.Table) else pa.table(columns), path, **options)
    return path


def write_numbered(folder, counts, group_rows=None, size=20):
    """A Parquet file for each count, whose rows have an `id` and a `text`."""
    first = 0
    for number, count in enumerate(counts):
        ids = range(first, first + count)
        columns = {
            "id": pa.array(ids, pa.int64()),
            "text": pa.array([text_of(i, size) for i in ids], pa.string()),
        }
        write_table(folder / f"{number:04}.parquet", columns, row_group_size=group_rows)
        first += count
    return folder


def write_numbered_tars(folder, counts, size=20):
    folder.mkdir(parents=True, exist_ok=True)
    first = 0
    for number, count in enumerate(counts):
        members = {}
        for i in range(first, first + count):
            members |= {f"{i:06}.txt": text_of(i, size).encode(), f"{i:06}.cls": b"%d" % i}
        (folder / f"{number:04}.tar").write_bytes(tar_of(members))
        first += count
    return folder


def real_index(batches):
    """The samples that the batches deliver, without padding."""
    return [i for b in batches for i in b.index.tolist()[: len(b) - b.padding]]
