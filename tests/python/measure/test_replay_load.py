"""`replay`: rates, the search for the highest load, shared prefixes, and hidden tokens."""

import json
import subprocess
import threading
import time

import numpy as np
import pytest
from llm_server import LlmServer, environment, replay, replay_script
from support import SANITIZED


@pytest.mark.parametrize("shown_as", ["empty events", "usage", "nothing"])
def test_tokens_before_the_first_text_do_not_shorten_the_time_per_token(shown_as):
    def script(call):
        for _ in range(32 * (shown_as == "empty events")):
            call.event(call.choice(""))
        for _ in range(8):
            call.event(call.choice(" word" if shown_as == "nothing" else " a much longer token"))
            time.sleep(0.005)
        call.event(call.choice("", "length"))
        details = {"reasoning_tokens": 32 * (shown_as == "usage")}
        call.event({"choices": []} | call.usage(completion_tokens_details=details))

    done = replay_script(script, "--input-tokens", 9, "--output-tokens", 40)
    ttft, tpot, e2e = (np.array(done.record["samples"][f"{n}_ms"]) for n in ("ttft", "tpot", "e2e"))
    assert tpot == pytest.approx((e2e - ttft) / 7, abs=0.01)


def test_arrivals_at_a_rate_are_poisson():
    with LlmServer() as llm:
        record = llm.replay("--request-rate", 400, "--requests", 200, "--concurrency", 50).record
    gaps = np.diff(np.subtract(record["samples"]["start_ms"], record["samples"]["late_ms"]))
    assert record["settings"]["request_rate"] == 400
    assert (gaps.mean(), gaps.std()) == (pytest.approx(2.5, 0.001), pytest.approx(2.5, 0.2))


def test_the_search_ends_at_the_highest_concurrency_that_meets_the_slo():
    """The server fails the fourth and fifth runs, which have 8 and 6 requests in flight."""
    runs, lock = [], threading.Lock()

    def script(call):
        name = call.headers["X-Request-Id"].rpartition("-")[0]
        with lock:
            runs.extend({name} - set(runs))
        call.reply(503, {}) if runs.index(name) in (3, 4) else call.answer()

    words = "--find-max", "--slo", "e2e=1min", "--concurrency", 1, "--requests", 16
    done = replay_script(script, *words, "--price-per-hour", 3.6, "--gpus", 2, "--gpu-model", "x")
    assert [run["concurrency"] for run in done.runs] == [1, 2, 4, 8, 6, 5]
    best = done.highest
    assert best["concurrency"] == 5
    assert best["usd_per_million_tokens"] == pytest.approx(
        2000 / best["goodput_tokens_per_s"], 1e-4
    )


def test_the_search_by_rate_says_when_nothing_meets_the_slo():
    with LlmServer() as llm:
        said = replay(llm.url, "--find-max", "--slo", "ttft=1us", "--request-rate", 1600).stdout
    assert "1600.00     800.00" in said and "found no highest load" in said


def shared_words(first, second):
    return list(map(str.__eq__, first.prompt.split(), second.prompt.split())).index(False)


def test_a_shared_prefix():
    with LlmServer(lambda call: call.answer(prompt_tokens_details={"cached_tokens": 30})) as llm:
        record = llm.replay("--shared-prefix", 30).record
    assert (record["settings"]["shared_prefix"], record["flags"]) == (30, [])
    assert all(30 <= shared_words(llm.timed[0], call) < 35 for call in llm.timed[1:])


def test_a_mooncake_trace(tmp_path):
    rows = [
        {"timestamp": ms, "input_length": 1100, "output_length": 2, "hash_ids": ids}
        for ms, ids in [(0, [1, 2, 3]), (10, [1, 2, 4]), (20, [1, 5, 6]), (30, [7, 2, 3])]
    ]
    trace = tmp_path / "trace.jsonl"
    trace.write_text("\ufeff" + "".join(json.dumps(row) + "\r\n" for row in rows))
    with LlmServer() as llm:
        samples = llm.replay("--trace", trace).record["samples"]
        first, *others = sorted(llm.timed, key=lambda call: call.index)
        assert [shared_words(first, call) // 8 for call in others] == [128, 64, 0]
        assert np.subtract(samples["start_ms"], samples["late_ms"]) == pytest.approx(
            [0, 10, 20, 30], abs=0.01
        )
        trace.write_text(trace.read_text()[:-9])
        assert "trace.jsonl, line 4" in llm.replay("--trace", trace, status=2).stderr


@pytest.mark.parametrize(
    ("models", "status", "said"), [(["one"], 0, "one at "), (["a", "b"], 2, "lists a, b")]
)
def test_the_model_is_found_from_the_server(models, status, said):
    with LlmServer() as llm:
        llm.models = models
        command = [SANITIZED, "replay", llm.url, "--concurrency", "1", "--requests", "1"]
        done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode == status and said in done.stdout + done.stderr
