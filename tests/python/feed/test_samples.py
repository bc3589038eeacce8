"""Globs, fields and tw.Arrays, from a folder, the store and S3."""

import io

import numpy as np
import pytest
from image_files import encode, scene
from support import cpu_loader, npy, samples_of, write_tree

import tensorwell as tw


def in_order(loader):
    """The decoded samples of one epoch, by their index."""
    batches = list(loader)
    index = np.concatenate([batch.index for batch in batches])
    assert sorted(index) == list(range(len(index)))
    return np.concatenate([batch.data for batch in batches])[np.argsort(index)]


@pytest.mark.filterwarnings("ignore:.*have the label -1")
def test_globs(anywhere):
    names = ["1.jpg", "[x].jpg", "a/1.jpg", "a/1.txt", "a/deep/2.jpg", "a/deep/3.png", "b/4.JPG"]
    opened = anywhere({name: name.encode() for name in names})
    for pattern, chosen in {
        "*.jpg": [0, 1, 2, 4],
        "**/*.jpg": [0, 1, 2, 4],
        "./*.jpg": [0, 1],
        "a/*": [2, 3],
        "a/": [2, 3, 4, 5],
        "*/**/[23].*": [4, 5],
        "{a/*.{jpg,txt},?.JPG}": [2, 3, 6],
    }.items():
        (batch,) = opened(glob=pattern, shuffle=False)
        assert samples_of(batch) == [names[i].encode() for i in chosen], pattern
    assert samples_of(next(iter(opened(at="a/*.jpg")))) == [b"a/1.jpg"]
    assert samples_of(next(iter(opened(at="[x].jpg")))) == [b"[x].jpg"]
    with pytest.raises(FileNotFoundError, match=r"none of the 7 names .* matches \*\.gif"):
        opened(glob="*.gif")
    with pytest.raises(ValueError, match="at most 1024 patterns"):
        opened(glob="{a,b}" * 40)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_members_that_share_a_stem_are_fields(anywhere, shuffle):
    files = {}
    for i in range(300):
        files |= {
            f"{i}.{'wav' if i % 2 else 'FLAC'}": bytes(i * [i % 256]),
            f"{i}.cls": b"%d\n" % i,
        }
        files |= {f"{i}.left.txt": b"text %d" % i, f"{i}.json": b"unused", f"._{i}.wav": b"junk"}
    loader = anywhere(files | {"README.md": b""})(
        32, fields=["wav;flac", "left.txt", "cls"], shuffle=shuffle
    )
    seen = []
    for batch in loader:
        labels = batch.labels.tolist()
        assert samples_of(batch) == [bytes(i * [i % 256]) for i in labels]
        assert samples_of(batch.fields["left.txt"]) == [b"text %d" % i for i in labels]
        assert [key.split("/")[-1].split(".")[0] for key in batch.keys] == list(map(str, labels))
        seen += labels
    assert (sorted(seen), loader.classes) == (list(range(300)), [])


def test_images_take_labels_from_cls_files_unasked(anywhere):
    files = {f"shard/{i}.jpg": encode(scene(i, 20, 20)) for i in range(3)}
    files |= {f"shard/{i}.cls": b"%d" % (7 * i) for i in range(3)}
    (batch,) = anywhere(files)(decode=tw.Images(8), shuffle=False)
    assert (batch.labels.tolist(), batch.data.shape) == ([0, 7, 14], (3, 3, 8, 8))


def test_bad_fields(anywhere):
    opened = anywhere({"a.txt": b"", "a.cls": b"cat", "b.txt": b"", "b.cls": b"1", "b.wav": b""})
    with pytest.raises(FileNotFoundError, match=r'a\.txt: the sample has no field "wav"'):
        opened(fields=["txt", "wav"])
    with pytest.raises(tw.Error, match=r"a\.cls: a label must be a whole number"):
        list(opened(fields=["txt", "cls"]))
    for fields in ["txt", "TXT"], [""], [str(i) for i in range(17)], [3]:
        with pytest.raises(ValueError, match="field"):
            opened(fields=fields)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_npy_file_for_each_sample(anywhere, shuffle):
    arrays = np.random.default_rng(0).random((50, 170, 100), np.float32)
    files = {f"c{i // 25}/{i:02}.npy": npy(array, 1 + i % 3) for i, array in enumerate(arrays)}
    opened = anywhere(files | {".DS_Store": b"junk"})
    for decode in tw.Arrays(), tw.Arrays(np.float32, (170, 100)), tw.Arrays("<f4"):
        assert np.array_equal(in_order(opened(16, decode=decode, shuffle=shuffle)), arrays)
    (batch,) = opened(decode=tw.Arrays(), shuffle=False)
    assert (batch.labels.tolist(), batch.offsets) == ([0] * 25 + [1] * 25, None)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "i4", "u8", "f8", "c8", "c16"])
def test_every_dtype_as_a_field(tmp_path, dtype):
    arrays = np.arange(24).reshape(4, 2, 3).astype(dtype)
    files = {f"{i}.npy": npy(array) for i, array in enumerate(arrays)}
    write_tree(tmp_path, files | {f"{i}.cls": b"%d" % -i for i in range(4)})
    options = {"decode": tw.Arrays(), "fields": "npy cls", "shuffle": False}
    for framework in "numpy", "dlpack":
        (batch,) = cpu_loader(tmp_path, framework=framework, **options)
        data = np.from_dlpack(batch.data)
        assert (data.dtype, data.tolist()) == (dtype, arrays.tolist())
        assert np.from_dlpack(batch.labels).tolist() == [0, -1, -2, -3]


def test_fixed_size_records(anywhere):
    records = np.random.default_rng(0).integers(0, 256, (40, 28, 28), np.uint8)
    opened = anywhere({f"{i:02}.bin": record.tobytes() for i, record in enumerate(records)})
    assert np.array_equal(in_order(opened(7, decode=tw.Arrays("uint8", (28, 28)))), records)
    with pytest.raises(ValueError, match=r"00\.bin: it has 784 bytes, but .* has 196; `split`"):
        opened(decode=tw.Arrays("uint8", (14, 14)))
    rows = in_order(opened(decode=tw.Arrays("uint8", (14, 14), split=True)))
    assert np.array_equal(rows, records.reshape(-1, 14, 14))


@pytest.mark.filterwarnings("ignore:.*shorter than one sample")
@pytest.mark.parametrize("shuffle", [True, "blocks", False])
@pytest.mark.parametrize("save", [np.ndarray.tobytes, npy], ids=["raw", "npy"])
def test_token_files_are_cut_into_samples(anywhere, shuffle, save):
    generator = np.random.default_rng(0)
    shards = [generator.integers(0, 50000, n, np.uint16) for n in (700_001, 100, 1025, 200_000)]
    opened = anywhere({f"shard.{i}": save(tokens) for i, tokens in enumerate(shards)})
    expected = np.concatenate([s[: len(s) // 1025 * 1025].reshape(-1, 1025) for s in shards])
    loader = opened(64, decode=tw.Arrays("uint16", 1025), shuffle=shuffle)
    assert np.array_equal(in_order(loader), expected)


def test_the_rows_of_npy_files_are_samples(anywhere):
    rows = np.arange(7 * 6, dtype="f4").reshape(7, 2, 3)
    opened = anywhere({"a/x.npy": npy(rows[:3]), "b/x.npy": npy(rows[3:]), "notes.txt": b"junk"})
    for decode in tw.Arrays(shape=(2, 3)), tw.Arrays(split=True):
        (batch,) = opened(decode=decode, shuffle=False)
        assert (batch.data.tolist(), batch.labels.tolist()) == (rows.tolist(), [0] * 3 + [1] * 4)
        assert batch.keys[3].endswith("b/x.npy")


SOUND = np.zeros((4, 6), "f4")


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(SOUND.astype("i4")), r"is int32 \(4, 6\), but the samples are float32"),
        (npy(SOUND.reshape(6, 4)), r"is float32 \(6, 4\)"),
        (npy(np.zeros((900, 7), "f4")), r"is float32 \(900, 7\)"),
        (npy(np.zeros(24, "S4")), "other than plain numbers"),
        (npy(SOUND)[:-4], "damaged|size is not what"),
        (npy(SOUND) + b"more", "size is not what"),
        (npy(SOUND)[:50], "header is damaged"),
        (bytes(224), r"not a \.npy file"),
    ],
    ids=range(8),
)
def test_an_array_that_differs_is_named(tmp_path, data, message, split):
    write_tree(tmp_path, {"a.npy": npy(SOUND), "b.npy": data})
    with pytest.raises(tw.Error, match=rf"b\.npy: .*({message})"):
        list(cpu_loader(tmp_path, decode=tw.Arrays(split=split)))


def test_bad_raw_files_and_options(tmp_path):
    write_tree(tmp_path, {"train.bin": bytes(9001), "meta.json": bytes(200)})
    for decode, glob, message in (
        (tw.Arrays("uint16", 16), None, "meta.json and train.bin are of different kinds"),
        (tw.Arrays("uint16", 16), "*.bin", "9001 bytes are no whole number of uint16"),
        (tw.Arrays("uint8", 9999, split=True), "*.bin", "hold 0 samples"),
        (tw.Arrays("uint16"), None, "need a shape"),
        (tw.Arrays(), None, r"none ends in \.npy"),
        (tw.Arrays("words", 2), None, 'the dtype is "words"'),
        (tw.Arrays(">u2", 2), None, 'the dtype is ">u2"'),
        (tw.Arrays("uint8", [1] * 9), None, "up to 8 sides"),
        (tw.Arrays("uint8", [2**40] * 3), None, "a sample cannot be"),
        (io.BytesIO, None, "expected Images"),
    ):
        with pytest.raises(tw.Error, match=message):
            cpu_loader(tmp_path, decode=decode, glob=glob)


@pytest.mark.parametrize("at", [20, 100_000])
@pytest.mark.parametrize("split", [False, True])
def test_damage_in_a_stored_array_is_found(store, split, at):
    files = [npy(np.random.default_rng(i).integers(0, 256, (300, 500), np.uint8)) for i in (0, 1)]
    store.put({f"tw://b/{i}.npy": data for i, data in enumerate(files)})
    store.flip_bit(files[1], at)
    with pytest.raises(OSError, match=r"tw://b/1\.npy: checksum mismatch"):
        list(cpu_loader("tw://b/", decode=tw.Arrays(split=split), store=store.folder))
