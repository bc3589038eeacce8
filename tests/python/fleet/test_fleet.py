"""What `fleet` reads, what it costs out, and what it writes."""

import csv
import html
import io
import json
import re
import shutil
import subprocess

import pytest
from fleets import EXAMPLES, gpu, lines, record, report, run, served, table, warnings, write
from pytest import approx

HOSTILE = '=1+1 <img src=x onerror="document.title=1"> & \x1b[2J'
SAMPLE = (EXAMPLES / "simulated.jsonl", "--prices", EXAMPLES / "prices.csv")
ROWS = "provider,uuid,value\nAcme,g1,1.5\nAcme,g1,1.75\nAcme,g2,2.25\nBolt,g3,4.5\n"


def test_unlike_hardware_and_settings_are_never_pooled():
    records = [
        record(1, 700),
        record(2, 702, settings={"size": 16384.0, "later": None}),
        record(3, 500, gpus=[gpu("c", form_factor="PCIe")]),
        record(4, 200, gpus=[gpu("d", mig="3g.40gb")]),
        record(5, 600, settings={"size": 8192}),
    ]
    found = [
        (g["gpu"], g["workload"], g["gpus"]) for g in report("-", input=lines(records))["groups"]
    ]
    assert found == [
        ("Test H100 PCIe", "size=16384", 1),
        ("Test H100 SXM", "size=8192", 1),
        ("Test H100 SXM", "size=16384", 2),
        ("Test H100 SXM MIG 3g.40gb", "size=16384", 1),
    ]
    narrowed = report("-", "--only-gpu", "h100 sxm", input=lines(records))
    assert [group["gpu"] for group in narrowed["groups"]] == ["Test H100 SXM"] * 2


def test_a_tables_models_and_settings_are_never_pooled():
    rows = [("A", "SXM", 8, "x", 1, 5), ("A", "PCIe", 8, "x", 2, 5), ("A", "SXM", 16, "x", 1, 5)]
    text = table(
        "gpu_model,form_factor,batch_size,net,uuid,value", [*rows, ("A", "SXM", 8, "y", 1, 5)]
    )
    assert len(report("-", input=text)["groups"]) == 3
    assert len(report("-", "--setting-column", "net", input=text)["groups"]) == 4


def test_records_come_from_folders_and_prefixes(place, store, tmp_path):
    files = {f"day/{n}.jsonl": lines([record(n, 700 + n)]) for n in range(3)}
    files["empty.jsonl"] = ""
    files |= {
        "long.jsonl": lines([record(3, 703, samples={"x": "y" * 9 * 2**20})]),
        "notes.txt": "?",
    }
    for name, text in files.items():
        (tmp_path / "place" / name).parent.mkdir(parents=True, exist_ok=True)
        write(tmp_path / "place" / name, text)
    if "://" in place:
        store.run("import", tmp_path / "place", "tw://models/place/")
    result = report(place)
    assert (result["groups"][0]["gpus"], result["groups"][0]["p50"]) == (4, 701.5)
    assert warnings(result) == {"passed_over": 1, "empty": 1}
    assert report(f"{place}/day/1.jsonl")["groups"][0]["p50"] == 701
    assert "nothing" in run("fleet", f"{place}/nothing", status=1).stderr


def test_what_is_wrong_with_records_is_reported():
    first = record(1, 700)
    cut = json.dumps(record(6, 1))
    text = lines(
        [first, first, record(1, 702, day=2, provider="Other"), record(2, status="failed")]
    )
    text += lines([record(3, 1, flags=["other_process"]), record(4, 704, flags=["noisy"])])
    text += cut[:40] + "\n\r\n" + lines([record(5, metrics={"fp16_tflops": None})]) + cut[:-1]
    done = run("fleet", "-", "--json", input="\ufeff" + text)
    result = json.loads(done.stdout)
    expected = {"duplicate": 1, "two_providers": 1, "failed": 1, "flagged": 2, "cut_off": 2}
    assert warnings(result) == expected | {"missing_value": 1}
    assert "cut off or damaged, left out: 2 (the first: standard input, line 7)" in done.stderr
    (group,) = result["groups"]
    assert {one["provider"]: one["samples"] for one in group["providers"]} == {
        "Other": 2,
        "Fictional": 1,
    }
    assert report("-", "--keep-flagged", input=text)["groups"][0]["min"] == 1


def test_a_record_counts_only_if_it_is_whole():
    name = 'caf\u00e9 \U0001f600 "}\\'
    one = record(1, 700, provider=name, settings={"shape": [1, {"a": True}], "size": 2.0})
    line = json.dumps(one, sort_keys=True)
    broken = [line[:size] for size in range(1, len(line))] + [line + line, "[" * 999 + "]" * 999]
    result = report("-", input="\n".join([*broken, line]))
    assert warnings(result) == {"cut_off": len(broken)}
    (group,) = result["groups"]
    assert group["providers"][0]["provider"] == name
    assert group["workload"] == "shape.0=1, shape.1.a=true, size=2"


def test_what_is_wrong_with_rows_is_reported():
    text = "provider,uuid,time,value\n" + "a,g1,2026-01-05,1\n" * 2
    text += "b,g1,2026-01-06,2\na,g2,soon,3\na,,2026-01-05,4\na,g3,2026-01-05,n/a\na,g4"
    result = report("-", input=text)
    kinds = "duplicate two_providers missing_time missing_gpu missing_value cut_off direction"
    assert warnings(result) == dict.fromkeys(kinds.split(), 1)
    assert (result["groups"][0]["gpus"], result["groups"][0]["samples"]) == (2, 3)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ROWS.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "Benchmarks of May\n\n" + ROWS.replace("\nBolt", "\n,,\n\nBolt"),
        ROWS.replace("provider,uuid,value", "Provider,UUID,VALUE").replace(
            "Acme,g1,1.7", "ACME,G1,1.7"
        ),
    ],
)
def test_a_table_reads_as_spreadsheets_save_it(text):
    assert report("-", input=text) == report("-", input=ROWS)


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        (
            lines([record(1, 1), record(2, 1, tensorwell_record=2)]),
            "",
            1,
            "line 2: the record has format 2",
        ),
        ('{"a": 1}\n', "", 2, "line 1: this is JSON, but no record"),
        (json.dumps(record(1, 1), indent=1), "", 2, "a whole record on each line"),
        (lines([record(1, 1e300)]), "", 2, 'line 1: "fp16_tflops" of 1e+300'),
        (lines([record(1, 1, provider="x" * 5000)]), "", 2, "over 4000 bytes"),
        (lines([record(1, status="failed")]), "", 1, "no measurement to judge"),
        (lines([record(1, 1)]), "--metric fp16_tflops --metric fp61", 2, 'metric "fp61"'),
        ("uuid,a,b\n1,2,3\n", "", 2, "--metric which column to judge; its other columns are: a, b"),
        ("name,value\n1,2\n", "", 2, "--gpu-column"),
        (ROWS, "--provider-column cabinet", 2, 'no column "cabinet"'),
        (ROWS + "Bolt,g4,fast\n", "", 2, 'line 6: value "fast" is not a number'),
        (table("uuid,size,value", [(1, n, 1) for n in range(5001)]), "", 2, "over 5000"),
        (ROWS, "--csv - --json", 2, "only one form"),
        ("", "", 2, "is empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_its_cause(text, options, status, message):
    assert message in run("fleet", "-", *options.split(), input=text, status=status).stderr


def test_a_report_replaces_only_an_earlier_one(tmp_path):
    rows = write(tmp_path / "rows.csv", ROWS)
    assert "no earlier report" in run("fleet", "--csv", rows, rows, status=2).stderr
    assert rows.read_text() == ROWS
    run("fleet", rows, "--csv", tmp_path / "out", "--html", tmp_path / "page")
    run("fleet", rows, "--csv", tmp_path / "out", "--html", tmp_path / "page")
    assert "cannot write" in run("fleet", rows, "--html", "/dev/full", status=1).stderr


def offers_of(tmp_path, records, sheet):
    result = report("-", "--prices", write(tmp_path / "prices.csv", sheet), input=lines(records))
    return result["costs"][0]["offers"], result


def test_cost_counts_idle_hours_overhead_and_egress(tmp_path):
    pairs = [[gpu(f"{n}a"), gpu(f"{n}b")] for n in range(21)]
    records = [served(n, 1000 + 50 * n, gpus=pairs[n]) for n in range(21)]
    sheet = (
        "Provider;USD per hour;Usable hours;Overhead (percent);Egress USD per GB;"
        "Egress GB per hour;Capacity;Commitment months;Date\r\n"
        "fictional;9,00;;;;;;12;01.01.2026\r\nfictional;2,00;365;10%;0,05;2;65;12;01.02.2026\r\n"
    )
    (offer,), _ = offers_of(tmp_path, records, sheet)
    assert (offer["date"], offer["effective_usd_per_hour"]) == ("2026-02-01", 4.5)
    costs = {name: 9e6 / 3600 / rate for name, rate in [("p5", 1950), ("p50", 1500), ("p95", 1050)]}
    assert offer["usd_per_million_tokens"] == approx(costs, rel=1e-5)
    assert (offer["zone_tokens_per_s"], offer["committed_usd"]) == (32 * 1500, 12 * 730 * 2)


def test_a_gap_splits_into_price_and_performance(tmp_path):
    price = {"usd_per_hour": 2, "date": "2026-03-01", "terms": "spot"}
    records = [served(1, 1000, provider="a"), served(2, 1000, provider="b")]
    records += [served(3, 250, provider="c", price=price), served(4, 0, provider="d")]
    records += [served(5, 9, provider="e"), served(6, 9, provider="a", gpus=[gpu("m", mig="1g")])]
    rows = [
        (name, "H100", usd, "2026-01-01", "reserved")
        for name, usd in zip("abd", (1, 1.5, 1), strict=True)
    ]
    (a, b, c, d), result = offers_of(
        tmp_path, records, table("provider,gpu,price,date,terms", rows)
    )
    assert a["gap"] is None and d["usd_per_million_tokens"]["p50"] is None
    assert (b["gap"]["ratio"], b["gap"]["price_usd"], b["gap"]["warnings"]) == (
        1.5,
        b["gap"]["usd"],
        [],
    )
    assert (c["source"], c["gap"]["ratio"]) == ("records", 8)
    thirds = [c["gap"]["usd"] / 3, c["gap"]["usd"] * 2 / 3]
    assert [c["gap"]["price_usd"], c["gap"]["performance_usd"]] == approx(thirds, rel=1e-4)
    assert c["gap"]["warnings"] == [
        "the terms differ: spot against reserved",
        "the dates differ by 59 days: 2026-03-01 against 2026-01-01",
    ]
    assert warnings(result) == {"no_price": 2, "price_unit": 3}


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("provider,price\na,-2\n", 'line 2: price "-2" must be from'),
        ("provider,price\na,2 EUR\n", 'line 2: price "2 EUR" is not a number'),
        ("provider,price\na,2\nA,3\n", 'line 3: provider "A" has another price'),
        ("provider,price,usable_hours\na,2,8000\n", "must be from 1 to 744"),
        ("provider,cost\na,2\n", 'no column "usd_per_hour"'),
    ],
)
def test_a_bad_price_sheet_names_its_line(tmp_path, sheet, message):
    prices = write(tmp_path / "prices.csv", sheet)
    assert message in run("fleet", "-", "--prices", prices, input=ROWS, status=2).stderr


def test_the_terminal_gives_the_finding_first():
    text = run("fleet", *SAMPLE).stdout
    assert text.startswith("== Findings\n  * Imaginary Cloud's Simulated H100 SXM is the cheapest")
    assert re.search(
        r"\n  Makebelieve GPU +594\.6 +664\.1 +672\.3 +40 +80 +12\.7% +\? to 601\.7 ", text
    )
    assert "Offer 2 against 1: the terms differ" in text


def hostile_fleet():
    cards = [gpu(f"{HOSTILE}{n}", model=HOSTILE) for n in range(9)]
    fields = {"provider": HOSTILE, "price": {"usd_per_hour": 2, "terms": HOSTILE}}
    fields["settings"] = {HOSTILE: "long" * 60}
    return lines(served(n, 700 - 300 * (n == 0), gpus=[cards[n]], **fields) for n in range(9))


def test_names_stay_text_in_the_terminal_and_in_csv():
    done = run("fleet", "-", input=hostile_fleet())
    assert "\x1b" not in done.stdout + done.stderr and r"\x1b[2J" in done.stdout
    text = run("fleet", "-", "--csv", "-", input=hostile_fleet()).stdout
    whole, own = csv.DictReader(io.StringIO(text))
    assert own["provider"] == "'" + HOSTILE.replace("\x1b", r"\x1b")
    assert (whole["scope"], whole["slow_gpus"], own["p50"], own["gpus"]) == ("all", "1", "700", "9")
    assert float(own["usd_per_million_p50"]) == approx(2e6 / 3600 / 700)
    assert None not in whole and None not in whole.values()


# Each page lies in a frame of the width in question.
PROBE = """<script>onload = () => { document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(frame => {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    const boxes = all("circle, text, li, h2").map(one => one.getBoundingClientRect());
    const ticks = all("svg").flatMap(svg => {
      const texts = [...svg.querySelectorAll("text:not(.rank)")]
        .map(t => t.getBoundingClientRect());
      return texts.flatMap((a, i) => texts.slice(i + 1).filter(b =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
    });
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      outside: boxes.filter(b => b.left < 0 || b.right > frame.width || !b.width).length,
      overlaps: ticks.length,
      foreign: all("script, img, a, [src], [onerror]").length,
      loaded: frame.contentWindow.performance.getEntriesByType("resource").length,
      first: all("li")[0].textContent,
      verdict_top: all(".verdict")[0].getBoundingClientRect().top,
      charts: all("figure").map(one => one.className),
      dots: all(".dots").map(one => one.querySelectorAll("circle").length),
      text: page.body.textContent,
    };
  })); };</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_chromium_at_desktop_and_phone_widths(tmp_path):
    run("fleet", *SAMPLE, "--html", tmp_path / "sample.html")
    run("fleet", "-", "--html", tmp_path / "hostile.html", input=hostile_fleet())
    frames = [
        f'<iframe src="{name}.html" width="{width}" height="700"></iframe>'
        for name in ("sample", "hostile")
        for width in (1280, 360)
    ]
    probe = write(tmp_path / "probe.html", "<!doctype html>" + PROBE + "".join(frames))
    switches = "headless no-sandbox disable-gpu disable-background-networking hide-scrollbars"
    switches += " disable-component-update allow-file-access-from-files dump-dom"
    command = ["chromium", *(f"--{switch}" for switch in switches.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    done = subprocess.run([*command, probe.as_uri()], capture_output=True, text=True, timeout=120)
    pages = json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.S)[1]))
    for page in pages:
        faults = {
            name: page[name] for name in ("overflow", "outside", "overlaps", "foreign", "loaded")
        }
        assert faults == dict.fromkeys(faults, 0)
        assert page["verdict_top"] < 300
    for page in pages[:2]:
        assert "is the cheapest" in page["first"]
        assert (page["charts"], page["dots"]) == (
            ["map", *["dots", "layers"] * 3, "cost"],
            [112] * 3,
        )
    for page in pages[2:]:
        assert '<img src=x onerror="document.title=1"> &' in page["text"]
