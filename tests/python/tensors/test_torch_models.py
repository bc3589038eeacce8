"""load_into and from_pretrained."""

import json

import pytest
import safetensors.torch
import torch
import transformers
from hub import Hub, Site
from support import read_tree, write_tree
from torch import nn

import tensorwell as tw
from tensorwell import _filling, _models
from tensorwell.huggingface import from_pretrained

AUTO = transformers.AutoModelForCausalLM
TOKENS = torch.arange(8)[None]


def tied(seed, dtype=torch.float32):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Embedding(50, 8), nn.BatchNorm1d(8), nn.Linear(8, 50))
    module[2].weight = module[0].weight
    module[1].num_batches_tracked += seed
    return module.to(dtype)


def same(first, second):
    return first.keys() == second.keys() and all(
        torch.equal(first[name], second[name].to(first[name].dtype)) for name in first
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_module_keeps_its_memory_and_its_ties(tmp_path, dtype, monkeypatch):
    monkeypatch.setattr(_filling, "STAGING_BYTES", 512)
    saved, module = tied(1), tied(2, dtype)
    module[2].bias.data = torch.zeros(100, dtype=dtype)[::2]
    places = [tensor.data_ptr() for tensor in module.state_dict().values()]
    safetensors.torch.save_model(saved, tmp_path / "theirs")
    tw.save(saved.state_dict(), tmp_path / "ours")
    for name in "theirs", "ours":
        module[0].weight.data.zero_()
        assert tw.load_into(module, tmp_path / name) == ([], [])
        assert same(module.state_dict(), saved.state_dict())
    assert places == [tensor.data_ptr() for tensor in module.state_dict().values()]
    loaded = tw.load(tmp_path / "ours", "cpu", dtype=dtype)
    assert loaded["2.weight"] is loaded["0.weight"] and same(loaded, module.state_dict())
    assert loaded["0.weight"].dtype == dtype


def test_what_does_not_fit_is_named_and_nothing_changes(tmp_path):
    module, state = tied(2), tied(1).state_dict()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    for change, words in [
        ({"2.bias": torch.ones(49)}, r'"2\.bias" has the shape \(49,\), but in the module \(50,\)'),
        ({"2.bias": torch.ones(50).char()}, r'"2\.bias" is int8, but in the module float32'),
        ({"1.bias": None, "3.b": torch.ones(1)}, r'files lack "1\.bias"; the module lacks "3\.b"'),
    ]:
        tw.save({k: v for k, v in (state | change).items() if v is not None}, tmp_path / "m")
        with pytest.raises(ValueError, match=words):
            tw.load_into(module, tmp_path / "m")
        assert same(module.state_dict(), before)
    wrapped = nn.ModuleDict({"module": module})
    assert tw.load_into(wrapped, tmp_path / "m", strict=False) == (["1.bias"], ["3.b"])
    assert torch.equal(module[2].bias, state["2.bias"])
    with pytest.raises(ValueError, match=r'"0\.weight" has no memory yet'):
        tw.load_into(tied(1).to("meta"), tmp_path / "m")
    module.register_state_dict_post_hook(lambda _, made, *rest: made.update(x=torch.ones(1)))
    with pytest.raises(ValueError, match="would change nothing"):
        tw.load_into(module, tmp_path / "m")


def test_a_rank_reads_its_part_of_a_distributed_tensor(tmp_path):
    from torch.distributed.tensor import Shard, init_device_mesh, zeros
    from torch.testing._internal.distributed.fake_pg import FakeStore

    whole = torch.arange(35.0).view(5, 7)
    tw.save({"rows": whole, "columns": whole + 1}, tmp_path / "m")
    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        mesh = init_device_mesh("cpu", (2,))
        state = {
            name: zeros(5, 7, device_mesh=mesh, placements=[Shard(at)])
            for at, name in enumerate(["rows", "columns"])
        }
        tw.load_into(state, tmp_path / "m")
    finally:
        torch.distributed.destroy_process_group()
    assert torch.equal(state["rows"].to_local(), whole[3:])
    assert torch.equal(state["columns"].to_local(), whole[:, 4:] + 1)


SIZES = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tied model of experts in shards. transformers merges the experts as it loads them."""
    torch.manual_seed(0)
    config = transformers.MixtralConfig(**SIZES, num_local_experts=4, tie_word_embeddings=True)
    model = AUTO.from_config(config)
    model.generation_config.max_new_tokens = 3
    path = tmp_path_factory.mktemp("model")
    model.save_pretrained(path, max_shard_size="8KB")
    return path


def check(ours, theirs):
    assert type(ours) is type(theirs) and ours.dtype == theirs.dtype and not ours.training
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)
    assert ours.generation_config.max_new_tokens == 3


def test_a_model_is_the_same_from_every_address(folder, store, monkeypatch):
    monkeypatch.setattr(_models, "WINDOW_BYTES", 1000)
    theirs, hub, site = AUTO.from_pretrained(folder), Hub("org/model"), Site(read_tree(folder))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("HF_HOME", str(store.folder))
    hub.push(read_tree(folder))
    store.run("import", folder, "tw://models/tiny/")
    try:
        for url in folder, "tw://models/tiny", "hf://org/model", f"{site.url}/":
            check(from_pretrained(AUTO, url, "cpu", store=store.folder), theirs)
        assert len(hub.asked("/revision/")) == 1
    finally:
        hub.close()
        site.close()


@pytest.mark.parametrize("window_bytes", [512, 2**20])
def test_what_is_read_ahead_is_used_or_its_damage_is_named(
    folder, store, monkeypatch, window_bytes
):
    monkeypatch.setattr(_models, "WINDOW_BYTES", window_bytes)
    store.put({f"tw://b/m/{name}": data for name, data in read_tree(folder).items()})
    ours = from_pretrained(AUTO, "tw://b/m", "cpu", store=store.folder)
    assert same(ours.state_dict(), AUTO.from_pretrained(folder).state_dict())
    monkeypatch.setattr(_models, "WINDOW_BYTES", 2**20)
    large = AUTO.from_config(type(ours.config)(**ours.config.to_dict() | {"vocab_size": 20_000}))
    tw.save(large.state_dict(), "tw://b/m/model.safetensors", store=store.folder)
    store.flip_bit(large.get_input_embeddings().weight[-9].detach().numpy().tobytes())
    with pytest.raises(OSError, match=r"tw://b/m/model\.safetensors: checksum mismatch"):
        from_pretrained(AUTO, "tw://b/m", "cpu", store=store.folder, vocab_size=20_000)


def test_options_reach_transformers(folder):
    options = {"dtype": torch.bfloat16, "attn_implementation": "eager", "rms_norm_eps": 0.1}
    ours = from_pretrained(transformers.MixtralForCausalLM, folder, "cpu", **options)
    check(ours, AUTO.from_pretrained(folder, **options))
    assert ours.config._attn_implementation == "eager" and ours.config.rms_norm_eps == 0.1
    head = transformers.AutoModelForSequenceClassification
    assert from_pretrained(head, folder, "cpu", num_labels=5).score.out_features == 5


def test_a_model_that_does_not_fit_its_configuration_is_an_error(folder, tmp_path):
    model = AUTO.from_pretrained(folder)
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        from_pretrained(AUTO, tmp_path, "cpu")
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "generation_config.json").write_text('{"max_new_tokens": 3}')
    state = model.state_dict()
    tw.save(state, tmp_path / "model.safetensors")
    check(from_pretrained(AUTO, tmp_path, "cpu"), model)
    with pytest.raises(ValueError, match=r"has the shape \(64, 16\), but in the model \(65, 16\)"):
        from_pretrained(AUTO, tmp_path, "cpu", vocab_size=65)
    del state["model.norm.weight"]
    tw.save(state, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r'lack "model\.norm\.weight"'):
        from_pretrained(AUTO, tmp_path, "cpu")


def test_an_older_model_keeps_the_generation_settings_of_its_configuration(folder, tmp_path):
    files = {name: data for name, data in read_tree(folder).items() if "generation" not in name}
    config = json.loads(files["config.json"]) | {"num_beams": 4}
    write_tree(tmp_path, files | {"config.json": json.dumps(config).encode()})
    assert from_pretrained(AUTO, tmp_path, "cpu").generation_config.num_beams == 4


def test_a_wrong_call_is_told_what_to_do(folder, tmp_path):
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(OSError, match=f"{tmp_path}/config.json.* not a valid JSON"):
        from_pretrained(AUTO, tmp_path, "cpu")
    with pytest.raises(ValueError, match="this is a file"):
        from_pretrained(AUTO, folder / "config.json", "cpu")
    for arguments in (folder, AUTO), (nn.Linear, folder):
        with pytest.raises(ValueError, match="expected a class of transformers"):
            from_pretrained(*arguments, "cpu")
    with pytest.raises(ValueError, match="from_pretrained renames and merges"):
        tw.load_into(AUTO.from_pretrained(folder), folder)


def test_a_models_own_code_runs_only_if_it_is_trusted(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "hf"))
    files = read_tree(folder) | {"own.py": b"import transformers as t\n"}
    files["own.py"] += b"class Own(t.MixtralForCausalLM): pass\n"
    config = json.loads(files["config.json"]) | {"auto_map": {AUTO.__name__: "own.Own"}}
    write_tree(tmp_path / "model", files | {"config.json": json.dumps(config).encode()})
    for trusts, name in (False, "MixtralForCausalLM"), (True, "Own"):
        model = from_pretrained(AUTO, tmp_path / "model", "cpu", trust_remote_code=trusts)
        assert type(model).__name__ == name
