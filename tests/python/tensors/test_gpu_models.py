"""Conversion, load_into and from_pretrained on a real GPU."""

import pytest
from support import python

import tensorwell as tw
from tensorwell import _blocks, _filling, _models

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def peak_of(work):
    """Its result, and the most memory that it has taken."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return work(), torch.cuda.max_memory_allocated() - before


def test_dtype_converts_on_the_gpu_with_no_second_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(_filling, "STAGING_BYTES", 2**20)
    tensors = {f"w{n}": torch.randn(1000, 1001, device="cuda") for n in range(4)}
    tw.save(tensors | {"tied": tensors["w0"], "ids": torch.arange(5)}, tmp_path / "m")
    loaded, peak = peak_of(lambda: tw.load(tmp_path / "m", dtype=torch.bfloat16))
    assert all(torch.equal(loaded[name], t.bfloat16()) for name, t in tensors.items())
    assert loaded["tied"] is loaded["w0"] and loaded["ids"].dtype == torch.int64
    assert peak < 12 * 2**20


def test_small_experts_share_blocks_that_outlive_work_on_other_streams(tmp_path):
    tensors = {f"e{n}": torch.full((33, 7), n + 1.0) for n in range(_blocks.CROWD_MIN_TENSORS)}
    tw.save(tensors | {"norm": torch.ones(3)}, tmp_path / "m")
    before, loaded = torch.cuda.memory_allocated(), tw.load(tmp_path / "m")
    assert torch.equal(torch.stack([*loaded.values()][:-1]).cpu(), torch.stack([*tensors.values()]))
    assert loaded["e1"].is_cuda and loaded["e1"].untyped_storage().nbytes() == 33 * 7 * 4
    total, size = torch.zeros(33, 7, device="cuda"), 1024 * len(tensors)
    total += total
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        total += loaded["e1"]
        loaded["e1"].record_stream(torch.cuda.current_stream())
    del loaded
    assert torch.cuda.memory_allocated() - before <= 1024
    torch.zeros(size, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    assert total.mean() == 2


def test_large_tensors_take_few_allocations_and_are_freed_one_by_one(tmp_path):
    tw.save({f"w{n}": torch.ones(3 * 2**20 + n) for n in range(16)}, tmp_path / "m")
    torch.cuda.empty_cache()
    before, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    kept = tw.load(tmp_path / "m")["w3"]
    assert torch.cuda.memory_allocated() - before < 13 * 2**20 and kept.min() == 1
    assert torch.cuda.memory_reserved() - reserved < 220 * 2**20


def test_a_module_on_the_gpu_and_the_host_is_filled_after_its_pending_work(tmp_path):
    def build():
        return torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))

    saved, module = build(), build().cuda()
    module[2].half(), module[3].cpu()
    tw.save(saved.state_dict(), tmp_path / "m")
    torch.cuda._sleep(100_000_000)
    module[0].weight.data.zero_()
    tw.load_into(module, tmp_path / "m")
    for ours, theirs in zip(module.parameters(), saved.parameters(), strict=True):
        assert torch.equal(ours, theirs.to(ours))


def test_from_pretrained_gives_equal_logits_with_no_second_copy(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers", "5.0")
    pytest.importorskip("accelerate")
    from tensorwell.huggingface import from_pretrained

    monkeypatch.setattr(_models, "WINDOW_BYTES", 2**22)
    auto, tokens = transformers.AutoModelForCausalLM, torch.arange(8, device="cuda")[None]
    sizes = {"vocab_size": 4000, "hidden_size": 512, "intermediate_size": 1024}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=8, tie_word_embeddings=True)
    auto.from_config(config).save_pretrained(tmp_path)
    for dtype in torch.float32, torch.bfloat16:
        ours, peak = peak_of(lambda dtype=dtype: from_pretrained(auto, tmp_path, dtype=dtype))
        theirs = auto.from_pretrained(tmp_path, dtype=dtype, device_map="cuda")
        assert ours.lm_head.weight is ours.model.embed_tokens.weight
        assert torch.equal(ours(tokens).logits, theirs(tokens).logits)
        assert peak < 1.7 * sum(tensor.nbytes for tensor in ours.parameters())


def test_experts_are_merged_as_transformers_does_or_the_lack_of_memory_is_named(tmp_path):
    transformers = pytest.importorskip("transformers", "5.0")
    pytest.importorskip("accelerate")
    from tensorwell.huggingface import from_pretrained

    auto, tokens = transformers.AutoModelForCausalLM, torch.arange(8, device="cuda")[None]
    sizes = {"vocab_size": 64, "hidden_size": 512, "intermediate_size": 2048}
    auto.from_config(transformers.MixtralConfig(**sizes, num_hidden_layers=1)).save_pretrained(
        tmp_path
    )
    # The files' 99 MiB fit, but merging takes 32 more. A new process has nothing in its cache.
    code = """if True:
        import sys, pytest, torch, transformers
        from tensorwell.huggingface import from_pretrained
        torch.cuda.set_per_process_memory_fraction(115 * 2**20 / torch.cuda.mem_get_info()[1])
        with pytest.raises(MemoryError, match=f"{sys.argv[1]}: out of memory on cuda:0"):
            from_pretrained(transformers.AutoModelForCausalLM, sys.argv[1])"""
    python(code, tmp_path)
    ours, theirs = from_pretrained(auto, tmp_path), auto.from_pretrained(tmp_path, device_map=0)
    assert torch.equal(ours(tokens).logits, theirs(tokens).logits)
