"""`batch.padding`, `transform`, and the ranks that a device mesh names."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from image_files import encode, scene
from support import cpu_loader, write_tree

import tensorwell as tw

SHUFFLES = pytest.mark.parametrize("shuffle", [True, "blocks", False])


def real(batch):
    return batch.index[: len(batch) - batch.padding].tolist()


@SHUFFLES
@pytest.mark.parametrize("count", [3, 89])
def test_each_sample_counts_once_through_changes_of_ranks(tmp_path, shuffle, count):
    write_tree(tmp_path, {"rows.bin": np.arange(count, dtype="int64").tobytes()})
    options = {"shuffle": shuffle, "decode": tw.Arrays("int64", 1, split=True)}
    for seed in range(6):
        choose, seen, state = random.Random(seed), [], None
        for steps in [2] * (seed % 3) + [count]:
            world_size, batch_size = choose.randint(2, 8), choose.randint(1, 5)
            for rank in range(world_size):
                with cpu_loader(
                    tmp_path, batch_size, rank=rank, world_size=world_size, seed=seed, **options
                ) as loader:
                    if state:
                        loader.load_state_dict(state)
                    for _, batch in zip(range(steps), loader, strict=False):
                        assert batch.data.ravel().tolist() == batch.index.tolist()
                        seen += real(batch)
            state = loader.state_dict()
            if state["epoch"] > 0:
                break
        assert sorted(seen) == list(range(count))


@SHUFFLES
@pytest.mark.parametrize("corrupt", [{0, 1}, {3, 9}, set(range(1, 10))])
def test_skipped_samples_are_not_counted_as_padding(tmp_path, shuffle, corrupt):
    image = encode(scene(0, 16, 16))
    write_tree(tmp_path, {f"{i}.jpg": b"no" if i in corrupt else image for i in range(10)})
    options = {"shuffle": shuffle, "world_size": 4, "decode": tw.Images(8, on_error="skip")}
    batches = [b for rank in range(4) for b in cpu_loader(tmp_path, 2, rank=rank, **options)]
    assert sorted(i for batch in batches for i in real(batch)) == sorted(set(range(10)) - corrupt)


@pytest.fixture
def folder(tmp_path):
    return write_tree(tmp_path, {f"{i:02}": b"x" for i in range(12)})


def test_a_loader_yields_what_its_transform_returns(folder):
    with cpu_loader(folder, 5, shuffle=False, transform=real) as loader:
        assert list(loader) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11]]
    assert (loader.samples, loader.batch_size, loader.epoch) == (12, 5, 1)
    with pytest.raises(ValueError, match="expected a function"):
        cpu_loader(folder, transform="flip")


def mesh(**dimensions):
    """Stands for a DeviceMesh. Each dimension is this rank's position and the size."""
    positions, sizes = zip(*dimensions.values(), strict=True)
    return SimpleNamespace(
        mesh_dim_names=tuple(dimensions),
        ndim=len(sizes),
        size=sizes.__getitem__,
        get_coordinate=lambda: positions,
    )


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        (mesh(dp=(1, 3), tp=(1, 2)), range(1, 12, 3)),
        (mesh(pp=(1, 2), dp_replicate=(1, 2), dp_shard=(2, 3), cp=(0, 2)), range(5, 12, 6)),
        (mesh(data_parallel=(0, 2), tensor_parallel=(3, 4)), range(0, 12, 2)),
        (mesh(tp=(1, 2)), range(12)),
        (mesh(mine=(1, 2)), range(1, 12, 2)),
    ],
)
def test_only_the_data_parallel_dimensions_of_a_mesh_divide_the_samples(folder, group, expected):
    assert list(cpu_loader(folder, shuffle=False, group=group, transform=real)) == [list(expected)]


def test_a_group_that_does_not_name_the_ranks_is_refused(folder):
    with pytest.raises(ValueError, match="'rows' does not say whether it is data-parallel"):
        cpu_loader(folder, group=mesh(rows=(0, 2), tp=(0, 2)))
    with pytest.raises(ValueError, match="that has this process"):
        cpu_loader(folder, group=-100)
    with pytest.raises(ValueError, match="either `group`, or"):
        cpu_loader(folder, group=mesh(dp=(0, 2)), rank=0)
