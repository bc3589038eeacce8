"""Small models and data for the trainers' tests, and ranks that share this process's imports."""

import json
import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import torch
from support import write_tree

import tensorwell as tw


def write_rows(folder, count):
    """Row `i` has four times the number `i`."""
    rows = np.arange(count, dtype="float32").repeat(4)
    return write_tree(folder, {"rows.bin": rows.tobytes()})


def row_loader(folder, batch_size, **options):
    return tw.Loader(
        folder, batch_size, device="cpu", decode=tw.Arrays("float32", 4, split=True), **options
    )


class Unsized(tw.Loader):
    def __len__(self):
        raise TypeError("it has no length")


def die():
    """Kills this rank, once all have come so far."""
    torch.distributed.barrier()
    os.kill(os.getpid(), signal.SIGKILL)


def _be_rank(rank, ranks, folder, job):
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state(reset_partial_state=True)
    torch.set_num_threads(1)
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    os.environ.update({name: str(number) for name, number in numbers.items()})
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT="1")
    # The ranks meet through a file, since a TCP store would listen on every interface.
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", None, ranks, rank)
    Path(folder, str(rank)).write_text(json.dumps(job()))
    torch.distributed.barrier()


def on_ranks(ranks, job, killed=False):
    """Runs `job` in so many forked processes, and gives each one's result."""
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        processes = [
            fork.Process(target=_be_rank, args=(rank, ranks, folder, job)) for rank in range(ranks)
        ]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(120)
        finally:
            for process in processes:
                process.kill()
        statuses = {process.exitcode for process in processes}
        if killed:
            assert -signal.SIGKILL in statuses
            return None
        assert statuses == {0}
        return [json.loads(Path(folder, str(rank)).read_text()) for rank in range(ranks)]
