"""Contracts: their verdicts on a fleet and on one machine, their drafts, and their mistakes."""

import json
from statistics import NormalDist

import numpy as np
import pytest
from fleets import EXAMPLES, SLO, gpu, lines, record, run, served, table, write
from pytest import approx

FLOOR = "[floors]\nfp16_tflops.p5 = 650\n"
STATUS = {"pass": 0, "keep": 0, "fail": 1, "return": 1, "undecided": 3}


@pytest.fixture
def judge(tmp_path):
    def judge(contract, records, *words, machine=None, **options):
        if machine is not None:
            words += ("--machine", write(tmp_path / "machine.jsonl", machine))
        files = write(tmp_path / "contract.ini", contract), write(tmp_path / "records", records)
        done = run("accept", *files, *words, "--json", status=None, **options)
        assert done.stdout, done.stderr
        verdict = json.loads(done.stdout)
        assert done.returncode == STATUS[verdict["verdict"]]
        return verdict

    return judge


def good(count, **fields):
    return [record(n, 700 + n / 100, **fields) for n in range(count)]


def bad(count):
    return [record(f"bad{n}", 600) for n in range(count)]


@pytest.mark.parametrize(
    ("percentile", "misses", "needed"),
    [(10, 0, 29), (5, 0, 59), (1, 0, 299), (5, 1, 93), (5, 2, 124)],
)
def test_a_percentile_takes_as_many_allocations_as_the_binomial_says(
    judge, percentile, misses, needed
):
    contract = f"[floors]\nfp16_tflops.p{percentile} = 650\n"
    short = judge(contract, bad(misses) + good(needed - misses - 7))
    assert (short["verdict"], short["more_to_pass"]) == ("undecided", 7)
    enough = judge(contract, bad(misses) + good(needed - misses))
    assert (enough["verdict"], enough["clauses"][0]["proven"]) == ("pass", 700)


def test_a_fail_comes_when_it_was_said_to(judge):
    more = judge(FLOOR, good(20))["more_to_fail"]
    assert judge(FLOOR, good(20) + bad(more - 1))["verdict"] == "undecided"
    failed = judge(FLOOR, good(20) + bad(more))
    assert (more, failed["verdict"]) == (4, "fail")
    assert {card["uuid"] for card in failed["clauses"][0]["cards"]} == {
        f"GPU-bad{n}" for n in range(4)
    }


def test_the_contract_sets_confidence_and_the_least_evidence(judge):
    assert judge(FLOOR + "[evidence]\nallocations = 80\n", good(60))["more_to_pass"] == 20
    assert judge(FLOOR + "[evidence]\nconfidence_percent = 99%\n", good(60))["more_to_pass"] == 30


def test_reruns_and_neighbours_are_not_new_evidence(judge):
    rented_again = [record(n % 3, 700, allocation=f"again-{n}") for n in range(70)]
    one_host = [record(f"h{n}", 700 - 100 * (n == 5), allocation="one") for n in range(70)]
    (clause,) = judge(FLOOR, rented_again + one_host)["clauses"]
    assert (clause["allocations"], clause["gpus"], clause["misses"]) == (4, 73, 1)


@pytest.mark.parametrize(
    ("runs", "misses", "doubtful"),
    [
        ([{"status": "failed"}], 1, 0),
        ([{"status": "failed"}, {"value": 700}], 0, 0),
        ([{"status": "failed", "flags": ["wrong_result"]}, {"value": 700}], 1, 0),
        ([{"value": 700, "flags": ["other_process"]}], 0, 1),
        ([{"value": 700, "status": "partial"}], 0, 1),
        ([{"value": 0}], 1, 0),
    ],
)
def test_a_card_cannot_escape_by_failing_its_test(judge, runs, misses, doubtful):
    verdict = judge(FLOOR, good(59) + [record("x", day=1 + n, **one) for n, one in enumerate(runs)])
    assert (verdict["clauses"][0]["misses"], verdict["clauses"][0]["doubtful"]) == (
        misses,
        doubtful,
    )
    assert verdict["verdict"] == ("undecided" if misses + doubtful else "pass")


def test_only_the_contracts_hardware_and_settings_count(judge):
    others = [record("a", 1, provider="Other"), record("b", 1, settings={"size": 1024})]
    others += [record("c", 1, gpus=[gpu("c", mig="1g.10gb")]), record("d", 1, driver="5801.2")]
    scope = "[hardware]\ngpu = h100 sxm\nprovider = FICTIONAL\ndriver = 580\n[mark]\nsize = 16384\n"
    assert judge(scope + FLOOR, good(59) + others)["verdict"] == "pass"
    absent = judge("[hardware]\ngpu = B200\n" + FLOOR, good(59))
    assert (absent["more_to_pass"], absent["reasons"][0][:25]) == (59, "No record has fp16_tflops")
    assert absent["reasons"][1] == "The records are of Test H100 SXM from Fictional."


def test_a_contract_can_single_out_a_name_or_a_count_of_gpus(judge):
    rows = table("gpu,uuid,fp16_tflops", [("H100", 1, 700), ("H100 PCIe", 2, 500)])
    assert judge("[hardware]\ngpu = h100\n" + FLOOR, rows)["clauses"][0]["estimate"] == 700
    servers = [served(1, 10), served(2, 20, gpus=[gpu("a"), gpu("b")])]
    contract = "[replay]\ngpus = 2\n[floors]\ngoodput_tokens_per_s.p5 = 1\n"
    assert judge(contract, servers)["clauses"][0]["estimate"] == 20


def test_a_fleet_just_below_its_floor_seldom_passes(judge):
    generator = np.random.default_rng(1)
    names = [f"m{n}" for n in range(32)]
    floor = NormalDist(700, 10).inv_cdf(0.055)
    contract = "[floors]\n" + "".join(f"{name}.p5 = {floor}\n" for name in names)
    verdicts = []
    for count in (59, 93, 124, 200) * 10:
        rows = [(n, *values) for n, values in enumerate(generator.normal(700, 10, (count, 32)))]
        clauses = judge(contract, table(",".join(["uuid", *names]), rows), fast=True)["clauses"]
        verdicts += [clause["verdict"] for clause in clauses]
    assert 0.01 < verdicts.count("pass") / len(verdicts) <= 0.05


def test_slos_cost_and_capacity(judge, tmp_path):
    metrics = {"goodput_tokens_per_s": 1000, "ttft_ms_p99": 400}
    records = [served(n, 0, metrics=metrics) for n in range(59)]
    sheet = "provider,terms,price,capacity\nFictional,spot,1.80,16\nFictional,1-year,3.60,64\n"
    prices = "--prices", write(tmp_path / "prices.csv", sheet)

    def verdict(ttft, cost, *words):
        contract = f"[slo]\nttft_ms_p99.p95 = {ttft}\n[cost]\nusd_per_million_tokens.p95 = {cost}\n"
        return judge(contract, records, *words)["verdict"]

    assert verdict("400 ms", "$0.51\nterms = spot\ncapacity = 16", *prices) == "pass"
    assert verdict(399, "0.51\nterms = spot", *prices) == "fail"
    assert verdict(400, "0.51\nterms = 1-year", *prices) == "fail"
    assert verdict(400, "0.51\nterms = spot\ncapacity = 17", *prices) == "fail"
    assert verdict(400, 0.51) == "undecided"


@pytest.mark.parametrize(
    ("rule", "change", "cure"),
    [
        (
            "new_driver = yes",
            served(0, 1, day=2, driver="590.1"),
            record(0, 700, 3, driver="590.1"),
        ),
        (
            "new_host = yes",
            served(0, 1, day=2, host={"name": "b"}),
            record(0, 700, 3, host={"name": "b"}),
        ),
        (
            "new_uuid = yes",
            record(0, kind="doctor", gpus=[gpu("GPU-0"), gpu("GPU-x")]),
            record("x", 700),
        ),
        ("drop_percent = 3", record(0, 660, day=2), record(0, 661, day=3)),
    ],
    ids=["new_driver", "new_host", "new_uuid", "drop"],
)
def test_a_change_holds_a_pass_until_the_card_is_tested_again(judge, rule, change, cure):
    contract = f"{FLOOR}[retest]\n{rule}\n"
    records = [*good(100), change]
    assert judge(FLOOR, records)["verdict"] == "pass"
    held = judge(contract, records)
    assert held["verdict"] == "undecided"
    assert [rule.startswith(card["reason"]) for card in held["retest"]] == [True]
    assert judge(contract, [*records, cure])["verdict"] == "pass"


def test_old_records_are_no_evidence(judge):
    contract = FLOOR + "[retest]\nmax_age_days = 30\n"
    assert judge(contract, good(59), "--as-of", "2026-01-31")["verdict"] == "pass"
    late = judge(contract, good(59), "--as-of", "2026-02-01")
    assert (late["more_to_pass"], "59 records" in late["reasons"][-1]) == (59, True)


def test_one_machine_is_kept_or_returned_and_ranked(judge):
    contract = "[hardware]\ngpu = H100\n" + FLOOR + "fp16_tflops.p50 = 900\n"
    machine = [record("new", 700.245, provider=None)]
    kept = judge(contract, good(100) + machine, machine=machine)
    (card,) = kept["clauses"][0]["cards"]
    assert (kept["verdict"], card["percentile"], card["fleet_gpus"]) == ("keep", approx(25), 100)

    def verdict(*runs):
        return judge(contract, good(5), machine=runs)["verdict"]

    assert verdict(*machine, record("weak", 649)) == "return"
    assert verdict(record("new", status="failed")) == "return"
    assert verdict(record("new", 999, gpus=[gpu("new", model="Test A100")])) == "return"
    assert verdict(record("new", 700, flags=["other_process"])) == "undecided"
    assert verdict() == "undecided"


def test_a_draft_is_a_contract_that_its_fleet_passes(judge, tmp_path):
    odd = {"model": "a #1; 'b'", "concurrency": 8}
    price = {"usd_per_hour": 2, "date": "2026-01-01", "terms": "spot"}
    records = good(60) + [served(n, 900 + n, settings=odd, price=price) for n in range(60)]
    records += [
        served(0, 1, settings=odd | {"slo": SLO["slo"]}),
        record(1, 1, settings={"size": 8}),
    ]
    run("fleet", "-", "--draft", tmp_path / "draft.ini", input=lines(records))
    verdict = judge((tmp_path / "draft.ini").read_text(), records)
    limits = {clause["metric"]: clause["limit"] for clause in verdict["clauses"]}
    assert limits == {
        "fp16_tflops": 686,
        "goodput_tokens_per_s": 882,
        "usd_per_million_tokens": 0.63,
    }
    assert verdict["verdict"] == "pass"
    again = run("fleet", "-", "--draft", tmp_path / "draft.ini", input=lines(records), status=2)
    assert "may have your changes" in again.stderr


def test_the_samples_run_as_they_are():
    words = "accept", "contract.ini", "simulated.jsonl", "--prices", "prices.csv"
    assert "at 95% confidence: pass" in run(*words, cwd=EXAMPLES).stdout
    machine = run(*words, "--machine", "new-machine.jsonl", cwd=EXAMPLES, status=1).stdout
    assert machine.startswith("== This machine: return")


def test_a_contract_reads_as_windows_saves_it(judge):
    text = "\ufeff; ours\r\n\r\n [Floors]\r\n  FP16_TFLOPS.P5 : 650,5  # why\r\n"
    text += '[HARDWARE]\r\nGPU = "Test\xa0H100"\r\n[Evidence]\r\nConfidence Percent = 90 %'
    verdict = judge(text, good(45))
    assert (verdict["verdict"], verdict["clauses"][0]["limit"]) == ("pass", 650.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[evidence]\nalocations = 5", 'line 4: [evidence] has no key "alocations"; it has alloc'),
        ("[flors]", "line 3: there is no section [flors]"),
        ("fp16_tflop.p5 = 1", 'line 3: "fp16_tflop" is no metric'),
        ("[replay]\nconcurency = 8", 'line 4: replay has no setting "concurency"'),
        ("bf16_tflops = 600", 'line 3: "bf16_tflops" needs a percentile'),
        ("fp16_tflops.p5 = 1", "line 3: fp16_tflops.p5 is given on line 2 too"),
        ("ttft_ms_p99.p5 = 1", "line 3: ttft_ms_p99 is better when lower"),
        ("[slo]\nttft_ms_p99.p95 = 2 s", 'line 4: ttft_ms_p99.p95 is "2 s", which is not a number'),
        ("copy_gb_per_s.p5 = 2,900", 'line 3: "2,900" may have a fraction or thousands'),
        ("[evidence]\nconfidence_percent = 0.95", "line 4: confidence_percent must be from 50"),
        ("[retest]\nnew_host = maybe", "expected yes or no"),
        ("nonsense", "line 3: expected [section], key = value"),
        ("#" * 9000, "line 3: a contract has at most"),
        ("", "cannot be pooled"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_a_contract_is_an_error(tmp_path, text, message):
    contract = write(tmp_path / "contract.ini", FLOOR + text)
    records = lines([record(1, 700), record(2, 700, settings={"size": 8})])
    assert message in run("accept", contract, "-", input=records, status=2).stderr


def test_trouble_in_reading_is_no_verdict(tmp_path):
    contract = write(tmp_path / "contract.ini", FLOOR)
    assert "No such file" in run("accept", contract, tmp_path / "absent", status=3).stderr
    assert "sets no limit" in run("accept", write(contract, "[floors]"), "-", status=2).stderr
