"""Megatron's .bin and .idx, and files that are one run of tokens."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from dataset_files import MEGATRON_CODES, llmc_of, megatron_of, rows_of, values_of
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cpu_loader, npy, write_tree

import tensorwell as tw

pytestmark = pytest.mark.usefixtures("own_manifests")

SEQUENCES = [[1, 2, 50256], [], [7] * 300, [65535]]
BIN, IDX = megatron_of(SEQUENCES)
TOKENS = list(range(40000, 40600))


def tokens_of(source):
    return [row["input_ids"] for row in rows_of(source)]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.integers(0, 127), max_size=20), min_size=1, max_size=9).filter(any),
    st.sampled_from(list(MEGATRON_CODES)),
)
def test_samples_are_megatrons_sequences(sequences, dtype):
    files = dict(zip(["a.bin", "a.idx"], megatron_of(sequences, dtype), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        source = tw.scan(write_tree(Path(folder), files))
        assert tokens_of(source) == sequences
        assert source.fields == {"input_ids": f"list of {dtype}"}


def test_files_that_megatron_has_written():
    source = tw.scan(Path(__file__).parents[2] / "stores/megatron")
    assert tokens_of(source) == [[5, 6, 70000], [8], [9, 10], [11, 12, 13, 14]]


@pytest.mark.parametrize("at", ["", "a_text_document", "a_text_document.bin", "*.bin"])
def test_each_way_to_name_megatrons_files(anywhere_url, at):
    url = anywhere_url({"a_text_document.bin": BIN, "a_text_document.idx": IDX})
    assert values_of(cpu_loader(tw.scan(f"{url}/{at}"), shuffle=False), "input_ids") == SEQUENCES


def with_code(index, code):
    return index[:17] + bytes([code]) + index[18:]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.bin": BIN[:-2]}, {}, "truncated.* 606 bytes"),
        ({"a.bin": BIN + BIN}, {}, "not the one that its .idx describes"),
        ({"a.idx": IDX[:-9]}, {}, "idx is truncated"),
        ({"a.idx": with_code(IDX, 4)}, {}, "sequence 1 .* as int32"),
        ({"a.idx": with_code(IDX, 77)}, {}, "not Megatron's index"),
        ({}, {"dtype": "int32"}, "tokens are uint16, but the dtype is int32"),
        ({}, {"dtype": "int32", "format": "tokens"}, "tokens are uint16"),
        ({"aa.bin": BIN}, {}, "idx is missing"),
    ],
    ids=range(8),
)
def test_bad_megatron_files_are_named(tmp_path, files, options, message):
    with pytest.raises(tw.Error, match=rf"a\.bin: .*{message}"):
        tw.scan(write_tree(tmp_path, {"a.bin": BIN, "a.idx": IDX} | files), **options)


ROWS = np.array(TOKENS, "u2").reshape(100, 6)
RUNS = {
    "gpt2.bin": (llmc_of(TOKENS), None, [TOKENS]),
    "llama3.bin": (llmc_of(TOKENS, "uint32"), None, [TOKENS]),
    "nanogpt.bin": (ROWS.tobytes(), "uint16", [TOKENS]),
    "olmo.npy": (ROWS.astype("u4").tobytes(), "uint32", [TOKENS]),
    "run.npy": (npy(ROWS.ravel()), None, [TOKENS]),
    "big-endian.npy": (npy(ROWS.ravel().astype(">i4")), None, [TOKENS]),
    "rows.npy": (npy(ROWS.astype("i8")), None, ROWS.tolist()),
    "pandas.npy": (npy(np.asfortranarray(ROWS)), None, ROWS.tolist()),
}


@pytest.mark.parametrize("name", RUNS)
def test_each_kind_of_token_file(tmp_path, name):
    data, dtype, expected = RUNS[name]
    assert tokens_of(tw.scan(write_tree(tmp_path, {name: data}), dtype=dtype)) == expected


def test_a_large_array_in_fortrans_order_beside_a_plain_one(tmp_path):
    rows = np.arange(1200 * 1024, dtype="i4").reshape(1200, 1024)
    write_tree(tmp_path, {"0.npy": npy(np.asfortranarray(rows[:1100])), "1.npy": npy(rows[1100:])})
    found = [b["input_ids"].data for b in cpu_loader(tw.scan(tmp_path), shuffle=False)]
    assert np.array_equal(np.concatenate(found), rows.ravel())


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        (ROWS.tobytes(), None, "give a dtype"),
        (ROWS.tobytes()[:-1], "uint16", "no whole number of uint16"),
        (llmc_of(TOKENS)[:-2], None, "truncated"),
        (llmc_of(TOKENS), "uint32", "tokens are uint16, but the dtype is uint32"),
        (npy(ROWS)[:-2], None, "size is not what"),
        (npy(ROWS.astype("f4")), None, r"tw\.Arrays"),
        (b"PK\3\4" + bytes(96), "uint16", "not tokens, but zip"),
    ],
    ids=range(7),
)
def test_bad_token_files_are_named(tmp_path, data, dtype, message):
    with pytest.raises(tw.Error, match=rf"a\.bin: .*{message}"):
        tw.scan(write_tree(tmp_path, {"a.bin": data}), dtype=dtype)
