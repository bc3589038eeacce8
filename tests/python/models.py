"""Seeded arrays to save and load, and how to compare them."""

import math

import numpy as np

import tensorwell as tw


def load(url, **options):
    return tw.load(url, "cpu", framework="numpy", **options)


def seeded(dtype, shape, seed=0):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    data = np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 256, size, np.uint8)
    return data.view(dtype).reshape(shape)


def facts(tensors):
    return {name: (t.dtype.name, t.shape, t.tobytes()) for name, t in tensors.items()}


def model():
    return {
        "embed": seeded("float32", (3000, 3001), 1),
        "layers.0.q": seeded("float16", (256, 512), 2),
        "layers.0.o": seeded("int16", (513, 700), 3),
        "layers.1.q": seeded("uint8", (7, 11, 13, 90), 4),
        "step": np.array(7),
        "empty": np.zeros((0, 5), "float32"),
    }
