"""`replay --trace`: arrivals, lengths, and the ways that a table spells them."""

import csv
import threading
import time

import numpy as np
import pytest
from llm_server import Call, LlmServer
from support import ROOT

AZURE = ROOT.parent / "shared/data/AzureLLMInferenceTrace_code.csv"
HEADER = "timestamp,input_tokens,output_tokens\n"


@pytest.fixture
def replay_trace(tmp_path):
    def run(text, *words, script=Call.answer, **options):
        (tmp_path / "day.csv").write_text(text)
        with LlmServer(script) as server:
            done = server.replay("--trace", tmp_path / "day.csv", *words, **options)
        done.calls = server.calls
        return done

    return run


def arrivals_ms(record):
    return np.subtract(record["samples"]["start_ms"], record["samples"]["late_ms"])


@pytest.mark.parametrize(
    "text",
    [
        "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 23:59:59.9799600,1200,3\r\n"
        "2023-11-17 00:00:00.0299600,20,4\r\n2023-11-17 00:00:01.4799600,30,5",
        HEADER + "7,1200,3\n7.05,20.0,4\n8.5,30,5\n",
        HEADER + "0 ms,1200,3\n50 ms,20,4\n1.5 s,30,5\n",
        HEADER + "1700000000000,1200,3\n1700000000050,20,4\n1700000001500,30,5\n",
        HEADER + '1.5,30,5\n0.05,20,4\n0.7,10,0\n0,"1,200",3\n',
        "\ufeffMy trace\n\nOutput tokens;Time;Input tokens\n3;0;1.200\n4;0,05;20\n5;1,5;30\n",
        "arrival (ms)\tmodel\tinput_length\toutput_length\n0\ta\t1200\t3\n50\tb\t20\t4\n"
        "1500\tc\t30\t5\n",
    ],
)
def test_spellings_of_one_trace(replay_trace, text):
    record = replay_trace(text, "--speed", 10).record
    assert arrivals_ms(record) == pytest.approx([0, 5, 150], abs=0.02)
    assert min(record["samples"]["late_ms"]) >= 0
    assert record["samples"]["input_tokens"] == [1200, 20, 30]
    assert record["samples"]["output_tokens"] == [3, 4, 5]
    settings = record["settings"]
    assert (settings["trace"], settings["concurrency"]) == ("day.csv at 10x", None)


def test_requests_do_not_wait_for_answers(replay_trace):
    together = threading.Barrier(20, timeout=60)
    text = HEADER + "".join(f"{i / 200},9,2\n" for i in range(30))
    done = replay_trace(text, "--requests", 20, script=lambda c: (together.wait(), c.answer()))
    assert (done.run["completed"], done.run["peak_concurrency"]) == (20, 20)


def test_a_concurrency_that_holds_requests_back_is_flagged(replay_trace):
    text = HEADER + "0,9,2\n" * 3 + "0,0,2\n"
    done = replay_trace(text, "--concurrency", 1, script=lambda c: (time.sleep(0.06), c.answer()))
    assert done.run["flags"] == ["late"] and "held back by the concurrency" in done.stderr
    assert "left out: 1" in done.stderr


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        (HEADER, "has no request"),
        ("timestamp,input_tokens\n0,1\n", 'no column "output_tokens"'),
        (HEADER + "0,1,1\n1,many,1\n", 'line 3: input_tokens "many" is not a whole number'),
        (HEADER + "0,1,-4\n", 'line 2: output_tokens "-4"'),
        (HEADER + "0,1.5,1\n", 'line 2: input_tokens "1.5"'),
        (HEADER + "0,2000001,1\n", "up to 2000000"),
        (HEADER + "0,1,1\n1,1", "line 3: output_tokens"),
        (HEADER + "noon,1,1\n", 'line 2: timestamp "noon"'),
        (HEADER + ",1,1\n", "neither a date nor a number"),
        (HEADER + "-1,1,1\n", "negative"),
        (HEADER + "0,1,1\n2023-11-16 18:17:03,1,1\n", "only dates, or only seconds"),
        (HEADER + "01/02/2024 10:00:00,1,1\n", "day or the month"),
        (HEADER + "45246.76185,1,1\n45246.76186,1,1\n", "arrival_s or arrival_days"),
        (HEADER + "0,1,1\n9000000,1,1\n", "would take 105 days"),
    ],
)
def test_a_malformed_trace_sends_nothing(replay_trace, text, message):
    done = replay_trace(text, status=2)
    assert "day.csv" in done.stderr and message in done.stderr
    assert (done.calls, done.stdout) == ([], "")


def test_a_trace_that_is_no_file(tmp_path):
    with LlmServer() as server:
        assert "No such file" in server.replay("--trace", tmp_path / "absent", status=2).stderr
        assert "Is a directory" in server.replay("--trace", tmp_path, status=2).stderr


def test_azures_trace():
    if not AZURE.exists():
        pytest.skip(f"{AZURE} is absent")
    rows = list(csv.reader(AZURE.read_text().splitlines()))[1:101]
    with LlmServer() as server:
        record = server.replay("--trace", AZURE, "--requests", 100, "--speed", 1000).record
    times = np.array([row[0] for row in rows], "datetime64[us]")
    assert arrivals_ms(record) == pytest.approx((times - times[0]).astype(float) / 1e6, abs=0.2)
    assert record["samples"]["input_tokens"] == [int(row[1]) for row in rows]
    assert record["samples"]["output_tokens"] == [int(row[2]) for row in rows]
