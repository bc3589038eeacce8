"""`replay` against servers that fail, hang, cheat or repeat secrets."""

import base64
import json
import signal
import socket
import subprocess
import time

import pytest
from llm_server import LlmServer, environment, replay, replay_command, replay_script

KEY = "sk-very-secret-0123456789"


def error_event(call):
    call.event(call.choice("some") | call.usage())
    call.event({"error": {"message": "out of KV cache", "code": 500}})
    call.write(b"data: [DONE]\n\n")


def cut_off(call):
    call.event(call.choice("some"))
    call.close_connection = True


def endless(call):
    while True:
        call.write(b'data: {"choices":[{"text":"a"}]}\n\n' * 1000)


FAULTS = {
    "an error in the stream: out of KV cache": error_event,
    "closed the connection": cut_off,
    "ended before the answer did": lambda call: call.event(call.choice("some")),
    "gave the request up: abort": lambda call: call.event(call.choice("", "abort")),
    "not JSON": lambda call: call.write(b"data: {oops\n\n"),
    "not a stream": lambda call: call.reply(200, call.choice("whole", "length") | call.usage()),
    "has no tokens": lambda call: call.write(b"data: [DONE]\n\n"),
    "over 1 MiB": lambda call: call.write(b"data: " + b"a" * 2**21),
    "far past the tokens": endless,
    "HTTP 429: slow down": lambda call: call.reply(429, {"error": "slow down"}),
    r"HTTP 502: <b>\x1b[2J\xff": lambda call: call.reply(502, b"<b>\x1b[2J\xff"),
    "HTTP 307, a redirect": lambda call: call.reply(307, b"", Location="/v2/completions"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_request_that_fails_counts_for_nothing_else(cause):
    done = replay_script(lambda call: call.answer() if call.index % 3 else FAULTS[cause](call))
    run = done.run
    assert (run["completed"], run["failed"], run["output_tokens"]) == (4, 2, 32)
    assert run["failure_rate"] == pytest.approx(1 / 3, abs=1e-5)
    assert done.record["samples"]["output_tokens"] == [None, 8, 8] * 2
    assert [ms is None for ms in done.record["samples"]["ttft_ms"]] == [True, False, False] * 2
    assert "2 failed: " in done.stderr and cause in done.stderr


def test_a_server_that_always_fails_has_no_figures():
    done = replay_script(error_event, "--concurrency", "1,2", probes=True, status=3)
    assert (len(done.runs), done.run["failed"], done.run["ttft_ms"]["p50"]) == (1, 6, None)
    assert (done.record["status"], done.record["metrics"]) == ("failed", {"failure_rate": 1})
    assert "every request failed: an error in the stream" in done.stderr


def test_a_server_that_is_not_there(tmp_path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{held.getsockname()[1]}"
        done = replay(url, "--json", "-o", tmp_path / "out", status=3)
    assert f"{url}/v1: cannot connect: Connection refused" in done.stderr
    assert done.stdout == "" and not any(path.read_text() for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    "status, message",
    [(401, "set OPENAI_API_KEY"), (404, "nope; check the URL and --model"), (400, "400: nope")],
)
def test_a_server_that_refuses_gets_no_load(status, message):
    with LlmServer(lambda call: call.reply(status, {"detail": "nope"}), probes=True) as server:
        assert message in server.replay(status=3).stderr
    assert server.timed == []


def test_a_server_that_stops_after_one_token_is_another_workload():
    with LlmServer(lambda call: call.answer(output=1), probes=True) as server:
        done = server.replay()
    assert all(call.body["ignore_eos"] for call in server.calls)
    assert (done.run["output_tokens"], done.run["tpot_ms"]["p50"]) == (6, None)
    assert done.record["flags"] == ["different_workload"]
    assert "answers had 1.0 tokens on average, where 8.0 were asked for" in done.stderr


def test_tokens_are_never_guessed():
    done = replay_script(lambda call: call.answer(usage=False), probes=True, status=3)
    assert (done.run["completed"], done.run["output_tokens"]) == (6, None)
    assert done.run["flags"] == ["no_usage"] and done.run["ttft_ms"]["p50"] > 0
    assert not [name for name in done.record["metrics"] if "tokens" in name or "tpot" in name]


def test_cached_prompts_are_flagged():
    done = replay_script(lambda call: call.answer(prompt_tokens_details={"cached_tokens": 36}))
    assert done.run["flags"] == ["prefix_cache"] and "90%" in done.stderr


def test_comments_split_characters_and_several_tokens_in_a_chunk():
    def script(call):
        call.write(b": keep-alive\r\n\r\n")
        call.event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        time.sleep(0.05)
        data = json.dumps(call.choice("ten 日本語 tokens"), ensure_ascii=False).encode()
        middle = data.index("本".encode()) + 1
        call.write(b"data:" + data[:middle])
        time.sleep(0.05)
        call.write(data[middle:] + b"\r\n\r\n")
        time.sleep(0.05)
        call.event(call.choice("the rest", "length") | call.usage())

    done = replay_script(script, "--api", "chat", "--requests", 2)
    assert (done.run["output_tokens"], done.run["failed"], done.run["flags"]) == (16, 0, [])
    assert done.run["ttft_ms"]["p5"] >= 100 and done.run["e2e_ms"]["p5"] >= 150


def test_a_connection_left_open_after_done_is_no_failure():
    run = replay_script(lambda call: (call.answer(), call.hang()), "--requests", 2).run
    assert (run["completed"], run["flags"]) == (2, [])


def hang_after_three(call):
    if call.index < 3:
        call.answer()
    else:
        call.write(b": still here\n\n")
        call.hang()


@pytest.mark.parametrize(
    "limit, failed, message",
    [(("--timeout", 1), 2, "the server has hung"), (("--deadline", "2s"), 0, "the deadline")],
)
def test_a_hang_ends_with_the_results_so_far(limit, failed, message):
    done = replay_script(hang_after_three, "--concurrency", "1,2", *limit, status=3)
    assert (len(done.runs), done.run["completed"], done.run["failed"]) == (1, 3, failed)
    assert done.record["status"] == "partial" and done.run["output_tokens_per_s"] > 0
    assert message in done.stderr


@pytest.mark.parametrize("limit", ["--timeout", "--deadline"])
def test_a_server_that_never_answers(limit):
    done = replay_script(lambda call: call.hang(), limit, "100ms", probes=True, status=3)
    assert done.stdout == "" and limit[2:] in done.stderr


def test_ctrl_c_keeps_the_results_so_far(tmp_path):
    with LlmServer(hang_after_three) as server:
        command = replay_command(server.url, "--concurrency", 1, "-o", tmp_path / "out")
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
            reached = server.hanging.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"Output tokens/s" in process.stdout.read() and reached
    record = json.loads((tmp_path / "out").read_text())
    assert process.returncode == -signal.SIGINT
    assert (record["status"], record["details"]["completed"]) == ("partial", 3)


def test_the_key_reaches_the_server_and_nothing_else(tmp_path):
    def script(call):
        said = f"bad {call.headers['Authorization']}"
        if call.index == 0:
            call.reply(500, {"error": {"message": said}})
        elif call.index == 1:
            call.write(
                b'data: {"error": {"why": "%s"}}\n\n' % said.replace("-", r"\u002d").encode()
            )
        elif call.index == 2:
            call.reply(401, {"error": {"message": KEY[:14] + "***"}})
        else:
            call.answer()

    with LlmServer(script) as server:
        done = server.replay("-o", tmp_path / "out", OPENAI_API_KEY=f"{KEY}\n")
    assert {call.headers["Authorization"] for call in server.calls} == {f"Bearer {KEY}"}
    assert done.stderr.count("bad Bearer [hidden]") == 2
    assert "secret" not in done.stdout + done.stderr + (tmp_path / "out").read_text()


def test_credentials_in_the_url_reach_the_server_and_nothing_else():
    def script(call):
        call.reply(500, {"error": f"{call.path} {call.headers['Authorization']} secret/word"})

    with LlmServer(script) as server:
        url = server.url.replace("//", "//me:secret%2Fword@") + "/v1?key=secret-query"
        done = replay(url, "--json", status=3)
    basic = base64.b64encode(b"me:secret/word").decode()
    assert server.calls[0].headers["Authorization"] == f"Basic {basic}"
    assert done.record["details"]["server"] == f"{server.url}/v1"
    assert "secret" not in done.stdout + done.stderr and basic not in done.stdout + done.stderr
    assert "secret" not in replay("http://me:secret@127.0.0.1:port", status=2).stderr
