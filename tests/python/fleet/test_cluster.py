"""Verdicts on a delivered cluster, the hosts that they name, and what a buyer pays."""

import json
import random
import re

import numpy as np
import pytest
import tool_logs as logs
from fleets import gpu, record, report, run, served, table, warnings, write

EVERY = "[hardware]\ngpus_per_host = 8\n[floors]\nfp16_tflops.min = 600\n"
CLUSTER = """[hardware]
gpu = H100 SXM
provider = Fictional
hosts = 64
gpus_per_host = 8
[floors]
fp16_tflops.min = 600
fp16_tflops.spread_percent = 6
nccl_pair_gb_per_s.min = 300
device_to_device_memcpy_read_ce_gb_per_s.min = 300
dcgm_tests_passed.min = 2
"""
REPLACED = [
    "slow",
    "uneven",
    "remap_failed",
    "ecc_uncorrected",
    "hot",
    "xid",
    "nvlink_errors",
    "wrong",
    "failed",
    "missing",
    "model",
    "network",
    "network_wrong",
    "link",
    "dcgm",
    "burn",
    "smi",
    "superbench",
]
RETESTED = ["hung", "network_hung", "burn_cut"]


def host_records(host, fault=None, chance=random):
    for n in range(7 if fault == "missing" else 8):
        value = chance.gauss(680, 3)
        one = record(f"{host}-{n}", value, allocation=host, host={"name": host})
        one["gpus"] = [gpu(f"GPU-{host}-{n}", model=logs.MODEL)]
        changes = {
            "slow": {"metrics": {"fp16_tflops": 400}},
            "uneven": {"metrics": {"fp16_tflops": 620}},
            "wrong": {"status": "failed", "flags": ["wrong_result"]},
            "failed": {"status": "failed"},
            "hung": {"status": "partial"},
            "model": {"gpus": [gpu(f"GPU-{host}-{n}", model="NVIDIA A100")]},
        }
        yield one | (changes.get(fault, {"details": {"health": [fault]}}) if n == 5 else {})


def write_cluster(folder, seed, faults):
    """Returns the host of each fault. Each host is tested with three partners."""
    chance = random.Random(seed)
    hosts = [f"node{n:02}" for n in range(64)]
    fault_of = dict(zip(chance.sample(hosts, len(faults)), faults, strict=True))
    folder.mkdir()
    write(
        folder / "marks.jsonl", [r for h in hosts for r in host_records(h, fault_of.get(h), chance)]
    )
    bench = (
        logs.superbench(h, fault_of.get(h) == "superbench", 8 - (fault_of.get(h) == "missing"))
        for h in hosts
    )
    write(folder / "results-summary.jsonl", "".join(bench))
    for index, host in enumerate(hosts):
        fault = fault_of.get(host)
        gpus = 8 - (fault == "missing")
        memory = "Pass - GPUs: 0, 1\nFail - GPU: 2" if fault == "dcgm" else "Pass - All"
        burn = logs.gpu_burn(host, 4 if fault == "burn" else None, gpus, ended=fault != "burn_cut")
        write(folder / f"{host}.dcgm.log", logs.dcgm(memory))
        write(folder / f"gpu-burn-{host}.log", burn)
        write(folder / f"{host}.smi.csv", logs.nvidia_smi(1 if fault == "smi" else None, gpus))
        write(
            folder / f"{host}_nvbandwidth.txt",
            logs.nvbandwidth((1, 6) if fault == "link" else None, gpus),
        )
        for step in (1, 2, 4):
            pair = [host, hosts[index ^ step]]
            among = {fault_of.get(one) for one in pair}
            rate = 150 if "network" in among else chance.gauss(380, 4)
            log = logs.nccl(pair, rate, int("network_wrong" in among), "network_hung" not in among)
            if index < index ^ step:
                write(
                    folder / f"nccl-{index}-{step}.log",
                    log,
                )
    return {fault: host for host, fault in fault_of.items()}


def accept(folder, contract, *words, status):
    done = run("accept", write(folder / "c.ini", contract), *words, "--json", status=status)
    return json.loads(done.stdout)


def actions(result):
    return {host["host"]: host["action"] for host in result["hosts"]}


@pytest.mark.parametrize("seed", range(3))
def test_every_faulty_host_is_named_and_a_healthy_cluster_passes(tmp_path, seed):
    write_cluster(tmp_path / "good", seed, [])
    good = accept(tmp_path, CLUSTER, tmp_path / "good", status=0)
    assert (good["host_count"], good["hosts"], good["warnings"]) == (64, [], [])
    hosts = write_cluster(tmp_path / "bad", seed, REPLACED + RETESTED)
    assert actions(accept(tmp_path, CLUSTER, tmp_path / "bad", status=1)) == {
        host: "replace" if fault in REPLACED else "retest" for fault, host in hosts.items()
    }


def test_health_counts_until_a_later_run_is_free_of_it(tmp_path):
    def verdict(word, contract="", later=False):
        runs = [record(0, 700, details={"health": [word]}), *[record(0, 700, day=2)] * later]
        words = write(tmp_path / "c.ini", "[floors]\nfp16_tflops.p5 = 1\n" + contract), "--machine"
        return run("accept", *words, write(tmp_path / "m.jsonl", runs), status=None).returncode

    assert [verdict(word) for word in ("remap_failed", "hot", "ecc_off")] == [1, 1, 0]
    assert [verdict(word, later=True) for word in ("remap_failed", "hot")] == [1, 0]
    assert verdict("hot", "[health]\nallow = hot, xid") == 0
    assert verdict("ecc_off", "[health]\nforbid = ecc_off") == 1
    assert verdict("hot", "[health]\nallow = remap_failed") == 2


def test_what_could_not_be_read_is_never_a_pass(tmp_path):
    marks = write(tmp_path / "m.jsonl", [*host_records("a"), *host_records("b")])
    assert accept(tmp_path, EVERY, marks, status=0)["hosts"] == []
    assert (
        "2 hosts"
        in accept(tmp_path, EVERY + "[hardware]\nhosts = 3", marks, status=3)["reasons"][0]
    )
    marks.write_text(marks.read_text()[:-40])
    assert actions(accept(tmp_path, EVERY, marks, status=3)) == {"b": "retest"}
    accept(tmp_path, "[floors]\nfp16_tflops.p5 = 1", "--machine", marks, status=3)


def test_a_table_names_hosts_and_failures(tmp_path):
    rows = [
        (f"n{h}", f"r{h}{g}", g, "FAILED" if (h, g) == (1, 2) else "ok", 700)
        for h in range(4)
        for g in range(8)
    ]
    path = write(tmp_path / "t.csv", table("node,allocation,gpu,status,fp16_tflops", rows))
    result = report(path)
    assert result["groups"][0]["gpus"] == 31
    assert result["findings"][0] == "1 of 4 hosts is faulty. n1: GPU 2 failed a test (FAILED)."
    assert actions(accept(tmp_path, EVERY, path, status=1)) == {"n1": "replace"}
    (clause,) = accept(tmp_path, "[floors]\nfp16_tflops.p5 = 1", path, status=3)["clauses"]
    assert (clause["allocations"], clause["misses"]) == (4, 1)


def test_a_fleet_just_below_its_floor_rarely_passes_however_often_one_looks(tmp_path):
    """Exactly: the chance that the count of misses ever meets the boundary that `accept` has."""
    contract = "[evidence]\nsequential = yes\n[floors]\nfp16_tflops.p5 = 650\n"
    needed = []
    for misses in range(20):
        rows = [(f"g{n}", 600 if n < misses else 700) for n in range(misses + 1)]
        path = write(tmp_path / "t.csv", table("uuid,fp16_tflops", rows))
        words = write(tmp_path / "c.ini", contract), path, "--json"
        (clause,) = json.loads(run("accept", *words, status=None, fast=True).stdout)["clauses"]
        needed.append(len(rows) + clause["more_to_pass"])

    def chance_of_a_pass(share):
        open_, passed = np.eye(1, len(needed))[0], 0
        for rentals in range(1, needed[-1] + 1):
            open_ = open_ * (1 - share) + np.append(0, open_[:-1]) * share
            passed += open_[np.array(needed) <= rentals].sum()
            open_[np.array(needed) <= rentals] = 0
        return passed

    assert needed[0] < 75 and chance_of_a_pass(0.05) < 0.05 and chance_of_a_pass(0.01) > 0.99


@pytest.mark.parametrize("dead", [{"metrics": {"goodput_tokens_per_s": 0}}, {"status": "failed"}])
def test_offers_rank_by_all_the_money_over_all_good_tokens(tmp_path, dead):
    runs = [served(f"f{n}", 3000, provider="flaky") | (dead if n < 4 else {}) for n in range(10)]
    runs += [served(f"s{n}", 3000, provider="steady\u00a0cloud") for n in range(10)]
    prices = write(tmp_path / "p.csv", "provider,usd_per_hour\nflaky,2\nsteady  cloud,2.2\n")
    best, other = report(write(tmp_path / "r.jsonl", runs), "--prices", prices)["costs"][0][
        "offers"
    ]
    assert (best["provider"], other["dead_gpus"]) == ("steady cloud", 4)
    assert other["usd_per_million_delivered"] == pytest.approx(2e6 / 3600 / 1800)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("price", "$2.49/hr", 2.49),
        ("price", "2.49 USD per GPU-hour", 2.49),
        ("price,gpus_per_node", "$19.92/node/hr,8", 2.49),
        ("Price per node hour,gpu", "$19.92,8x H100", 2.49),
        ("price,currency,unit", "1817.7,USD,GPU-month", 2.49),
        ("price", "€2.49/hr", "in US dollars"),
        ("price", "CA$2.49", "in US dollars"),
        ("price (EUR)", "2.49", "in US dollars"),
        ("price,currency", "2.49,GBP", "in US dollars"),
        ("price", "$19.92/node/hr", "gpus_per_node"),
        ("price,gpu", "$19.92/hr,8xH100", "for the whole node"),
        ("usd_per_hour", "$1800/month", "disagree"),
        ("price", "$2.49/fortnight", "not understood"),
    ],
)
def test_the_unit_of_a_price_is_understood_or_refused(tmp_path, header, cells, expected):
    runs = write(tmp_path / "r.jsonl", [served(0, 3000)])
    prices = write(tmp_path / "p.csv", f"provider,{header}\nFictional,{cells}\n")
    if isinstance(expected, str):
        said = run("fleet", runs, "--prices", prices, status=2).stderr
        assert "line 2" in said and expected in said
    else:
        result = report(runs, "--prices", prices)
        assert result["costs"][0]["offers"][0]["usd_per_hour"] == pytest.approx(expected)
        assert warnings(result) == {}


def test_a_slow_group_within_one_provider_is_a_finding(tmp_path):
    rows = [(f"a{n}", "a", (700 if n > 5 else 610) + n % 4) for n in range(40)]
    rows += [(f"b{n}", "b", 600 + n % 20) for n in range(60)]
    result = report(write(tmp_path / "t.csv", table("uuid,provider,fp16_tflops", rows)))
    assert any("6 of the 40 GPUs at a are a slow group" in one for one in result["findings"])
    assert set(actions(result)) == {f"a{n}" for n in range(6)}


def test_the_page_starts_with_the_verdict_the_money_and_the_hosts(tmp_path):
    marks = write(tmp_path / "m.jsonl", [*host_records("a"), *host_records("<b>", "slow")])
    prices = write(tmp_path / "p.csv", "provider,usd_per_hour,overhead_percent\nFictional,2,50\n")
    words = write(tmp_path / "c.ini", EVERY), marks, "--prices", prices, "--html"
    page = run("accept", *words, "-", status=1).stdout.partition("<main>")[2]
    order = ["Fail: do not accept", "$11,680", "$23,360", "Hosts to replace", "The contract<"]
    assert sorted(order, key=page.index) == order and "<td>&#60;b&#62;" in page
    assert "is no earlier report" in run("accept", *words, marks, status=2).stderr


def test_the_copy_for_a_provider_is_the_same_whatever_else_the_buyer_pays(tmp_path):
    runs = write(
        tmp_path / "r.jsonl", [served(n, 3000 + n, provider="ab"[n % 2]) for n in range(9)]
    )
    contract = write(tmp_path / "c.ini", "[cost]\nusd_per_million_tokens.max = 0.01\n")
    header = (
        "provider,usd_per_hour,overhead_percent,usable_hours,egress_usd_per_gb,egress_gb_per_hour"
    )

    def pages(*rows):
        words = runs, "--prices", write(tmp_path / "p.csv", table(header, rows)), "--html", "-"
        return [
            run(*command, *words, "--only-provider", "a", status=None).stdout
            for command in (["fleet"], ["accept", contract])
        ]

    bare = pages(("a", 2, 0, 730, 0, 0))
    assert pages(("a", 2, 37, 500, 0.09, 3), ("b", 1, 0, 730, 0.1, "")) == bare
    assert all(re.search(r"\$7,300", page) for page in bare)
