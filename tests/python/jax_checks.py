"""What JAX must get from Tensorwell, on the CPU or on a GPU."""

import collections
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from image_files import encode, scene
from support import cpu_loader, write_tree

import tensorwell as tw

Moments = collections.namedtuple("Moments", "count mean")


def check_batches(folder, device):
    rows = np.arange(70, dtype="float32").reshape(10, 7)
    write_tree(folder, {"a/rows.bin": rows.tobytes()})
    decode = tw.Arrays("float32", 7, split=True)
    batches = list(tw.Loader(folder, 3, device=device, framework="jax", decode=decode))
    arrays = [(batch.index, batch.labels, batch.data) for batch in batches]
    del batches
    assert sum(len(index) for index, *_ in arrays) == 10
    for index, labels, data in arrays:
        assert data.devices() == index.devices() == {jax.local_devices(backend=device)[0]}
        assert np.array_equal(data, rows[np.asarray(index)])
        assert (index.dtype, labels.tolist()) == (jnp.int32, [0] * len(index))


def check_images(folder, device):
    write_tree(folder, {f"{i}.png": encode(scene(i, 20, 20), "PNG") for i in range(3)})
    for last in False, True:
        decode = tw.Images(8, train=False, channels_last=last)
        (ours,) = tw.Loader(folder, device=device, framework="jax", decode=decode)
        (plain,) = cpu_loader(folder, decode=decode)
        assert np.allclose(ours.data, plain.data, atol=0.05)


def check_large_integers(folder, device):
    values = np.array([[1, -(2**31)], [2**40, 3]])
    write_tree(folder, {"rows.bin": values.tobytes()})
    tw.save({"n": values}, folder / "n.safetensors")
    options = {"shuffle": False, "glob": "*.bin", "decode": tw.Arrays("int64", 2, split=True)}
    loader = tw.Loader(folder, 1, device=device, framework="jax", **options)
    small, large = loader
    assert small.data.tolist() == [[1, -(2**31)]]
    for attempt in lambda: large.data, lambda: load(folder / "n.safetensors", device):
        with pytest.raises(ValueError, match=r"1099511627776.*jax_enable_x64"):
            attempt()
    jax.config.update("jax_enable_x64", True)
    assert [batch.data.tolist()[0] for batch in loader] == values.tolist()
    jax.config.update("jax_enable_x64", False)


def load(url, device, **options):
    return tw.load(url, device, framework="jax", **options)


def check_pytrees(folder, device):
    folder.mkdir()
    mesh = jax.sharding.Mesh(jax.local_devices(backend=device), "x")
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    weight = jax.device_put(np.arange(48).reshape(16, 3).astype(jnp.bfloat16), sharding)
    tree = {
        "layers": [{"w": weight}, {3: jnp.zeros((0, 2))}],
        "optimiser": (Moments(jnp.array(7), weight), ()),
        "key": jax.random.key(5),
        "step": 12,
        "nothing": None,
    }
    file = folder / "tree.safetensors"
    tw.async_save(tree, file, {"run": "a"}).result()
    assert tw.describe(file)["metadata"]["run"] == "a"
    plain, alike = load(file, device), load(file, device, like=tree)
    assert jax.tree.structure(alike) == jax.tree.structure(tree)
    assert (plain["step"], plain["nothing"], plain["optimiser"][1]) == (12, None, ())
    assert plain["optimiser"][0]["count"] == alike["optimiser"][0].count == 7
    assert plain["layers"][1][3].shape == (0, 2)
    assert alike["layers"][0]["w"].sharding == sharding
    for loaded in plain, alike:
        assert loaded["layers"][0]["w"].dtype == jnp.bfloat16
        assert np.array_equal(loaded["layers"][0]["w"], weight)
        assert loaded["key"] == tree["key"]
    assert list(load(file, device, names="layers.0.*")) == ["layers.0.w"]
    with pytest.raises(ValueError, match=r'"layers\.0\.w" has the shape \(16, 3\), not \(2,\)'):
        load(file, device, like={"layers": [{"w": jax.ShapeDtypeStruct((2,), "float32")}]})
    with pytest.raises(ValueError, match='it has no "bias"'):
        load(file, device, like={"bias": weight})
    with pytest.raises(ValueError, match=r'would be stored as "a\.b"'):
        tw.save({"a.b": weight, "a": {"b": weight}}, file)


def check_outlines(folder, device):
    folder.mkdir()

    def saved(version, tree):
        outline = json.dumps({"version": version, "tree": tree})
        tw.save({"a.0": np.ones(1, "int8")}, folder / "f", {"tensorwell.pytree": outline})
        return load(folder / "f", device)

    first = {"dict": [["a", {"tuple": [{"array": "a.0"}, {"value": "text"}]}]]}
    assert saved(1, first) == {"a": (1, "text")}
    with pytest.raises(tw.Error, match="newer Tensorwell"):
        saved(2, first)
    with pytest.raises(OSError, match="outline is damaged"):
        saved(1, {"list": [5]})


def check_all(folder, device):
    for check in check_batches, check_images, check_large_integers, check_pytrees, check_outlines:
        check(Path(folder, check.__name__), device)
