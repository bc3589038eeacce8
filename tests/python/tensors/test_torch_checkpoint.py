"""tw.load, tw.save and tensorwell.checkpoint with PyTorch on the CPU."""

import gc
import io
import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
from support import ROOT, put_file, torchrun

import tensorwell as tw

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
checkpoint = pytest.importorskip("tensorwell.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:.*multi-threaded")

from torch_states import blank_like, every_dtype, facts, mixed_state  # noqa: E402


def test_every_dtype_both_ways(tmp_path):
    tensors = every_dtype("cpu")
    safetensors.save_file(tensors, tmp_path / "theirs")
    tw.save(tensors, tmp_path / "ours")
    assert facts(tw.load(tmp_path / "theirs", "cpu")) == facts(tensors)
    assert facts(safetensors.load_file(tmp_path / "ours")) == facts(tensors)
    shared = tw.load(tmp_path / "ours", "cpu", framework="dlpack")
    assert facts({name: torch.from_dlpack(t) for name, t in shared.items()}) == facts(tensors)


def test_views_parameters_and_what_cannot_be_saved(tmp_path):
    base, waves = torch.randn(40, 60), torch.randn(9, dtype=torch.complex64)
    tensors = {
        "parameter": torch.nn.Parameter(base),
        "tied": base,
        "transposed": base.T,
        "window": base[3:9, ::7],
        "expanded": base[0].expand(3, 60),
        "conjugate": waves.conj(),
        "negative": waves.conj().imag[:1],
    }
    tw.async_save(tensors, tmp_path / "m").result()
    loaded, theirs = tw.load(tmp_path / "m", "cpu"), safetensors.load_file(tmp_path / "m")
    assert all(torch.equal(loaded[name], tensor) for name, tensor in tensors.items())
    assert loaded["tied"] is loaded["parameter"] and loaded.keys() - theirs.keys() == {"tied"}
    assert all(torch.equal(tensors[name], tensor) for name, tensor in theirs.items())
    for name, tensor in tensors.items():
        tw.save({"plain": base[1:], name: tensor}, tmp_path / "m")
        assert torch.equal(tw.load(tmp_path / "m", "cpu")[name], tensor)
    narrow = torch.zeros(3, dtype=torch.uint8).view(torch.uint4)
    for tensor in base.to_sparse(), base.to("meta"), base.to(torch.complex128), narrow:
        with pytest.raises(ValueError, match='/m: "w" is'):
            tw.save({"w": tensor}, tmp_path / "m")


def test_a_real_model_gives_identical_logits(tmp_path, store):
    transformers = pytest.importorskip("transformers")
    name = "distilbert/distilgpt2"
    reference = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    words = transformers.AutoTokenizer.from_pretrained(name)("A GPU waits", return_tensors="pt")
    reference.save_pretrained(tmp_path / "sharded", max_shard_size="100MB")
    store.run("import", tmp_path / "sharded", "tw://models/gpt/")
    downloaded = Path(transformers.utils.cached_file(name, "model.safetensors")).parent
    model = transformers.AutoModelForCausalLM.from_config(reference.config).eval()
    for url in downloaded, tmp_path / "sharded", "tw://models/gpt/":
        tensors = tw.load(url, "cpu", store=store.folder)
        missing = model.load_state_dict(tensors, strict=False, assign=True).missing_keys
        assert missing == ["lm_head.weight"]
        model.tie_weights()
        assert torch.equal(model(**words).logits, reference(**words).logits)
    reference.config.save_pretrained(tmp_path / "saved")
    tw.save(reference.state_dict(), tmp_path / "saved/model.safetensors", {"format": "pt"})
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved").eval()
    assert torch.equal(again(**words).logits, reference(**words).logits)


def restored(url, like, **options):
    state = blank_like(like)
    dcp.load(state, storage_reader=checkpoint.Reader(url), **options)
    return state


def test_a_state_with_all_kinds_of_item(place):
    state = mixed_state("cpu")
    dcp.save(state, storage_writer=checkpoint.Writer(), checkpoint_id=f"{place}/new/step-1")
    assert facts(restored(f"{place}/new/step-1/", state)) == facts(state)
    weight = tw.load(f"{place}/new/step-1", "cpu", "model.weight")["model.weight"]
    assert torch.equal(weight, state["model"]["weight"])
    other = {"model": {"weight": torch.zeros(weight.shape[::-1], dtype=torch.float64).T}}
    dcp.load(other, storage_reader=checkpoint.Reader(f"{place}/new/step-1"))
    assert torch.equal(other["model"]["weight"], weight.double())
    with pytest.raises(FileNotFoundError, match="new: there is no complete checkpoint"):
        checkpoint.Reader(f"{place}/new")


def test_a_planner_gets_each_target_back_before_it_gives_the_next(tmp_path):
    class Doubling(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            self.spare = torch.empty(item.lengths)
            return self.spare

        def commit_tensor(self, item, tensor):
            super().resolve_tensor(item).copy_(2 * self.spare)

    state = {"a": torch.randn(5), "b": torch.randn(5)}
    dcp.save(state, storage_writer=checkpoint.Writer(tmp_path))
    doubled = {name: 2 * tensor for name, tensor in state.items()}
    assert facts(restored(tmp_path, state, planner=Doubling())) == facts(doubled)


@pytest.mark.parametrize("writer", [checkpoint.Writer, dcp.FileSystemWriter])
def test_a_stager_keeps_the_values_at_the_call(tmp_path, writer):
    stager, state, saved = checkpoint.Stager(), mixed_state("cpu"), []
    for step in range(3):
        future = dcp.async_save(
            state, storage_writer=writer(tmp_path / f"{step}"), async_stager=stager
        )
        saved.append((future, facts(state)))
        state["model"]["weight"] += 1
        state["groups"][0]["lr"] /= 2
    reader = checkpoint.Reader if writer is checkpoint.Writer else dcp.FileSystemReader
    for step, (future, expected) in enumerate(saved):
        future.result()
        loaded = blank_like(state)
        dcp.load(loaded, storage_reader=reader(tmp_path / f"{step}"))
        assert facts(loaded) == expected


def test_a_snapshots_memory_is_used_again_once_it_is_free(tmp_path):
    stager, state = checkpoint.Stager(), {"w": torch.ones(2**20)}
    stager.close()
    first, second = stager.stage(state), stager.stage(state)
    addresses = first["w"].data_ptr(), second["w"].data_ptr()
    assert addresses[0] != addresses[1]
    dcp.save(second, storage_writer=checkpoint.Writer(tmp_path))
    third = stager.stage(state)
    view = first["w"][5:]
    del first
    gc.collect()
    fourth = stager.stage(state)
    assert (third["w"].data_ptr(), fourth["w"].data_ptr() in addresses) == (addresses[1], False)
    del view
    assert stager.stage(state)["w"].data_ptr() == addresses[0]


def test_the_latest_and_the_last_few(place, store):
    assert checkpoint.latest(f"{place}/absent") is None
    planner = dcp.DefaultSavePlanner(enable_plan_caching=True)

    def save(name, value, keep=2):
        writer = checkpoint.Writer(f"{place}/{name}", keep=keep)
        dcp.async_save(
            {"w": torch.full([2**20], value)}, storage_writer=writer, planner=planner
        ).result()

    def names():
        if place.startswith("/"):
            return sorted(str(p.relative_to(place)) for p in Path(place).rglob("*.*"))
        return [key.removeprefix("place/") for key in store.keys("tw://models/place/")]

    save("best", 0)
    save("step-9", 9)
    put_file(f"{place}/step-9/notes.txt", b"the user's own")
    for step in 10, 11, 11, 12:
        save(f"step-{step}", step)
    kept = [f"{place}/{name}" for name in ("best", "step-11", "step-12")]
    assert (checkpoint.complete(place), checkpoint.latest(place)) == (kept, kept[-1])
    assert [tw.load(url, "cpu")["w"][0] for url in kept] == [0, 11, 12]
    assert (len(names()), names()[-1]) == (7, "step-9/notes.txt")
    tw.async_save({}, f"{place}/after-the-sweep").result()
    if place.startswith("tw://") and not store.address.startswith("s3://"):
        assert sum(path.stat().st_size for path in store.segments()) < 3.1 * 2**23


def test_a_failed_save_commits_nothing(tmp_path, caplog):
    class Losing(checkpoint.Writer):
        def finish(self, metadata, results):
            (tmp_path / results[0][0].storage_data[1]).unlink()
            super().finish(metadata, results)

    old = {"w": torch.ones(3)}
    dcp.save(old, storage_writer=checkpoint.Writer(tmp_path))
    failure = dcp.async_save({"w": torch.zeros(3)}, storage_writer=Losing(tmp_path)).exception()
    assert "all ranks must see the same folder" in str(failure)
    assert "all ranks must see the same folder" in caplog.text
    with pytest.raises(ValueError, match="use_collectives"):
        dcp.save(old, storage_writer=checkpoint.Writer(tmp_path), use_collectives=False)
    assert facts(restored(tmp_path, old)) == facts(old)
    next(tmp_path.glob("*.safetensors")).unlink()
    with pytest.raises(dcp.CheckpointException, match=r"the shard .*safetensors is missing"):
        restored(tmp_path, old)


def test_a_kill_leaves_the_last_checkpoint_whole(place):
    def state(step):
        return {"step": step, **{name: torch.full([2**19], step) for name in "abc"}}

    generator = random.Random(3)
    torch.set_num_threads(1)
    for first in range(0, 6000, 1000):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                for step in range(first, first + 1000):
                    writer = checkpoint.Writer(f"{place}/step-{step // 2}", keep=1)
                    dcp.save(state(step), storage_writer=writer)
                    os.write(writing, b"%d\n" % step)
            finally:
                os._exit(1)
        os.close(writing)
        with io.FileIO(reading) as steps:
            lines = [steps.readline()]
            time.sleep(generator.uniform(0, 0.12))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            acknowledged = int([*lines, *steps][-1])
        loaded = restored(checkpoint.latest(place), state(0))
        assert loaded["step"] in (acknowledged, acknowledged + 1)
        assert facts(loaded) == facts(state(loaded["step"]))
    for step in 99_998, 99_999:
        dcp.save(state(step), storage_writer=checkpoint.Writer(f"{place}/step-{step}", keep=1))
    assert checkpoint.complete(place) == [f"{place}/step-99999"]
    assert not place.startswith("/") or len(list(Path(place).glob("*/*"))) == 2


JOB = """
import os, sys, time, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from tensorwell import checkpoint, load
work, roots = sys.argv[1], sys.argv[2:]
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{work}/meeting-{ranks}", rank=rank, world_size=ranks)
mesh = init_device_mesh("cpu", [ranks])

def whole(state):
    flat = dcp._nested_dict.flatten_state_dict(state)[0]
    return {k: v.full_tensor() if isinstance(v, DTensor) else v for k, v in flat.items()}

for root in roots:
    torch.manual_seed(ranks)
    model = torch.nn.Sequential(torch.nn.Linear(301, 200), torch.nn.Linear(200, 1))
    fully_shard(model, mesh=mesh)
    optimiser = torch.optim.AdamW(model.parameters(), lr=ranks / 100)
    for _ in range(ranks):
        model(torch.randn(4, 301)).sum().backward()
        optimiser.step()
    state = dict(zip(["model", "optimiser"], get_state_dict(model, optimiser)))
    state["turned"] = distribute_tensor(torch.randn(50, 7, 11), mesh, [Shard(ranks - 1)])
    if ranks == 2:
        expected = {k: v.clone() if torch.is_tensor(v) else v for k, v in whole(state).items()}
        torch.save(expected, f"{work}/expected-{rank}")
        future = dcp.async_save(state, storage_writer=checkpoint.Writer(f"{root}/step-1"))
        with torch.no_grad():
            model[0].weight.to_local().zero_()
        future.result()
        continue
    dcp.load(state, storage_reader=checkpoint.Reader(checkpoint.latest(root)))
    set_state_dict(
        model, optimiser, model_state_dict=state["model"], optim_state_dict=state["optimiser"]
    )
    state |= zip(["model", "optimiser"], get_state_dict(model, optimiser))
    expected, loaded = torch.load(f"{work}/expected-0"), whole(state)
    assert loaded.keys() == expected.keys() and optimiser.param_groups[0]["lr"] == 0.02
    for key, value in expected.items():
        assert torch.equal(loaded[key], value) if torch.is_tensor(value) else loaded[key] == value
    name = "turned[0:50,0:4,0:11]"
    share = load(f"{root}/step-1", "cpu", name, split={name: 0})[name]
    assert torch.equal(share, expected["turned"][:, :4].chunk(3)[rank])
dist.barrier()
dist.destroy_process_group()
# The mesh keeps Gloo's threads alive. One that frees a tensor while Python exits aborts the rank.
time.sleep(0.3)
"""


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_two_ranks_save_and_three_load(place, tmp_path):
    roots = [place, "tw://models/stored", tmp_path / "files"]
    assert [torchrun(JOB, ranks, tmp_path, *roots) for ranks in (2, 3)] == [0, 0]
    assert len(list(tmp_path.glob("files/step-1/*.safetensors"))) == 2


def test_the_first_format_loads_and_a_newer_one_is_refused(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stores/checkpoint-v1", tmp_path / "step-1")
    expected = {"model": {"w": torch.arange(12.0).view(4, 3)}, "step": 7}
    assert facts(restored(checkpoint.latest(tmp_path), expected)) == facts(expected)
    index = folder / "checkpoint.safetensors.index.json"
    content = json.loads(index.read_text())
    content["metadata"]["tensorwell_checkpoint"] = 3
    index.write_text(json.dumps(content, indent=2))
    with pytest.raises(tw.Error, match="has format 3"):
        checkpoint.Reader(folder)
