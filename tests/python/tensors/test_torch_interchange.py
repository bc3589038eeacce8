"""Tensor subclasses, DCP's own format, exports, and the pickles that a load refuses."""

import base64
import json
import os
import pickle
import shutil

import pytest
from support import ROOT, put_file

import tensorwell as tw

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:.*multi-threaded")

from low_bit import LowBit, low_bit  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.tensor import DTensor, Shard  # noqa: E402
from torch_states import blank_like, facts, mixed_state  # noqa: E402
from training import on_ranks  # noqa: E402

from tensorwell.checkpoint import Reader, Writer, export, latest  # noqa: E402

INDEX = "checkpoint.safetensors.index.json"
Failure = dcp.CheckpointException


@pytest.fixture
def trusted():
    with torch.serialization.safe_globals([LowBit]):
        yield


def loaded(url, state):
    dcp.load(state, storage_reader=Reader(url))
    return state


def test_a_subclass_is_saved_in_the_background_and_loads_as_itself(tmp_path, trusted):
    state = {"m": low_bit(), "large": torch.zeros(2**18)}
    future = dcp.async_save(state, storage_writer=Writer(tmp_path))
    state["m"].codes.zero_()
    future.result()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.1 * 2**20
    for url in tmp_path, ROOT / "tests/stores/checkpoint-v2":
        moments = loaded(url, {"m": low_bit(9)})["m"]
        assert facts([moments.codes, moments.scales]) == facts([low_bit().codes, low_bit().scales])
        assert torch.equal(loaded(url, {"m": torch.zeros(4, 3)})["m"], low_bit().values())


def test_a_subclass_that_is_not_declared_safe_is_refused_as_by_pytorch(tmp_path):
    dcp.save({"m": low_bit()}, storage_writer=Writer(tmp_path))
    with pytest.raises(Failure, match=r"(?s)\"m\" is damaged, or not safe.*add_safe_globals"):
        loaded(tmp_path, {"m": low_bit()})


def test_shards_in_either_format_load_on_other_ranks(tmp_path, trusted):
    def sharded(start, rows):
        mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
        local = low_bit(start + rows * torch.distributed.get_rank(), rows)
        parts = {"m": local, "w": local.values()}
        return {name: DTensor.from_local(part, mesh, [Shard(0)]) for name, part in parts.items()}

    def save():
        dcp.async_save(sharded(0, 3), storage_writer=Writer(tmp_path / "ours")).result()
        dcp.save(sharded(0, 3), checkpoint_id=tmp_path / "theirs")

    def load():
        states = [loaded(tmp_path / name, sharded(9, 2)) for name in ("ours", "theirs")]
        pairs = [(state["m"].to_local().values(), state["w"].to_local()) for state in states]
        return [tensor.tolist() for pair in pairs for tensor in pair]

    on_ranks(2, save)
    assert on_ranks(3, load) == [[low_bit(2 * rank, 2).values().tolist()] * 4 for rank in range(3)]


def test_a_run_switches_over_from_dcps_format(place, tmp_path):
    state = mixed_state("cpu")
    for step in 90, 100:
        dcp.save(state | {"note": step}, checkpoint_id=tmp_path / f"theirs/step-{step}")
    dcp.save(state, checkpoint_id=tmp_path / "theirs/step-110")
    (tmp_path / "theirs/step-110/.metadata").unlink()
    for path in (tmp_path / "theirs").glob("*/*"):
        (tmp_path / "place/run" / path.parent.name).mkdir(parents=True, exist_ok=True)
        put_file(f"{place}/run/{path.parent.name}/{path.name}", path.read_bytes())
    url = latest(f"{place}/run")
    assert facts(loaded(url, blank_like(state))) == facts(state | {"note": 100})
    dcp.save(state, storage_writer=Writer(f"{place}/run/step-120", keep=1))
    assert latest(f"{place}/run").endswith("step-120")
    put_file(f"{url}/__0_0.distcp", b"short")
    with pytest.raises(Failure, match="cut short"):
        loaded(url, blank_like(state))


def test_dcps_checkpoints_of_several_runs_have_no_latest(tmp_path):
    for name in "seed1-step5", "seed2-step9":
        dcp.save({"a": 1}, checkpoint_id=tmp_path / name)
    with pytest.raises(OSError, match="do not tell which is the latest"):
        latest(tmp_path)


class Planted:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_loading_tensors_runs_no_code_of_the_checkpoints(tmp_path):
    planted = Planted(tmp_path / "ran")
    dcp.save({"w": torch.ones(2), "v": planted}, storage_writer=Writer(tmp_path / "ours"))
    index = json.loads((tmp_path / "ours" / INDEX).read_text())
    assert index["metadata"]["tensorwell_checkpoint"] == 1
    index["metadata"]["planner_data"] = base64.b64encode(pickle.dumps(planted)).decode()
    (tmp_path / "ours" / INDEX).write_text(json.dumps(index))
    assert loaded(tmp_path / "ours", {"w": torch.zeros(2)})["w"].tolist() == [1, 1]
    with pytest.raises(Failure, match="not safe to load"):
        loaded(tmp_path / "ours", {"v": torch.zeros(2)})
    with pytest.raises(OSError, match=r"asks to run posix\.mkdir"):
        export(tmp_path / "ours", tmp_path / "model")
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path / "theirs")
    metadata = (tmp_path / "theirs/.metadata").read_bytes()
    for content, cause in (
        (pickle.dumps(planted), "asks to run"),
        (metadata[:-9], "damaged"),
        (metadata.replace(b"__0_0.distcp", b"../../../etc"), "lies outside"),
    ):
        (tmp_path / "theirs/.metadata").write_bytes(content)
        with pytest.raises(OSError, match=cause):
            Reader(tmp_path / "theirs")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shard_bytes", [1000, 10**6])
def test_an_export_is_a_model_that_transformers_loads(tmp_path, shard_bytes):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 32}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    model = transformers.LlamaForCausalLM(config)
    weights = {f"_orig_mod.{name}": tensor for name, tensor in model.state_dict().items()}
    state = {"app": {"model": weights, "optimiser": {"m": torch.ones(3)}}, "step": 5}
    dcp.save(state, storage_writer=Writer(tmp_path / "step-5"))
    options = {"dtype": torch.bfloat16, "shard_bytes": shard_bytes}
    export(tmp_path / "step-5", tmp_path / "model", config, **options)
    ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert facts(dict(ours.state_dict())) == facts(dict(model.bfloat16().state_dict()))
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    with pytest.raises(ValueError, match="has a model already"):
        export(tmp_path / "step-5", tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    model.generation_config.max_new_tokens = 3
    export(tmp_path / "step-5", tmp_path / "served", model, dtype="float16")
    ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "served")
    assert (ours.config.architectures, ours.dtype) == (["LlamaForCausalLM"], torch.float16)
    assert ours.generation_config.max_new_tokens == 3
    with pytest.raises(ValueError, match="expected a floating type"):
        export(tmp_path / "step-5", tmp_path / "other", dtype=torch.int8)
    export(tmp_path / "step-5", tmp_path / "model", key="app.optimiser")
    assert list(tw.load(tmp_path / "model", "cpu")) == ["m"]
    with pytest.raises(ValueError, match='no tensors under the key "net"'):
        export(tmp_path / "step-5", tmp_path / "other", key="net")
