"""JSON Lines and CSV, beside Python's own readers."""

import csv
import gzip
import io
import json
import lzma
import math
import random
import tempfile
from pathlib import Path

import pytest
import zstandard
from dataset_files import LFS_POINTER, rows_of, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cpu_loader, write_tree

import tensorwell as tw

pytestmark = pytest.mark.usefixtures("own_manifests")

ROWS = [{"text": f'row {i}: "é"\n\\ 猫 😀' + "x" * (i % 40), "id": i} for i in range(300)]


def lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def scan_of(folder, name, data, **options):
    return tw.scan(write_tree(Path(folder), {name: data}), **options)


def in_pieces(compress, data, size):
    return b"".join(compress(data[at : at + size]) for at in range(0, len(data), size))


def long_zstd(data):
    options = zstandard.ZstdCompressionParameters(window_log=31, write_checksum=True)
    stream = zstandard.ZstdCompressor(compression_params=options).compressobj()
    return stream.compress(data) + stream.flush()


PLAIN = lines(ROWS, ensure_ascii=False)
BOM = b"\xef\xbb\xbf"
SAVED = {
    "escaped.jsonl": lines(ROWS),
    "a.ndjson": PLAIN,
    "no-last-newline.JSONL": PLAIN[:-1],
    "windows.jsonl": BOM + PLAIN.replace(b"\n", b"\r\n"),
    "powershell.jsonl": PLAIN.decode().encode("utf-16"),
    "big-endian.jsonl": b"\xfe\xff" + PLAIN.decode().encode("utf-16-be"),
    "blank.jsonl": b"\n \n" + PLAIN.replace(b"\n", b"\n\t\r\n\n"),
    "joined.jsonl": BOM + lines(ROWS[:7]) + BOM + lines(ROWS[7:]),
    "pandas.json": lines(ROWS, separators=",:").replace(b"/", b"\\/"),
    "array.json": BOM + json.dumps(ROWS, indent=2).encode(),
    "array.json.gz": gzip.compress(json.dumps(ROWS).encode()),
    "c4-train.00000-of-01024.json.gz": gzip.compress(PLAIN),
    "members.jsonl.gz": in_pieces(gzip.compress, PLAIN, 999) + gzip.compress(b"") + bytes(50),
    "frames.jsonl.zst": in_pieces(zstandard.compress, PLAIN, 999),
    "pzstd.jsonl.zst": b"P*M\x18\4\0\0\0size" + zstandard.compress(PLAIN),
    "long.jsonl.zstd": long_zstd(PLAIN),
    "a-browser-has-unpacked-it.jsonl.gz": PLAIN,
}


@pytest.mark.parametrize("name", SAVED)
def test_each_way_to_save_json(tmp_path, name):
    source = scan_of(tmp_path, name, SAVED[name])
    batches = list(cpu_loader(source, 64, shuffle=False))
    assert values_of(batches, "text") == [row["text"].encode() for row in ROWS]
    assert values_of(batches, "id") == list(range(len(ROWS)))
    assert source[211] == ROWS[211]


def test_a_folder_as_spark_writes_it(tmp_path, recwarn):
    parts = {f"part-0000{i}-5f1c-c000.json.gz": gzip.compress(lines(ROWS[i::2])) for i in (0, 1)}
    parts |= {"part-00002-5f1c-c000.json.gz": gzip.compress(b""), "part-00003-c000.json": b""}
    junk = {"_SUCCESS": b"", "._SUCCESS.crc": b"crc\0"} | {f".{p}.crc": b"crc\0" for p in parts}
    source = tw.scan(write_tree(tmp_path, parts | junk | {"dataset_info.json": b"{\n}"}))
    assert values_of(cpu_loader(source, shuffle=False), "id") == [
        *range(0, 300, 2),
        *range(1, 300, 2),
    ]
    assert not recwarn.list


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
NESTED = st.recursive(SCALARS, lambda s: st.lists(s) | st.dictionaries(st.text(), s), max_leaves=6)
COLUMNS = [
    st.text(max_size=60),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(0, 2**64 - 1),
    st.integers() | st.floats(allow_nan=False),
    st.floats(allow_nan=False),
    st.decimals(-1000, 1000, places=6).map(float),
    st.lists(st.integers(-5, 2**17)),
    st.lists(st.floats(allow_nan=False)),
    st.lists(NESTED, max_size=3) | st.dictionaries(st.text(), NESTED, max_size=3),
]
NAMES = st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1, max_size=5)
TABLES = st.dictionaries(NAMES, st.sampled_from(COLUMNS), min_size=1, max_size=4).flatmap(
    lambda fields: st.lists(st.fixed_dictionaries(fields), min_size=1, max_size=6)
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(TABLES, st.booleans(), st.sampled_from([bytes, gzip.compress, zstandard.compress]))
def test_samples_equal_those_of_json(rows, escapes, compress):
    data = lines(rows, ensure_ascii=escapes)
    with tempfile.TemporaryDirectory() as folder:
        found = rows_of(scan_of(folder, "a.jsonl", compress(data)))
    assert found == [json.loads(line) for line in data.splitlines()]


def test_a_line_is_bad_exactly_if_json_refuses_it(tmp_path):
    generator = random.Random(0)
    sound = b'{"a": [1, -2.5e3, {"b": null}, "\\u00e9\\n"], "c": {"d": [true, 0.1, -Infinity]}}'
    changed = []
    for _ in range(3000):
        at = generator.randrange(len(sound))
        put = bytes(
            generator.choices(b'{}[]",:\\u0159.eE+- \ttn\x01\xc3', k=generator.randrange(3))
        )
        changed.append(sound[:at] + put + sound[at + generator.randrange(2) :])

    def is_json(line):
        try:
            return isinstance(json.loads(line.decode()), dict)
        except ValueError:
            return False

    numbered = [b'{"n": %d, "v": %s}' % item for item in enumerate([sound, *changed])]
    with pytest.warns(RuntimeWarning, match="cannot be read"):
        source = scan_of(tmp_path, "a.jsonl", b"\n".join(numbered), on_error="skip")
        found = values_of(cpu_loader(source, shuffle=False, fields=["n"]), "n")
    assert found == [i for i, line in enumerate(numbered) if is_json(line)]
    assert 300 < len(found) < 2700


def test_types_follow_from_all_files(tmp_path):
    chat = [{"role": "user", "content": "hi"}]
    first = {"score": 1, "ids": [], "messages": [], "note": None, "hash": 1}
    second = {"score": 0.5, "ids": [7, 70000], "messages": chat, "note": "n", "hash": 2**64 - 1}
    source = tw.scan(write_tree(tmp_path, {"0.jsonl": lines([first]), "1.jsonl": lines([second])}))
    assert rows_of(source) == [{k: v for k, v in first.items() if k != "note"}, second]
    (batch,) = cpu_loader(source, shuffle=False, fields=["score", "ids", "messages"])
    assert (batch["score"].dtype, batch["ids"].data.dtype) == ("float64", "int64")
    assert [json.loads(text) for text in values_of([batch], "messages")] == [[], chat]


def test_what_python_writes_beyond_the_standard(tmp_path):
    data = (
        b'{"x": NaN, "t": "old", "t": "\\ud83d\\ude00 \\ud83d."}\n{"x": -Infinity, "\\u0074": ""}'
    )
    first, second = rows_of(scan_of(tmp_path, "a.jsonl", data))
    assert math.isnan(first["x"])
    assert (first["t"], second) == ("😀 \ufffd.", {"x": -math.inf, "t": ""})


LARGE = [{"id": i, "text": f"{i} " * 300} for i in range(3000)]


@pytest.mark.parametrize("kind", ["plain", "array", "one frame", "frames", "members"])
def test_a_file_of_many_row_groups_is_shared_by_ranks(tmp_path, kind):
    data = json.dumps(LARGE).encode() if kind == "array" else lines(LARGE)
    if kind == "members":
        data = in_pieces(lambda piece: gzip.compress(piece, 1), data, 65280)
    elif "frame" in kind:
        data = in_pieces(zstandard.compress, data, 400_001 if kind == "frames" else len(data))
    source = scan_of(tmp_path, "a.json", data)
    batches = [b for rank in range(3) for b in cpu_loader(source, rank=rank, world_size=3)]
    ids = values_of(batches, "id")
    assert sorted(ids) == list(range(len(LARGE))) != ids
    assert values_of(batches, "text") == [LARGE[i]["text"].encode() for i in ids]
    assert [source[i] for i in (2999, 0, 1500)] == [LARGE[i] for i in (2999, 0, 1500)]


@pytest.mark.filterwarnings("ignore:.*cannot be read")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"<html>", "line 2502: this is not a JSON object"),
        (b'{"id": 1, "text": "cut', "line 2502: .* a string does not end"),
        (b"{'id': 1}", "line 2502: .* double quotes at byte 2"),
        (b'{"id": 1, "text": "caf\xe9"}', "line 2502: this is not UTF-8"),
        (b'{"id": 1, "text": 5}', 'line 2502: the field "text" is text in other rows'),
        (b'{"id": 1, "text": "", "deep": ' + b"[" * 600, "line 2502: .* limit of 512"),
        (b'{"id": 1, "text": null}', "2500.*text"),
        (b'{"id": 1}', "2500.*text"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_or_skipped(tmp_path, line, message):
    data = b"\n" + lines(LARGE[:2500]) + line + b"\n" + lines(LARGE[2500:])
    with pytest.raises(tw.Error, match=rf"a\.jsonl.*{message}"):
        list(cpu_loader(scan_of(tmp_path, "a.jsonl", data)))
    loader = cpu_loader(tw.scan(tmp_path, on_error="skip"))
    assert sorted(values_of(loader, "id")) == list(range(len(LARGE)))
    assert loader.stats()["skipped"] == 1


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


BAD_FILES = {
    "cut.jsonl.gz": (gzip.compress(PLAIN)[:-3], "truncated"),
    "cut.jsonl.zst": (zstandard.compress(PLAIN)[:-9], "truncated"),
    "cut.json": (json.dumps(ROWS).encode()[:-40], "truncated"),
    "flipped.jsonl.gz": (flipped(gzip.compress(PLAIN, 0), 100), "checksum"),
    "flipped.jsonl.zst": (flipped(long_zstd(PLAIN), -1 + len(long_zstd(PLAIN))), "checksum"),
    "pretty.json": (json.dumps(ROWS[0], indent=1).encode(), "one JSON object on each line"),
    "arrays.jsonl": (lines([ROWS[:2], ROWS[2:4]]), "more follows"),
    "lfs.jsonl.zst": (LFS_POINTER, "LFS"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_or_skipped(tmp_path, name):
    data, message = BAD_FILES[name]
    write_tree(tmp_path, {name: data, "sound.jsonl": PLAIN})
    with pytest.raises(tw.Error, match=f"{name}: .*{message}"):
        tw.scan(tmp_path)
    with pytest.warns(RuntimeWarning, match=name):
        assert len(tw.scan(tmp_path, on_error="skip")) == len(ROWS)


def test_files_that_differ_or_cannot_be_read(tmp_path):
    with pytest.raises(tw.Error, match="compressed with xz"):
        scan_of(tmp_path / "xz", "a.jsonl.xz", lzma.compress(PLAIN))
    write_tree(tmp_path / "two", {"0.jsonl": b'{"id": 1}', "1.jsonl": b'{"id": "one"}'})
    with pytest.raises(tw.Error, match=r'"id" is int64 in 0\.jsonl, but text in 1\.jsonl'):
        list(cpu_loader(tw.scan(tmp_path / "two")))


@pytest.mark.parametrize("filler", [b"\n", b"x"])
def test_a_small_file_that_expands_without_end_is_refused(tmp_path, filler):
    data = zstandard.compress(filler * 2**24) * 1000
    with pytest.raises(tw.Error, match="limit of 128 MiB"):
        scan_of(tmp_path, "a.jsonl.zst", data)


# ---- CSV ----

TABLE = [
    {"file": "a, b.jpg", "label": 1, "score": 0.5, "code": "007", "good": True},
    {"file": 'say "é"\nagain', "label": -20, "score": 1e-7, "code": "12", "good": False},
    {"file": "c;d", "label": 3, "score": 2.0, "code": "3", "good": True},
]


def table(rows=TABLE, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n"} | options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


TABLES_SAVED = {
    "a.csv": table(),
    "a.tsv.gz": gzip.compress(table(delimiter="\t")),
    "excel.csv": BOM + table(lineterminator="\r\n").replace(b"True", b"TRUE") + b",,,,\r\n  \r\n",
    "german.csv": b"sep=;\n" + table(delimiter=";").replace(b"0.5", b"0,5"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL)[:-1],
    "title.csv": b"Labels of 2026,,,,\n\n# by hand, twice\n" + table(),
    "mac.csv": table(lineterminator="\r", quoting=csv.QUOTE_NONNUMERIC),
    "unicode.tsv": table(delimiter="\t").decode().encode("utf-16"),
    "joined.csv": table(TABLE[:1]) + table(TABLE[1:]),
}


@pytest.mark.parametrize("name", TABLES_SAVED)
def test_each_way_to_save_a_table(tmp_path, name):
    found = rows_of(scan_of(tmp_path, name, TABLES_SAVED[name]))
    assert found == TABLE
    assert [type(value) for value in found[2].values()] == [str, int, float, str, bool]


def test_a_word_among_numbers_is_named(tmp_path):
    with pytest.warns(RuntimeWarning, match='"b" is read as text, as line 3'):
        source = scan_of(tmp_path, "a.csv", b"a,b\n1,2\nn/a,#DIV/0!\n3,4\n")
    assert rows_of(source) == [{"a": 1, "b": "2"}, {"b": "#DIV/0!"}, {"a": 3, "b": "4"}]


@pytest.mark.parametrize("text", ['"Hello," he said', '"Hello, he said', '"A "b" c"'])
def test_a_stray_quote_joins_no_rows(tmp_path, text):
    rows = [{"n": n, "text": t} for n, t in enumerate(['5" nail', text, "b", 'c "d" e', "f"])]
    lines = ["n\ttext", *(f"{row['n']}\t{row['text']}" for row in rows), ""]
    with pytest.warns(RuntimeWarning, match="quotes are read as text, as line 3"):
        assert rows_of(scan_of(tmp_path, "a.tsv", "\n".join(lines).encode())) == rows
    with pytest.raises(tw.Error, match="line 3: a quote is not closed at the end of its cell"):
        scan_of(tmp_path, "a.csv", "\n".join(lines).replace("\t", ";").encode())


@pytest.mark.parametrize("data", [b'1\t"two\nlines"\n2\t"a" b\n', b'1\t"a"\n2\t"cut sh'])
def test_a_damaged_table_with_tabs_keeps_its_quotes(tmp_path, data):
    with pytest.raises(tw.Error, match=r"line [34]: .*quote"):
        scan_of(tmp_path, "a.tsv", b"n\ttext\n" + data)


@pytest.mark.parametrize("text", [r"say \"hi\" now", r"5\"", r"a\",b", 'a\\"\nb'])
def test_sparks_escapes_are_named(tmp_path, text):
    with pytest.raises(tw.Error, match=r"line 3: a backslash escapes a quote.*Spark"):
        scan_of(tmp_path, "a.csv", f'n,text,m\n0,a,0\n1,"{text}",1\n2,b,2\n'.encode())


def test_a_backslash_before_a_quote_is_text_in_a_sound_table(tmp_path):
    rows = [{"text": text} for text in ("C:\\a, b\\", json.dumps({"a": 'say "hi"'}))]
    assert rows_of(scan_of(tmp_path, "a.csv", table(rows))) == rows


@pytest.mark.filterwarnings("error")
def test_a_table_that_may_have_no_header(tmp_path):
    with pytest.warns(RuntimeWarning, match="first row is taken for the header, though it has 0"):
        scan_of(tmp_path, "a.csv", b"a.jpg,0\nb.jpg,1\n")
    for header in b",0,1", b"0,1,2", b"id,2025,2026":
        assert len(scan_of(tmp_path, "a.csv", header + b"\n0,1,2\n1,3,4\n")) == 2


def test_a_long_table_with_a_bad_row(tmp_path):
    data = table(LARGE, lineterminator="\r\n") + b"1,two,cells\r\n"
    source = scan_of(tmp_path, "a.csv", data, on_error="skip")
    assert sorted(values_of(cpu_loader(source), "id")) == list(range(len(LARGE)))
    with pytest.raises(tw.Error, match=r"a\.csv.*line 3002: the row has 3 cells"):
        list(cpu_loader(tw.scan(tmp_path)))
    with pytest.raises(tw.Error, match="line 3: a quote is not closed"):
        scan_of(tmp_path, "a.csv", b'a,b\n1,2\n3,"four\n5,6\n')
