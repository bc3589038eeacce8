"""Batches and pytrees for JAX. It runs in a process of its own, since its threads forbid forks."""

import manual
import pytest
from support import python

pytest.importorskip("jaxlib")
newcomer = pytest.fixture(manual.newcomer)


def test_batches_pytrees_and_the_manuals_example(newcomer, tmp_path):
    (example,) = [code for code in manual.blocks("python") if 'framework="jax"' in code]
    code = example.replace('256, framework="jax"', '256, framework="jax", device="cpu"')
    code += "import jax_checks, sys; jax_checks.check_all(sys.argv[1], 'cpu'); print(state['step'])"
    assert python(code, tmp_path, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2") == "1\n"
