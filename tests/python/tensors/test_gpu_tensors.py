"""tw.load, tw.save and tensorwell.checkpoint on a real GPU."""

import os

import pytest
from support import evict, python, raw_safetensors

import tensorwell as tw

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
checkpoint = pytest.importorskip("tensorwell.checkpoint")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("ignore:torch.distributed is"),
]

from torch_states import blank_like, every_dtype, facts, mixed_state  # noqa: E402

os.environ["CUFILE_EXPERIMENTAL_FS"] = "1"


def model():
    weight = torch.randn(3001, 4000, device="cuda")
    others = {
        "weight": weight,
        "tied": weight,
        "turned": weight[:700].T,
        "host": torch.randn(70_001),
    }
    return every_dtype("cuda") | others | {"step": torch.tensor(7)}


def test_every_dtype_at_every_kind_of_address(place):
    tensors = model()
    tw.save(tensors, f"{place}/m.safetensors")
    loaded = tw.load(place)
    assert facts(loaded) == facts(tensors)
    assert all(t.is_cuda and t.data_ptr() % 256 == 0 for t in loaded.values())
    for rank, dimension in (0, 0), (1, 1), (2, 1):
        part = tw.load(place, 0, "weight", split={"weight": dimension}, rank=rank, world_size=3)
        assert torch.equal(part["weight"], tensors["weight"].chunk(3, dimension)[rank])


@pytest.mark.parametrize("url", ["m.safetensors", "tw://b/m"])
@pytest.mark.parametrize("path", ["mapped", "staged", "gds"])
def test_every_path(tmp_path, monkeypatch, url, path):
    monkeypatch.chdir(tmp_path)
    tensors, written, read = model(), {}, {}
    options = {"store": "store", "path": "auto" if path == "mapped" else path, "stats": written}
    tw.async_save(tensors, url, snapshot="gpu", **options).result()
    assert facts(tw.load(url, store="store", path=path, stats=read)) == facts(tensors)
    for stats, used in (read, path), (written, "staged" if path == "mapped" else path):
        assert {name.split("-")[0] for name, size in stats["paths"].items() if size} == {used}
    del tensors["tied"]
    assert url.startswith("tw:") or facts(safetensors.load_file(url)) == facts(tensors)


def test_damage_in_the_store_is_found_on_the_gpu(store):
    tensors = model()
    tw.save(tensors, "tw://b/m", store=store.folder)
    store.flip_bit(tensors["host"][500:520].numpy().tobytes())
    before = torch.cuda.memory_allocated()
    with pytest.raises(OSError, match="tw://b/m: checksum mismatch") as kept:
        tw.load("tw://b/m", store=store.folder)
    assert kept.traceback
    assert torch.cuda.memory_allocated() == before


def test_over_2_gib_with_no_alignment(tmp_path):
    floats = torch.randn(2**29 + 5, device="cuda")
    header = {
        "odd": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
        "floats": {"dtype": "F32", "shape": [len(floats)], "data_offsets": [2, 2 + floats.nbytes]},
    }
    with (tmp_path / "m").open("wb") as file:
        file.write(raw_safetensors(header, b"ab", 264))
        file.write(floats.cpu().numpy().data)
    stats = {}
    for cold in [False] * 6 + [True]:
        if cold:
            evict(tmp_path / "m")
        before = torch.cuda.memory_allocated()
        loaded = tw.load(tmp_path / "m", stats=stats)
        assert torch.equal(loaded["floats"], floats)
        assert stats["pinned_peak_bytes"] <= 1.2 * 2**30
        del loaded["floats"]
        assert torch.cuda.memory_allocated() - before <= 512
        assert loaded.pop("odd").tolist() == list(b"ab")


def test_a_load_waits_for_work_on_the_memory_that_it_reuses(tmp_path):
    tw.save({"w": torch.ones(2**20)}, tmp_path / "m")
    tw.load(tmp_path / "m")
    earlier = torch.empty(2**20, device="cuda")
    torch.cuda._sleep(200_000_000)
    address = earlier.zero_().data_ptr()
    del earlier
    loaded = tw.load(tmp_path / "m")["w"]
    assert (loaded.data_ptr(), loaded.sum()) == (address, 2**20)


@pytest.mark.parametrize("snapshot", [None, "pinned", "gpu"])
def test_the_values_are_those_at_the_call(place, snapshot):
    tensors, own, other = model(), torch.cuda.Stream(), torch.cuda.Stream()
    expected = facts(tensors | {"weight": tensors["weight"] + 1, "tied": tensors["weight"] + 1})
    del tensors["turned"], expected["turned"]
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(own):
        torch.cuda._sleep(200_000_000)
        tensors["weight"] += 1
        url = f"{place}/m"
        future = (
            tw.async_save(tensors, url, snapshot=snapshot) if snapshot else tw.save(tensors, url)
        )
    with torch.cuda.stream(other):
        tensors["weight"].zero_(), tensors["host"].zero_()
    assert future is None or future.result() is None
    assert torch.cuda.memory_allocated() <= before
    assert facts(tw.load(url)) == expected


@pytest.mark.parametrize("snapshot", ["pinned", "gpu"])
def test_a_snapshot_of_many_small_tensors_holds_the_values_at_the_call(tmp_path, snapshot):
    values = torch.randint(255, (2**24,), dtype=torch.uint8, device="cuda")
    tensors = {str(n): values[n * 1001 :][: n * n * 7] for n in range(300)} | {"all": values}
    expected = facts({name: tensor + 1 for name, tensor in tensors.items()})
    torch.cuda._sleep(100_000_000)
    values += 1
    future = tw.async_save(tensors, tmp_path / "m", snapshot=snapshot)
    values.zero_()
    future.result()
    assert facts(tw.load(tmp_path / "m")) == expected


def test_dlpack_without_pytorchs_allocator(tmp_path):
    tensors = model()
    tw.save(tensors, tmp_path / "first")
    before = torch.cuda.memory_allocated()
    shared = tw.load(tmp_path / "first", framework="dlpack")
    assert torch.cuda.memory_allocated() == before
    tw.async_save(shared, tmp_path / "second").result()
    assert facts(tw.load(tmp_path / "second")) == facts(tensors)
    assert facts({name: torch.from_dlpack(t) for name, t in shared.items()}) == facts(tensors)


def test_too_little_gpu_memory_and_an_exit_with_a_save_under_way(tmp_path):
    code = """if True:
        import sys, pytest, torch, tensorwell as tw
        url = sys.argv[1]
        tensors = {name: torch.ones(2**13, 2**12, device="cuda") for name in "ab"}
        tw.save(tensors, url)
        torch.cuda.set_per_process_memory_fraction(450 * 2**20 / torch.cuda.mem_get_info()[1])
        before = torch.cuda.memory_allocated()
        with pytest.raises(MemoryError, match=f"{url}: out of memory .* after 128 of the 256"):
            tw.load(url)
        with pytest.raises(MemoryError, match=f"{url}: cuda:0 has no memory to spare"):
            tw.async_save(tensors, url, snapshot="gpu")
        assert torch.cuda.memory_allocated() == before
        tw.async_save({name: t.add_(1).T for name, t in tensors.items()}, url)"""
    python(code, tmp_path / "m")
    loaded = tw.load(tmp_path / "m")
    assert [(t.shape, t.mean().item()) for t in loaded.values()] == [((2**12, 2**13), 2)] * 2


@pytest.mark.parametrize("snapshot", ["pinned", "gpu"])
def test_checkpoints(place, snapshot):
    stager, state, used = checkpoint.Stager(snapshot), mixed_state("cuda"), []
    for step in range(4):
        expected = facts(state)
        writer = checkpoint.Writer(f"{place}/step-{step}", keep=2)
        future = dcp.async_save(state, storage_writer=writer, async_stager=stager)
        state["model"]["weight"] += 1
        future.result()
        used.append(torch.cuda.memory_allocated())
    assert max(used) <= used[0]
    loaded = blank_like(state)
    dcp.load(loaded, storage_reader=checkpoint.Reader(checkpoint.latest(place)))
    assert (facts(loaded), len(checkpoint.complete(place))) == (expected, 2)


def test_a_sharded_model_and_its_optimiser(tmp_path):
    code = """if True:
        import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint.state_dict import get_state_dict
        from torch.distributed.fsdp import fully_shard
        from tensorwell import checkpoint
        work = sys.argv[1]
        dist.init_process_group("cpu:gloo,cuda:nccl", f"file://{work}/meet", rank=0, world_size=1)
        model = fully_shard(torch.nn.Linear(1000, 3001, device="cuda"))
        optimiser = torch.optim.AdamW(model.parameters())
        def step():
            model(torch.randn(4, 1000, device="cuda")).sum().backward()
            optimiser.step()
            state = dict(zip("mo", get_state_dict(model, optimiser)))
            return state, [state["m"]["weight"], state["o"]["state"]["bias"]["exp_avg"]]
        for snapshot in "pinned", "gpu":
            state, watched = step()
            expected = [t.to_local().clone() for t in watched]
            writer, stager = checkpoint.Writer(f"{work}/c"), checkpoint.Stager(snapshot)
            future = dcp.async_save(state, storage_writer=writer, async_stager=stager)
            state, watched = step()
            future.result()
            dcp.load(state, storage_reader=checkpoint.Reader(f"{work}/c"))
            assert all(torch.equal(t.to_local(), e) for t, e in zip(watched, expected))
        dist.destroy_process_group()"""
    python(code, tmp_path, GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")


@pytest.mark.parametrize("cores", [2, 6])
def test_auto_pins_with_few_cores_and_copies_with_many(tmp_path, cores):
    allowed, stats, path = os.sched_getaffinity(0), {}, tmp_path / "m.safetensors"
    if len(allowed) < cores:
        pytest.skip(f"this needs {cores} cores")
    tensors = {"w": torch.randn(2**25, device="cuda")}
    safetensors.save_file(tensors, path)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        assert facts(tw.load(path, stats=stats)) == facts(tensors)
    finally:
        os.sched_setaffinity(0, allowed)
    assert max(stats["paths"], key=stats["paths"].get) == ("mapped" if cores == 2 else "staged")
