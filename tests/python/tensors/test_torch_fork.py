"""A DataLoader forks its workers while checkpoints are written and pruned in the same store."""

import pytest
from support import python

pytest.importorskip("torch.distributed.checkpoint")

TRAINING = """
import concurrent.futures, contextlib, multiprocessing, os, time
from pathlib import Path
import torch, torch.distributed.checkpoint as dcp, tensorwell as tw
from support import Store
from tensorwell import _background, checkpoint

store, size = Store(Path(os.environ["TENSORWELL_STORE"])), 2**25
dataset, loaders = tw.Dataset("tw://data/"), []
expected = [b"sample %d" % i for i in range(40)]

def epoch(batches):
    return [data for batch, _ in batches for data in batch]

for step in range(4):
    before = set(store.segments())
    state = {"w": torch.full([size], step, dtype=torch.uint8)}
    writer = checkpoint.Writer(f"tw://run/a/step-{step}", keep=1)
    saving = dcp.async_save(state, storage_writer=writer)
    while not saving.done() and set(store.segments()) <= before:
        time.sleep(0.001)
    loaders.append(torch.utils.data.DataLoader(
        dataset, 8, num_workers=2, persistent_workers=True, multiprocessing_context="fork"
    ))
    assert epoch(loaders[-1]) == expected
    saving.result()
    concurrent.futures.wait(_background.pending())

# All the workers are alive, and none keeps the space of an old checkpoint.
assert sum(path.stat().st_blocks * 512 for path in store.segments()) < 1.5 * size
workers = multiprocessing.active_children()
assert len(workers) == 8
for link in (link for worker in workers for link in Path(f"/proc/{worker.pid}/fd").iterdir()):
    with contextlib.suppress(FileNotFoundError):
        target = os.readlink(link)
        assert not (target.startswith(str(store.folder)) and target.endswith("(deleted)")), target
assert all(epoch(loader) == expected for loader in loaders)
assert checkpoint.complete("tw://run/a") == ["tw://run/a/step-3"]
state["w"].zero_()
dcp.load(state, storage_reader=checkpoint.Reader("tw://run/a/step-3"))
assert (state["w"] == 3).all()
"""


def test_workers_fork_while_a_checkpoint_is_saved_and_pruned(store):
    store.put({f"tw://data/{i:02}": b"sample %d" % i for i in range(40)})
    python(TRAINING, TENSORWELL_STORE=str(store.folder))
    store.run("check")
