"""tw.Dataset, without PyTorch."""

import multiprocessing
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import write_tree

import tensorwell as tw


def expected(files):
    classes = sorted({key.split("/")[0] for key in files})
    return [(files[key], classes.index(key.split("/")[0])) for key in sorted(files)]


def test_items_from_each_source(remote, tmp_path, store):
    folder = write_tree(tmp_path / "files", remote.files | {"cat/.DS_Store": b"junk"})
    store.run("import", folder, "tw://b/")
    items = expected(remote.files)
    for url in folder, "tw://b/", remote.url:
        dataset = tw.Dataset(url, store=store.folder)
        assert (len(dataset), dataset.classes) == (len(items), ["cat", "dog", "dog-like"])
        assert dataset.__getitems__(range(len(items))) == items
        assert (dataset[-1], dataset.__getitems__([3, 3])) == (items[-1], [items[3]] * 2)
        assert dataset.key(0).endswith(min(remote.files))
        with pytest.raises(IndexError, match="has no sample 400"):
            dataset[400]


def test_transforms_fields_and_subclasses(tmp_path):
    write_tree(tmp_path, {"a.txt": b"one", "a.cls": b"5", "b.txt": b"", "b.cls": b"6"})
    assert list(tw.Dataset(tmp_path, len, glob="*.txt")) == [(3, -1), (0, -1)]
    assert tw.Dataset(tmp_path, fields=["txt", "cls"])[0] == ({"txt": b"one", "cls": b"5"}, 5)

    class Named(tw.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], self.key(index)

    assert Named(tmp_path).__getitems__([1]) == [(b"one", "a.txt")]


def read_some(dataset, items, seed):
    numbers = random.Random(seed).sample(range(len(items)), 20)
    assert dataset.__getitems__(numbers) == [items[i] for i in numbers]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("source", ["s3", "store"])
def test_workers_forked_while_the_parent_reads(served, proxy, tmp_path, source):
    generator = random.Random(0)

    def answer(request):
        reply = request.forward(served.server.port)
        reply.fault = "cut" if generator.random() < 0.2 else ""
        return reply

    proxy(answer=answer)
    url = served.url if source == "s3" else "tw://data/set/"
    dataset = tw.Dataset(url, store=served.server.store.folder, cache_dir=tmp_path)
    items, forked = expected(served.files), threading.Event()

    def read_on():
        while not forked.is_set():
            read_some(dataset, items, generator.random())

    read_some(dataset, items, 0)
    context = multiprocessing.get_context("fork")
    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read_on) for _ in range(2)]
        workers = [context.Process(target=read_some, args=(dataset, items, i)) for i in range(16)]
        for worker in workers:
            worker.start()
        forked.set()
    for worker in workers:
        worker.join(60)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0] * 16
    assert [reader.result() for reader in readers] == [None, None]


def test_a_pickled_dataset_lists_no_bucket_again(served, proxy):
    log = proxy(served.server).log
    for url in served.url, served.url + "dog/*.bin", served.url + served.largest:
        dataset = tw.Dataset(url)
        first = dataset[0]
        log.clear()
        copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(dataset))))
        assert (len(copy), copy[0]) == (len(dataset), first)
        assert not any("list-type" in path for _, path, *_ in log)


def test_a_pickled_dataset_refuses_a_changed_store(store):
    store.put({"tw://b/a": b"old"})
    dataset = tw.Dataset("tw://b/", store=store.folder)
    store.put({"tw://b/a": b"new"})
    assert dataset[0] == (b"old", -1)
    with pytest.raises(OSError, match="the dataset has changed"):
        pickle.loads(pickle.dumps(dataset))[0]
