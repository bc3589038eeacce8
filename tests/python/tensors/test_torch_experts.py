"""The blocks that a model's small experts share on a GPU, here in host memory."""

import ctypes
import io
import weakref

import pytest
import safetensors.torch
import torch

from tensorwell import _blocks

ROWS = [("norm", "float32", (3,), 12)]
for n in range(5):
    ROWS += [(f"up{n}", "bfloat16", (2, 3), 12), (f"down{n}", "float8_e4m3fn", (3, 200), 600)]


@pytest.fixture
def blocks(monkeypatch):
    monkeypatch.setattr(_blocks, "CROWD_MIN_TENSORS", 5)
    monkeypatch.setattr(_blocks, "BLOCK_BYTES", 2048)
    return lambda: _blocks.allocate(torch, "cpu", ROWS)


def filled(blocks):
    def read(addresses):
        for number, (address, row) in enumerate(zip(addresses, ROWS, strict=True)):
            ctypes.memset(address, number, row[3])

    assert blocks.other_rows() == ROWS[:1]
    norm = torch.empty(3)
    return blocks.fill([norm], [norm.data_ptr()], read)


def test_no_library_sees_that_they_share_memory(blocks):
    tensors = filled(blocks())
    for number, (tensor, (_, dtype, shape, size)) in enumerate(zip(tensors, ROWS, strict=True)):
        assert (tensor.dtype, tensor.shape) == (getattr(torch, dtype), shape)
        assert tensor.untyped_storage().tolist() == [number] * size and tensor._base is None
    named = {row[0]: tensor for row, tensor in zip(ROWS, tensors, strict=True)}
    assert safetensors.torch.load(safetensors.torch.save(named)).keys() == named.keys()
    torch.save(named["up1"], file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue())).untyped_storage().nbytes() == 12


def test_a_block_is_freed_with_its_last_tensor(blocks):
    made = blocks()
    memories = [weakref.ref(block.memory) for block in made._blocks]
    kept = filled(made)[-1]
    del made
    assert [memory() is not None for memory in memories] == [False] * 4 + [True]
    del kept
    assert memories[-1]() is None


def test_few_or_large_tensors_get_no_block(blocks):
    assert _blocks.allocate(torch, "cpu", ROWS[:-2]) is None
    assert _blocks.allocate(torch, "cpu", [("w", "uint8", (2**21,), 2**21)] * 5) is None
