"""A loader follows a process group that starts after it. test_torch.py has the real group."""

import sys
from types import SimpleNamespace

import pytest
from support import cpu_loader, write_tree

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    return write_tree(tmp_path, {f"{i:02}": bytes(100) for i in range(64)})


@pytest.fixture
def group(monkeypatch):
    """Stands for torch.distributed. It is initialised while it has a rank."""
    module = SimpleNamespace(rank=None, is_available=lambda: True, get_world_size=lambda: 2)
    module.is_initialized = lambda: module.rank is not None
    module.get_rank = lambda: module.rank
    monkeypatch.setitem(sys.modules, "torch.distributed", module)
    return module


def indices(batches):
    return [batch.index.tolist() for batch in batches]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
@pytest.mark.parametrize("resumes", [False, True])
def test_a_loader_made_before_the_group_takes_its_share(folder, group, shuffle, resumes):
    expected = cpu_loader(folder, 4, shuffle=shuffle, rank=1, world_size=2)
    loader = cpu_loader(folder, 4, shuffle=shuffle)
    if resumes:
        next(iter(expected))
        state = expected.state_dict()
        expected.load_state_dict(state)
        loader.load_state_dict(state)
        assert loader.state_dict() == state
    group.rank = 1
    assert (len(loader), indices(loader)) == (8, indices(expected))
    group.rank = None
    assert indices(loader) == indices(expected)


def test_a_group_that_starts_within_an_epoch_divides_the_rest(folder, group):
    seen = []
    for rank in 0, 1:
        group.rank = None
        loader = cpu_loader(folder, 8)
        batches = iter(loader)
        first = indices([next(batches), next(batches)])
        group.rank = rank
        with pytest.warns(RuntimeWarning, match="before the process group started"):
            assert len(loader) == 4
        seen += indices(batches)
        assert len(indices(loader)) == 4
    assert sorted(i for batch in first + seen for i in batch) == list(range(64))


@pytest.mark.parametrize("use", [len, iter])
def test_a_world_size_that_disagrees_gives_one_warning(folder, monkeypatch, use):
    monkeypatch.setenv("WORLD_SIZE", "8")
    loader = cpu_loader(folder)
    with pytest.warns(RuntimeWarning, match="WORLD_SIZE is 8, but .* is 1") as seen:
        use(loader)
    assert seen[0].filename == __file__
    use(loader)
    use(cpu_loader(folder, world_size=1))


def test_a_loader_in_a_dataloaders_workers_warns(folder, monkeypatch):
    data = SimpleNamespace(get_worker_info=lambda: SimpleNamespace(num_workers=4))
    monkeypatch.setitem(sys.modules, "torch.utils.data", data)
    with pytest.warns(RuntimeWarning, match="4 workers gets the same samples"):
        iter(cpu_loader(folder))
    iter(cpu_loader(folder, rank=3, world_size=4))
