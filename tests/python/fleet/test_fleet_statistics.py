"""The figures of `fleet`: against published values, dense algebra, and planted truths."""

import math
from pathlib import Path

import numpy as np
import pytest
from fleets import gpu, lines, record, report, served, table, warnings, write
from pytest import approx
from support import ROOT

LONGHORN = ROOT.parent / "shared/data"
needs_longhorn = pytest.mark.skipif(
    not LONGHORN.is_dir(), reason=f"the Longhorn cluster's measurements are not in {LONGHORN}"
)
BY_CABINET = ("--metric", "perf", "--provider-column", "cabinet", "--lower-is-better")


def groups(header, rows, **options):
    return report("-", input=table(header, rows), **options)["groups"]


def nested(generator, providers, cards, deviations, most_runs=4):
    """Rows of provider, card and value, with unequal numbers of cards and of runs."""
    for provider in range(providers):
        level = 700 + generator.normal(0, deviations[0])
        for card in range(generator.integers(2, cards + 1)):
            own = level + generator.normal(0, deviations[1])
            for _ in range(generator.integers(1, most_runs + 1)):
                yield (
                    f"p{provider}",
                    f"c{provider}-{card}",
                    own + generator.normal(0, deviations[2]),
                )


def indicators(labels):
    return (np.array(labels)[:, None] == np.unique(labels)).astype(float)


@needs_longhorn
def test_sgemm_on_longhorn_gives_the_variances_of_lme4():
    text = Path(LONGHORN / "sgemm-longhorn-agg.csv").read_text()
    kept = "".join(line + "\n" for line in text.splitlines() if line.split(",")[4] != "-1")
    (group,) = report("-", *BY_CABINET, input=kept)["groups"]
    assert (group["samples"], group["gpus"], group["two_clusters"]) == (6687, 320, False)
    variances = [group["variance"][name] for name in ("provider", "gpu", "run")]
    assert variances == approx([3.4260, 1689.53, 11.0465], rel=1e-3)

    whole = report("-", *BY_CABINET, input=text)
    assert (warnings(whole)["duplicate"], warnings(whole)["two_providers"]) == (2284, 280)
    assert not whole["groups"][0]["two_clusters"]
    assert whole["groups"][0]["slow"]["cards"][0]["from_p50"] == approx(0.2, abs=0.01)


@needs_longhorn
def test_pagerank_on_longhorn_has_two_clusters():
    (group,) = report(LONGHORN / "pagerank-longhorn-agg.csv", *BY_CABINET)["groups"]
    assert (group["samples"], group["gpus"], group["two_clusters"]) == (880, 172, True)
    variances = [group["variance"][name] for name in ("provider", "gpu", "run")]
    assert variances == approx([0, 495114.7, 3851.83], rel=1e-3)
    found = group["clusters"]
    assert (found["lower"]["gpus"], found["upper"]["gpus"]) == (28, 144)
    assert (found["dip"], found["gap"]) == (approx(0.0734, abs=5e-5), approx(0.03, abs=0.002))


@pytest.mark.parametrize("deviations", [(8, 5, 2), (0, 5, 2), (3, 0, 4), (1, 50, 0.05)])
def test_the_variances_maximise_the_restricted_likelihood(deviations):
    rows = list(nested(np.random.default_rng(1), 5, 8, deviations))
    providers, cards, values = map(np.array, zip(*rows, strict=True))
    parts = [z @ z.T for z in (indicators(providers), indicators(cards), np.eye(len(rows)))]

    def deviance(variances):
        covariance = sum(v * part for v, part in zip(variances, parts, strict=True))
        inverse = np.linalg.inv(covariance)
        rest = values - (inverse @ values).sum() / inverse.sum()
        return np.linalg.slogdet(covariance)[1] + np.log(inverse.sum()) + rest @ inverse @ rest

    (group,) = groups("provider,uuid,value", rows)
    found = np.array([group["variance"][name] for name in ("provider", "gpu", "run")])
    for step in np.diag(0.003 * np.where(found > 0, found, found.sum())):
        for other in found + step, found - step:
            assert other.min() < 0 or deviance(other) > deviance(found)


def test_planted_variances_are_recovered():
    generator = np.random.default_rng(2)
    rows = [(fleet, *row) for fleet in range(200) for row in nested(generator, 12, 12, (6, 4, 2))]
    rows = [(f"model {fleet}", p, f"{fleet}{card}", value) for fleet, p, card, value in rows]
    found = groups("gpu_model,provider,uuid,value", rows, fast=True)
    means = [np.mean([g["variance"][name] for g in found]) for name in ("provider", "gpu", "run")]
    assert means == [approx(36, rel=0.1), approx(16, rel=0.04), approx(4, rel=0.03)]


def test_the_regression_is_least_squares_term_by_term():
    generator = np.random.default_rng(3)
    rows = []
    for provider, card, value in nested(generator, 4, 9, (5, 4, 1)):
        # One provider's months are its own, so they cannot all be told from the cards.
        month = generator.integers(1, 4) + 5 * (provider == "p0")
        rows.append((provider, card, f"2026-{month:02}-05", value - month))
    (group,) = groups("provider,uuid,date,value", rows)
    *factors, values = map(np.array, zip(*rows, strict=True))
    design, explained = np.ones((len(rows), 1)), 0
    for name, factor in zip(("provider", "gpu", "month"), factors, strict=True):
        design = np.hstack([design, indicators(factor)])
        fit, _, rank, _ = np.linalg.lstsq(design, values, rcond=None)
        r2 = 1 - np.var(values - design @ fit) / np.var(values)
        assert group["regression"][name]["share"] == approx(r2 - explained, rel=1e-4)
        explained = r2
    adjusted = 1 - (1 - r2) * (len(rows) - 1) / (len(rows) - rank)
    assert (group["regression"]["r2"], group["regression"]["adjusted_r2"]) == approx(
        (r2, adjusted), rel=1e-5
    )


def test_the_three_layers_come_with_their_sample_sizes():
    runs = {"a1": [99, 101], "a2": [108, 110, 115], "b1": [80], "b2": [90], "b3": [130]}
    rows = [(card[0], card, value) for card, values in runs.items() for value in values]
    (group,) = groups("provider,uuid,value", rows)
    reruns, cards, providers = (group["layers"][name] for name in ("run", "gpu", "provider"))
    assert (reruns["gpus"], reruns["samples"], reruns["within_2_percent"]) == (2, 5, 0.5)
    assert reruns["widest"] == {"uuid": "a2", "range": approx(7 / 111, rel=1e-5), "samples": 3}
    assert cards["widest"] == {"provider": "b", "range": 0.5, "gpus": 3}
    assert cards["range"] == approx((0.5 + 10 / 105) / 2, rel=1e-5)
    assert providers == {"range": approx(15 / 97.5, rel=1e-5), "providers": 2}
    assert [(one["provider"], one["p50"]) for one in group["providers"]] == [("a", 105), ("b", 90)]


def test_percentiles_are_over_cards_with_exact_intervals():
    rows = [(card, card) for card in range(1, 101)] + [(1, 1 + n / 1e9) for n in range(500)]
    (group,) = groups("uuid,value", rows)
    assert [group[name] for name in ("p5", "p50", "p95")] == approx([5.95, 50.5, 95.05])

    def rank(share):
        chances = [math.comb(100, k) * share**k * (1 - share) ** (100 - k) for k in range(101)]
        return int((np.cumsum(chances) <= 0.025).sum())

    for name, share in ("p5", 0.05), ("p50", 0.5), ("p95", 0.95):
        assert group["intervals"][name] == approx([rank(share), 101 - rank(1 - share)])


def test_intervals_count_hosts_and_not_their_gpus():
    levels = np.random.default_rng(0).normal(700, 10, 100)
    (alone,) = groups("uuid,value", enumerate(levels))
    rows = [(f"n{host}", n, level) for host, level in enumerate(levels) for n in range(8)]
    (together,) = groups("host,gpu,value", rows)
    assert (alone["gpus"], together["gpus"]) == (100, 800)
    assert together["intervals"] == alone["intervals"]


def test_one_host_against_another_gives_no_interval():
    rows = [
        (p, f"{p}-node", n, level + n) for p, level in (("a", 700), ("b", 650)) for n in range(8)
    ]
    (group,) = groups("provider,host,gpu,value", rows)
    assert [one["intervals"]["p50"] for one in group["providers"]] == [[None, None]] * 2


@pytest.mark.parametrize(
    ("rows", "known"),
    [
        ([("a", 1, 5)], set()),
        ([("a", 1, 5), ("a", 1, 7)], {"run"}),
        ([("a", 1, 5), ("a", 2, 7)], set()),
        ([("a", 1, 5), ("a", 1, 6), ("a", 2, 9)], {"gpu", "run"}),
        ([("a", 1, 5), ("a", 1, 6), ("b", 2, 9)], {"run"}),
        ([("a", 1, 5), ("a", 2, 6), ("b", 3, 9)], {"provider"}),
        ([("a", 1, 5), ("a", 1, 5), ("a", 2, 5), ("b", 3, 5)], {"provider", "gpu", "run"}),
    ],
)
def test_a_small_fleet_gives_what_can_be_said(rows, known):
    (group,) = groups("provider,uuid,value", rows)
    assert {n for n in ("provider", "gpu", "run") if group["variance"][n] is not None} == known
    assert (group["p5"] is None) == (group["gpus"] == 1)
    assert group["intervals"]["p50"] == [None, None]
    assert (group["clusters"], group["two_clusters"], group["slow"]["gpus"]) == (None, False, 0)


SHAPES = {
    "normal": lambda g, n: g.normal(700, 15, n),
    "uniform": lambda g, n: g.uniform(600, 700, n),
    "skewed": lambda g, n: 700 - g.lognormal(2, 1, n),
    "rounded": lambda g, n: g.normal(55, 1, n).round(),
}


def share_called_two(draw, fleets):
    generator = np.random.default_rng(4)
    rows = [
        (f"model {fleet}", f"{fleet}-{card}", value)
        for fleet in range(fleets)
        for card, value in enumerate(draw(generator, (20, 60, 150)[fleet % 3]))
    ]
    return np.mean([g["two_clusters"] for g in groups("gpu_model,uuid,value", rows, fast=True)])


@pytest.mark.parametrize("shape", SHAPES)
def test_one_cluster_is_seldom_called_two(shape):
    assert share_called_two(SHAPES[shape], 300) < 0.05


def test_two_clusters_are_found():
    def draw(generator, count):
        return generator.normal(700, 3, count) - 30 * (np.arange(count) % 5 < 2)

    assert share_called_two(draw, 30) > 0.9


def test_one_providers_clusters_are_found_beside_a_stray_card():
    generator = np.random.default_rng(5)
    rows = [("big", f"a{n}", generator.normal(700, 25)) for n in range(400)]
    rows += [("split", f"b{n}", generator.normal(700 - 28 * (n < 25), 2)) for n in range(60)]
    (group,) = groups("provider,uuid,value", [*rows, ("split", "stray", 400)])
    (found,) = group["clusters"]["within_providers"]
    assert (group["two_clusters"], found["provider"]) == (False, "split")
    assert (found["lower"]["gpus"], found["upper"]["gpus"]) == (26, 35)
    assert group["slow"]["cards"][0]["uuid"] == "stray"


@pytest.mark.parametrize(("metric", "slow"), [("tflops", "low"), ("Latency (ms)", "high")])
def test_slow_cards_are_on_the_worse_side(metric, slow):
    rows = [(n, 100 + n / 10) for n in range(20)] + [("low", 80), ("high", 125)]
    (group,) = report("-", "--metric", metric, input=table(f"uuid,{metric}", rows))["groups"]
    assert [card["uuid"] for card in group["slow"]["cards"]] == [slow]
    assert group["fast"]["gpus"] == 1


def test_drift_is_told_from_a_change_of_provider():
    generator = np.random.default_rng(6)

    def drift(rows):
        dated = [
            (p, c, 1767225600 + 86400 * d, v + generator.normal(0, 0.3)) for p, c, d, v in rows
        ]
        return groups("provider,uuid,time,value", dated)[0]["drift"]

    ageing = drift([("a", c, d, 100 + c - d / 15) for c in range(-5, 6) for d in (0, 20, 40, 60)])
    assert ageing["same_cards"]["found"] and ageing["new_cards"] is None
    assert ageing["same_cards"]["per_30_days"] == approx(-0.02, rel=0.15)
    assert [month["month"] for month in ageing["months"]] == ["2026-01", "2026-02", "2026-03"]

    worse = drift([("a", d, d, 100 - d / 30) for d in range(90)])
    assert worse["new_cards"]["found"] and worse["same_cards"] is None
    assert worse["new_cards"]["per_30_days"] == approx(-0.01, rel=0.15)

    moved = drift([("ab"[d > 45], d, d, 100 - 10 * (d > 45)) for d in range(90)])
    assert not moved["new_cards"]["found"]


def test_a_server_is_predicted_by_its_worst_card(tmp_path):
    generator = np.random.default_rng(7)
    speeds = generator.normal(700, 20, (30, 2))
    tokens = 4 * speeds.min(axis=1) + generator.normal(0, 40, 30)
    marks = [record(f"{n}-{i}", speed) for (n, i), speed in np.ndenumerate(speeds)]
    pairs = [[gpu(f"GPU-{n}-1"), gpu(f"GPU-{n}-0")] for n in range(30)]
    replays = [served(n, tokens[n], gpus=pairs[n]) for n in range(30)]
    (prediction,) = report(write(tmp_path / "a", marks), "-", input=lines(replays))["predictions"]
    (fp16,) = prediction["predictors"]
    r = np.corrcoef(speeds.min(axis=1), tokens)[0, 1]
    assert (prediction["gpu"], fp16["gpus"]) == ("2x Test H100 SXM", 30)
    assert (fp16["r"], fp16["r2"]) == approx((r, r * r), rel=1e-5)
    ends = np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / 27**0.5)
    assert fp16["interval"] == approx(ends, rel=1e-4)
