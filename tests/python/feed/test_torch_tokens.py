"""Rows of tokens in transformers: its collator's definitions, its models and its chat templates."""

import itertools
import json
import subprocess
import sys

import pytest
import token_files as files
from support import ROOT
from token_files import numbered, parquet, segments_of

import tensorwell as tw

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

DOCUMENTS = numbered(30, longest=40)
CHATS = [
    [("system", "Be brief."), ("user", "Hi é"), ("assistant", "Hi é")],
    [("user", "2+2?"), ("assistant", "4"), ("user", "4"), ("assistant", "Yes, 4.")],
    [("user", "Nobody answers")],
]
TURN = "<{{ m.role }}>\n%s\n"
TEMPLATES = {
    "plain": TURN % "{{ m.content }}</s>",
    "marked": TURN
    % "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}</s>{% endgeneration %}"
    "{% else %}{{ m.content }}</s>{% endif %}{{ '' }}",
    "rewriting": TURN % "{{ m.content }}</s>{{ '!' if loop.last else '' }}",
}


@pytest.mark.parametrize("pack", ["concat", "fit", None])
def test_a_packed_batch_has_the_loss_of_its_documents_one_by_one(tmp_path, pack):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=1000, num_hidden_layers=2, initializer_range=0.5, use_cache=False, **sizes
    )
    model = transformers.LlamaForCausalLM(config)
    source = parquet(tmp_path, input_ids=DOCUMENTS)
    (batch,) = tw.Loader(source, 30, decode=tw.Tokens(48, pack=pack), device="cpu")
    alone = [torch.tensor([ids]) for ids in segments_of(batch) if len(ids) > 1]
    losses = [model(ids, labels=ids).loss * (ids.numel() - 1) for ids in alone]
    expected = sum(losses) / sum(ids.numel() - 1 for ids in alone)
    assert model(**batch.to_dict()).loss.item() == pytest.approx(expected.item(), rel=1e-5)
    if pack:
        blurred = model(batch["input_ids"], labels=batch["labels"]).loss
        assert blurred.item() != pytest.approx(expected.item(), rel=1e-4)


def test_a_batch_is_what_the_flattening_collator_makes(tmp_path):
    source = parquet(tmp_path, input_ids=DOCUMENTS)
    batch = next(iter(tw.Loader(source, 1, decode=tw.Tokens(200), device="cpu")))
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    expected, ours = collate([{"input_ids": ids} for ids in segments_of(batch)]), batch.to_dict()
    assert ours.keys() == expected.keys()
    for name, value in expected.items():
        assert type(ours[name]) is type(value)
        torch.testing.assert_close(ours[name], value)


def chat_tokenizer(template):
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    made = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    whole = template and (
        "{% for m in messages %}" + template + "{% endfor %}"
        "{% if add_generation_prompt %}<assistant>\n{% endif %}"
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, eos_token="</s>", chat_template=whole
    )


@pytest.mark.parametrize(
    ("template", "kind"), [*itertools.product(TEMPLATES, ["parquet"]), ("plain", "prepared")]
)
def test_only_the_assistants_turns_are_learned(tmp_path, template, kind):
    tokenizer = chat_tokenizer(TEMPLATES[template])
    chats = [[{"role": role, "content": text} for role, text in chat] for chat in CHATS]
    if kind == "parquet":
        source = parquet(tmp_path / "in", messages=chats)
        decode = tw.Tokens(100, tokenizer=tokenizer, mask="assistant", pack=None)
    else:
        files.write_lines(tmp_path / "in/0.jsonl", ({"messages": chat} for chat in chats))
        tokenizer.save_pretrained(tmp_path / "model")
        decode = tw.Tokens(100, tokenizer=tmp_path / "model", mask="assistant", pack=None)
        source = tw.prepare(tmp_path / "in", tmp_path / "out", decode=decode)
    (batch,) = tw.Loader(source, decode=decode, shuffle=False, device="cpu")
    for chat, ids, real in zip(chats, batch["input_ids"], batch["attention_mask"], strict=True):
        assert ids[real == 1].tolist() == tokenizer.apply_chat_template(chat)["input_ids"]
    learned = [tokenizer.decode(labels[labels != -100]) for labels in batch["labels"]]
    assert learned == ["Hi é</s>", "4</s>Yes, 4.</s>", ""]


def test_bad_conversations_are_named(tmp_path):
    source = parquet(tmp_path, messages=[json.dumps([{"role": "user", "content": "a"}]), "[1]"])
    for template, message in (None, "chat template"), (TEMPLATES["plain"], r"row.*\"role\""):
        decode = tw.Tokens(9, tokenizer=chat_tokenizer(template), mask="assistant")
        with pytest.raises(tw.Error, match=message):
            list(tw.Loader(source, decode=decode, device="cpu"))


def test_the_example_pre_trains_from_s3(tmp_path):
    assert len((ROOT / "examples/pretrain_llama.py").read_text().splitlines()) < 60
    options = ["--device=cpu", "--layers=1", "--length=16", "--steps=5"]
    command = [sys.executable, ROOT / "bench/tokens.py", "llama", *options]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "step 5: loss" in said and "640 tokens (web 70.0%, code 30.0%)" in said
