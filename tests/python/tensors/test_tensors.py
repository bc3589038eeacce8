"""tw.load and tw.save with NumPy, beside the safetensors library."""

import ctypes
import gc
import json
import os
import resource
import stat

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from models import facts, load, model, seeded
from support import evict, put_file, python, raw_safetensors

import tensorwell as tw

DTYPES = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64"
SEEDED = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)


ARRAYS = st.builds(
    seeded, st.sampled_from(DTYPES.split()), st.lists(st.integers(0, 9), max_size=4), st.integers(0)
)
MODELS = st.dictionaries(TEXT.filter(lambda name: name != "__metadata__"), ARRAYS, max_size=8)


@SEEDED
@given(MODELS, st.none() | st.dictionaries(TEXT, TEXT, max_size=3), st.booleans())
def test_the_library_reads_what_we_write(tmp_path, tensors, metadata, transposed):
    tensors = {name: t.T if transposed else t for name, t in tensors.items()}
    file = tmp_path / "ours"
    tw.save(tensors, file, metadata)
    with safetensors.safe_open(file, "numpy") as theirs:
        names = theirs.keys()
        assert facts({name: theirs.get_tensor(name) for name in names}) == facts(tensors)
        assert theirs.metadata() == metadata
    content = file.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    assert start % 4096 == 0
    assert all(header[name]["data_offsets"][0] % t.itemsize == 0 for name, t in tensors.items())
    assert list(load(file)) == list(tensors)


@SEEDED
@given(MODELS.filter(len), st.dictionaries(TEXT, st.text(max_size=5), min_size=1, max_size=3))
def test_we_read_what_the_library_writes(tmp_path, tensors, metadata):
    safetensors.numpy.save_file(tensors, tmp_path / "theirs", metadata)
    assert facts(load(tmp_path / "theirs")) == facts(tensors)
    assert tw.describe(tmp_path / "theirs") == {
        "metadata": metadata,
        "tensors": {
            name: {"dtype": t.dtype.name, "shape": t.shape, "bytes": t.nbytes}
            for name, t in tensors.items()
        },
    }


def test_every_kind_of_address(place):
    tensors, url, stats = model(), f"{place}/a b+é.safetensors", {}
    tw.save({"old": np.ones(3)}, url)
    tw.save(tensors | {"tied": tensors["embed"]}, url, {"format": "np"}, stats=stats)
    assert stats["paths"]["host"] == 4096 + sum(t.nbytes for t in tensors.values())
    assert facts(load(url)) == facts(tensors | {"tied": tensors["embed"]})
    assert list(load(place, names=["step", "layers.*.q"])) == ["layers.0.q", "layers.1.q", "step"]
    assert load(url, names=[]) == {}
    with pytest.raises(ValueError, match=r'safetensors: there is no tensor "layers\.9\.\*"'):
        load(url, names=["step", "layers.9.*"])
    with pytest.raises(FileNotFoundError, match="absent"):
        load(f"{place}/absent.safetensors")


def test_any_box_of_a_tensor(place):
    tensors = model()
    tw.save(tensors, f"{place}/m.safetensors")
    bound = st.none() | st.integers(-800, 3100)
    spans = st.lists(st.builds(slice, bound, bound) | st.just(slice(None)), max_size=2)
    small = st.builds(slice, st.integers(0, 5), st.integers(3, 14))

    @settings(SEEDED, max_examples=40)
    @given(spans, spans, st.lists(small | st.just(slice(None)), max_size=4))
    def check(first, second, third):
        slices = {"embed": tuple(first), "*.o": (..., *second), "layers.1.q": tuple(third)}
        expected = tensors | {"layers.0.o": tensors["layers.0.o"][slices["*.o"]]}
        expected |= {name: tensors[name][slices[name]] for name in ("embed", "layers.1.q")}
        assert facts(load(place, slices=slices)) == facts(expected)

    check()


def test_ranks_share_a_model_and_read_only_their_part(place):
    tensors = model()
    tw.save(tensors, f"{place}/m.safetensors")
    split = {"embed": 0, "*.o": -1, "layers.?.q": 0}
    parts, stats = [], {}
    for rank in range(5):
        parts.append(load(place, split=split, rank=rank, world_size=5, stats=stats))
        assert stats["paths"]["host"] < tensors["embed"].nbytes / 4
        assert stats["s3"]["bytes"] < tensors["embed"].nbytes / 4
    assert [len(part["layers.1.q"]) for part in parts] == [2, 2, 2, 1, 0]
    for name, axis in {"embed": 0, "layers.0.o": 1, "layers.0.q": 0, "layers.1.q": 0}.items():
        whole = np.concatenate([part[name] for part in parts], axis)
        assert whole.tobytes() == tensors[name].tobytes()
    assert all(part["step"] == 7 for part in parts)


def test_a_column_of_a_million_rows_reads_each_block_once(store):
    table, stats = seeded("uint8", (1_200_000, 6)), {}
    tw.save({"table": table}, "tw://b/t", store=store.folder)
    options = {"store": store.folder, "slices": {"table": np.s_[:, 2:3]}}
    assert np.array_equal(load("tw://b/t", stats=stats, **options)["table"], table[:, 2:3])
    assert stats["paths"]["host"] < 1.1 * table.nbytes
    store.flip_bit(table[700_000:700_010].tobytes(), 2)
    with pytest.raises(OSError, match="tw://b/t: checksum mismatch"):
        load("tw://b/t", **options)


@pytest.mark.parametrize("cold", [False, True])
def test_a_file_with_no_alignment(tmp_path, cold):
    odd, floats = seeded("int8", (6,)), seeded("float32", (700, 1000))
    header = {
        "floats": {"dtype": "F32", "shape": [700, 1000], "data_offsets": [6, 6 + floats.nbytes]},
        "odd": {"dtype": "I8", "shape": [6], "data_offsets": [0, 6], "unknown": 1},
        "__metadata__": None,
    }
    (tmp_path / "m").write_bytes(raw_safetensors(header, odd.tobytes() + floats.tobytes(), 200_008))
    if cold:
        evict(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert facts(loaded) == facts({"floats": floats, "odd": odd})
    assert all(t.flags.aligned and t.flags.owndata and t.flags.writeable for t in loaded.values())


def test_a_file_that_lacks_a_few_cached_pages_is_not_read_again_whole(tmp_path):
    def read_from_disk():
        return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512

    tensors, counts = {"w": seeded("uint8", (7 * 2**20,))}, (ctypes.c_uint64 * 5)()
    tw.save(tensors, tmp_path / "m")
    evict(tmp_path / "m")
    with (tmp_path / "m").open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        file.read(6 * 2**20)
        cachestat, whole = 451, (ctypes.c_uint64 * 2)()
        ctypes.CDLL(None).syscall(cachestat, file.fileno(), whole, counts, 0)
    if not counts[0]:
        pytest.skip("Linux does not count this file's cached pages")
    before = read_from_disk()
    assert facts(load(tmp_path / "m")) == facts(tensors)
    assert read_from_disk() - before < 2 * 2**20


def test_numpys_other_kinds(tmp_path):
    names = "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
    tensors = {name: seeded(getattr(ml_dtypes, name), (3, 5)) for name in names.split()}
    others = {"big-endian": np.arange(5, dtype=">i4"), "scalar": np.float32(2.5)}
    tw.save(tensors | others | {"strided": np.arange(9)[::-2]}, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert facts(loaded).items() >= facts(tensors).items()
    assert [loaded[name].tolist() for name in (*others, "strided")] == [
        [0, 1, 2, 3, 4],
        2.5,
        [8, 6, 4, 2, 0],
    ]
    code = """if True:
        import sys, pytest, tensorwell as tw
        with pytest.raises(ValueError, match="/m: NumPy has no bfloat16.*ml_dtypes"):
            tw.load(sys.argv[1], "cpu", framework="numpy")"""
    python(code, tmp_path / "m")


def test_dlpack_both_ways(tmp_path):
    tensors = model() | {"flags": seeded("bool", (3,)), "waves": seeded("complex64", (2, 2))}
    tw.save(tensors, tmp_path / "first")
    loaded = tw.load(tmp_path / "first", "cpu", framework="dlpack")
    tw.save(loaded, tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    arrays = {name: np.from_dlpack(tensor) for name, tensor in loaded.items()}
    del loaded
    gc.collect()
    assert facts(arrays) == facts(tensors)


def write_shards(folder, count=3, index="model.safetensors.index.json", stem="model"):
    tensors = {f"w{i}": seeded("float32", (i + 1, 100), i) for i in range(2 * count)}
    homes = {
        name: f"{stem}-{i // 2 + 1:05}-of-{count:05}.safetensors" for i, name in enumerate(tensors)
    }
    for file in set(homes.values()):
        part = {name: t for name, t in tensors.items() if homes[name] == file}
        put_file(f"{folder}/{file}", safetensors.numpy.save(part))
    if index:
        put_file(f"{folder}/{index}", json.dumps({"metadata": {}, "weight_map": homes}).encode())
    return tensors


def test_a_hugging_face_folder(place):
    tensors = write_shards(place)
    put_file(f"{place}/config.json", b"{}")
    put_file(f"{place}/consolidated.safetensors", b"not a part of the model")
    for url in place, f"{place}/", f"{place}/model.safetensors.index.json":
        assert facts(load(url)) == facts(tensors)
    assert list(load(f"{place}/model-0000[13]*.safetensors")) == ["w0", "w1", "w4", "w5"]
    assert list(load(f"{place}/model-00002-of-00003.safetensors")) == ["w2", "w3"]
    tw.save({"newer": np.ones(1)}, f"{place}/model.safetensors")
    assert list(load(place)) == ["newer"]


@pytest.mark.parametrize("index", ["unet.safetensors.index.fp16.json", None])
def test_a_missing_shard(tmp_path, index):
    tensors = write_shards(tmp_path, 4, index, "unet")
    (tmp_path / "._unet-00001-of-00004.safetensors").write_bytes(b"from macOS")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "original").mkdir()
    (tmp_path / "original/other.safetensors").write_bytes(b"in another folder")
    assert facts(load(tmp_path)) == facts(tensors)
    for number in 4, 1:
        name = f"unet-0000{number}-of-00004.safetensors"
        (tmp_path / name).unlink()
        with pytest.raises(FileNotFoundError, match=f"{tmp_path}: the shard {name} is missing"):
            load(tmp_path)
    if index:
        assert list(load(tmp_path, names="w[23]*")) == ["w2", "w3"]


def test_a_file_behind_a_dangling_link_is_not_left_out(tmp_path):
    tw.save({"a": np.ones(1)}, tmp_path / "a.safetensors")
    (tmp_path / "b.safetensors").symlink_to("unmounted/b")
    with pytest.raises(OSError, match=r"b\.safetensors is a link to unmounted/b"):
        load(tmp_path)


def test_folders_that_are_not_one_model(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK\3\4")
    with pytest.raises(FileNotFoundError, match=r"there is no \.safetensors file here"):
        load(tmp_path)
    for name in "ab":
        tw.save({"w": np.ones(1)}, tmp_path / f"{name}.safetensors")
    with pytest.raises(ValueError, match=r'b\.safetensors: a\.safetensors holds "w" too'):
        load(tmp_path)
    index = tmp_path / "a.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": "b.safetensors"}}, indent=1), "utf-8-sig")
    assert list(load(tmp_path)) == ["w"]
    for content, words in {
        '{"weight_map": {"v": "a.safetensors"}}': r'puts "v" in a\.safetensors, which does not',
        '{"weight_map": {"w": "../a.safetensors"}}': r"the shard \.\./a\.safetensors is missing",
        '{"weight_map": ["a"]}': r"index\.json: the index needs a weight_map",
        '{"weight_map": {': r"index\.json: the index is malformed JSON at byte 16",
        "": r"index\.json: the index is malformed",
    }.items():
        index.write_text(content)
        with pytest.raises(OSError, match=words):
            load(tmp_path)
    (tmp_path / "b.safetensors.index.json").write_text("{}")
    with pytest.raises(ValueError, match="several indexes; name one"):
        load(tmp_path)


def entry(first, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [end - first], "data_offsets": [first, end]}


GOOD = raw_safetensors({"a": entry(0, 4), "b": entry(4, 8)}, bytes(8))
BAD_FILES = [
    (b"", "truncated: it has 0 bytes"),
    (GOOD[:5], "truncated: it has 5 bytes"),
    (GOOD[:30], "truncated: it has 30 bytes, and its header alone"),
    (GOOD[:-1], "truncated: it has 7 bytes of data, and its header describes 8"),
    (GOOD + b"x", "too long"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:1\nsize 9\n", "git lfs pull"),
    (b"PK\3\4\0\0\b\b" + bytes(50), "zip archive"),
    (b"<!DOCTYPE html><html>", "web page"),
    (b"\xff" * 64, "claims 18446744073709551615 bytes, and the limit is 100000000"),
    (bytes(64), "malformed JSON"),
    (raw_safetensors(b"[1]"), "not an object"),
    (raw_safetensors(b'{"a":' + b"[" * 100_000), "malformed JSON.*depth"),
    (raw_safetensors(b'{"a":{},"a":{}}'), "duplicate"),
    (raw_safetensors(b'{"\xff":1}'), "malformed JSON"),
    (raw_safetensors({"a": 1}), '"a" needs a dtype'),
    (raw_safetensors({"a": entry(0, 1, [-1])}, b"x"), '"a" needs'),
    (raw_safetensors({"a": entry(0, 1, [1.0])}, b"x"), '"a" needs'),
    (raw_safetensors({"a": entry(0, 1, [1] * 65)}, b"x"), "at most 64 lengths"),
    (raw_safetensors({"a": entry(4, 0, [4])}, bytes(4)), "two data_offsets in order"),
    (raw_safetensors({"a": entry(0, 2**64)}), "too big"),
    (raw_safetensors({"a": entry(0, 2**63 - 1)}), "truncated"),
    (raw_safetensors({"a": entry(0, 0, [2**32, 2**32])}), 'shape of "a" overflows'),
    (raw_safetensors({"a": entry(0, 4, [4], "F32")}, bytes(4)), "needs 16 bytes, and its offsets"),
    (raw_safetensors({"a": entry(0, 4), "b": entry(2, 6)}, bytes(6)), '"a" and "b" overlap'),
    (raw_safetensors({"a": entry(0, 4), "b": entry(5, 6)}, bytes(6)), 'a gap before "b"'),
    (raw_safetensors({"__metadata__": {"step": 1}}), "must map names to strings"),
    (raw_safetensors({"a": entry(0, 3, [4], "F6_E2M3")}, bytes(3)), '"a", which is F6_E2M3'),
]


def test_bad_files_name_themselves_and_the_cause(place):
    url = f"{place}/bad.safetensors"
    put_file(url, GOOD)
    assert list(load(url)) == ["a", "b"]
    open_files = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for content, cause in BAD_FILES:
        put_file(url, content)
        with pytest.raises(tw.Error, match=f"^{url}: .*{cause}"):
            load(url)
    assert len(os.listdir("/proc/self/fd")) == open_files  # noqa: PTH208


def test_bad_arguments(tmp_path):
    file, one = tmp_path / "m", np.ones((2, 2))
    tw.save({"w": one}, file)
    file.chmod(0o600)
    for tensors, metadata, words in [
        ([one], None, "expected a dict"),
        ({1: one}, None, "a name is 1"),
        ({"a\0": one}, None, "without NUL"),
        ({"\udc80": one}, None, "must be UTF-8"),
        ({"__metadata__": one}, None, "not __metadata__"),
        ({"state": {"w": one}}, None, '"state" is a dict, not a tensor'),
        ({"w": one.astype("complex128")}, None, "complex128, which safetensors cannot hold"),
        ({"w": one.astype(object)}, None, "object, which"),
        ({"w": one}, {"step": 5}, "metadata is 5"),
    ]:
        for save in tw.save, tw.async_save:
            with pytest.raises(ValueError, match=f"^{file}: .*{words}"):
                save(tensors, file, metadata)
    for options, words in [
        ({"split": {"w": 2}}, "no dimension 2"),
        ({"split": {"v*": 0}}, r'no tensor "v\*" to cut'),
        ({"split": {"w": 0}, "rank": 2, "world_size": 2}, "rank is 2"),
        ({"split": 0}, "expected a dict"),
        ({"slices": {"w": np.s_[::2]}}, "no step"),
        ({"slices": {"w": np.s_[:, :, :]}}, r"shape \(2, 2\)"),
        ({"slices": {"w": 1}}, "expected a slice"),
    ]:
        with pytest.raises(ValueError, match=words):
            load(file, **options)
    for url, words in {tmp_path: "folder", "tw://b": "add a key", "gs://b/k": "expected a"}.items():
        with pytest.raises(ValueError, match=words):
            tw.save({"w": one}, url)
    with pytest.raises(FileNotFoundError, match="absent/m: cannot create"):
        tw.save({"w": one}, tmp_path / "absent/m")
    tw.save(load(file), file)
    assert (list(tmp_path.iterdir()), stat.S_IMODE(file.stat().st_mode)) == ([file], 0o600)
