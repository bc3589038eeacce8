"""import --unpack, under the sanitizers."""

import gzip
import io
import random
import shutil
import tarfile
import zipfile

import pytest
import zstandard
from support import SANITIZED, Store, cpu_loader, samples_of, write_tree

GENERATOR = random.Random(0)
MEMBERS = {f"cat/{i}.bin": GENERATOR.randbytes(GENERATOR.randrange(3000)) for i in range(40)}
MEMBERS |= {"empty": b"", "caf\u00e9/\u732b " + "x" * 150: b"long", "last": b"x" * 512}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", SANITIZED)


def tar(members, mode="w", extra=(), **options):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, **options) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
        for info in extra:
            archive.addfile(info)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("cat/", b"")
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def in_two(members):
    items = list(members.items())
    return tar(items[:5]), tar(items[5:])


def long_zstd(data):
    """As `zstd --long=31` compresses a pipe."""
    settings = zstandard.ZstdCompressionParameters(window_log=31, write_checksum=True)
    stream = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    return stream.compress(data) + stream.flush()


KINDS = {
    "a.tar": tar(MEMBERS),
    "gnu.TAR": tar({f"./{k}": v for k, v in MEMBERS.items()}, format=tarfile.GNU_FORMAT),
    "a.tgz": tar(MEMBERS, "w:gz"),
    "a.tar.bz2": tar(MEMBERS, "w:bz2"),
    "a.tar.xz": tar(MEMBERS, "w:xz"),
    "long.tar.zst": b"".join(map(long_zstd, in_two(MEMBERS))),
    "a.zip": zipped(MEMBERS),
    "stored.zip": zipped(MEMBERS, zipfile.ZIP_STORED),
    "joined.tar": b"".join(in_two(MEMBERS)),
    "joined.tar.gz": b"".join(map(gzip.compress, in_two(MEMBERS))) + bytes(100),
    "download": tar(MEMBERS),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_archive(store, tmp_path, name):
    (tmp_path / name).write_bytes(KINDS[name])
    assert store.json("import", "--unpack", tmp_path / name, "tw://b/p")["objects"] == len(MEMBERS)
    assert store.contents("tw://b/p/") == MEMBERS
    assert store.json("import", "--unpack", tmp_path / name, "tw://b/p")["unchanged"] == len(
        MEMBERS
    )


def test_shards_from_s3_become_samples_with_fields(store, served):
    big = random.Random(1).randbytes(35 * 2**20 + 1)
    shards = {
        f"train/{s}.tar": tar({f"{s}-{i}.{e}": b"%d" % i for i in range(9) for e in ("cls", "txt")})
        for s in range(12)
    }
    others = {"big.zip": zipped({"z": big}, zipfile.ZIP_STORED), "big.tar": tar({"t": big})}
    served.server.put("shards/", shards | others | {"README": b"as it is"})
    store.run("import", "--unpack", "s3://data/shards/", "tw://b/")
    (batch,) = cpu_loader("tw://b/train/", 200, fields=["txt", "cls"], store=store.folder)
    assert samples_of(batch) == [b"%d" % label for label in batch.labels]
    assert len(batch) == 108
    for key, data in ("z", big), ("t", big), ("README", b"as it is"):
        assert store.run("cat", f"tw://b/{key}").stdout == data


def test_no_archives_member_replaces_anothers(store, tmp_path):
    shards = {f"{name}.tar": tar({"0.txt": name.encode(), name: b""}) for name in "ab"}
    folder = write_tree(tmp_path / "shards", shards)
    done = store.run("import", "--unpack", folder, "tw://b/", status=1)
    assert '"0.txt" also comes from' in done.stderr
    assert "--unpack=folders" in done.stderr
    kept = store.contents("tw://b/")
    assert kept.keys() == {"0.txt", kept["0.txt"].decode()}
    store.run("import", "--unpack=folders", folder, "tw://c/")
    assert store.keys("tw://c/") == ["a/0.txt", "a/a", "b/0.txt", "b/b"]


def test_the_last_of_two_members_with_one_name_wins(store, tmp_path):
    (tmp_path / "a.tar").write_bytes(tar([("x", b"old"), ("x", b"new")]))
    for _ in range(2):
        done = store.run("import", "--unpack", tmp_path / "a.tar", "tw://b/")
        assert 'a later one has the same name (1: "x")' in done.stderr
        assert store.contents("tw://b/") == {"x": b"new"}


def test_members_that_cannot_be_objects_are_named(store, tmp_path):
    links = [tarfile.TarInfo("soft"), tarfile.TarInfo("hard")]
    for info, kind in zip(links, [tarfile.SYMTYPE, tarfile.LNKTYPE], strict=True):
        info.type, info.linkname = kind, "sound"
    members = {"sound": b"1", "../out": b"2", "caf\udce9": b"3", "k" * 1025: b"4"}
    (tmp_path / "a.tar").write_bytes(tar(members, extra=links, format=tarfile.GNU_FORMAT))
    done = store.run("import", "--unpack", tmp_path / "a.tar", "tw://b/", status=1)
    for words in "soft: this is a link", "hard: this is a link", "out of the archive", "not UTF-8":
        assert words in done.stderr
    assert (len(done.stderr.splitlines()), store.keys("tw://b/")) == (5, ["sound"])


@pytest.mark.parametrize("system", [0, 3])
def test_zip_names_as_windows_and_macos_write_them(store, tmp_path, system):
    names = {
        "möwe\\0.txt".encode("cp437"): "möwe/0.txt",
        b"train\\cat\\1.txt": "train/cat/1.txt",
        b"train/dog\\2.txt": "train/dog/2.txt",
        "unflagged/\u732b.txt".encode(): "unflagged/\u732b.txt",
        b"train\\cat\\": None,
    }
    stand_ins = {name: str(i) * len(name) for i, name in enumerate(names)}
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, key in names.items():
            entry = zipfile.ZipInfo(stand_ins[name])
            entry.create_system = system
            archive.writestr(entry, key or "")
    data = (tmp_path / "a.zip").read_bytes()
    for name, stand_in in stand_ins.items():
        data = data.replace(stand_in.encode(), name)
    (tmp_path / "a.zip").write_bytes(data)
    assert store.run("import", "--unpack", tmp_path / "a.zip", "tw://b/").stderr == ""
    assert store.contents("tw://b/") == {key: key.encode() for key in names.values() if key}


@pytest.mark.parametrize("kind", ["folder", "tar", "zip"])
def test_an_empty_class_folder_is_named(store, tmp_path, kind):
    source = write_tree(tmp_path / "in", {"val/ant/0.jpg": b"0", "val/crow/deep/1.jpg": b"1"})
    for empty in "val/badger", ".git/refs":
        (source / empty).mkdir(parents=True)
    words = [source]
    if kind != "folder":
        words = ["--unpack", shutil.make_archive(tmp_path / "a", kind, source)]
    done = store.run("import", *words, "tw://b/")
    assert 'empty folders are left out, as a store has no folders (1: "val/badger")' in done.stderr
    assert store.keys("tw://b/") == ["val/ant/0.jpg", "val/crow/deep/1.jpg"]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


END = KINDS["a.tar"].index(b"x" * 512) + 512
DAMAGED = {
    f"half-{name}": data[: len(data) // 2 + 1] for name, data in KINDS.items() if "." in name
}
DAMAGED |= {
    "between-members.tar": KINDS["a.tar"][: END - 1024],
    "no-end-mark.tar": KINDS["a.tar"][:END],
    "no-end-mark.tgz": gzip.compress(KINDS["a.tar"][:END]),
    "no-trailer.tgz": KINDS["a.tgz"][:-5],
    "flipped.tgz": flipped(gzip.compress(KINDS["a.tar"], 0), END - 100),
    "flipped.tar.xz": flipped(KINDS["a.tar.xz"], 9000),
    "flipped.zip": KINDS["stored.zip"].replace(b"x" * 512, b"x" * 511 + b"y"),
    "empty.tar": b"",
    "page.zip": b"<html>Access denied</html>",
}


def test_a_damaged_archive_is_named_and_leaves_nothing(store, tmp_path):
    files = {f"{i}/{name}": data for i, (name, data) in enumerate(DAMAGED.items())}
    folder = write_tree(tmp_path / "shards", files | {"sound/a.tar": tar({"a": b"1"})})
    done = store.run("import", "--unpack", folder, "tw://b/", status=1)
    for name in DAMAGED:
        assert done.stderr.count(f"/{name}: the archive is truncated, damaged") == 1, name
    assert done.stdout.startswith(b"1 imported (1 B)")
    assert store.keys("tw://b/") == ["sound/a"]
    store.run("check")
