"""Parquet and Arrow files give what pyarrow reads from them, or an error that names the cause."""

import datetime
import decimal
import json
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from dataset_files import values_of
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from image_files import encode, scene
from support import ROOT, cpu_loader, npy, write_tree
from table_files import MIB, manifests, text_of, write_numbered, write_table  # noqa: F401

import tensorwell as tw

SMALL = st.integers(-100, 100)
TEXT = st.text(max_size=8)
VALUES = {
    pa.bool_(): st.booleans(),
    pa.int8(): SMALL,
    pa.uint16(): st.integers(0, 65535),
    pa.int32(): SMALL,
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.string(): TEXT,
    pa.large_string(): st.sampled_from(["", "a", "é"]),
    pa.string_view(): TEXT,
    pa.binary(): st.binary(max_size=8),
    pa.binary(3): st.binary(min_size=3, max_size=3),
    pa.dictionary(pa.int32(), pa.string()): st.sampled_from(["cat", "dog"]),
    pa.list_(pa.int32()): st.lists(SMALL, max_size=4),
    pa.large_list(pa.bool_()): st.lists(st.booleans(), max_size=11),
    pa.list_(pa.string()): st.lists(TEXT, max_size=3),
    pa.list_(pa.list_(pa.int8())): st.lists(st.lists(SMALL, max_size=2), max_size=2),
    pa.struct({"a": pa.int64(), "b": pa.string()}): st.fixed_dictionaries({"a": SMALL, "b": TEXT}),
    pa.date32(): st.dates(),
    pa.timestamp("us", "UTC"): st.datetimes(timezones=st.just(datetime.timezone.utc)),
    pa.decimal128(6, 2): SMALL.map(lambda n: decimal.Decimal(n) / 4),
}


@st.composite
def tables(draw):
    rows, nulls = draw(st.integers(1, 30)), draw(st.booleans())
    columns = {}
    for i, kind in enumerate(draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=5))):
        values = VALUES[kind] | st.none() if nulls else VALUES[kind]
        columns[f"c.{i}"] = pa.array(draw(st.lists(values, min_size=rows, max_size=rows)), kind)
    return pa.table(columns)


def write_stream(table, path, rows, **options):
    with pa.ipc.new_stream(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


WRITERS = {
    "a.parquet": lambda table, path, rows: pq.write_table(table, path, row_group_size=rows),
    "b.parquet": lambda table, path, rows: pq.write_table(
        table, path, use_dictionary=False, compression="zstd", data_page_version="2.0"
    ),
    "a.feather": lambda table, path, rows: pa.feather.write_feather(table, path, chunksize=rows),
    "a.arrow": write_stream,
}


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(tables(), st.sampled_from(list(WRITERS)), st.integers(1, 12))
def test_samples_equal_pyarrows(tmp_path_factory, table, name, group_rows):
    path = tmp_path_factory.mktemp("table") / name
    WRITERS[name](table, str(path), group_rows)
    source, rows = tw.scan(path, on_error="skip"), table.to_pylist()
    assert list(source) == rows
    batches = list(cpu_loader(source, 7))
    index = [i for batch in batches for i in batch.index.tolist()]
    assert sorted(index) == [i for i, row in enumerate(rows) if None not in row.values()]
    assert sum(len(batch.skipped) for batch in batches) == len(rows) - len(index)
    for field, kind in source.fields.items():
        own = table.schema.field(field).type
        if pa.types.is_temporal(own) or pa.types.is_decimal(own):
            continue
        convert = {"text": bytes.decode, "json": json.loads}.get(kind, lambda value: value)
        assert list(map(convert, values_of(batches, field))) == [rows[i][field] for i in index]


def test_batches_have_typed_fields(tmp_path):
    grid = np.arange(24, dtype="float32").reshape(4, 2, 3)
    columns = {
        "text": ["a", "bc", "", "é"],
        "ids": pa.array([[1], [], [2, 3], [4]], pa.list_(pa.uint16())),
        "grid": pa.array(grid.tolist(), pa.list_(pa.list_(pa.float32(), 3), 2)),
        **{f"n{i}": [i] * 4 for i in range(40)},
    }
    source = tw.scan(write_table(tmp_path / "a.parquet", columns))
    assert list(source.fields.values())[:4] == ["text", "list of uint16", "float32[2][3]", "int64"]
    loader = cpu_loader(source, shuffle=False)
    (batch,) = loader
    assert batch["text"].tolist() == [b"a", b"bc", b"", "é".encode()]
    assert (batch["ids"].data.dtype, batch["ids"].offsets.tolist()) == ("uint16", [0, 1, 1, 3, 4])
    assert (batch["grid"] == grid).all() and batch["n39"].tolist() == [39] * 4
    assert list(batch.to_dict()) == list(columns) and "n0" in batch and batch.labels is None
    assert batch.keys == [f"a.parquet#{i}" for i in range(4)] == [source.key(i) for i in range(4)]
    assert "4 samples in 1 parquet file; text: text, ids: list of uint16" in repr(source)
    assert "4 samples on cpu; text: text, ids: list of uint16, grid: float32[4, 2, 3]" in repr(
        batch
    )
    assert "4 samples in batches of 100 on cpu" in repr(loader)
    with pytest.raises(KeyError, match="no field 'txt'; its fields are text, ids"):
        batch["txt"]
    with pytest.raises(ValueError, match='no field "txt"; the fields are text, ids'):
        cpu_loader(source, fields=["txt"])


def test_a_null_among_numbers(tmp_path):
    table = pa.table(
        {
            "list": [[None, 1.5], [2.0], None, [3.0]],
            "flags": [[True, None], [], [None], [False]],
            "pair": pa.array([[1, 2], [3, 4], [5, 6], [None, 8]], pa.list_(pa.int16(), 2)),
        }
    )
    source = tw.scan(path := write_table(tmp_path / "a.parquet", table))
    assert list(source) == table.to_pylist()
    with pytest.raises(OSError, match='row 0: the field "list" is null'):
        list(cpu_loader(source, shuffle=False))
    assert values_of(cpu_loader(tw.scan(path, on_error="skip")), "pair") == [[3, 4]]


def hub_images(path, labels, names, broken=()):
    images = [encode(scene(seed, 40, 30), "PNG") for seed in range(len(labels))]
    structs = [{"bytes": image, "path": None} for image in images]
    masks = [b"no" if i in broken else image for i, image in enumerate(images)]
    features = {"label": {"_type": "ClassLabel", "names": names}}
    table = pa.table(
        {"label": labels, "image": structs, "mask": masks, "ids": [[i] * i for i in labels]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    return write_table(path, table), images


def test_the_hubs_images_and_classes(tmp_path):
    path, images = hub_images(tmp_path / "a.parquet", [2, 0, 1], ["ant", "bee", "cat"])
    source = tw.scan(path)
    assert source[1]["image"] == images[1]
    loader = cpu_loader(source, shuffle=False, decode=tw.Images(8))
    (batch,) = loader
    assert (loader.classes, batch.labels.tolist()) == (["ant", "bee", "cat"], [2, 0, 1])
    assert batch["image"].shape == batch.data.shape == (3, 3, 8, 8)
    pinned = cpu_loader(source, shuffle=False, classes=["cat", "dog", "bee", "ant"])
    assert next(iter(pinned)).labels.tolist() == [0, 3, 2]
    with pytest.raises(ValueError, match=r'a.parquet: row 1: the class "ant" is not among'):
        list(cpu_loader(source, shuffle=False, classes=["cat", "bee"]))
    hub_images(tmp_path / "b.parquet", [0], ["bee", "ant"])
    with pytest.raises(ValueError, match=r"has other classes in b.parquet"):
        cpu_loader(tw.scan(tmp_path))


def test_a_decoder_for_each_field_and_damage_in_the_second(tmp_path):
    path, _ = hub_images(tmp_path / "a.parquet", [0, 1, 2, 3], list("abcd"), broken=[1])
    small = tw.Images(8, train=False)
    (whole,) = cpu_loader(tw.scan(path), shuffle=False, decode={"image": small})
    with pytest.raises(OSError, match=r"a.parquet: row 1: "):
        list(cpu_loader(tw.scan(path), decode={"image": small, "mask": small}))
    source = tw.scan(path, on_error="skip")
    (batch,) = cpu_loader(source, shuffle=False, decode={"image": small, "mask": small})
    assert batch.index.tolist() == batch.labels.tolist() == [0, 2, 3] and len(batch.skipped) == 1
    assert (batch["image"] == whole["image"][[0, 2, 3]]).all()
    assert (batch["mask"] == batch["image"]).all()
    assert batch["ids"].tolist() == [[], [2, 2], [3, 3, 3]]


def test_arrays_from_fields(tmp_path):
    arrays = np.arange(24, dtype="int16").reshape(4, 2, 3)
    columns = {
        "npy": list(map(npy, arrays)),
        "raw": [array.tobytes() for array in arrays],
        "list": [[1.0, 2.0]] * 3 + [[1.0]],
    }
    source = tw.scan(write_table(tmp_path / "a.parquet", columns))
    decode = {"npy": tw.Arrays(), "raw": tw.Arrays("int16", (2, 3))}
    (batch,) = cpu_loader(source, shuffle=False, decode=decode)
    assert batch["npy"].tolist() == batch["raw"].tolist() == arrays.tolist()
    with pytest.raises(OSError, match="row 3: it has 8 bytes, but a sample of float64"):
        list(cpu_loader(source, decode={"list": tw.Arrays()}))


def test_a_folder_as_spark_and_the_hub_leave_it(tmp_path, monkeypatch):
    folder = write_numbered(tmp_path / "data", [3, 0, 2])
    for name in "_SUCCESS", ".0000.parquet.crc", "README.md", "_common_metadata":
        (folder / name).write_text("x")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [row["id"] for row in tw.scan("~/data")] == [0, 1, 2, 3, 4]
    write_numbered(folder / "_temporary", [1])
    with pytest.warns(RuntimeWarning, match="1 of the files are left out.*_temporary/0000"):
        assert len(tw.scan(folder)) == 5
    for split in "train", "test":
        write_numbered(tmp_path / "splits" / split, [1])
    with pytest.warns(RuntimeWarning, match=r"both train/0000.parquet and test/0000.parquet"):
        tw.scan(tmp_path / "splits")


def test_what_other_tools_leave_beside_their_tables(tmp_path):
    table = pa.table({"n": [1, 2]})
    assert len(tw.scan(write_table(tmp_path / "df.parquet.gzip", table, compression="gzip"))) == 2
    saved = write_tree(tmp_path / "saved", {"state.json": b"{}"})
    for name in "data-00000-of-00001.arrow", "cache-e11662cd8583bcc1.arrow":
        write_stream(table, str(saved / name), 2)
    with pytest.warns(RuntimeWarning, match="left out.*cache-e11662"):
        assert len(tw.scan(saved)) == 2
    assert len(tw.scan(saved / "cache-*")) == 2
    for kind, log in ("delta", "_delta_log/00.json"), ("iceberg", "metadata/v1.metadata.json"):
        write_table(write_tree(tmp_path / kind, {log: b"{}"}) / "part-0.parquet", table)
        with pytest.warns(RuntimeWarning, match=f"deleted or replaced.*{log}"):
            tw.scan(tmp_path / kind)


WRITTEN = ROOT / "tests/written"


@pytest.mark.parametrize("name", ["polars.arrow", "polars.arrows"])
def test_arrow_as_polars_writes_it(name):
    source = tw.scan(WRITTEN / name)
    rows = [{"n": n, "pet": ["cat", "dog"][n // 4], "image": b"%d" % n * 20} for n in range(8)]
    assert list(source) == rows
    batches = list(cpu_loader(source, 3, shuffle=False))
    assert values_of(batches, "pet") == [row["pet"].encode() for row in rows]


def test_an_arrow_file_whose_dictionary_grows(tmp_path):
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
    words = [pa.DictionaryArray.from_arrays([n, 0], list("abc"[: n + 1])) for n in range(3)]
    batches = [pa.record_batch({"w": column}) for column in words]
    with pa.ipc.new_file(str(tmp_path / "a.arrow"), batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    assert [row["w"] for row in tw.scan(tmp_path / "a.arrow")] == list("aabaca")


def test_sparks_times_may_have_any_year():
    times = [datetime.datetime(year, 1, 2, 3, 4, 5, 678901) for year in (1, 2020, 9999)]
    rows = [{"at": at, "inner": {"at": str(at)}} for at in times]
    assert list(tw.scan(WRITTEN / "spark.parquet")) == rows


@pytest.mark.parametrize("nest", [lambda at: at, lambda at: [{"n": 1, "at": at}]])
def test_other_int96_times_keep_their_nanoseconds_and_do_not_wrap(tmp_path, nest):
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    fine = write_table(tmp_path / "a.parquet", {"at": pa.array([7], pa.timestamp("ns"))}, **old)
    assert values_of(cpu_loader(tw.scan(fine)), "at") == [7]
    times = [nest(datetime.datetime(year, 1, 1)) for year in (2020, 9999)]
    source = tw.scan(write_table(tmp_path / "b.parquet", {"n": [0, 1], "at": times}, **old))
    with pytest.raises(tw.Error, match=r'b\.parquet.*"at" has an INT96 time outside the years'):
        list(cpu_loader(source))
    assert sorted(values_of(cpu_loader(source, fields=["n"]), "n")) == [0, 1]


def test_images_that_are_only_paths(tmp_path):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    columns = {"image": pa.array([None, {"path": "/a/0.jpg"}], kind), "n": [1, 2]}
    source = tw.scan(write_table(tmp_path / "a.parquet", columns))
    with pytest.raises(tw.Error, match=r"a.parquet: row 0: .*only the paths.*/a/0.jpg"):
        list(cpu_loader(source))
    assert sorted(values_of(cpu_loader(source, fields=["n"]), "n")) == [1, 2]


def test_partition_folders_are_fields_as_in_pyarrow(tmp_path):
    columns = {
        "year": [2024, 2023, -1, 2024, 2024],
        "label": ["a/b", "c=d é", "a/b", "100%", None],
        "n": range(5),
    }
    pq.write_to_dataset(pa.table(columns), tmp_path / "data", partition_cols=["year", "label"])
    expected = pyarrow.dataset.dataset(tmp_path / "data", partitioning="hive").to_table()
    source = tw.scan(tmp_path / "data", on_error="skip")
    assert source.fields == {"n": "int64", "year": "int32", "label": "text"}
    assert sorted(source, key=lambda row: row["n"]) == expected.sort_by("n").to_pylist()
    loader = cpu_loader(source.select([4, 3, 2, 1, 0]), classes=["a/b", "c=d é", "100%"])
    (batch,) = loader
    found = zip(batch["n"].tolist(), batch["year"].tolist(), batch.labels.tolist(), strict=True)
    assert sorted(found) == [(0, 2024, 0), (1, 2023, 1), (2, -1, 0), (3, 2024, 2)]
    assert len(batch.skipped) == 1
    assert [row["year"] for row in tw.scan(tmp_path / "data/year=202*/*/*")] == [2023] + [2024] * 3
    assert list(tw.scan(tmp_path / "data/year=2023").fields) == ["n", "label"]


def test_a_files_own_field_comes_before_its_folders(tmp_path):
    write_table(tmp_path / "data/year=1/part=1/a.parquet", {"year": [7]})
    write_table(tmp_path / "data/year=2/part=x/a.parquet", {"year": [8]})
    assert list(tw.scan(tmp_path / "data")) == [{"year": 7, "part": "1"}, {"year": 8, "part": "x"}]


def test_large_footers_and_row_groups(tmp_path):
    many = tw.scan(write_numbered(tmp_path / "many", [3000], group_rows=2))
    assert values_of(cpu_loader(many, shuffle=False, rank=1, world_size=2), "id") == list(
        range(1500, 3000)
    )
    generator = random.Random(0)
    blobs = [generator.randbytes(10_000) for _ in range(3000)]
    path = write_table(tmp_path / "huge.parquet", {"blob": blobs}, write_batch_size=50)
    for batch in cpu_loader(tw.scan(path), memory_budget=16 * MIB):
        assert batch["blob"].tolist() == [blobs[i] for i in batch.index]


def test_an_arrow_stream_whose_dictionary_changes(tmp_path):
    batches = [pa.record_batch({"w": pa.array([w] * 3).dictionary_encode()}) for w in "ab"]
    with pa.ipc.new_stream(str(tmp_path / "a.arrow"), batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    assert [row["w"] for row in tw.scan(tmp_path / "a.arrow")] == list("aaabbb")


def test_large_values_in_a_dictionary_beside_plain_columns(tmp_path):
    """As the Hub's images are: older writers give no size for what a dictionary decodes to."""
    blobs = [None if i == 7 else bytes([i % 40]) * 100_000 for i in range(90)]
    columns = {"image": [{"bytes": blob, "path": None} for blob in blobs], "n": range(90)}
    path = write_table(tmp_path / "a.parquet", columns, row_group_size=50, write_statistics=False)
    found = {}
    for batch in cpu_loader(tw.scan(path, on_error="skip"), 16):
        found.update(zip(batch["n"].tolist(), batch["image"].tolist(), strict=True))
    assert found == {n: blob for n, blob in enumerate(blobs) if blob}


# ---- Bad input ----

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrow"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "the file is empty"),
        (lambda data: POINTER, "Git LFS pointer"),
        (lambda data: b"<html>Access denied</html>", "is no (Parquet|Arrow) file"),
    ],
)
def test_a_bad_file_is_named_or_skipped(tmp_path, name, spoil, words):
    folder = tmp_path / "data"
    folder.mkdir()
    WRITERS[name](pa.table({"n": range(1000)}), str(folder / name), 100)
    (folder / f"z{name}").write_bytes(spoil((folder / name).read_bytes()))
    with pytest.raises(OSError, match=f"data/z{name}: .*{words}"):
        tw.scan(folder)
    with pytest.warns(RuntimeWarning, match=f"z{name}: skipped, as .*{words}"):
        assert len(tw.scan(folder, on_error="skip")) == 1000


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.arrow"])
def test_any_damaged_byte_gives_rows_or_an_error(tmp_path, name):
    path = tmp_path / name
    table = pa.table({"t": list(map(text_of, range(9))), "l": [[1, 2]] * 9})
    WRITERS[name](table, str(path), 4)
    sound, generator, refused = path.read_bytes(), random.Random(1), 0
    for trial in range(80):
        data = bytearray(sound)
        data[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        (path := tmp_path / f"{trial}{name}").write_bytes(data)
        try:
            list(cpu_loader(tw.scan(path), memory_budget=16 * MIB))
        except tw.Error as error:
            assert path.name in str(error) or "a batch takes about" in str(error)
            refused += 1
    assert refused > 5


def test_a_damaged_row_group_is_named_or_skipped(tmp_path):
    path = write_numbered(tmp_path / "data", [30], group_rows=10) / "0000.parquet"
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(1).data_page_offset)
        file.write(b"\xff" * 8)
    with pytest.raises(OSError, match=r"0000.parquet: row 10: "):
        list(cpu_loader(tw.scan(path)))
    loader = cpu_loader(tw.scan(path, on_error="skip"), 10, shuffle=False)
    assert [len(batch) for batch in loader] == [10, 0, 10] and loader.stats()["skipped"] == 10


def test_nulls_and_schemas_that_differ(tmp_path):
    write_table(tmp_path / "a.parquet", {"text": ["a", None], "n": [1, 2], "extra": [1, 2]})
    write_table(tmp_path / "b.parquet", {"n": ["3"], "text": ["c"]})
    source = tw.scan(tmp_path / "*.parquet")
    with pytest.raises(ValueError, match=r'"n" is int64 in a.parquet, but text in b.parquet'):
        cpu_loader(source)
    with pytest.raises(ValueError, match=r'b.parquet has no field "extra"'):
        cpu_loader(source, fields=["extra"])
    with pytest.raises(OSError, match=r'a.parquet: row 1: the field "text" is null'):
        list(cpu_loader(source, fields=["text"]))
    loader = cpu_loader(tw.scan(tmp_path / "*.parquet", on_error="skip"), fields=["text"])
    assert sorted(values_of(loader, "text")) == [b"a", b"c"] and loader.stats()["skipped"] == 1


def test_a_column_with_no_value_in_some_files(tmp_path):
    parts = [([None], ["a"]), ([1.5], [None]), ([None], [None]), ([2.5], ["b"])]
    for number, (x, text) in enumerate(parts):
        write_table(tmp_path / f"{number}.parquet", {"x": x, "text": text})
    source = tw.scan(tmp_path / "*.parquet", on_error="skip")
    assert source.fields == {"x": "float64", "text": "text"}
    assert list(source) == [{"x": x, "text": text} for (x,), (text,) in parts]
    assert values_of(cpu_loader(source), "x") == [2.5]


def test_a_file_that_changes_ends_the_run(tmp_path):
    source = tw.scan(write_numbered(tmp_path / "data", [10]), on_error="skip")
    os.utime(write_numbered(tmp_path / "data", [10]) / "0000.parquet", ns=(1, 1))
    with pytest.raises(OSError, match=r"0000.parquet: the file has changed"):
        list(cpu_loader(source))


def test_small_files_that_expand_are_refused_or_stay_small(tmp_path):
    huge = pa.table({"blob": [bytes(40 * MIB)]})
    write_table(tmp_path / "a.parquet", huge, compression="zstd")
    write_stream(huge, str(tmp_path / "a.arrow"), 1, compression="zstd")
    for name in "a.parquet", "a.arrow":
        with pytest.raises(MemoryError, match=f"{name}: row 0: .*memory budget"):
            list(cpu_loader(tw.scan(tmp_path / name), memory_budget=16 * MIB))
    repeated = pa.DictionaryArray.from_arrays([0] * 100_000, [bytes(MIB)])
    path = write_table(tmp_path / "b.parquet", {"blob": repeated}, store_schema=False)
    batch = next(iter(cpu_loader(tw.scan(path), 2, memory_budget=64 * MIB)))
    assert batch["blob"].offsets.tolist() == [0, MIB, 2 * MIB]


def test_errors_and_warnings_point_to_scan(tmp_path):
    folder = write_numbered(tmp_path / "data", [3])
    with pytest.warns(RuntimeWarning, match=r"0000.parquet, pass tw.scan\("):
        cpu_loader(folder)
    for options in {"decode": tw.Images()}, {"fields": ["text"]}, {"decode": tw.Arrays()}:
        with pytest.raises(tw.Error, match=r"tw.scan\("):
            cpu_loader(folder, **options)
