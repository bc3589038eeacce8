"""`mark` and the records, on a stand-in card whose clock makes each rate known."""

import json
import signal
from datetime import datetime, timezone

import pytest
from fake_card import FakeCard
from support import Store

SMALL = ("mark", "--size", 64, "--copy-size", "1MiB")
RATES = {
    "fp16_tflops": 2 * 64**3 / 0.1 / 1e12,
    "bf16_tflops": 2 * 64**3 / 0.1 / 1e12,
    "copy_gb_per_s": 2 / 10,
    "host_to_gpu_gb_per_s": 1 / 50,
    "gpu_to_host_gb_per_s": 1 / 50,
}
PRODUCTS = {"fp16_tflops", "bf16_tflops"}
COPIES = set(RATES) - PRODUCTS


@pytest.fixture
def card(tmp_path):
    return FakeCard(tmp_path)


def mark(card, *words, **options):
    (record,) = card.records(*SMALL, *words, **options)
    return record


def test_a_healthy_card(card):
    rental = ["--provider", "Acme", "--region", "north", "--instance-type", "g1"]
    price = ["--price-per-hour", "$2.50", "--price-date", "2026/3/9", "--price-terms", "spot"]
    record = mark(card, *rental, *price, "--allocation", "a7", "--repeats", 3)
    assert record["metrics"] == pytest.approx(RATES, rel=1e-4)
    assert {name: len(rates) for name, rates in record["samples"].items()} == dict.fromkeys(
        RATES, 3
    )
    assert (record["status"], record["flags"], record["notes"]) == ("ok", [], [])
    assert [record[name] for name in ("provider", "region", "instance_type", "allocation")] == [
        *rental[1::2],
        "a7",
    ]
    assert record["price"] == {"usd_per_hour": 2.5, "date": "2026-03-09", "terms": "spot"}
    assert record["settings"] == {"size": 64, "copy_bytes": 2**20, "repeats": 3, "seconds": 1}
    (gpu,) = record["gpus"]
    assert gpu["uuid"] == "GPU-74686520-6661-6b65-2773-20555549442e"
    assert (gpu["form_factor"], gpu["mig"], record["driver"]) == ("PCIe", None, "580.1")
    details = record["details"]
    assert (details["health"], details["throttle_reasons"]) == ([], ["power_cap"])
    assert details["before"]["power_limit_w"] == 350
    assert set(details["tests"]["fp16_tflops"]["sensors"]["power_w"]) == {350}
    taken = datetime.strptime(record["time"], "%Y-%m-%dT%H:%M:%S%z")
    assert abs((datetime.now(timezone.utc) - taken).total_seconds()) < 3600


def test_every_card_or_the_chosen_one(card):
    first, second = card.records(*SMALL, traits="twin")
    assert first["gpus"][0]["uuid"] != second["gpus"][0]["uuid"]
    assert first["allocation"] == second["allocation"] and first["id"] != second["id"]
    assert second["flags"] == []
    assert mark(card, "--device", "CUDA:1", traits="twin")["gpus"] == second["gpus"]
    assert "sees 2" in card.run(*SMALL, "--device", "cuda:2", traits="twin", status=3).stderr


def test_the_table(card):
    text = card.run(*SMALL, traits="eight_lanes").stdout
    assert "Stand-in PCIe" in text and "1500 MHz   350 W    61 °C" in text
    assert "note: The link is PCIe 5 x8" in text
    assert "? MHz" in card.run(*SMALL, traits="mig").stdout


@pytest.mark.parametrize(
    ("trait", "words", "absent"),
    [
        ("one_wrong_element", "wrong in 1 of its 64 rows", PRODUCTS),
        ("not_a_number", "wrong in 1 of its 64 rows", PRODUCTS),
        ("lazy", "the product is wrong", PRODUCTS),
        ("short_copy", "the copy is wrong near byte 1048568", {"copy_gb_per_s"}),
        ("uploads_zeros", "100% of it is zeros", set(RATES)),
        ("stopped_clock", "timer gives 0 s", set(RATES)),
        ("bad_memory", "could not correct, during the run", set()),
    ],
)
def test_a_wrong_result_never_passes(card, trait, words, absent):
    record = mark(card, traits=trait, status=1)
    assert record["status"] == "failed" and words in " ".join(record["notes"])
    assert set(record["metrics"]) == set(RATES) - absent


def test_a_cold_card_gives_its_sustained_rate(card):
    record = mark(card, traits="cold")
    assert record["metrics"] == pytest.approx(RATES, rel=1e-4) and record["flags"] == []
    assert record["details"]["tests"]["fp16_tflops"]["warm_up"][0] > 1.2 * RATES["fp16_tflops"]
    assert mark(card, traits="fading")["flags"] == ["noisy", "unsettled"]


@pytest.mark.parametrize(
    ("trait", "flags", "health"),
    [
        ("latecomer", ["other_process"], []),
        ("hidden_neighbour", ["other_process"], []),
        ("overheats", [], ["hot"]),
        ("power_lowered", [], ["power_lowered"]),
        ("remap_pending", [], ["remap_pending"]),
        ("eight_lanes", [], []),
    ],
)
def test_what_the_sensors_show_is_a_note(card, trait, flags, health):
    record = mark(card, traits=trait)
    assert (record["status"], len(record["notes"])) == ("ok", 1)
    assert (record["flags"], record["details"]["health"]) == (flags, health)


def test_denied_queries_are_unknown(card):
    record = mark(card, traits="mig")
    (gpu,) = record["gpus"]
    assert (gpu["model"], gpu["mig"], gpu["uuid"][:4]) == ("Stand-in PCIe", "3g.40gb", "MIG-")
    assert set(record["details"]["before"].values()) == {None}
    assert record["details"]["throttle_reasons"] is None
    card.spoil("libnvidia-ml.so.1")
    record = mark(card)
    assert (record["status"], record["driver"], record["notes"]) == ("ok", None, [])


def test_what_is_missing_gives_no_figure(card, tmp_path):
    record = mark(card, "--copy-size", "4MiB", traits="little_memory", status=3)
    assert (record["status"], set(record["metrics"])) == ("partial", PRODUCTS)
    assert "it needs 8 MiB: cannot allocate GPU memory" in record["notes"][0]
    card.spoil("libcublas.so.12")
    record = mark(card, status=3)
    assert set(record["metrics"]) == COPIES and "there is no cuBLAS" in record["notes"][0]
    card.spoil("libcuda.so.1")
    done = card.run(*SMALL, "-o", tmp_path / "marks.jsonl", status=3)
    assert "there is no NVIDIA GPU" in done.stderr and done.stdout == ""
    assert not any(path.stat().st_size for path in tmp_path.glob("marks.jsonl"))


def test_a_hang_ends_with_the_results_so_far(card, tmp_path):
    waiting = card.start(*SMALL, "--timeout", 0.1, traits="driver_hangs")
    card.run(*SMALL, "--timeout", 2, "-o", tmp_path / "marks", traits="copy_hangs", status=3)
    record = json.loads((tmp_path / "marks").read_text())
    assert (record["status"], set(record["metrics"])) == ("partial", PRODUCTS)
    assert record["notes"] == ["The deadline of 2 s passed, and the GPU does not answer."]
    assert "gave no answer" in waiting.communicate(timeout=60)[1] and waiting.returncode == 3


def test_ctrl_c_keeps_the_record(card, tmp_path):
    with card.start(
        *SMALL, "--repeats", 1000, "--seconds", 600, "-o", tmp_path / "marks"
    ) as running:
        assert "measuring cuda:0" in running.stderr.readline()
        running.send_signal(signal.SIGINT)
        running.communicate(timeout=60)
    record = json.loads((tmp_path / "marks").read_text())
    assert (running.returncode, record["status"]) == (-signal.SIGINT, "partial")


@pytest.mark.parametrize(
    "words",
    [
        ["--repeats", "0"],
        ["--seconds", "0"],
        ["--size", "8"],
        ["--device", "cpu"],
        ["--device", "cuda:x"],
        ["--price-per-hour", "2,50"],
        ["--price-terms", "spot"],
        ["--price-per-hour", "1", "--price-date", "03/04/2026"],
        ["--price-per-hour", "1", "--price-date", "2026-02-30"],
    ],
)
def test_wrong_usage(card, words):
    done = card.run("mark", *words, status=2)
    assert done.stdout == "" and "measuring" not in done.stderr


def test_records_are_appended_to_a_file(card, tmp_path):
    marks = tmp_path / "marks.jsonl"
    marks.write_text('{"tensorwell_record":1,"kind":"ma')
    name = 'a "name"\nwith <b>é</b>'
    writers = [card.start(*SMALL, "--provider", name, "-o", marks) for _ in range(3)]
    assert [writer.communicate() and writer.returncode for writer in writers] == [0, 0, 0]
    _, *lines = marks.read_text().splitlines()
    assert [json.loads(line)["provider"] for line in lines] == [name.replace("\n", "\\x0a")] * 3


def test_a_bad_destination_is_refused_first(card, tmp_path):
    precious = tmp_path / "labels.csv"
    precious.write_text("name,label\n" * 10)
    done = card.run(*SMALL, "-o", precious, status=2)
    assert "something other than records" in done.stderr and "measuring" not in done.stderr
    assert precious.read_text() == "name,label\n" * 10
    assert "measuring" not in card.run(*SMALL, "-o", "/proc/none/marks", status=1).stderr


def test_records_go_to_the_store(card):
    for address in ("tw://fleet/one.jsonl", "tw://fleet/many/") * 2:
        card.run(*SMALL, "-o", address)
    kept = Store(card.store).contents("tw://fleet/")
    assert sorted(data.count(b"\n") for data in kept.values()) == [1, 1, 2]
    assert kept["one.jsonl"].count(b'"kind":"mark"') == 2
