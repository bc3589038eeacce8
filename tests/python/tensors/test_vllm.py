"""The loader for vLLM, inside vLLM's own classes. `make test-vllm` installs those."""

import pytest
from support import plain_server

pytest.importorskip("vllm", reason="`make test-vllm` runs these")

import torch
import transformers
from vllm.config import DeviceConfig, LoadConfig, VllmConfig, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.models import ModelRegistry, registry


class Receiver(torch.nn.Module):
    def load_weights(self, weights):
        self.received = dict(weights)
        return set(self.received)


def weights_by(load_format, model):
    config = EngineArgs(model=str(model), load_format=load_format).create_model_config()
    receiver = Receiver()
    with set_current_vllm_config(VllmConfig(device_config=DeviceConfig("cpu"))):
        get_model_loader(LoadConfig(load_format)).load_weights(receiver, config)
    return config, receiver.received


def test_vllm_gets_the_same_tensors_from_every_address(tmp_path, store, monkeypatch):
    # vLLM would look at the model's class in another process.
    monkeypatch.setattr(registry, "_run_in_subprocess", lambda work: work())
    assert "LlamaForCausalLM" in ModelRegistry.get_supported_archs()
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELL_STORE", str(store.folder))
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, vocab_size=64, num_hidden_layers=2)
    )
    model.save_pretrained(tmp_path / "model", max_shard_size="100KB")
    store.run("import", tmp_path / "model", "tw://models/tiny/")
    _, theirs = weights_by("auto", tmp_path / "model")
    with plain_server(store, monkeypatch):
        for url in tmp_path / "model", "tw://models/tiny", "s3://models/tiny/":
            config, ours = weights_by("tensorwell", url)
            assert config.served_model_name == str(url) and config.hf_config.hidden_size == 64
            assert ours.keys() == theirs.keys()
            assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
        with pytest.raises(FileNotFoundError, match=r"no config\.json"):
            weights_by("tensorwell", "tw://models/other")
