"""Progressive JPEGs, most of whose scans the library reads itself."""

import numpy as np
import pytest
from image_files import damaged, encode, jpeg_variants, scene, whole
from support import cpu_loader, write_tree

import tensorwell as tw


def decoded(folder, size, **options):
    loader = cpu_loader(folder, 64, decode=tw.Images(size, dtype="uint8", **options))
    return {k: data for batch in loader for k, data in zip(batch.keys, batch.data, strict=True)}


@pytest.mark.parametrize("size", [(1, 1), (17, 40), (203, 121)])
def test_the_pixels_are_pillows(tmp_path, size):
    files = jpeg_variants(size, progressive=True)
    ours = decoded(write_tree(tmp_path, files), size[::-1], fit="stretch", train=False)
    assert [key for key, data in files.items() if not np.array_equal(ours[key], whole(data))] == []


@pytest.mark.parametrize("side", [4, 9, 60])
def test_crops_are_those_of_the_baseline_file(tmp_path, side):
    """Both have the same coefficients. The smaller sides shrink the image as it is decoded."""
    plain, ours = (
        decoded(write_tree(tmp_path / str(p), jpeg_variants((203, 171), progressive=p)), side)
        for p in (False, True)
    )
    assert [key for key in plain if not np.array_equal(ours[key], plain[key])] == []


def test_a_file_whose_last_scans_are_missing_is_smoothed(tmp_path):
    data = encode(scene(0), progressive=True)
    starts = [at for at in range(len(data)) if data.startswith(b"\xff\xda", at)]
    files = {f"{i}.jpg": data[:start] + b"\xff\xd9" for i, start in enumerate(starts[1:])}
    ours = decoded(write_tree(tmp_path, files), (150, 200), fit="stretch", train=False)
    for key, cut in files.items():
        assert np.abs(ours[key] - whole(cut).astype(int)).mean() < 0.5, key


def test_damaged_scans_give_what_pillow_gives(tmp_path):
    sound = [encode(scene(0, 64, 48), progressive=True, restart_marker_rows=n) for n in (0, 1)]
    files = {f"{seed}.jpg": damaged(sound[seed % 2], seed) for seed in range(300)}
    options = {"fit": "stretch", "train": False, "on_error": "skip"}
    ours = decoded(write_tree(tmp_path, files), (48, 64), **options)
    assert len(ours) > 200
    assert [k for k in ours if np.abs(ours[k] - whole(files[k]).astype(int)).mean() > 1] == []
