"""`replay`: its workloads, figures, records and options, against a server that behaves."""

import json
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from llm_server import LlmServer, environment, replay, replay_command, replay_script
from support import ROOT, conda_programs


@pytest.fixture
def llm():
    with LlmServer() as server:
        yield server


def test_figures_follow_their_definitions(tmp_path):
    def script(call):
        time.sleep(0.25 if call.index % 3 == 0 else 0.01)
        call.event(call.choice("first"))
        time.sleep(0.03)
        call.answer()

    words = ["--concurrency", 3, "--requests", 9, "--slo", "ttft=200ms, e2e=1min"]
    done = replay_script(script, *words, "-o", tmp_path / "out", "--provider", 'A "B"')
    record = json.loads((tmp_path / "out").read_text())
    metrics, samples = record["metrics"], {k: np.array(v) for k, v in record["samples"].items()}
    assert (record["kind"], record["status"], record["provider"]) == ("replay", "ok", 'A "B"')
    assert record["settings"] == {
        "model": "tiny",
        "api": "completions",
        "input_tokens": 40,
        "output_tokens": 8,
        "trace": None,
        "concurrency": 3,
        "requests": 9,
        "slo": {"ttft_ms": 200, "e2e_ms": 60000},
    }
    assert min(samples["ttft_ms"][::3]) >= 250 and min(samples["e2e_ms"]) >= 40
    seconds = max(samples["start_ms"] + samples["e2e_ms"]) / 1000
    good = sum(samples["ttft_ms"] <= 200)
    expected = {
        "output_tokens_per_s": 72 / seconds,
        "total_tokens_per_s": 432 / seconds,
        "requests_per_s": 9 / seconds,
        "goodput_tokens_per_s": 8 * good / seconds,
        "goodput_requests_per_s": good / seconds,
        "failure_rate": 0,
    }
    samples["tpot_ms"] = (samples["e2e_ms"] - samples["ttft_ms"]) / 7
    for name in "ttft_ms", "tpot_ms", "e2e_ms":
        for percent in 5, 50, 95, 99:
            expected[f"{name}_p{percent}"] = np.percentile(samples[name], percent)
    assert metrics == pytest.approx(expected, abs=0.01)
    counts = [done.run[name] for name in ("concurrency", "completed", "failed", "output_tokens")]
    assert counts == [3, 9, 0, 72]
    assert done.run["ttft_ms"]["p50"] == pytest.approx(metrics["ttft_ms_p50"], rel=1e-5)


def test_goodput_needs_every_slo(llm):
    run = llm.replay("--slo", "ttft=1h,tpot_ms:100000", "--slo", "e2e=1us").run
    assert run["goodput_tokens_per_s"] == run["goodput_requests_per_s"] == 0 < run["requests_per_s"]


def test_the_concurrency_is_reached_and_kept():
    together = threading.Barrier(5, timeout=60)
    run = replay_script(
        lambda call: (together.wait(), call.answer()), "--concurrency", 5, "--requests", 15
    ).run
    assert (run["completed"], run["peak_concurrency"]) == (15, 5)


def test_presets_are_the_papers():
    def script(call):
        call.event(call.choice("all of it", "length") | call.usage())

    for preset, lengths in ("chat", (128, 128)), ("summary", (4096, 512)):
        with LlmServer(script) as server:
            runs = server.replay("--preset", preset, "--requests", 100).runs
        assert [(run["concurrency"], run["flags"]) for run in runs] == [
            (concurrency, []) for concurrency in (1, 25, 50, 100)
        ]
        assert {(call.input, call.output) for call in server.timed} == {lengths}


def test_no_prompt_comes_twice_in_any_run_or_command(llm):
    for _ in range(2):
        llm.replay("--concurrency", "1, 2,3")
    starts = {tuple(call.prompt.split()[:6]) for call in llm.timed}
    assert len(starts) == len(llm.timed) == 36


@pytest.mark.parametrize("api, tokens_per_word", [("chat", 1), ("chat", 5), ("completions", 2)])
def test_prompts_have_the_length_asked_for_by_the_servers_count(api, tokens_per_word):
    with LlmServer(tokens_per_word=tokens_per_word) as server:
        run = server.replay("--api", api, "--input-tokens", 206, "--output-tokens", 3).run
    assert {(call.input, call.chat) for call in server.timed} == {(206, api == "chat")}
    assert max(call.input for call in server.calls) == 206
    assert (run["input_tokens"], run["flags"]) == (6 * 206, [])


@pytest.mark.parametrize(
    "given, asked",
    [
        ("/", "/v1/completions"),
        ("/v1/", "/v1/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/team/a", "/team/a/v1/completions"),
        ("/v1beta/openai?v=1", "/v1beta/openai/completions?v=1"),
    ],
)
def test_urls(llm, given, asked):
    replay(llm.url.removeprefix("http://") + given)
    assert {call.path for call in llm.calls} == {asked}


def test_a_strict_server_with_only_chat():
    def script(call):
        if not call.chat:
            call.reply(404, {"error": {"message": "This is a chat model"}})
        elif "ignore_eos" in call.body:
            call.reply(400, {"error": {"message": "Unknown parameter: 'ignore_eos'."}})
        elif "min_tokens" in call.body:
            call.event({"error": {"message": "min_tokens is not supported"}})
        elif "max_tokens" in call.body:
            call.reply(400, {"error": {"message": "Use 'max_completion_tokens' instead."}})
        else:
            call.answer(usage=call.body["stream_options"]["include_usage"])

    done = replay_script(script, probes=True)
    assert (done.record["settings"]["api"], done.run["output_tokens"]) == ("chat", 48)
    assert "without ignore_eos" in done.stderr


def test_tls(tls):
    with LlmServer(tls=tls) as server:
        assert server.replay(SSL_CERT_FILE=str(tls.cert)).run["completed"] == 6
        assert "SSL_CERT_FILE" in server.replay(status=3).stderr


def test_the_table_and_the_request_keep_a_name_as_text(llm):
    name = 'mod"èle\\\x1b[2J%s'
    done = replay(llm.url, "--model", name, "--concurrency", "1,8", "--slo", "e2e=1h")
    assert {call.body["model"] for call in llm.calls} == {name}
    assert done.stdout.startswith('mod"èle\\\\x1b[2J%s at ')
    rows = {line[:28].strip(): line[28:].split() for line in done.stdout.splitlines()}
    assert (rows["Concurrency"], rows["Completed"]) == (["1", "8"], ["6", "6"])
    assert rows["Goodput, tokens/s"] == rows["Output tokens/s"]
    assert "at concurrency 8: This is a different workload: --requests 6" in done.stderr


def test_a_remote_server_has_only_the_cards_that_are_named(llm):
    def record(*words):
        return replay("http://server.invalid", "--json", *words, http_proxy=llm.url).record

    unnamed = record()
    assert (unnamed["gpus"], unnamed["allocation"], unnamed["driver"]) == ([], None, None)
    assert "--gpu-model" in unnamed["notes"][0]
    named = record("--gpu-model", "H100", "--gpu-uuid", "GPU-a,GPU-b", "--allocation", "i-1")
    cards = [(card["model"], card["uuid"]) for card in named["gpus"]]
    assert (cards, named["allocation"]) == ([("H100", "GPU-a"), ("H100", "GPU-b")], "i-1")
    local = llm.replay("--gpu-model", "L4", "--gpus", 3).record
    assert [card["uuid"] for card in local["gpus"]] == [None] * 3 and local["allocation"]


@pytest.mark.parametrize(
    "words, message",
    [
        ("--preset long", "expected chat or summary"),
        ("--preset chat --trace t.csv", "only one of"),
        ("--input-tokens 5", "go together"),
        ("--input-tokens 2000001 --output-tokens 1", "from 1 to 2000000"),
        ("--concurrency 1,,2", '"" is not a whole number'),
        ("--concurrency 10001", "from 1 to 10000"),
        ("--concurrency " + "1," * 64 + "1", "up to 64"),
        ("--requests 0", "from 1 to"),
        ("--slo ttft=500", "not a time like 500ms"),
        ("--slo itl=5ms", "expected ttft, tpot or e2e"),
        ("--timeout nan", "not a time"),
        ("--speed 2", "is for a --trace"),
        ("--gpus 2", "need a --gpu-model"),
        ("--gpus 2 --gpu-model H100 --gpu-uuid a", "names 1"),
        ("--model=", "--model takes UTF-8 text"),
    ],
)
def test_wrong_usage_sends_nothing(llm, words, message):
    assert message in replay(llm.url, *words.split(), status=2).stderr
    assert llm.calls == []


def test_what_cannot_work_is_refused_before_any_request(llm, tmp_path):
    assert "http://" in replay(llm.url.replace("http", "ftp"), status=2).stderr
    assert "--api" in replay(f"{llm.url}/v1/completions", "--api", "chat", status=2).stderr
    assert "one line" in replay(llm.url, status=2, OPENAI_API_KEY="a\r\nHost: b").stderr
    assert "absent" in replay(llm.url, "-o", tmp_path / "absent/out", status=1).stderr
    few_files = ["prlimit", "--nofile=100"]
    assert "ulimit" in replay(llm.url, "--concurrency", 90, status=2, wrapper=few_files).stderr
    assert llm.calls == []


@pytest.fixture
def llama():
    programs, model = conda_programs("llama", "llama.cpp=*=cpu*"), ROOT / "build/smollm2.gguf"
    subprocess.run([sys.executable, ROOT / "bench/replay_model.py", model], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [programs / "llama-server", "-m", model, "--host", "127.0.0.1", "--port", port]
    command += ["-t", 1, "-np", 2, "-c", 512]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            url = f"127.0.0.1:{port}"
            ping = replay_command(url, "--input-tokens", 1, "--output-tokens", 1, "--requests", 1)
            deadline = time.monotonic() + 120
            while subprocess.run(ping, capture_output=True, env=environment()).returncode:
                assert process.poll() is None and time.monotonic() < deadline
            yield url
        finally:
            process.kill()


def test_a_real_model_in_llama_cpp(llama):
    for api, tokens in ("completions", 16), ("chat", 64):
        words = ["--api", api, "--input-tokens", tokens, "--output-tokens", 5, "--requests", 2]
        run = replay(llama, "--json", *words).run
        assert (run["input_tokens"], run["output_tokens"], run["failed"]) == (2 * tokens, 10, 0)
        assert 0 < run["ttft_ms"]["p50"] < run["e2e_ms"]["p50"]
    assert "context size" in replay(llama, "--preset", "summary", status=3).stderr
