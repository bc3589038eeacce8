"""state_dict and load_state_dict."""

import itertools
import json
import os
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, cpu_loader, write_tree

import tensorwell as tw

SHUFFLES = [True, "blocks", False]


def take(loader, count=None):
    return [batch.index.tolist() for batch in itertools.islice(loader, count)]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Opens `count` samples of 64 KiB. A block has 2 of them, and a shuffle buffer 80."""
    folder = tmp_path_factory.mktemp("records")

    def opened(count, batch_size, **options):
        path = folder / str(count)
        if not path.exists():
            path.touch()
            os.truncate(path, count * 2**16)
        decode = tw.Arrays("uint8", 2**16, split=True)
        return cpu_loader(path, batch_size, decode=decode, memory_budget=2**24, **options)

    return opened


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("done", [0, 1, 9, 10, 24, 25])
def test_the_same_ranks_go_on_with_the_same_batches(records, shuffle, done):
    options = {"shuffle": shuffle, "seed": -5, "rank": 1, "world_size": 2}
    first, second = records(399, 8, **options), records(399, 8, **options)
    first.set_epoch(3)
    whole, following = take(first), take(first)
    first.set_epoch(3)
    assert take(first, done) == whole[:done]
    first.close()
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert (second.epoch, second.state_dict()) == (3, first.state_dict())
    second.set_epoch(3)
    assert (take(second), second.epoch, take(second)) == (whole[done:], 4, following)


RUN = st.tuples(st.integers(1, 5), st.integers(1, 30), st.booleans(), st.floats(0, 1))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(SHUFFLES), st.integers(1, 500), st.lists(RUN, max_size=3), st.integers(1, 5))
def test_each_sample_comes_once_however_the_ranks_change(records, shuffle, count, runs, last_ranks):
    seen, state, padding = Counter(), None, 0
    for ranks, batch_size, drop_last, share in [*runs, (last_ranks, 7, False, 2)]:
        options = {"shuffle": shuffle, "world_size": ranks, "drop_last": drop_last}
        loaders = [records(count, batch_size, rank=rank, **options) for rank in range(ranks)]
        steps = []
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        for loader in loaders:
            batches = take(loader, int(share * len(loader)))
            seen.update(itertools.chain(*batches))
            steps.append(list(map(len, batches)))
        assert steps == [steps[0]] * ranks
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        padding += 0 if drop_last else ranks - 1
        if state["epoch"] == 1:
            break
    assert len(seen) == count or drop_last
    assert seen.total() - len(seen) <= padding


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_resuming_reads_only_what_remains(records, shuffle):
    first = records(2000, 10, shuffle=shuffle)
    take(first, 190)
    second = records(2000, 10, shuffle=shuffle)
    second.load_state_dict(first.state_dict())
    assert len(take(second)) == 10
    assert second.stats()["paths"]["host"] <= (100 + 80) * 2**16


def test_a_finished_epoch_and_another_epoch(records):
    loader = records(50, 10)
    epochs = [take(loader), take(loader)]
    assert (loader.state_dict()["epoch"], loader.state_dict()["progress"]) == (2, [])
    loader.set_epoch(0)
    stale = iter(loader)
    next(stale)
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="has ended this one"):
        next(stale)
    loader.set_epoch(1)
    assert take(loader) == epochs[1]


def test_a_changed_dataset_is_refused(store, tmp_path):
    files = {f"a/{i}": b"%d" % i for i in range(9)}
    objects = {f"tw://b/{key}": data for key, data in files.items()}
    store.put(objects)
    state = cpu_loader("tw://b/", store=store.folder).state_dict()
    store.put(objects | {f"tw://copy/deeper/{key}": data for key, data in files.items()})
    store.run("compact")
    for url in "tw://b/", "tw://copy/deeper", write_tree(tmp_path / "copy", files):
        cpu_loader(url, store=store.folder).load_state_dict(state)
    for change, message in ({"a/0": b"x"}, "or content differs"), ({"z": b""}, "had 9 samples"):
        store.put({f"tw://b/{key}": data for key, data in change.items()})
        with pytest.raises(ValueError, match=f"the dataset has changed.*{message}"):
            cpu_loader("tw://b/", store=store.folder).load_state_dict(state)
    (tmp_path / "copy/a/8").rename(tmp_path / "copy/a/9")
    with pytest.raises(ValueError, match="the dataset has changed"):
        cpu_loader(tmp_path / "copy").load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "for the seed 1 "),
        ({"shuffle": "none"}, 'the shuffle "none"'),
        ({"version": 3}, "a newer Tensorwell"),
        ({"version": 2}, "damaged"),
        ({"version": 2, "strata": 5}, "damaged"),
        ({"strata": 5}, "damaged"),
        ({"epoch": "one"}, "not a loader's state"),
        ({"progress": [[1, 10, False, 0, 6]]}, "damaged"),
        ({"progress": [[0, 10, False, 0, 1]]}, "damaged"),
        ({"progress": [[1, 10, False, 3, 1]]}, "damaged"),
        ({"progress": 7}, "damaged"),
        ({"block_samples": 3}, "damaged"),
    ],
)
def test_a_bad_state_changes_nothing(records, change, message):
    loader = records(50, 10)
    batches = iter(loader)
    next(batches)
    with pytest.raises(tw.Error, match=message):
        loader.load_state_dict(loader.state_dict() | change)
    assert len(list(batches)) == 4


def test_states_of_the_first_version_go_on_as_they_did(records):
    for case in json.loads((ROOT / "tests/stores/states-v1.json").read_text()):
        loader = records(300, 40, shuffle=case["shuffle"], seed=7, rank=2, world_size=3)
        loader.load_state_dict(case["state"])
        assert take(loader) == case["batches"]


def test_a_run_keeps_the_released_order_in_its_later_epochs(records):
    released = [
        77,
        263,
        119,
        262,
        25,
        278,
        288,
        247,
        92,
        56,
    ]  # how Tensorwell 0.1.0 begins the next epoch
    state = json.loads((ROOT / "tests/stores/states-v1.json").read_text())[1]["state"]
    old, new = (records(300, 40, shuffle="blocks", seed=7, rank=2, world_size=3) for _ in range(2))
    old.load_state_dict(state)
    take(old)
    new.load_state_dict(old.state_dict())
    assert take(old)[0][:10] == take(new)[0][:10] == released


def test_states_of_the_second_version_go_on_as_they_did(tmp_path):
    """The sample has the first two of every 16th batch, to the end of the next epoch."""
    (tmp_path / "records").write_bytes(bytes(100_003 * 16))
    options = {"decode": tw.Arrays("uint8", 16, split=True), "memory_budget": 2**24, "seed": 7}
    options |= {"shuffle": "blocks", "rank": 2, "world_size": 3}
    for case in json.loads((ROOT / "tests/stores/states-v2.json").read_text()):
        loader = cpu_loader(tmp_path / "records", 256, **options)
        loader.load_state_dict(case["state"])
        assert [batch[:2] for batch in (take(loader) + take(loader))[::16]] == case["batches"]
