"""Forks at seeded moments while threads save, load, sweep and feed, and checks both processes.

Usage: forks.py PLACE DATASET FORKS SEED. The dataset holds `samples()`.
"""

import faulthandler
import itertools
import os
import random
import sys
import threading
import time
import traceback

import numpy as np
from support import check_epoch, cpu_loader, varied_files

import tensorwell as tw
from tensorwell import _transfers

CHILDREN_AT_ONCE = 3
PATIENCE_S = 120


def samples():
    return {key: data[:70_000] for key, data in varied_files(40, largest=0).items()}


def tensors(number):
    return {"x": np.arange(number, number + 1 + number % 7 * 3000)}


class Work:
    """What threads of the parent do without pause, and each child does once."""

    def __init__(self, place, url):
        self.place, self.url, self.files = place, url, samples()
        self.dataset = tw.Dataset(url)
        self.saved = []
        self.save(0)

    def save(self, number):
        tw.async_save(tensors(number), f"{self.place}/{number}").result()
        self.saved.append(number)

    def verify(self, number):
        loaded = tw.load(f"{self.place}/{number}", "cpu", framework="numpy")
        assert np.array_equal(loaded["x"], tensors(number)["x"])

    def load(self, number):
        self.verify(self.saved[number % len(self.saved)])

    def prune(self, number):
        """What a checkpoint's `keep=` does."""
        old = f"{self.place}/old-{number}"
        tw.save(tensors(number), old)
        with _transfers.borrow(None) as transfer:
            transfer.remove(old.encode())
            if old.startswith("tw://"):
                transfer.sweep()

    def feed(self, number):
        with cpu_loader(self.url, 8) as loader:
            check_epoch(loader, self.files, "".join(self.url.split("/", 3)[3:]))

    def read_sample(self, number):
        index = number % len(self.files)
        assert self.dataset[index][0] == self.files[sorted(self.files)[index]]

    def jobs(self):
        return [self.save, self.load, self.prune, self.feed, self.read_sample]


def succeeds(pid):
    return os.waitpid(pid, 0)[1] == 0


def be_child(work, number, generator):
    faulthandler.dump_traceback_later(PATIENCE_S, exit=True)
    # The parent's locks and connections go away meanwhile.
    time.sleep(generator.choice([0, 0, 0.02]))
    generator.choice(work.jobs()[1:])(number)
    if generator.random() < 0.1:
        saving = tw.async_save(tensors(number), f"{work.place}/{number}")
        if not (grandchild := os.fork()):
            work.read_sample(number)
            work.prune(number)
            os._exit(0)
        assert succeeds(grandchild) and saving.result() is None
    else:
        work.save(number)
    work.verify(number)
    faulthandler.cancel_dump_traceback_later()
    # Some run their destructors and exit handlers.
    (sys.exit if generator.random() < 0.2 else os._exit)(0)


def main(place, url, forks, seed):
    work, generator = Work(place, url), random.Random(seed)
    done, failures = threading.Event(), []

    def repeat(job):
        try:
            for number in itertools.count(forks + 1):
                if done.wait(0.002):
                    break
                job(number)
        except Exception:
            failures.append(traceback.format_exc())

    threads = [threading.Thread(target=repeat, args=(job,), daemon=True) for job in work.jobs()]
    for thread in threads:
        thread.start()
    children, longest_s = [], 0
    for number in range(1, forks + 1):
        time.sleep(generator.random() * 0.01)
        start = time.monotonic()
        if not (pid := os.fork()):
            be_child(work, number, random.Random(f"{seed} {number}"))
        longest_s = max(longest_s, time.monotonic() - start)
        children.append(pid)
        if len(children) == CHILDREN_AT_ONCE:
            assert succeeds(children.pop(0)), f"child {number - CHILDREN_AT_ONCE + 1} failed"
        assert not failures, failures[0]
    assert all(map(succeeds, children))
    done.set()
    for thread in threads:
        thread.join()
    assert not failures, failures[0]
    for number in [*range(1, forks + 1), *work.saved]:
        work.verify(number)
    print(f"{forks} forks, {forks + len(work.saved)} saves, longest fork {longest_s:.3f} s")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
