"""The C library's tw_read and tw_write, on a real GPU's memory."""

import ctypes
import os
import random
from contextlib import contextmanager

import pytest
from support import LIBRARY, call, evict

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

os.environ["CUFILE_EXPERIMENTAL_FS"] = "1"

PATHS = {"auto": 0, "mapped": 1, "staged": 2, "gds": 3}
COUNTERS = ("mapped", "staged", "gds", "gds-compat", "host", "pinned_peak", "fallbacks")
BUDGET_BYTES = 256 * 2**20


class Options(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("store", ctypes.c_char_p),
        ("device", ctypes.c_char_p),
        ("path", ctypes.c_int),
        ("budget", ctypes.c_uint64),
    )


@contextmanager
def opened(kind, *arguments):
    handle = ctypes.c_void_p()
    call(f"tw_{kind}_open", *arguments, ctypes.byref(handle))
    yield handle
    getattr(LIBRARY, f"tw_{kind}_close")(handle)


def open_transfer(store, path):
    size = ctypes.sizeof(Options)
    options = Options(size, bytes(store.folder), b"cuda", PATHS[path], BUDGET_BYTES)
    return opened("transfer", ctypes.byref(options))


def counters(transfer):
    stats = (ctypes.c_uint64 * (1 + len(COUNTERS)))(8 * (1 + len(COUNTERS)))
    LIBRARY.tw_transfer_get_stats(transfer, stats)
    return dict(zip(COUNTERS, stats[1:], strict=True))


def as_ranges(pairs):
    torch.cuda.synchronize()
    numbers = [n for offset, tensor in pairs for n in (offset, len(tensor), tensor.data_ptr())]
    return (ctypes.c_uint64 * len(numbers))(*numbers), ctypes.c_size_t(len(pairs))


def read(transfer, url, pairs):
    with opened("object", transfer, url.encode()) as handle:
        call("tw_read", handle, *as_ranges(pairs))


def random_bytes(size):
    return torch.randint(256, (size,), dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("path", ["auto", "staged", "gds"])
def test_writes_out_of_gpu_memory(store, tmp_path, path, stored):
    url = "tw://b/written" if stored else str(tmp_path / "written")
    parts = [random_bytes(size + 3)[3:] for size in (5, 70_001, 40 * 2**20 + 1, 1, 9 * 2**20)]
    starts = [sum(map(len, parts[:i])) for i in range(len(parts))]
    with open_transfer(store, path) as transfer:
        call("tw_write", transfer, url.encode(), *as_ranges(list(zip(starts, parts, strict=True))))
        moved = counters(transfer)
    written = store.run("cat", url).stdout if stored else (tmp_path / "written").read_bytes()
    assert written == torch.cat(parts).cpu().numpy().tobytes()
    assert moved["staged"] + moved["gds"] + moved["gds-compat"] == len(written)
    assert path == "auto" or (moved["staged"] > 0) == (path == "staged")


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("path", PATHS)
def test_ranged_reads_at_every_alignment(store, tmp_path, path, stored, cold):
    source = random_bytes(150 * 2**20 + 11)
    file = tmp_path / "source"
    file.write_bytes(source.cpu().numpy().tobytes())
    store.run("import", file, "tw://b/source")
    if cold:
        store.evict()
        evict(file)
    generator = random.Random(1)
    sizes = [generator.choice([1, 15, 16, 33, 511, 2049, 70_000]) for _ in range(256)]
    places = [(generator.randrange(2**23) * 16 + i % 16, n, i // 16) for i, n in enumerate(sizes)]
    places.append((0, len(source), 5))
    targets = [torch.zeros(size + 32, dtype=torch.uint8, device="cuda") for _, size, _ in places]
    pairs = [(at, t[pad : pad + size]) for (at, size, pad), t in zip(places, targets, strict=True)]
    with open_transfer(store, path) as transfer:
        read(transfer, "tw://b/source" if stored else str(file), pairs)
        assert counters(transfer)["pinned_peak"] <= BUDGET_BYTES
    for (at, size, pad), target in zip(places, targets, strict=True):
        assert torch.equal(target[pad : pad + size], source[at : at + size])
        assert not target[:pad].any()
        assert not target[pad + size :].any()
