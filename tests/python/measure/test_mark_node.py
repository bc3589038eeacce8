"""`mark` for a whole node, on stand-in cards: FP8, the burn, memory, pairs and events."""

import pytest
from fake_card import FakeCard
from flip_bit import check_both_caught, flipping_environment

SMALL = ("mark", "--size", 64, "--copy-size", "1MiB", "--repeats", 2)
STRESS = ("--burn", "0.5min", "--memory")


@pytest.fixture
def card(tmp_path):
    return FakeCard(tmp_path)


def test_a_healthy_node(card):
    for record in card.records(*SMALL, *STRESS, traits="twin fp8"):
        metrics, details = record["metrics"], record["details"]
        assert (record["status"], record["notes"], details["gpus_at_once"]) == ("ok", [], 2)
        assert metrics["fp8_tflops"] == pytest.approx(2 * metrics["fp16_tflops"], 1e-4)
        assert metrics["peer_gb_per_s"] == pytest.approx(1 / 20, 1e-4)
        assert details["tests"]["burn_tflops"]["passes"] == pytest.approx(300, abs=3)
        assert details["tests"]["memory_test_gb_per_s"]["bytes"] == 6 * 2**20
        assert details["events"] == {"xids": [], "nvlink_errors": 0, "pcie_replays": 0}
    text = card.run(*SMALL, "--memory", "--one-at-a-time", traits="twin").stdout
    assert "no wrong bit" in text and "GPU to GPU" in text and "no FP8 for this GPU" in text


@pytest.mark.parametrize(
    ("trait", "test"), [("rare_flip", "burn_tflops"), ("stuck_bit", "memory_test_gb_per_s")]
)
def test_one_wrong_bit_fails_the_gpu(card, trait, test):
    (record,) = card.records(*SMALL, *STRESS, traits=trait, status=1)
    assert record["flags"] == ["wrong_result"] and len(record["metrics"]) == 6
    assert record["details"]["tests"][test]["mismatches"] > 0 and test not in record["metrics"]


def test_the_bits_that_the_gpu_tests_plant_are_caught(card, tmp_path):
    card.environment = flipping_environment(tmp_path)
    check_both_caught(*card.records(*SMALL, *STRESS, status=1))


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ("fp8_fails", "cuBLASLt cannot multiply"),
        ("fp8_idles", "product is wrong"),
        ("twin pairs_refuse", "cannot copy to another GPU"),
    ],
)
def test_an_extra_that_fails_leaves_the_rest_standing(card, traits, cause):
    record = card.records(*SMALL, traits=traits)[0]
    assert (record["status"], record["flags"], len(record["metrics"])) == ("ok", [], 5)
    assert cause in record["notes"][0]


def test_a_wrong_copy_between_gpus(card):
    for record in card.records(*SMALL, traits="twin pairs_garble", status=1):
        assert record["flags"] == ["wrong_result"] and "peer_gb_per_s" not in record["metrics"]


def test_events_during_the_run_reach_the_verdict(card, tmp_path):
    (record,) = card.records(*SMALL, "-o", tmp_path / "m.jsonl", traits="bad_links")
    assert record["details"]["events"] == {"xids": [74], "nvlink_errors": 4, "pcie_replays": 3}
    (tmp_path / "c.ini").write_text("[hardware]\ngpus_per_host = 1\n")
    said = card.run("accept", tmp_path / "c.ini", tmp_path / "m.jsonl", status=1).stdout
    assert "NVLink" in said and "XID" in said


@pytest.mark.parametrize("time", ["0", "5 parsecs", "nan", "8d"])
def test_a_bad_duration(card, time):
    assert "is not a time like" in card.run("mark", "--burn", time, status=2).stderr
