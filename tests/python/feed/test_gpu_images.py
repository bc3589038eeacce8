"""JPEGs on the CUDA cores, and batches that the decoders share."""

import os

import numpy as np
import pytest
from image_files import damaged, distance, encode, jpeg_variants, scene, whole
from PIL import Image
from support import write_tree

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

LEVELS = {"mean": 0, "std": 1 / 255}
WHOLE = {"fit": "stretch", "train": False, "dtype": "uint8"}


@pytest.fixture
def decoded(monkeypatch):
    """Each key's image, and how many each decoder has taken."""

    def run(folder, decoder, size, batch_size=64, **options):
        monkeypatch.setenv("TENSORWELL_JPEG_DECODER", decoder)
        images = tw.Images(size, **options)
        with tw.Loader(folder, batch_size, framework="dlpack", decode=images) as loader:
            by_key = {
                key: pixels
                for batch in loader
                for key, pixels in zip(
                    batch.keys, np.from_dlpack(batch.data, device="cpu"), strict=True
                )
            }
        return by_key, loader.stats()["decoders"]

    return run


@pytest.mark.parametrize("size", [(1, 1), (4, 9), (17, 40), (331, 250)])
def test_the_cuda_cores_give_pillows_pixels(tmp_path, decoded, size):
    files = jpeg_variants(size)
    ours, counts = decoded(write_tree(tmp_path, files), "cuda", size[::-1], **WHOLE)
    assert [key for key, data in files.items() if not np.array_equal(ours[key], whole(data))] == []
    assert counts["cuda"] == len(files)


def test_the_cuda_cores_crop_as_the_cpu_does(tmp_path, decoded):
    write_tree(tmp_path, jpeg_variants((203, 171)))
    (ours, counts), (expected, _) = (
        decoded(tmp_path, decoder, 40, views=2, **LEVELS) for decoder in ("cuda", "cpu")
    )
    assert max(np.abs(ours[key] - expected[key]).max() for key in expected) < 0.01
    assert counts["cuda"] == len(expected)


def test_large_and_flat_images(tmp_path, decoded):
    """A decoder that starts within one flat colour may never fall into step."""
    size = 3000, 2000
    images = [Image.new("RGB", size, "white"), scene(0, 750, 500).resize(size)]
    settings = [{"quality": 97}, {"subsampling": 0}, {"optimize": True}, {"restart_marker_rows": 1}]
    files = {
        f"{i}-{k}.jpg": encode(image, **options)
        for i, image in enumerate(images)
        for k, options in enumerate(settings)
    }
    write_tree(tmp_path, files)
    (ours, counts), (expected, _) = (
        decoded(tmp_path, decoder, 64, draft=False, **LEVELS) for decoder in ("cuda", "cpu")
    )
    assert max(np.abs(ours[key] - expected[key]).max() for key in files) < 0.01
    assert counts["cuda"] >= len(settings)


def test_damaged_scans_give_what_the_cpu_gives(tmp_path, decoded):
    sound = [encode(scene(0, 64, 48), restart_marker_rows=n) for n in (0, 1)]
    write_tree(tmp_path, {f"{seed}.jpg": damaged(sound[seed % 2], seed) for seed in range(300)})
    (ours, counts), (expected, _) = (
        decoded(tmp_path, decoder, (48, 64), on_error="skip", **WHOLE)
        for decoder in ("cuda", "cpu")
    )
    assert ours.keys() == expected.keys()
    assert [key for key in ours if distance(ours[key], expected[key]) > 1] == []
    assert min(counts["cuda"], counts["cpu"]) > 30


def test_shares_follow_from_the_samples_and_the_cores(tmp_path, decoded, monkeypatch):
    files = [encode(scene(i, 500, 375), quality=92, subsampling=i % 3) for i in range(6)]
    files += [encode(scene(6, 500, 375).resize((2000, 1500))), encode(scene(7), "PNG")]
    write_tree(tmp_path, {f"{i}.jpg": files[i % len(files)] for i in range(200)})
    (first, counts), (second, again) = (decoded(tmp_path, "", 48, n, **LEVELS) for n in (200, 7))
    assert counts == again
    assert all(np.array_equal(first[key], second[key]) for key in first)
    assert counts["cuda"] > 0
    assert counts["cpu"] > 25 or len(os.sched_getaffinity(0)) < 8
    expected, _ = decoded(tmp_path, "cpu", 48, draft=False, **LEVELS)
    assert max(distance(first[key], expected[key]) for key in first) < 1
    monkeypatch.setenv("TENSORWELL_LOCAL_RANKS", str(os.cpu_count()))
    on_few_cores, fewer = decoded(tmp_path, "", 48, **LEVELS)
    assert (fewer["cpu"], fewer["hardware"]) == (25, counts["hardware"])
    assert max(distance(first[key], on_few_cores[key]) for key in first) < 0.01
