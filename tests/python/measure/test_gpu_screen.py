"""FP8, the burn, the test of memory and the copies between GPUs, on real ones."""

import json
import os
import shutil
import subprocess

import pytest
from flip_bit import check_both_caught, flipping_environment

pytestmark = [
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU"),
    pytest.mark.whole_gpu,
]

QUICK = ["--size", "4096", "--copy-size", "64MiB", "--seconds", "0.02", "--repeats", "2"]


def mark(*words, status, **variables):
    command = ["tensorwell", "mark", *QUICK, "--memory", "--burn", "0.5s", "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    records = json.loads(done.stdout)["records"]
    print(records[0]["metrics"], records[0]["notes"], records[0]["details"].get("events"))
    assert done.returncode == status, done.stderr
    return records


def test_a_healthy_node():
    records = mark(status=0)
    for record in records:
        tests, (gpu,) = record["details"]["tests"], record["gpus"]
        assert tests["burn_tflops"]["passes"] > 10 and tests["burn_tflops"]["mismatches"] == 0
        assert tests["memory_test_gb_per_s"]["bytes"] > 0.8 * gpu["memory_bytes"]
        assert ("peer_gb_per_s" in record["metrics"]) == (len(records) > 1)
        if "A100" not in gpu["model"]:
            assert record["metrics"].get("fp8_tflops", 0) > record["metrics"]["fp16_tflops"], tests[
                "fp8_tflops"
            ].get("missing")


def test_a_flipped_bit_is_caught_by_both_tests(tmp_path):
    (record,) = mark("--device", "cuda:0", status=1, **flipping_environment(tmp_path))
    check_both_caught(record)
