"""`mark` and `doctor` on a real GPU."""

import json
import subprocess

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_mark_names_the_card_and_sees_another_process():
    held = torch.ones(2**28, device="cuda")
    words = ["--size", "1000", "--copy-size", "64MiB", "--seconds", "0.05", "--device", "cuda:0"]
    done = subprocess.run(["tensorwell", "mark", *words, "--json"], capture_output=True, check=True)
    (record,) = json.loads(done.stdout)["records"]
    card = torch.cuda.get_device_properties(held.device)
    assert (record["gpus"][0]["model"], record["gpus"][0]["uuid"]) == (
        card.name,
        f"GPU-{card.uuid}",
    )
    assert (record["status"], len(record["metrics"])) == ("ok", 5)
    assert "other_process" in record["flags"]
    assert 0 < record["details"]["tests"]["bf16_tflops"]["error_share"] < 0.5


def test_doctor_agrees_with_a_transfer(tmp_path):
    words = ["doctor", tmp_path, "--bytes", "16MiB", "--seconds", "0.05", "--device", "cuda:0"]
    done = subprocess.run(["tensorwell", *words, "--json"], stdout=subprocess.PIPE)
    (record,) = json.loads(done.stdout)["records"]
    details = record["details"]
    rows = details["bench"]["rows"]
    direct = any(row.get("paths", {}).get("gds") for row in rows)
    assert (details["verdict"], done.returncode) == (("direct", 0) if direct else ("indirect", 1))
    assert record["status"] == "ok" and {"posix", "staged", "auto"} <= {row["path"] for row in rows}
