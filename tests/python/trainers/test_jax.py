"""Batches and pytrees for JAX. It runs in a process of its own, since its threads forbid forks."""

import pytest
from support import python

pytest.importorskip("jaxlib")


def test_batches_and_pytrees(tmp_path):
    code = "import jax_checks, sys; jax_checks.check_all(sys.argv[1], 'cpu')"
    python(code, tmp_path, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
