"""A loader under Accelerate."""

import itertools

import pytest

torch = pytest.importorskip("torch")
accelerate = pytest.importorskip("accelerate")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded")

from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from training import on_ranks, row_loader, write_rows  # noqa: E402


@pytest.fixture
def rows(tmp_path):
    yield write_rows(tmp_path / "rows", 13)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


def indices(batches):
    return [batch.index.tolist() for batch in batches]


@pytest.mark.parametrize("registers", [False, True])
@pytest.mark.parametrize("steps", [2, 4])
def test_a_saved_state_resumes_the_loader(rows, tmp_path, steps, registers):
    def start():
        accelerator, loader = accelerate.Accelerator(cpu=True), row_loader(rows, 4)
        if registers:
            accelerator.register_for_checkpointing(loader)
        return accelerator, accelerator.prepare(torch.nn.Linear(4, 1), loader)[1]

    accelerator, loader = start()
    whole = []
    for batch in itertools.chain(loader, loader):
        whole.append(batch.index.tolist())
        if len(whole) == steps:
            accelerator.save_state(tmp_path / "state")
    accelerator, loader = start()
    accelerator.load_state(tmp_path / "state")
    assert loader.epoch == 0
    rest = accelerator.skip_first_batches(loader, steps)
    assert indices(rest) + indices(loader) == whole[steps:]
    loader.set_epoch(0)
    assert indices(accelerate.skip_first_batches(loader, 3)) == whole[3:4]


def test_gradients_are_applied_at_an_epochs_last_batch(rows):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    model, loader = accelerator.prepare(torch.nn.Linear(4, 1), row_loader(rows, 4))
    applied = []
    for _ in itertools.chain(loader, loader):
        with accelerator.accumulate(model):
            applied.append(accelerator.sync_gradients)
    assert applied == [False, False, True, True] * 2
    assert (len(loader), len(loader.dataset), loader.total_batch_size) == (4, 13, 4)


def test_what_cannot_work_is_refused(rows, tmp_path):
    accelerator = accelerate.Accelerator(cpu=True)
    with pytest.raises(ValueError, match=r"tensorwell\.huggingface import Trainer"):
        accelerator.prepare(torch.utils.data.DataLoader(row_loader(rows, 4)))
    accelerator.prepare(row_loader(rows, 4))
    accelerator.save_state(tmp_path / "state")
    (tmp_path / "state/tensorwell_loader_0_0.json").write_text('{"version": 1, "proc')
    with pytest.raises(ValueError, match="state is damaged"):
        accelerator.load_state(tmp_path / "state")
    accelerator.dataloader_config.split_batches = True
    with pytest.raises(ValueError, match="split_batches"):
        accelerator.prepare(row_loader(rows, 4))


def test_three_processes_gather_each_sample_once_and_one_resumes(rows, tmp_path):
    def gather(accelerator, loader):
        tensors, objects, losses = [], [], 0
        for index in accelerator.prepare(loader):
            tensors += accelerator.gather_for_metrics({"index": index})["index"].tolist()
            objects += accelerator.gather_for_metrics(index.tolist())
            losses += len(accelerator.gather_for_metrics(torch.ones(loader.batch_size)))
        return sorted(tensors), sorted(objects), losses

    def job():
        accelerator = accelerate.Accelerator(cpu=True)
        first = next(iter(accelerator.prepare(row_loader(rows, 2))))
        accelerator.save_state(tmp_path / "state")
        options = {"transform": lambda batch: batch.index}
        cases = itertools.product((True, "blocks", False), (3, 4))
        gathered = [
            gather(accelerator, row_loader(rows, n, shuffle=s, **options)) for s, n in cases
        ]
        mesh = init_device_mesh("cpu", (1, 3), mesh_dim_names=("dp", "tp"))
        lengths = [len(row_loader(rows, 1, group=g)) for g in (mesh, mesh["tp"].get_group())]
        return first.index.tolist(), gathered, lengths

    results = on_ranks(3, job)
    every = list(range(13))
    assert [result[1:] for result in results] == [[[[every, every, 13]] * 6, [13, 5]]] * 3
    accelerator = accelerate.Accelerator(cpu=True)
    loader = accelerator.prepare(row_loader(rows, 5))
    accelerator.load_state(tmp_path / "state")
    assert sorted(itertools.chain(*(first for first, *_ in results), *indices(loader))) == every
