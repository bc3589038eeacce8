"""The ways in which the hubs lay models out, ties, and conversion."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hub import Site
from proxy import refusal
from support import write_tree

import tensorwell as tw
from tensorwell import _filling


def load(url, **options):
    return tw.load(url, "cpu", framework="numpy", **options)


def values(url, **options):
    return {name: tensor.item() for name, tensor in load(url, **options).items()}


def weights(**numbers):
    return safetensors.numpy.save({name: np.array(n) for name, n in numbers.items()})


def index(**homes):
    return json.dumps({"weight_map": homes}).encode()


@pytest.mark.parametrize("stem", ["model", "diffusion_pytorch_model", "unet"])
@pytest.mark.parametrize(
    ("shard", "index_name"),
    [
        ("{}.fp16-0000{}-of-00002.safetensors", "{}.safetensors.index.fp16.json"),
        ("{}-0000{}-of-00002.fp16.safetensors", "{}.safetensors.fp16.index.json"),
        ("{}.fp16-0000{}-of-00002.safetensors", None),
    ],
)
def test_a_variant_is_taken_only_when_it_is_asked_for(tmp_path, stem, shard, index_name):
    first, second = shard.format(stem, 1), shard.format(stem, 2)
    write_tree(tmp_path, {first: weights(a=16), second: weights(b=16)})
    if index_name:
        write_tree(tmp_path, {index_name.format(stem): index(a=first, b=second)})
    assert values(tmp_path) == {"a": 16, "b": 16}
    write_tree(tmp_path, {f"{stem}.bf16.safetensors": weights(a=8, b=8)})
    with pytest.raises(ValueError, match=r'several variants.*"bf16"'):
        load(tmp_path)
    write_tree(tmp_path, {f"{stem}.safetensors": weights(a=32, b=32)})
    assert values(tmp_path) == {"a": 32, "b": 32}
    assert values(tmp_path, variant="fp16") == {"a": 16, "b": 16}
    assert list(tw.describe(tmp_path, variant="bf16")["tensors"]) == ["a", "b"]
    with pytest.raises(FileNotFoundError, match=r'no variant "fp8"; the folder has .*"fp16"'):
        load(tmp_path, variant="fp8")
    (tmp_path / second).unlink()
    with pytest.raises(FileNotFoundError, match=f"{second} is missing"):
        load(tmp_path, variant="fp16")


def test_a_dot_in_a_name_hides_no_file(tmp_path):
    names = "w", "w.extra", "w.0", "model.1", "xl_1.0"
    write_tree(tmp_path, {f"{name}.safetensors": weights(**{name: 1}) for name in names})
    assert sorted(load(tmp_path)) == sorted(names)
    with pytest.raises(ValueError, match="`variant` chooses within a folder"):
        load(tmp_path / "w.safetensors", variant="fp16")


def test_a_pipeline_points_to_its_components(tmp_path):
    unet = "unet/diffusion_pytorch_model"
    files = {f"{unet}.safetensors": weights(a=1), f"{unet}.non_ema.safetensors": weights(a=2)}
    write_tree(tmp_path, files | {"model_index.json": b"{}"})
    assert values(tmp_path / "unet") == {"a": 1}
    assert values(tmp_path / "unet", variant="non_ema") == {"a": 2}
    with pytest.raises(FileNotFoundError, match="pipeline of diffusers"):
        load(tmp_path)


def test_the_caches_folder_gives_the_snapshot_of_main(tmp_path, store):
    root = write_tree(tmp_path / "models--org--name", {"blobs/1": weights(a=1)})
    write_tree(root, {"blobs/2": weights(a=2), "refs/main": b"bb22\n"})
    for commit, blob in ("aa11", 1), ("bb22", 2):
        (root / "snapshots" / commit).mkdir(parents=True)
        (root / f"snapshots/{commit}/model.safetensors").symlink_to(f"../../blobs/{blob}")
    assert values(root) == values(f"{root}/model.safetensors") == {"a": 2}
    assert values(root / "snapshots/aa11") == {"a": 1}
    store.run("import", root, "tw://hub/models--org--name/")
    assert values("tw://hub/models--org--name", store=store.folder) == {"a": 2}
    (root / "refs/main").unlink()
    with pytest.raises(ValueError, match="several snapshots"):
        load(root)
    shutil.rmtree(root / "snapshots/bb22")
    assert values(root) == {"a": 1}


SHARDED = {
    "m/model.safetensors.index.json": index(a="./one.safetensors", b="more/two.safetensors"),
    "m/one.safetensors": weights(a=1),
    "m/more/two.safetensors": weights(b=2),
}


def test_an_index_may_point_into_a_sub_folder_but_not_outside(tmp_path):
    assert values(write_tree(tmp_path, SHARDED) / "m") == {"a": 1, "b": 2}
    for outside in "../m/one.safetensors", f"{tmp_path}/m/one.safetensors":
        write_tree(tmp_path, {"m/model.safetensors.index.json": index(a=outside)})
        with pytest.raises(OSError, match="may not point outside its folder"):
            load(tmp_path / "m")


def test_the_right_to_read_is_enough(server, bucket, s3, proxy, monkeypatch):
    for name, data in SHARDED.items():
        s3.put_object(Bucket=bucket, Key=name, Body=data)
    server.export(monkeypatch)

    def deny(request):
        reply = request.forward(server.port)
        allowed = request.reads and reply.status != 404
        return reply if allowed else refusal(403, "AccessDenied")

    log = proxy(answer=deny).log
    assert values(f"s3://{bucket}/m/model.safetensors.index.json") == {"a": 1, "b": 2}
    assert values(f"s3://{bucket}/m/one.safetensors") == {"a": 1}
    assert not any("list-type" in path for _, path, *_ in log)
    assert values(f"s3://{bucket}/m") == values(f"s3://{bucket}/m/") == {"a": 1, "b": 2}
    with pytest.raises(PermissionError):
        load(f"s3://{bucket}/other")


def test_a_web_folder_needs_no_listing():
    site = Site(SHARDED)
    try:
        for path in "m", "m/?key=1", "m/model.safetensors.index.json?key=1":
            assert values(f"{site.url}/{path}") == {"a": 1, "b": 2}
        assert site.log[-1][1].endswith("?key=1")
    finally:
        site.close()


def test_tied_tensors_are_written_once_and_come_back_tied(tmp_path):
    table, path = np.arange(12.0).reshape(3, 4), tmp_path / "m"
    tensors = {"in": table, "equal": table.copy(), "flat": table.ravel(), 'o"ut': table[:]}
    for save in tw.save, lambda *given: tw.async_save(*given).result():
        save(tensors, path, {"step": "1"})
        assert sorted(safetensors.numpy.load_file(path)) == ["equal", "flat", "in"]
        assert tw.describe(path)["metadata"] == {"step": "1"}
        for loaded in load(path), load(path, dtype="float32"):
            assert loaded['o"ut'] is loaded["in"] is not loaded["equal"]
            assert np.array_equal(loaded['o"ut'], table) and loaded["flat"].shape == (12,)
    assert np.array_equal(load(path, names='o"ut')['o"ut'], table)
    cut = load(path, slices={"in": slice(1)})
    assert (cut["in"].shape, cut['o"ut'].shape) == ((1, 4), (3, 4))


def test_the_sample_of_ties_opens():
    loaded = load(Path(__file__).parents[2] / "stores/ties-v1.safetensors")
    assert loaded["head"] is loaded["embed"] and loaded["head"].tolist() == [0, 1, 2]


def test_dtype_converts_floats_through_a_bounded_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(_filling, "STAGING_BYTES", 1024)
    random = np.random.default_rng(0).random
    floats = {"a": random((1, 3, 700)), "b": random(5), "c": np.float32(3), "d": np.ones((0, 2))}
    tw.save(floats | {"same": np.ones(3, "float16"), "ids": np.arange(3)}, tmp_path / "m")
    loaded = load(tmp_path / "m", dtype=np.float16)
    assert {name for name, t in loaded.items() if t.dtype != np.float16} == {"ids"}
    assert all(np.array_equal(loaded[name], t.astype("float16")) for name, t in floats.items())
    part = load(tmp_path / "m", dtype="float32", slices={"a": np.s_[:, 1:, 7:600]})["a"]
    assert np.array_equal(part, floats["a"][:, 1:, 7:600].astype("float32"))
    with pytest.raises(ValueError, match="expected a floating type"):
        load(tmp_path / "m", dtype="int8")


def test_an_address_that_ends_in_a_slash_is_refused(place):
    with pytest.raises(ValueError, match="folder"):
        tw.save({"a": np.ones(1)}, f"{place}/")


def test_loads_in_quick_succession_see_each_change_to_the_store(store):
    url = "tw://models/a.safetensors"
    for number in range(6):
        if number % 3 == 2:
            shutil.rmtree(store.folder)
        tw.save({"a": np.array(number)}, url, store=store.folder)
        assert values(url, store=store.folder) == values(url, store=store.folder) == {"a": number}
    deadline = time.monotonic() + 30
    while any(str(store.folder) in str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
