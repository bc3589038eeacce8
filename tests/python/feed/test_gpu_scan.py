"""Scanned datasets give the same batches on a real GPU as on the CPU."""

import pytest
from dataset_files import tar_of
from image_files import encode, scene
from support import npy, write_tree
from table_files import manifests, write_numbered_tars, write_table  # noqa: F401

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def compare(source, path="auto", **options):
    gpu = tw.Loader(source, 16, device="cuda", path=path, **options)
    cpu = tw.Loader(source, 16, device="cpu", **options)
    for ours, theirs in zip(gpu, cpu, strict=True):
        assert (ours.keys, ours.skipped) == (theirs.keys, theirs.skipped)
        assert ours.index.is_cuda and ours.index.tolist() == theirs.index.tolist()
        assert ours.labels.tolist() == theirs.labels.tolist()
        for name, value in ours.to_dict().items():
            if isinstance(value, tuple) or value.dtype != torch.float32:
                assert value.tolist() == theirs[name].tolist()
            else:
                assert (value.cpu() - theirs[name]).abs().mean() < 0.05
    return gpu.stats()


def test_parquet_with_and_without_decoders(tmp_path):
    images = [encode(scene(i % 5)) for i in range(50)]
    columns = {
        "label": range(50),
        "image": [{"bytes": image, "path": None} for image in images],
        "second": [b"no" if i == 7 else image for i, image in enumerate(images)],
        "ids": [None if i == 9 else [i] * i for i in range(50)],
        "npy": [npy(torch.full((2, 3), i).numpy()) for i in range(50)],
    }
    source = tw.scan(
        write_table(tmp_path / "a.parquet", columns, row_group_size=8), on_error="skip"
    )
    assert compare(source)["skipped"] == 1
    decode = {"image": tw.Images(32), "second": tw.Images(16), "npy": tw.Arrays()}
    assert compare(source, decode=decode)["skipped"] == 2


def test_the_cpu_gets_no_share_of_the_jpegs_in_parquet(tmp_path):
    images = [encode(scene(i)) for i in range(200)]
    source = tw.scan(write_table(tmp_path / "a.parquet", {"image": images, "label": range(200)}))
    counts = compare(source, decode=tw.Images(32))["decoders"]
    assert (counts["cpu"], sum(counts.values())) == (0, 200)


@pytest.mark.parametrize("shuffle", ["exact", "blocks"])
@pytest.mark.parametrize("path", ["auto", "staged", "mapped"])
def test_tars_in_the_store(tmp_path, store, shuffle, path):
    store.run("import", write_numbered_tars(tmp_path / "tars", [70, 90], 2000), "tw://tars/")
    source = tw.scan("tw://tars/", store=store.folder)
    compare(source, shuffle=shuffle, path=path, fields=["txt", "cls", "__key__"])


def test_images_in_tars(tmp_path):
    members = {
        f"{i}.{e}": v for i in range(40) for e, v in (("jpg", encode(scene(i))), ("cls", b"3"))
    }
    compare(
        tw.scan(write_tree(tmp_path, {"a.tar": tar_of(members)}) / "a.tar"), decode=tw.Images(32)
    )
