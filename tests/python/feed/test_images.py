"""tw.Images on the CPU."""

import os
import random
import subprocess

import numpy as np
import pytest
from image_files import corrupt_kinds, distance, encode, evaluated, every_kind, scene
from PIL import Image
from support import SANITIZED, cpu_loader, python, write_tree

import tensorwell as tw

LEVELS = {"mean": 0, "std": 1 / 255}


def decoded(url, batch_size=64, loader=None, **options):
    """Each key's image."""
    batches = cpu_loader(url, batch_size, decode=tw.Images(**options), **loader or {})
    return {k: data for batch in batches for k, data in zip(batch.keys, batch.data, strict=True)}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = {f"{'ab'[i % 2]}/{i:02}.jpg": encode(scene(i, 90 + i, 120 - i)) for i in range(40)}
    return write_tree(tmp_path_factory.mktemp("photos"), files)


@pytest.mark.parametrize(("size", "resize"), [(56, None), (33, 33), (200, 227)])
def test_every_kind_of_image_is_as_pillow_makes_it(tmp_path, size, resize):
    files = every_kind()
    ours = decoded(write_tree(tmp_path, files), size=size, resize=resize, train=False, **LEVELS)
    assert ours.keys() == files.keys()
    for key, data in files.items():
        assert distance(ours[key], evaluated(data, size, resize or 64)) < 0.5, key


def test_dtypes_layouts_and_normalisation(photos):
    def batch(**options):
        return next(iter(cpu_loader(photos, 8, decode=tw.Images((24, 40), **options))))

    levels = batch(**LEVELS).data
    assert (levels.shape, levels.dtype, levels.flags.c_contiguous) == ((8, 3, 24, 40), "f4", True)
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    normal = batch().data
    assert np.allclose(normal, (levels / 255 - mean) / std, atol=1e-5)
    assert np.abs(batch(dtype=np.uint8).data - levels).max() < 0.501
    assert np.array_equal(batch(dtype="float16").data, normal.astype("f2"))
    tiny = {"mean": 0.5, "std": 1e4}
    assert np.array_equal(batch(dtype="float16", **tiny).data, batch(**tiny).data.astype("f2"))
    last = batch(channels_last=True)
    assert np.array_equal(last.data, normal)
    assert last.data.transpose(0, 2, 3, 1).flags.c_contiguous
    assert (last.offsets, last.fields, last.skipped) == (None, {}, [])


def test_random_crops_are_distributed_as_torchvisions(tmp_path):
    """Red tells a pixel's column, and green its row."""
    y, x = np.mgrid[:256, :256].astype(np.uint8)
    data = encode(Image.fromarray(np.dstack([x, y, x])), "PNG")
    folder = write_tree(tmp_path, {f"{i}.png": data for i in range(1000)})
    crops = np.array(list(decoded(folder, size=16, **LEVELS).values()))
    widths = (crops[:, 0, 8, 12] - crops[:, 0, 8, 4]) * 2
    heights = (crops[:, 1, 12, 8] - crops[:, 1, 4, 8]) * 2
    areas, ratios = np.abs(widths) * heights / 256**2, np.abs(widths) / heights
    assert 0.45 < np.mean(widths < 0) < 0.55
    assert 0.075 < areas.min() < 0.09
    assert 0.9 < areas.max() < 1.01
    assert 0.45 < areas.mean() < 0.51  # large crops fit less often
    assert 0.73 < ratios.min() < 0.77
    assert 1.3 < ratios.max() < 1.37
    assert np.abs(crops[:, :2].mean((0, 2, 3)) - 127.5).max() < 4
    whole = decoded(folder, size=16, scale=(1, 1), ratio=(1, 1), flip=False, **LEVELS)
    assert max(distance(p, evaluated(data, 16, 16)) for p in whole.values()) < 0.5


def test_augmentation_follows_from_seed_epoch_and_sample(photos, store):
    store.run("import", photos, "tw://photos/")
    first = decoded(photos, size=20)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        others = [decoded("tw://photos/", 3, {"store": store.folder, "shuffle": "blocks"}, size=20)]
    finally:
        os.sched_setaffinity(0, cores)
    others += [decoded(photos, 7, {"rank": r, "world_size": 3}, size=20) for r in range(3)]
    assert all(np.array_equal(first[key], data) for o in others for key, data in o.items())
    loader = cpu_loader(photos, 40, decode=tw.Images(20))
    loader.set_epoch(1)
    (batch,) = loader
    for other in (
        dict(zip(batch.keys, batch.data, strict=True)),
        decoded(photos, 40, {"seed": 1}, size=20),
    ):
        assert not any(np.array_equal(first[key], other[key]) for key in first)


def test_junk_and_other_files_are_no_images(store):
    data = encode(scene(0))
    junk = [".DS_Store", "cat/.DS_Store", "cat/._1.jpg", "__MACOSX/cat/1.jpg", "cat/Thumbs.db"]
    junk += [".ipynb_checkpoints/1.jpg", "cat/", "cat_$folder$", "README.txt", "boxes/1.xml"]
    objects = {f"tw://b/{key}": b"" if key.endswith("/") else b"junk" for key in junk}
    store.put(objects | {"tw://b/cat/1.JPG": data, "tw://b/dog/2.png": data})
    loader = cpu_loader("tw://b/", shuffle=False, decode=tw.Images(8), store=store.folder)
    (batch,) = loader
    assert (batch.keys, batch.labels.tolist()) == (["cat/1.JPG", "dog/2.png"], [0, 1])
    assert loader.classes == ["cat", "dog"]
    store.put({"tw://hashes/9f86d0": data, "tw://hashes/.DS_Store": b"junk"})
    with pytest.raises(FileNotFoundError, match=r"none ends in \.jpg"):
        decoded("tw://hashes/", loader={"store": store.folder})
    assert list(decoded("tw://hashes/", loader={"store": store.folder, "glob": "*"})) == ["9f86d0"]


@pytest.mark.parametrize("name", corrupt_kinds())
def test_a_corrupt_image_raises_with_its_key(tmp_path, name):
    data, words = corrupt_kinds()[name]
    write_tree(tmp_path, {f"a/{name}": data, "a/sound.jpg": encode(scene(0))})
    with pytest.raises(tw.Error, match=f"a/{name}: .*{words}"):
        decoded(tmp_path, size=16)


def test_corrupt_images_are_skipped_and_counted(tmp_path):
    sound = {f"{i:02}.jpg": encode(scene(i)) for i in range(0, 30, 3)}
    corrupt = {f"{3 * i + 1:02}.jpg": data for i, (data, _) in enumerate(corrupt_kinds().values())}
    notes = {
        f"{key[:2]}.{end}": key[:2].encode() for key in sound | corrupt for end in ("cls", "t")
    }
    write_tree(tmp_path, sound | corrupt | notes)
    images = tw.Images(16, train=False, on_error="skip", **LEVELS)
    for batch_size in 1, 7:
        loader = cpu_loader(tmp_path, batch_size, decode=images, fields=["jpg", "cls", "t"])
        batches = list(loader)
        assert len(batches) == len(loader)
        assert sorted(key for batch in batches for key in batch.keys) == list(sound)
        named = sorted(os.path.basename(s.split(":")[0]) for b in batches for s in b.skipped)  # noqa: PTH119
        assert (named, loader.stats()["skipped"]) == (list(corrupt), 10)
        for batch in batches:
            assert batch.labels.tolist() == [int(key[:2]) for key in batch.keys]
            assert batch.fields["t"].data.tobytes() == b"".join(k[:2].encode() for k in batch.keys)
            for key, data in zip(batch.keys, batch.data, strict=True):
                assert distance(data, evaluated(sound[key], 16, 18)) < 0.5


MANY_CORRUPT = """
import sys, tensorwell as tw
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
images = tw.Images(32, on_error="skip")
loader = tw.Loader(sys.argv[1], 50, device="cpu", framework="numpy", decode=images)
sizes = []
for _ in range(12):
    assert len({reason for batch in loader for reason in batch.skipped}) == 1000
    sizes.append(resident())
print(sizes[-1] - sizes[2])
"""


def test_a_thousand_corrupt_images_leave_memory_flat(tmp_path):
    kinds = [data for data, _ in corrupt_kinds().values()]
    write_tree(tmp_path, {f"{i}.jpg": kinds[i % 9] for i in range(1000)})
    assert int(python(MANY_CORRUPT, tmp_path)) < 8 * 2**20


def test_damaged_images_under_the_sanitizers(tmp_path):
    generator = random.Random(0)
    small = [data for data in every_kind().values() if len(data) < 20000]
    outcomes = set()
    for number in range(60):
        data = bytearray(generator.choice(small))
        for _ in range(number % 4):
            data[generator.randrange(min(len(data), generator.choice([200, 700, 9999])))] ^= 0x21
        write_tree(tmp_path, {"a.jpg": data})
        command = [SANITIZED, "feed", tmp_path, "--device=cpu", f"--images={1 + number}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or done.stderr.startswith(f"tensorwell: {tmp_path}/a.jpg: ")
        assert "Sanitizer" not in done.stderr
        outcomes.add(done.returncode)
    assert outcomes == {0, 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size is 0"),
        ({"size": (1, 2, 3)}, "expected a side"),
        ({"size": 10**6}, "at most 8192"),
        ({"resize": 100}, "less than the size"),
        ({"scale": (1, 0.5)}, "a low and a high bound"),
        ({"std": 0}, "std is 0"),
        ({"mean": (1, 2)}, "expected 3 numbers"),
        ({"dtype": "int32"}, 'the dtype is "int32"'),
        ({"dtype": "bfloat16"}, "NumPy has no bfloat16"),
        ({"on_error": "ignore"}, "on_error is 'ignore'"),
    ],
)
def test_bad_options(photos, options, message):
    with pytest.raises(ValueError, match=message):
        decoded(photos, **options)
