"""A tiny Llama, and quiet arguments for transformers' Trainer."""

import torch
import transformers
from training import die


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 64}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    return transformers.LlamaForCausalLM(config)


def arguments(folder, **options):
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "logging_strategy": "no"}
    return transformers.TrainingArguments(str(folder), **quiet | options)


def watched(seen, dies_at=None):
    """A model that appends the tokens which it trains on to `seen`."""

    def watch(model, _, inputs):
        if model.training and len(seen) == dies_at:
            die()
        seen.extend([inputs["input_ids"].tolist()] * model.training)

    model = llama()
    model.register_forward_pre_hook(watch, with_kwargs=True)
    return model
