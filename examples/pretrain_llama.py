"""Pre-trains a small Llama on a 70/30 mix of two datasets where they lie, with no preparation.

python pretrain_llama.py s3://data/web/ s3://data/code/ --tokenizer HuggingFaceTB/SmolLM2-135M
"""

import argparse

import torch
import transformers

import tensorwell as tw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("web", help='Parquet files with a column "text"')
parser.add_argument("code", help='.jsonl.zst files with a field "text"')
parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--layers", type=int, default=12)
parser.add_argument("--length", type=int, default=2048)
parser.add_argument("--device", default="cuda")
options = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(options.tokenizer)
sources = {"web": tw.scan(options.web), "code": tw.scan(options.code)}
mixed = tw.mix(sources, {"web": 0.7, "code": 0.3})
tokens = tw.Tokens(options.length, field="text", tokenizer=tokenizer)
loader = tw.Loader(mixed, batch_size=8, decode=tokens, device=options.device)
batches = iter(loader)  # it starts to read while the model is built

config = transformers.LlamaConfig(
    vocab_size=len(tokenizer),
    hidden_size=64 * options.layers,
    intermediate_size=176 * options.layers,
    num_hidden_layers=options.layers,
    num_attention_heads=options.layers,
    use_cache=False,  # with a cache, transformers lets a row's documents attend to each other
)
with torch.device(options.device):
    model = transformers.LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), 6e-4, betas=(0.9, 0.95), fused=True)
schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 20, options.steps)

for step, batch in zip(range(1, options.steps + 1), batches, strict=False):
    with torch.autocast(options.device, torch.bfloat16):
        loss = model(**batch.to_dict()).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
    if step % 20 == 1 or step == options.steps:
        print(f"step {step}: loss {loss.item():.3f}", flush=True)

stats = loader.stats()
shares = ", ".join(f"{name} {source['share']:.1%}" for name, source in stats["sources"].items())
print(f"{stats['tokens']:,} tokens ({shares}) at {stats['tokens'] / stats['seconds']:,.0f}/s")
print(f"Waited for data {stats['wait_share']:.2%} of the time")
