"""Weights in the shapes of Llama 3, and a way to measure each contender in a fresh process."""

import multiprocessing
import os
from collections.abc import Callable
from typing import Any

import torch

DEADLINE_S = 150

# Asking CUDA itself whether there is a GPU would spoil it for forked children.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def shapes_of(width: int, inner: int, layers: int, head: bool) -> dict[str, tuple[int, ...]]:
    shapes = {"model.embed_tokens": (128_256, width), "model.norm": (width,)}
    for layer in range(layers):
        own = {
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (width // 4, width),
            "self_attn.v_proj": (width // 4, width),
            "self_attn.o_proj": (width, width),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    if head:
        shapes["lm_head"] = (128_256, width)
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def weights(width: int, inner: int, layers: int, head: bool) -> dict[str, torch.Tensor]:
    """Seeded, in bfloat16, on the GPU."""
    torch.manual_seed(0)
    return {
        name: torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        for name, shape in shapes_of(width, inner, layers, head).items()
    }


def large() -> dict[str, torch.Tensor]:
    """Llama 3 8B with 14 of its layers: 8.2 GB in 129 tensors."""
    return weights(4096, 14_336, 14, True)


def small() -> dict[str, torch.Tensor]:
    """Llama 3.2 1B with 14 of its layers: 2.08 GiB in 128 tensors."""
    return weights(2048, 8192, 14, False)


def size_of(tensors: dict[str, torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def digest(tensors: dict[str, torch.Tensor]) -> dict[str, int]:
    assert all(tensor.is_cuda for tensor in tensors.values())
    return {name: int(t.view(torch.int32).sum()) for name, t in tensors.items()}


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    """Its result, from a process that has not used the GPU before; None if it fails or hangs."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(work(*arguments)))
    child.start()
    child.join(DEADLINE_S)
    child.kill()
    return None if results.empty() else results.get()
