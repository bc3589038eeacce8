"""No sample is left out or mislabelled in silence, and an ordinary dataset gives no warning."""

import gzip
import io
import json
import struct

import numpy as np
import pytest
import safetensors.numpy
from image_files import encode, scene
from support import ROOT, SANITIZED, Store, cpu_loader, npy, samples_of, write_tree

import tensorwell as tw

pytestmark = pytest.mark.filterwarnings("error")

JPEG = encode(scene(0, 16, 16))
IMAGES = {"decode": tw.Images(8)}
TOKENS = np.arange(100, 6500, dtype="u2")
ROWS = {"decode": tw.Arrays("uint16", 64)}


def files_of(names):
    """An image, unless the ending says otherwise. Commas part the names."""
    contents = {"cls": b"7", "txt": b"text", "bin": TOKENS.tobytes(), "npy": npy(TOKENS)}
    return {name: contents.get(name.rpartition(".")[2], JPEG) for name in names.split(",")}


def llmc(tokens, magic=20240520, version=1):
    return struct.pack("<3i", magic, version, len(tokens)).ljust(1024, b"\0") + tokens.tobytes()


def whole(url, **options):
    (batch,) = cpu_loader(url, 10_000, shuffle=False, **options)
    return batch


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("a/1.jpg,b/2.PNG,b/2.json,b/._2.PNG,b/.DS_Store,.git/x.jpg,README,labels.csv", IMAGES),
        ("0/1.jpg,1/1.jpg,2/1.jpg", IMAGES),
        ("1/1.jpg,2/1.jpg,5/1.jpg", IMAGES),
        ("a/images/1.jpg,b/images/1.jpg,a/boxes.txt", IMAGES),
        ("annotations/1.txt,images/1.jpg", IMAGES),
        ("train/1.jpg,val/1.jpg", IMAGES | {"glob": "val/"}),
        ("a/1.jpg,a/2.gif,b/1.jpg", IMAGES | {"glob": "*.jpg"}),
        ("a.png,a.seg.png,a.cls,b.png,b.seg.png,b.cls", {"fields": ["png", "cls"]}),
        ("a.jpg,a.png,a.json", {"fields": ["jpg"]}),
        ("shard-0/a.jpg,shard-0/a.txt,shard-1/a.jpg,shard-1/a.txt", {"fields": ["jpg", "txt"]}),
        ("0.bin,1.bin", {"decode": tw.Arrays("uint16", 33)}),
        ("0/a.bin,10/a.bin,2/a.bin", ROWS),
        ("a/1.jpg,b/1.jpg,c/1.jpg,c/1.cls", IMAGES | {"glob": "{a,b}/"}),
        ("cat/1.txt,dog/1.txt", {}),
    ],
)
def test_an_ordinary_dataset_gives_no_warning(tmp_path, names, options):
    assert len(whole(write_tree(tmp_path, files_of(names)), **options)) > 0


@pytest.mark.parametrize(
    ("names", "options", "words"),
    [
        ("a/1.jpg,a/2.gif,a/3.heic,a/4", IMAGES, r'other endings .*\(3, such as "a/2.gif"'),
        ("1.jpg,2.jpeg", {"fields": ["jpg"]}, r'other endings .*\(1: "2.jpeg"'),
        ("1.npy,2.npy,3.npz", {"decode": tw.Arrays()}, r'other endings .*"3.npz"'),
        ("1.jpg,.2.jpg", IMAGES, r'Hidden files .*"\.2.jpg"'),
        ("a/1.txt,a/.DS_Store,a/Thumbs.db", {}, r'junk files .*\(2, such as "a/.DS_Store"'),
        ("a.jpg,a.png", {"fields": ["jpg;png"]}, r'has that field already \(1: "a.png"'),
        ("a.jpg,a.png,a.cls", IMAGES, r'has that field already \(1: "a.png"'),
        ("a.jpg,a.txt,b.1.jpg", {"fields": ["jpg", "txt"]}, r'several dots .*"b.1.jpg"'),
        ("a.jpg,a.1.jpg", {"fields": ["jpg"]}, r'several dots .*"a.1.jpg"'),
        ("a.jpg,a.cls,a.1.jpg", IMAGES, r'several dots .*"a.1.jpg"'),
        ("s/a.txt,s/a.cls", {"fields": ["txt"]}, r'\.cls files are not read \(1: "s/a.cls"'),
        ("s/a.jpg,s/a.cls,s/b.jpg", IMAGES | {"glob": "*.jpg"}, r"\.cls files are not read"),
        ("a/1.jpg,b.jpg,c.jpg", IMAGES, r'label -1 \(2, such as "b.jpg"'),
        ("a/1.jpg,b/1.txt,c/1.jpg", IMAGES, r'no class number \(1: "b"'),
        ("a/1.jpg,b/1.jpg", IMAGES | {"glob": "b/*"}, r'no class number \(1: "a"'),
        ("0/1.jpg,1/1.jpg,10/1.jpg,2/1.jpg", IMAGES, r'not their labels \(2, such as "10"'),
        ("0/1.jpg,2/1.jpg", IMAGES, r'not their labels \(1: "2"'),
        ("train/a/1.jpg,val/a/1.jpg", IMAGES, r'splits or shards \(2, such as "train"'),
        ("shard-0/1.jpg,shard-1/1.jpg", IMAGES, "splits or shards"),
        ("photos/a/1.jpg,photos/b/1.jpg", IMAGES, r'splits or shards \(1: "photos"'),
        ("a.bin,a.txt", ROWS | {"glob": "a.*"}, r'end differently .*"a.txt".* shorter than one'),
        ("a.bin", {"decode": tw.Arrays("uint16", 350)}, r'fill no sample .*"a.bin"'),
        ("a.bin", {"decode": tw.Arrays("uint16", (3, 11))}, "fill no sample"),
        ("a.npy", {"decode": tw.Arrays()}, "split=True"),
    ],
)
def test_a_surprise_is_named_in_one_warning(tmp_path, names, options, words):
    with pytest.warns(RuntimeWarning, match=words) as seen:
        whole(write_tree(tmp_path, files_of(names)), **options)
    assert [warning.filename for warning in seen] == [str(ROOT / "tests/python/support.py")]


def test_an_empty_class_folder_is_named(tmp_path, store):
    files = files_of("a/1.jpg,c/1.jpg")
    folder = write_tree(tmp_path / "in", files)
    (folder / "b").mkdir()
    store.put({f"tw://b/{name}": data for name, data in (files | {"b/": b""}).items()})
    for url in folder, "tw://b/":
        with pytest.warns(RuntimeWarning, match=r'no class number \(1: "b"'):
            assert tw.Dataset(url, store=store.folder).classes == ["a", "c"]


def test_feed_prints_the_warning(tmp_path):
    folder = write_tree(tmp_path / "in", files_of("a/1.jpg,a/1.cls,a/2.jpg,a/2.gif,b.jpg"))
    words = "feed", folder, "--device=cpu", "--images=8", "--glob=*.{jpg,gif}"
    (line,) = Store(tmp_path / "store", SANITIZED).run(*words).stderr.splitlines()
    assert all(f'"{name}"' in line for name in ("a/2.gif", "a/1.cls", "b.jpg"))


@pytest.mark.parametrize("options", [{"glob": "*.jpg"}, {"fields": ["jpg", "txt"]}])
def test_images_take_cls_labels_that_are_not_asked_for(anywhere, options):
    stems = "s0/a", "s0/b.1", "s1/a"
    files = files_of(",".join(f"{stem}.jpg,{stem}.txt" for stem in stems))
    files |= {f"{stem}.cls": b"%d" % (7 + i) for i, stem in enumerate((*stems, "s1/alone"))}
    (batch,) = anywhere(files)(shuffle=False, **IMAGES, **options)
    assert batch.labels.tolist() == [7, 8, 9]


def test_cls_files_without_numbers_leave_the_folders_labels(tmp_path):
    write_tree(tmp_path, files_of("a/1.jpg,b/1.jpg") | {"a/1.cls": b"cat", "b/1.cls": b"dog"})
    with pytest.warns(RuntimeWarning, match=r"\.cls files are not read"):
        assert whole(tmp_path, glob="*.jpg", **IMAGES).labels.tolist() == [0, 1]


def test_names_with_dots_are_samples(anywhere):
    stems = ["a/cat.1.5", "a/cat.1", "a/cat.10", "a/plain", "b/take 2.0 final", "b/x_jpg.rf.9f"]
    endings = "wav", "left.txt"
    opened = anywhere({f"{stem}.{ending}": stem.encode() for stem in stems for ending in endings})
    (batch,) = opened(fields=endings, shuffle=False)
    assert samples_of(batch) == samples_of(batch.fields["left.txt"]) == [*map(str.encode, stems)]
    assert batch.labels.tolist() == [0, 0, 0, 0, 1, 1]


def test_names_with_dots_are_part_of_the_state(tmp_path):
    write_tree(tmp_path, files_of("a.txt,b.1.txt"))
    assert len(tw.Dataset(tmp_path, fields=["txt"])) == 2
    state = cpu_loader(tmp_path, fields=["txt"]).state_dict()
    (tmp_path / "b.1.txt").write_bytes(b"longer")
    with pytest.raises(ValueError, match="the dataset has changed"):
        cpu_loader(tmp_path, fields=["txt"]).load_state_dict(state)


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_no_header_becomes_tokens(anywhere, dtype):
    tokens = TOKENS.astype(dtype)
    magic, version, code = (20240520, 1, 8) if dtype == "uint16" else (20240801, 7, 4)
    shards = [
        tokens.tobytes(),
        llmc(tokens, magic, version),
        llmc(tokens, 20250211),
        npy(tokens),
        b"LITPKDS" + struct.pack("<QBQ", 1, code, len(tokens)) + tokens.tobytes(),
    ]
    opened = anywhere({f"{i}.bin": data for i, data in enumerate(shards)})
    for at, count in ("", 5), ("1.bin", 1):
        (batch,) = opened(1000, at=at, decode=tw.Arrays(dtype, 64), shuffle=False)
        assert np.array_equal(batch.data.ravel(), np.tile(tokens, count))


def test_every_header_of_many_files_is_skipped(tmp_path):
    write_tree(tmp_path, {f"{i:03}.bin": llmc(TOKENS[i : i + 64]) for i in range(600)})
    batch = whole(tmp_path, decode=tw.Arrays("uint16", 64, split=True))
    assert batch.data[:, 0].tolist() == TOKENS[:600].tolist()


def npz():
    file = io.BytesIO()
    np.savez(file, TOKENS)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (llmc(TOKENS.astype("u4"), 20240801, 7), "a token has 4 bytes, .* use uint32"),
        (llmc(TOKENS)[:-2], "size is not what its llm.c header says"),
        (npy(TOKENS.astype("i8")), "the array is int64"),
        (b"MMIDIDX\0\0" + bytes(991), "Megatron's index"),
        (safetensors.numpy.save({"tokens": TOKENS}), "safetensors"),
        (gzip.compress(TOKENS.tobytes()), "gzip"),
        (npz(), "zip"),
    ],
    ids=range(7),
)
def test_a_file_that_is_not_those_tokens_is_refused(tmp_path, data, words):
    with pytest.raises(tw.Error, match=rf"b\.bin: .*{words}"):
        whole(write_tree(tmp_path, files_of("a.bin") | {"b.bin": data}), **ROWS)


def test_any_file_can_be_read_as_bytes(tmp_path):
    with pytest.warns(RuntimeWarning, match="header and all"):
        batch = whole(write_tree(tmp_path, {"a": npz()}), decode=tw.Arrays("uint8", 2))
    assert batch.data[0].tobytes() == b"PK"


def numbered(pattern, endings):
    return {
        f"{pattern.format(i % 2, i)}.{e}": b"7" * (1 + i % 5) for i in range(9) for e in endings
    }


# The datasets of states-samples-v1.json, which Tensorwell 0.1.0 wrote.
RELEASED = {
    "unnamed fields": (numbered("{1}", ["txt", "cls", "left.txt"]), {"fields": ["txt", "cls"]}),
    "unread labels": (numbered("{1}", ["jpg", "cls"]), IMAGES | {"glob": "*.jpg"}),
    "folder labels": (numbered("s{0}/{1}", ["jpg", "cls"]), IMAGES | {"fields": ["jpg"]}),
    "dots": (numbered("{1}", ["txt"]) | {"a.1.txt": b""}, {"fields": ["txt"]}),
    "header": ({"a.bin": llmc(TOKENS)}, {"decode": tw.Arrays("uint16", 3200, split=True)}),
}


def open_released(folder, name):
    files, options = RELEASED[name]
    files = {key: JPEG[:2] * 50 if key.endswith("jpg") else data for key, data in files.items()}
    if isinstance(options.get("decode"), tw.Images):
        options = options | {"decode": tw.Images(8, on_error="skip")}
    return cpu_loader(write_tree(folder, files), 1, shuffle="blocks", **options)


def rest_of(loader):
    """Each batch's key. The images are corrupt, so that no encoder's version changes a size."""
    return [b.keys or b.skipped[0].split(": ")[0].split("/")[-1] for b in loader]


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_state_resumes_unless_its_samples_were_wrong(tmp_path, name):
    saved = json.loads((ROOT / "tests/stores/states-samples-v1.json").read_text())[name]
    loader = open_released(tmp_path / "in", name)
    if name in ("dots", "header"):
        with pytest.raises(ValueError, match=f"the reason is .*{name}"):
            loader.load_state_dict(saved["state"])
        return
    if name == "folder labels":
        with pytest.warns(RuntimeWarning, match="saved while labels were folder numbers"):
            loader.load_state_dict(saved["state"])
        open_released(tmp_path / "copy", name).load_state_dict(loader.state_dict())
    else:
        loader.load_state_dict(saved["state"])
    assert rest_of(loader) == saved["rest"]
