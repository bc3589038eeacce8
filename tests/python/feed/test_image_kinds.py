"""Whatever Pillow opens, tw.Images loads; and only the part that a crop needs is decoded."""

import io
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from image_files import distance, encode, evaluated, scene
from PIL import Image, ImageOps
from support import cpu_loader, python, write_tree

import tensorwell as tw

LEVELS = {"mean": 0, "std": 1 / 255}


def decoded(folder, files, size=(48, 64), loader=None, **options):
    options = {"fit": "stretch", "train": False} | LEVELS | options
    batches = cpu_loader(
        write_tree(folder, files), 8, decode=tw.Images(size, **options), **loader or {}
    )
    return {k: data for batch in batches for k, data in zip(batch.keys, batch.data, strict=True)}


def planes(image):
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)


def opened(data):
    return Image.open(io.BytesIO(data))


def png_of(chunks):
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks
    )


def test_other_kinds_named_jpg_are_exactly_pillows(tmp_path):
    image, other = scene(1, 64, 48), scene(2, 64, 48)
    clear = Image.merge("RGBA", [*image.split(), other.convert("L")])
    kinds = ["WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000", "TGA", "PCX"]
    files = {kind: encode(image, kind) for kind in kinds}
    png, jpeg = encode(image, "PNG"), encode(image, quality=95)
    middle = len(jpeg) // 2
    files |= {
        "lossless": encode(clear, "WEBP", lossless=True),
        "alpha": encode(clear, "WEBP"),
        "animated-webp": encode(image, "WEBP", save_all=True, append_images=[other]),
        "animated-png": encode(image, "PNG", save_all=True, append_images=[other]),
        "mpo": encode(image, "MPO", save_all=True, append_images=[other]),
        "cmyk-tiff": encode(image.convert("CMYK"), "TIFF", compression="tiff_lzw"),
        "png-without-end": png[:-12],
        "png-with-wrong-sum": png[:-16] + b"\0\0\0\0" + png[-12:],
        "jpeg-with-a-hole": jpeg[:middle] + jpeg[middle + 400 :],
    }
    files = {f"{name}.jpg": data for name, data in files.items()}
    ours = decoded(tmp_path, files)
    assert ours.keys() == files.keys()
    for key, data in files.items():
        assert distance(ours[key], planes(opened(data))) < 0.01, key


def test_rare_endings_are_loaded_alone_or_by_name(tmp_path):
    gif = encode(scene(0), "GIF")
    assert list(decoded(tmp_path, {"a.gif": gif})) == ["a.gif"]
    with pytest.warns(RuntimeWarning, match=r"a\.gif"):
        assert list(decoded(tmp_path, {"b.jpg": gif})) == ["b.jpg"]
    assert len(decoded(tmp_path, {}, loader={"fields": ["jpg;gif"]})) == 2
    assert cpu_loader(tw.scan(tmp_path), decode=tw.Images(8)).samples == 2


def test_sixteen_bits_are_scaled(tmp_path):
    deep = np.random.default_rng(0).integers(0, 2**16, (48, 64), np.uint16)
    kinds = {"png": "PNG", "tif": "TIFF", "pgm": "PPM"}
    files = {f"a.{end}": encode(Image.fromarray(deep), kind) for end, kind in kinds.items()}
    for key, data in decoded(tmp_path, files).items():
        assert distance(data, [deep >> 8] * 3) < 0.01, key


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_orientation_on_request(tmp_path, kind):
    files = {}
    for number in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = number
        size = (403, 301) if kind == "JPEG" else (61, 43)
        files[f"{number}.jpg"] = encode(scene(3, *size), kind, exif=exif)
    centre = {"size": 24, "resize": 32, "fit": "crop"}
    upright = decoded(tmp_path, files, exif_orientation=True, **centre)
    stored = decoded(tmp_path, files, **centre)
    for key, data in files.items():
        turned = encode(ImageOps.exif_transpose(opened(data)).convert("RGB"), "BMP")
        assert distance(upright[key], evaluated(turned, 24, 32)) < 0.6, key
        assert distance(stored[key], evaluated(data, 24, 32)) < 0.6, key


def test_every_filter_of_a_png(tmp_path):
    """Any bytes are valid differences."""
    files, generator = {}, np.random.default_rng(0)
    for colour, channels in (2, 3), (6, 4):
        rows = generator.integers(0, 256, (400, 1 + 300 * channels), np.uint8)
        rows[:, 0] %= 5
        stream = zlib.compress(rows.tobytes(), 1)
        pieces = [(b"IDAT", stream[at : at + 999]) for at in range(0, len(stream), 999)]
        header = struct.pack(">IIBBBBB", 300, 400, 8, colour, 0, 0, 0)
        files[f"{colour}.png"] = png_of([(b"IHDR", header), *pieces, (b"IEND", b"")])
    for key, data in decoded(tmp_path, files, (400, 300), dtype="uint8").items():
        assert np.array_equal(data, planes(opened(files[key]))), key


def test_a_decoded_part_is_that_part_of_the_whole(tmp_path):
    image = scene(4, 131, 97)
    kinds = [encode(image, subsampling=s, progressive=p) for s in range(3) for p in (False, True)]
    kinds += [encode(image, "PNG"), encode(image, "WEBP"), encode(image, "WEBP", lossless=True)]
    files = {f"{i}.jpg": kinds[i % len(kinds)] for i in range(180)}
    plain = {data: encode(opened(data), "BMP") for data in kinds}
    random = {"size": 40, "fit": "crop", "train": True, "scale": (0.001, 1)}
    ours = decoded(tmp_path / "parts", files, **random)
    whole = decoded(tmp_path / "whole", {key: plain[data] for key, data in files.items()}, **random)
    assert [key for key in files if not np.array_equal(ours[key], whole[key])] == []


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_draft_keeps_the_tolerance(tmp_path, interpolation):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (601, 803, 3), np.uint8))
    kinds = [encode(image, quality=90) for image in (scene(5, 803, 601), noise)]
    files = {f"{i}.jpg": kinds[i % 2] for i in range(24)}
    for size in 24, 64:
        random = {"size": size, "fit": "crop", "train": True, "interpolation": interpolation}
        drafts, full = (decoded(tmp_path, files, draft=d, **random) for d in (True, False))
        assert 0 < max(distance(drafts[key], full[key]) for key in files) < 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF"])
def test_a_truncated_image_is_skipped_wherever_its_crop_is(tmp_path, kind):
    data = encode(scene(0), kind)
    files = {f"{i}.jpg": data[: len(data) * 9 // 10] for i in range(20)}
    small = {"fit": "crop", "train": True, "scale": (0.01, 0.02), "on_error": "skip"}
    assert list(decoded(tmp_path, files | {"whole.jpg": data}, 8, **small)) == ["whole.jpg"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"P6 20000 20000 255 ", "Pillow says: .* exceeds limit"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\n", "PostScript"),
        (encode(scene(0))[:3000] + b"\xff\xda" * 300 + b"\xff\xd9", "JPEG does not decode[^;]*$"),
    ],
    ids=["huge", "postscript", "scans"],
)
def test_what_pillow_must_not_decode(tmp_path, data, words):
    with pytest.raises(tw.Error, match=f"a.jpg: .*{words}"):
        decoded(tmp_path, {"a.jpg": data}, 8)


def test_without_pillow_the_error_names_it(tmp_path, monkeypatch):
    webp, bitmap = encode(scene(0), "WEBP"), encode(scene(0), "BMP")
    jpeg = encode(scene(1), quality=90)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert list(decoded(tmp_path, {"a.webp": webp})) == ["a.webp"]
    with pytest.raises(tw.Error, match=r"b\.bmp: .*pip install pillow"):
        decoded(tmp_path, {"b.bmp": bitmap})
    with pytest.raises(tw.Error, match=r"c\.jpg: .*premature end"):
        decoded(tmp_path / "marker", {"c.jpg": jpeg[:3000] + b"\xff\xe1" + jpeg[3000:]})


LEAVES_EARLY = """
import sys, tensorwell as tw
loader = tw.Loader(sys.argv[1], 2, device="cpu", framework="numpy", decode=tw.Images(8))
print(len(next(iter(loader))))
"""


def test_a_program_may_end_while_pillow_decodes(tmp_path):
    data = encode(scene(0), "GIF")
    write_tree(tmp_path, {f"{i}.gif": data for i in range(100)})
    assert int(python(LEAVES_EARLY, tmp_path)) == 2


def test_the_feed_command_loads_pips_nvjpeg(tmp_path):
    """Any library will do, as the system's loader reports that it is opened."""
    library = tmp_path / "nvidia/nvjpeg/lib/libnvjpeg.so.12"
    files = {"nvidia/__init__.py": b"", "in/a.jpg": encode(scene(0))}
    files[str(library.relative_to(tmp_path))] = Path(tw._native.__file__).read_bytes()
    write_tree(tmp_path, files)
    program = Path(tw.__file__).parent / "tensorwell"
    variables = {"PYTHONPATH": tmp_path, "TENSORWELL_PYTHON": sys.executable, "LD_DEBUG": "files"}
    for device in "cuda", "cpu":
        words = [program, "feed", tmp_path / "in", "--images=8", f"--device={device}"]
        done = subprocess.run(words, env=os.environ | variables, capture_output=True, check=False)
        assert (f"file={library} ".encode() in done.stderr) == (device == "cuda")
