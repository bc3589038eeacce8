"""Tar shards and zips in place, beside WebDataset's reader."""

import gzip
import io
import random
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
import zstandard
from dataset_files import LFS_POINTER, rows_of, tar_of, values_of, zip_of
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cpu_loader, write_tree
from webdataset.tariterators import group_by_keys, tar_file_expander

import tensorwell as tw

pytestmark = pytest.mark.usefixtures("own_manifests")

GENERATOR = random.Random(0)
STEMS = [f"set.v1/{'deep/' * 25 * (i % 2)}é{i:03}" for i in range(40)]
SAMPLES = [
    {"__key__": stem, "jpg": GENERATOR.randbytes(GENERATOR.randrange(3000)), "cls": i % 7}
    | {"seg.png": b"%d" % i}
    for i, stem in enumerate(STEMS)
]


def members_of(samples):
    return {
        f"{sample['__key__']}.{field}": b"%d\n" % value if field == "cls" else value
        for sample in samples
        for field, value in sample.items()
        if field != "__key__"
    }


def scan_of(folder, name, data, **options):
    return tw.scan(write_tree(Path(folder), {name: data}), **options)


def keyed_rows(source):
    return [row | {"__key__": source.key(i)} for i, row in enumerate(rows_of(source))]


def by_key(samples):
    return sorted(samples, key=lambda sample: sample["__key__"])


def zip64_of(members):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        return zip_of(members)


def piped_zip_of(members):
    """Its sizes follow each member, as the writer cannot go back."""

    class Pipe(io.BytesIO):
        def seek(self, *place):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"made for a test"
        for name, data in members.items():
            archive.writestr(name, data)
    return pipe.getvalue()


MEMBERS = members_of(SAMPLES)
SCATTERED = dict(GENERATOR.sample(sorted(MEMBERS.items()), len(MEMBERS)))
JUNK = {".DS_Store": b"x", "README.md": b"x"} | {
    name: b"\0\5\x16\7" for key in STEMS[:3] for name in (f"__MACOSX/{key}.jpg", "set.v1/._a.jpg")
}
ARCHIVES = {
    "pax.tar": tar_of(MEMBERS),
    "ustar.tar": tar_of(MEMBERS, format=tarfile.USTAR_FORMAT),
    "gnu.TAR": tar_of({f"./{k}": v for k, v in MEMBERS.items()}, format=tarfile.GNU_FORMAT),
    "git.tar": tar_of(MEMBERS, pax_headers={"comment": "0" * 40}),
    "macos.tar": tar_of(JUNK | MEMBERS),
    "joined.tar": tar_of(members_of(SAMPLES[:9])) + tar_of(members_of(SAMPLES[9:])),
    "scattered.tar": tar_of(SCATTERED),
    "a.tgz": tar_of(MEMBERS, "w:gz"),
    "scattered.tar.gz": tar_of(SCATTERED, "w:gz"),
    "a.tar.zst": zstandard.compress(tar_of(MEMBERS)),
    "deflated.zip": zip_of({"set.v1/": b""} | SCATTERED),
    "stored.zip": zip_of(MEMBERS, zipfile.ZIP_STORED),
    "macos.zip": zip_of(MEMBERS | JUNK),
    "windows.zip": zip_of({k.replace("/", "\\"): v for k, v in MEMBERS.items()}),
    "cp437.zip": zip_of({k.replace("é", "#"): v for k, v in MEMBERS.items()}, 0).replace(
        b"/#0", b"/\x820"
    ),
    "64.zip": zip64_of(MEMBERS),
    "piped.zip": piped_zip_of(MEMBERS),
    "program.zip": b"MZ" * 500 + zip_of(MEMBERS),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_each_kind_of_archive(tmp_path, name, recwarn):
    source = scan_of(tmp_path, name, ARCHIVES[name])
    rows = keyed_rows(source)
    assert by_key(rows) == by_key(SAMPLES)
    (batch,) = cpu_loader(source, fields=["jpg", "cls"])
    assert values_of([batch], "jpg") == [rows[i]["jpg"] for i in batch.index]
    assert batch.labels.tolist() == [rows[i]["cls"] for i in batch.index]
    assert not recwarn.list


@pytest.mark.parametrize("options", ["-c", "-cz", "-c --format=posix"])
def test_a_folder_as_tar_packs_it(tmp_path, options):
    folder = write_tree(tmp_path / "in", MEMBERS)
    (folder / f"{STEMS[1]}.jpg").unlink()
    (folder / f"{STEMS[1]}.jpg").hardlink_to(folder / f"{STEMS[3]}.jpg")
    (folder / "latest.jpg").symlink_to(f"{STEMS[0]}.jpg")
    subprocess.run(["tar", *options.split(), "-f", "../a.tar", "."], cwd=folder, check=True)
    with pytest.warns(RuntimeWarning, match='latest.jpg", a symbolic link'):
        found = keyed_rows(tw.scan(tmp_path / "a.tar"))
    expected = [SAMPLES[0], SAMPLES[1] | {"jpg": SAMPLES[3]["jpg"]}, *SAMPLES[2:]]
    assert by_key(found) == by_key(expected)


WORDS = st.text("abAB09é猫 -", min_size=1, max_size=60)
KEYS = st.lists(WORDS, min_size=1, max_size=3).map("/".join)
ENDINGS = st.lists(
    st.sampled_from(["jpg", "TXT", "json", "left.png", "npy.gz"]), min_size=1, unique=True
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(KEYS, min_size=1, max_size=4, unique=True), min_size=1, max_size=3),
    ENDINGS,
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.randoms(use_true_random=True),
)
def test_samples_equal_those_of_webdataset(shards, endings, form, generator):
    files = {
        f"{i}.tar": tar_of(
            {
                f"{key}.{ending}": generator.randbytes(generator.choice([0, 1, 511, 512, 40000]))
                for key in keys
                for ending in endings
            },
            generator.choice(["w", "w", "w", "w:gz"]),
            format=form,
        )
        for i, keys in enumerate(shards)
    }
    streams = [{"url": name, "stream": io.BytesIO(data)} for name, data in files.items()]
    expected = [
        {k: v for k, v in sample.items() if k not in ("__url__", "__local_path__")}
        for sample in group_by_keys(tar_file_expander(streams))
    ]
    with tempfile.TemporaryDirectory() as folder:
        found = keyed_rows(tw.scan(write_tree(Path(folder), files)))
    # Images in folders have a label too.
    assert [{k: v for k, v in row.items() if k != "label"} for row in found] == expected


def test_shards_as_img2dataset_leaves_them(anywhere_url, recwarn):
    files = {}
    for shard in range(3):
        members = {f"{i}.{e}": b"%d" % (9 * shard + i) for i in range(9) for e in ("jpg", "txt")}
        files[f"{shard:05}.tar"] = tar_of(members)
        files |= {f"{shard:05}.parquet": b"PAR1" * 9999, f"{shard:05}_stats.json": b"{\n}"}
    url = anywhere_url(files)
    assert sorted(map(int, values_of(cpu_loader(tw.scan(url), 4), "txt"))) == list(range(27))
    assert len(tw.scan(f"{url}/{{00001..00002}}.tar")) == 18
    assert not recwarn.list


def test_a_name_that_comes_again_starts_a_sample(tmp_path):
    members = [(f"{i % 2}.{e}", b"%d" % i) for i in range(4) for e in ("txt", "cls")]
    found = keyed_rows(scan_of(tmp_path, "a.tar", tar_of(members)))
    assert [(row["__key__"], row["cls"]) for row in found] == [
        ("0", 0),
        ("1", 1),
        ("0", 2),
        ("1", 3),
    ]


@pytest.mark.parametrize("pack", [zip_of, tar_of])
def test_an_archive_with_two_splits_gets_a_warning(tmp_path, pack):
    names = [
        f"pets/{split}/{kind}/a.v2.jpg" for split in ("train", "val") for kind in ("cat", "dog")
    ]
    with pytest.warns(RuntimeWarning, match="both pets/train/dog/ and pets/val/dog/; `select`"):
        source = scan_of(tmp_path, f"a.{pack.__name__[:3]}", pack(dict.fromkeys(names, b"x")))
    train = source.select(["/train/" in source.key(i) for i in range(len(source))])
    assert [row["label"] for row in train] == [0, 1]


@pytest.mark.parametrize("pack", [zip_of, tar_of])
def test_an_archive_of_class_folders(tmp_path, pack):
    names = [f"pets/{kind}/{kind}.{i}.jpg" for kind in ("dog", "cat") for i in range(300)]
    members = {name: name.encode() for name in names} | {"pets/labels.csv": b"x"}
    with pytest.warns(RuntimeWarning, match="labels.csv"):
        source = scan_of(tmp_path, f"a.{pack.__name__[:3]}", pack(members))
        loader = cpu_loader(source, 600)
    (batch,) = loader
    assert sorted(values_of([batch], "jpg")) == sorted(map(str.encode, names))
    kinds = [name.split(b"/")[1].decode() for name in values_of([batch], "jpg")]
    assert [loader.classes[label] for label in batch.labels] == kinds
    assert list(loader.classes) == ["cat", "dog"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_a_large_archive_is_shared_by_ranks(tmp_path, name):
    members = {
        f"{i}.{e}": b"%5d" % i * n for i in range(90) for e, n in (("bin", 9999), ("cls", 1))
    }
    data = zip_of(members) if "zip" in name else tar_of(members)
    source = scan_of(tmp_path, name, gzip.compress(data, 1) if "gz" in name else data)
    batches = [b for rank in range(3) for b in cpu_loader(source, 10, rank=rank, world_size=3)]
    numbers = values_of(batches, "cls")
    assert sorted(numbers) == list(range(90))
    assert values_of(batches, "bin") == [members[f"{i}.bin"] for i in numbers]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def overlapping():
    data = zip_of({"a.txt": b"x" * 999, "b.txt": b"x" * 999})
    at = data.rindex(b"PK\1\2") + 42
    return data[:at] + bytes(4) + data[at + 4 :]


def claiming_gigabytes():
    data = zip_of({"a.txt": b"x"})
    at = data.rindex(b"PK\1\2") + 24
    return data[:at] + (2**31).to_bytes(4, "little") + data[at + 4 :]


SIMPLE = tar_of({f"{i}.txt": b"x" * 600 for i in range(4)})
BAD_FILES = {
    "in-a-member.tar": (SIMPLE[:2200], "truncated"),
    "in-a-header.tar": (SIMPLE[:1600], "truncated"),
    "between-members.tar": (SIMPLE[:3072], "truncated.* after 2 members"),
    "header.tar": (flipped(SIMPLE, 1537), "header at byte 1536 is damaged"),
    "zeroed.tar": (SIMPLE[:1536] + bytes(512) + SIMPLE[2048:], "damaged"),
    "page.tar": (b"<html>Access denied</html>", "not a tar"),
    "cut.tar.gz": (gzip.compress(SIMPLE)[:-4], "truncated"),
    "endless.tar.zst": (zstandard.compress(bytes(2**24)) * 1000, "limit of 128 MiB"),
    "cut.zip": (ARCHIVES["stored.zip"][:-30], "truncated"),
    "overlapping.zip": (overlapping(), "overlap"),
    "huge.zip": (claiming_gigabytes(), "limit of 128 MiB"),
    "bzip2.zip": (zip_of({"a.txt": b"x"}, zipfile.ZIP_BZIP2), "bzip2"),
    "lfs.tar": (LFS_POINTER, "LFS"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_archive_is_named(tmp_path, name):
    data, message = BAD_FILES[name]
    with pytest.raises(tw.Error, match=f"{name}: .*({message})"):
        scan_of(tmp_path, name, data)


FOUR = {f"{i}.{e}": b"%d" % i * n for i in range(4) for e, n in (("txt", 9), ("cls", 1))}
BAD_SAMPLES = {
    "flipped.zip": (zip_of(FOUR, 0).replace(b"2" * 9, b"2" * 8 + b"3"), r"2\.txt: its checksum"),
    "word.zip": (zip_of(FOUR | {"2.cls": b"cat"}), r"2\.cls does not hold a whole number"),
    "word.tar": (tar_of(FOUR | {"2.cls": b"cat"}), "2.*cls"),
    "lacking.tar": (tar_of({k: v for k, v in FOUR.items() if k != "2.txt"}), "2.*txt"),
    "lacking.tgz": (tar_of({k: v for k, v in FOUR.items() if k != "2.txt"}, "w:gz"), "2.*txt"),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", BAD_SAMPLES)
def test_a_bad_sample_is_named_or_skipped(tmp_path, name):
    data, message = BAD_SAMPLES[name]
    with pytest.raises(tw.Error, match=f"{name}.*{message}"):
        list(cpu_loader(scan_of(tmp_path, name, data)))
    loader = cpu_loader(tw.scan(tmp_path, on_error="skip"))
    assert (sorted(values_of(loader, "cls")), loader.stats()["skipped"]) == ([0, 1, 3], 1)
