"""Filters, padding, geometry, masks, views and smaller copies, each against Pillow."""

import io
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from image_files import distance, encode, scene
from PIL import Image, ImageOps
from support import cpu_loader, python, write_tree

import tensorwell as tw

LEVELS = {"mean": 0, "std": 1 / 255}
SIZES = [(120, 90), (61, 133), (20, 17), (200, 31), (64, 64), (150, 101)]
IMAGES = [scene(i, *size) for i, size in enumerate(SIZES)]
CLASSES = [np.random.default_rng(0).integers(0, 21, size[::-1], np.uint8) for size in SIZES]


def with_palette(classes):
    mask = Image.fromarray(classes)
    mask.putpalette(bytes(range(255, -1, -1)) * 3)
    return mask


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    files = {f"{i}.jpg": encode(image, "PNG") for i, image in enumerate(IMAGES)}
    files |= {f"{i}.png": encode(with_palette(c), "PNG") for i, c in enumerate(CLASSES)}
    return write_tree(tmp_path_factory.mktemp("pairs"), files)


def whole_batch(source, images, masks=None, **options):
    decode = {"jpg": images} | ({"png": masks} if masks else {})
    (batch,) = cpu_loader(source, 64, shuffle=False, decode=decode, **options)
    return batch


def planes(image):
    return np.asarray(image).transpose(2, 0, 1)


def cut(image, box, flip, size, how=Image.BILINEAR):
    left, top, width, height = map(round, box.tolist())
    part = image.crop((left, top, left + width, top + height)).resize(size, how)
    return ImageOps.mirror(part) if flip else part


@pytest.mark.parametrize("how", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_padding_and_stretching_are_pillows(folder, how):
    options = {"size": (48, 56), "train": False, "interpolation": how} | LEVELS
    padded = whole_batch(folder, tw.Images(fit="pad", fill=(9, 114, 200), **options), tw.Masks())
    stretched = whole_batch(folder, tw.Images(fit="stretch", **options), tw.Masks(np.uint8))
    for i, (image, classes) in enumerate(zip(IMAGES, map(Image.fromarray, CLASSES), strict=True)):
        expected = ImageOps.pad(image, (56, 48), how, (9, 114, 200))
        assert distance(padded.data[i], planes(expected)) < 0.4
        assert distance(stretched.data[i], planes(image.resize((56, 48), how))) < 0.4
        assert np.array_equal(padded["png"][i], ImageOps.pad(classes, (56, 48), Image.NEAREST, 255))
        assert np.array_equal(stretched["png"][i], classes.resize((56, 48), Image.NEAREST))
    assert (padded["png"].dtype, stretched["png"].dtype) == (np.int64, np.uint8)
    assert -0.001 <= stretched.data.min() < stretched.data.max() <= 255.001


def test_views_masks_and_geometry_agree(folder):
    local = tw.Images(12, views=3, scale=(0.05, 0.2), geometry=True, dtype="uint8")
    images = tw.Images(32, views=2, geometry=True, more_views={"local": local}, **LEVELS)
    batch = whole_batch(folder, images, tw.Masks())
    assert (batch.data.shape, batch["local"].shape) == ((6, 2, 3, 32, 32), (6, 3, 3, 12, 12))
    assert batch["image_size"].tolist() == [[height, width] for width, height in SIZES]
    assert 0 < batch["local.flip"].mean() < 1
    assert len({tuple(box) for box in batch["local.crop"].reshape(-1, 4).tolist()}) > 15
    for i, view in np.ndindex(6, 2):
        where = batch["crop"][i, view], batch["flip"][i, view], (32, 32)
        assert distance(batch.data[i, view], planes(cut(IMAGES[i], *where))) < 0.4
        expected = cut(Image.fromarray(CLASSES[i]), *where, Image.NEAREST)
        assert np.array_equal(batch["png"][i, view], expected)
    for i, view in np.ndindex(6, 3):
        where = batch["local.crop"][i, view], batch["local.flip"][i, view], (12, 12)
        assert distance(batch["local"][i, view], planes(cut(IMAGES[i], *where))) < 0.4
    assert np.array_equal(batch.data[:, 0], whole_batch(folder, tw.Images(32, **LEVELS)).data)


@pytest.mark.parametrize("options", [{"fit": "pad"}, {"fit": "stretch"}, {"train": False}])
def test_a_box_follows_its_image(tmp_path, options):
    image = Image.new("L", (300, 170))
    image.paste(255, (110, 40, 160, 100))
    write_tree(tmp_path, {f"{i}.jpg": encode(image, "PNG") for i in range(8)})
    batch = whole_batch(tmp_path, tw.Images(101, geometry=True, dtype="uint8", **options))
    assert batch["flip"].any() == options.get("train", True)
    for data, crop, flip in zip(batch.data, batch["crop"], batch["flip"], strict=True):
        corners = (np.array([[110, 40], [160, 100]]) - crop[:2]) / crop[2:] * 101
        if flip:
            corners[:, 0] = 101 - corners[::-1, 0]
        found = Image.fromarray(data[0] > 127).getbbox()
        assert np.abs(corners.ravel() - found).max() <= 0.6


def test_every_kind_of_mask_keeps_its_numbers(tmp_path):
    small = CLASSES[4]
    deep = small.astype(np.uint16) * 3000
    grey = Image.fromarray(small)
    kinds = [
        (encode(with_palette(small % 4), "PNG", bits=2), small % 4),
        (encode(with_palette(small), "PNG", transparency=0), small),
        (encode(Image.fromarray(small > 9), "PNG"), small > 9),
        (encode(Image.fromarray(small > 9), "TIFF"), small > 9),
        (encode(Image.fromarray(deep), "PNG"), deep),
        (encode(Image.fromarray(deep), "TIFF"), deep),
        (encode(grey.convert("RGB"), "PNG"), small),
        (encode(grey.convert("RGB"), "BMP"), small),
        (encode(grey, "WEBP", lossless=True), small),
        (encode(with_palette(small), "BMP"), small),
        (encode(grey.resize((128, 128), Image.NEAREST), "PNG"), small),
    ]
    for i, (data, _) in enumerate(kinds):
        write_tree(tmp_path, {f"{i:02}.jpg": encode(IMAGES[4]), f"{i:02}.png": data})
    images = tw.Images(64, train=False, resize=64)
    for i, mask in enumerate(whole_batch(tmp_path, images, tw.Masks())["png"]):
        assert np.array_equal(mask, kinds[i][1]), i
    with pytest.raises(ValueError, match=r"0[45]\.png: .* which uint8 cannot hold"):
        whole_batch(tmp_path, images, tw.Masks("uint8"))


@pytest.mark.parametrize(
    ("mask", "words"),
    [(IMAGES[0], "has colours"), (Image.new("L", (90, 120)), "90 x 120 pixels, but its image")],
)
def test_a_wrong_mask_raises_or_takes_its_image_along(tmp_path, mask, words):
    image, sound = encode(IMAGES[0], "PNG"), encode(Image.fromarray(CLASSES[0]), "PNG")
    files = {"0.jpg": image, "0.png": encode(mask, "PNG"), "1.jpg": b"", "1.png": sound}
    write_tree(tmp_path, files | {"2.jpg": image, "2.png": sound})
    with pytest.raises(tw.Error, match=f"0.png: .*{words}"):
        whole_batch(tmp_path, tw.Images(16), tw.Masks(), glob="0.*")
    more = {"other": tw.Images(8, geometry=True, **LEVELS)}
    images = tw.Images(16, geometry=True, on_error="skip", more_views=more)
    batch = whole_batch(tmp_path, images, tw.Masks())
    assert (batch.keys, len(batch.skipped)) == (["2.jpg"], 2)
    where = batch["crop"][0], batch["flip"][0], (16, 16), Image.NEAREST
    assert np.array_equal(batch["png"][0], cut(Image.fromarray(CLASSES[0]), *where))
    where = batch["other.crop"][0], batch["other.flip"][0], (8, 8)
    assert distance(batch["other"][0], planes(cut(IMAGES[0], *where))) < 0.4


@pytest.mark.parametrize(
    ("decode", "message"),
    [
        (lambda: tw.Images(interpolation="lanczos"), "expected 'bilinear' or 'bicubic'"),
        (lambda: tw.Images(fit="pad", resize=300), "this `fit` makes none"),
        (lambda: tw.Images(fill=256), "levels from 0 to 255"),
        (lambda: tw.Images(views=65), "the limit is 64"),
        (lambda: tw.Images(views=2, train=False), "would be alike"),
        (lambda: tw.Images(views=2, channels_last=True), "not available for views"),
        (lambda: tw.Images(more_views=[tw.Images()]), "expected a dict"),
        (lambda: tw.Images(more_views={str(i): tw.Images() for i in range(20)}), "at most 8"),
        (lambda: {"jpg": tw.Images(more_views={"jpg": tw.Images()})}, "another of that name"),
        (lambda: {"png": tw.Masks(), "jpg": tw.Images()}, "must come first"),
        (lambda: {"jpg": tw.Images(), "png": tw.Masks("float32")}, "expected int64"),
        (lambda: {"jpg": tw.Images(), "png": tw.Masks("uint8", fill=-100)}, "cannot hold"),
    ],
)
def test_bad_options(folder, decode, message):
    with pytest.raises(ValueError, match=message):
        cpu_loader(folder, decode=decode())


def test_prepare_shrinks_images_and_keeps_the_rest(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    files = {
        "cat/large.jpg": encode(scene(0, 640, 480), exif=turned),
        "cat/small.png": encode(scene(1, 40, 30), "PNG"),
        "dog/tall.bmp": encode(scene(2, 200, 500), "BMP"),
    }
    source = write_tree(tmp_path / "in", files | {"dog/bad.jpg": b"<html>"})
    with pytest.raises(tw.Error, match=r"dog/bad\.jpg"):
        tw.prepare(source, tmp_path / "out", decode=tw.Images(56))
    with pytest.warns(RuntimeWarning, match="1 samples were bad"):
        ready = tw.prepare(source, tmp_path / "out", decode=tw.Images(56, on_error="skip"))
    stored = [ready[i]["data"] for i in range(len(ready))]
    assert [Image.open(io.BytesIO(data)).size for data in stored] == [(85, 64), (40, 30), (64, 160)]
    assert stored[1] == files["cat/small.png"]
    for upright in False, True:
        images = tw.Images(56, train=False, on_error="skip", exif_orientation=upright, **LEVELS)
        before, after = (cpu_loader(s, shuffle=False, decode=images) for s in (source, ready))
        (first,), (second,) = before, after
        assert (second.keys, second.labels.tolist()) == (list(files), [0, 0, 1])
        assert after.classes == ["cat", "dog"]
        assert second["original_size"].tolist() == [[480, 640], [30, 40], [500, 200]]
        assert distance(first.data, second.data) < 2.5
    with pytest.raises(ValueError, match="other options"):
        tw.prepare(source, tmp_path / "out", decode=tw.Images(32))


def test_masks_follow_prepared_images(folder, tmp_path):
    shard = tmp_path / "pairs.tar"
    with tarfile.open(shard, "w") as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name)
    decode = {"jpg": tw.Images(24, fit="stretch", train=False), "png": tw.Masks()}
    ready = tw.prepare(shard, tmp_path / "out", decode=decode)
    before, after = (whole_batch(source, *decode.values()) for source in (folder, ready))
    assert np.mean(before["png"] == after["png"]) > 0.9


def test_a_table_is_prepared_and_mixed(tmp_path):
    images = [{"bytes": encode(image), "path": None} for image in IMAGES]
    boxes = [[1.5] * i for i in range(6)]
    table = pa.table({"image": images, "label": range(6), "text": list("abcdef"), "boxes": boxes})
    pq.write_table(table, tmp_path / "a.parquet")
    ready = tw.prepare(tmp_path / "a.parquet", tmp_path / "out", decode=tw.Images(14))
    (batch,) = cpu_loader(ready, shuffle=False, decode=tw.Images(14))
    assert (batch.labels.tolist(), batch["boxes"].tolist()) == (list(range(6)), boxes)
    assert batch["text"].data.tobytes() == b"abcdef"
    mixed = tw.mix({"a": ready, "b": ready})
    batch = next(iter(cpu_loader(mixed, 5, decode=tw.Images(8, views=2, geometry=True))))
    assert (batch.data.shape, batch["crop"].shape) == ((5, 2, 3, 8, 8), (5, 2, 4))
    assert (batch["image_size"].min(1) == 16).all()


def test_joined_names_stay_labels(folder, tmp_path):
    rows = "".join(f"{i}.jpg,{('dog', 'cat')[i % 2]}\n" for i in range(6))
    files = {path.name: path.read_bytes() for path in folder.glob("*.jpg")}
    write_tree(tmp_path / "in", files | {"metadata.csv": f"file_name,label\n{rows}".encode()})
    source = tw.scan(tmp_path / "in").join(tmp_path / "in/metadata.csv", on="file_name")
    ready = tw.prepare(source, tmp_path / "out", decode=tw.Images(14))
    loader = cpu_loader(ready, shuffle=False, decode=tw.Images(14))
    assert (loader.classes, next(iter(loader)).labels.tolist()) == (["cat", "dog"], [1, 0] * 3)


PEAK_GROWTH = """
import pathlib, sys, tensorwell as tw
def peak_mib():
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
decode = {"jpg": tw.Images(8), "png": tw.Masks()}
options = {"device": "cpu", "framework": "numpy", "memory_budget": 2**26}
loader = tw.Loader(sys.argv[1], 8, decode=decode, **options)
before = peak_mib()
print(sum(map(len, loader)), peak_mib() - before)
"""


def test_masks_that_exceed_the_budget_are_decoded_one_at_a_time(tmp_path):
    """Each takes 120 MiB while it is decoded."""
    pair = {"jpg": encode(scene(0, 16, 16)), "png": encode(Image.new("L", (5000, 5000), 3), "PNG")}
    write_tree(tmp_path, {f"{i}.{end}": data for i in range(8) for end, data in pair.items()})
    count, growth_mib = map(int, python(PEAK_GROWTH, tmp_path).split())
    assert count == 8
    assert growth_mib < 180
