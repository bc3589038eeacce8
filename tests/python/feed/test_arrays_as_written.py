"""tw.Arrays, on arrays as NumPy, pandas and Megatron write them."""

import io

import numpy as np
import pytest
from dataset_files import megatron_of, tar_of
from support import cpu_loader, npy, write_tree

import tensorwell as tw


def npz(*arrays, save=np.savez_compressed):
    file = io.BytesIO()
    save(file, *arrays)
    return file.getvalue()


def swapped(array):
    return array.astype(array.dtype.newbyteorder(">"))


WRITERS = {
    "fortran.npy": lambda array: npy(np.asfortranarray(array)),
    "big-endian.npy": lambda array: npy(swapped(array)),
    "both.npy": lambda array: npy(np.asfortranarray(swapped(array)), 2),
    "compressed.npz": npz,
    "stored.npz": lambda array: npz(np.asfortranarray(array), save=np.savez),
}


def check(loader, expected):
    batches = list(loader)
    index = np.concatenate([batch.index for batch in batches])
    assert sorted(index) == list(range(len(expected)))
    assert np.array_equal(np.concatenate([batch.data for batch in batches]), expected[index])


@pytest.mark.parametrize("name", WRITERS)
def test_one_array_in_each_file(anywhere, name):
    arrays = (np.arange(6 * 24) * (1 + 2j)).astype("c8").reshape(6, 2, 3, 4)
    plain = npy if name.endswith("npy") else npz
    files = {f"{i}-{name}": (WRITERS[name] if i > 3 else plain)(a) for i, a in enumerate(arrays)}
    check(anywhere(files)(4, decode=tw.Arrays()), arrays)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("name", WRITERS)
def test_rows_of_large_arrays(tmp_path, name, shuffle):
    rows = np.arange(3000 * 35, dtype="f8").reshape(3000, 5, 7)
    plain = npy if name.endswith("npy") else npz
    write_tree(tmp_path, {f"0-{name}": plain(rows[:500]), f"1-{name}": WRITERS[name](rows[500:])})
    check(cpu_loader(tmp_path, decode=tw.Arrays(split=True), shuffle=shuffle), rows)


def test_arrays_in_a_tar(tmp_path, own_manifests):
    arrays = np.arange(4 * 24, dtype="i2").reshape(4, 2, 3, 4)
    writers = [write for name, write in WRITERS.items() if name.endswith("npy")] + [npy]
    members = {f"{i}.npy": write(arrays[i]) for i, write in enumerate(writers)}
    source = tw.scan(write_tree(tmp_path, {"a.tar": tar_of(members)}))
    check(cpu_loader(source, decode=tw.Arrays()), arrays)


def test_an_npz_that_cannot_be_a_sample_is_named(tmp_path):
    sound = npz(np.arange(99), save=np.savez)
    for data, message in (
        (npz(np.zeros(2), np.zeros(2)), r"holds 2 arrays \(arr_0\.npy, arr_1\.npy\)"),
        (sound[:-9], "truncated"),
        (sound.replace(np.int64(98).tobytes(), bytes(8)), "checksum"),
    ):
        write_tree(tmp_path, {"a.npz": sound, "b.npz": data})
        with pytest.raises(tw.Error, match=rf"b\.npz: .*{message}"):
            list(cpu_loader(tmp_path, decode=tw.Arrays()))


@pytest.mark.parametrize("options", [{"at": "b.bin"}, {"at": "*.bin"}, {"glob": "*.bin"}])
def test_the_dtype_is_checked_against_megatrons_index(anywhere, options):
    tokens, index = megatron_of([range(64)], "int32")
    open_loader = anywhere({"a.bin": tokens, "b.bin": tokens, "b.idx": index})
    with pytest.raises(tw.Error, match=r"b\.bin: its \.idx says that the tokens are int32"):
        open_loader(decode=tw.Arrays("uint16", 4), **options)
    (batch,) = open_loader(decode=tw.Arrays("int32", 4), shuffle=False, **options)
    assert batch.data[:16].ravel().tolist() == list(range(64))
