"""An OpenAI-compatible server on loopback that a test scripts, and `replay` run against it."""

import json
import os
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support import SANITIZED

CHAT_TEMPLATE_TOKENS = 11


class Call(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        known = urlsplit(self.path).path == "/v1/models"
        self.reply(200 if known else 404, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.chat = urlsplit(self.path).path.endswith("/chat/completions")
        self.prompt = self.body["messages"][0]["content"] if self.chat else self.body["prompt"]
        words = len(self.prompt.split())
        self.input = words * self.server.tokens_per_word + CHAT_TEMPLATE_TOKENS * self.chat
        self.output = self.body.get("max_tokens") or self.body["max_completion_tokens"]
        run, _, index = self.headers["X-Request-Id"].rpartition("-")
        self.index = None if run.startswith("probe") else int(index)
        self.streaming = False
        # A handler serves every request of its connection.
        self.server.calls.append(type("Seen", (), vars(self).copy()))
        probe = self.index is None and not self.server.scripts_probes
        (Call.answer if probe else self.server.script)(self)
        if self.streaming and not self.close_connection:
            self.wfile.write(b"0\r\n\r\n")

    def reply(self, status, body, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def write(self, data):
        if not self.streaming:
            self.streaming = True
            self.send_response_only(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def event(self, value):
        self.write(b"data: %s\n\n" % json.dumps(value).encode())

    def choice(self, text, reason=None):
        part = {"delta": {"content": text}} if self.chat else {"text": text}
        return {"choices": [part | {"finish_reason": reason}]}

    def usage(self, output=None, **more):
        counts = {"prompt_tokens": self.input, "completion_tokens": output or self.output}
        return {"usage": counts | more}

    def answer(self, output=None, usage=True, **more):
        for _ in range((output or self.output) - 1):
            self.event(self.choice(" word"))
        self.event(self.choice(" end", "length"))
        if usage:
            self.event({"choices": []} | self.usage(output, **more))
        self.write(b"data: [DONE]\n\n")

    def hang(self):
        """Until the client gives up."""
        self.server.hanging.set()
        self.connection.recv(1)
        self.close_connection = True

    def handle(self):
        with suppress(OSError):
            super().handle()


def environment(**variables):
    unwanted = ("_proxy", "openai_api_key")
    return {k: v for k, v in os.environ.items() if not k.lower().endswith(unwanted)} | variables


def replay_command(url, *words):
    """Small requests, unless the words say otherwise."""
    words = [str(word) for word in words]
    if not {"--preset", "--trace", "--input-tokens"} & set(words):
        words += ["--input-tokens", "40", "--output-tokens", "8"]
    for option, value in ("--concurrency", "2"), ("--requests", "6"):
        if not {option, "--trace", "--preset"} & set(words):
            words += [option, value]
    return [SANITIZED, "replay", url, "--model", "tiny", *words]


def replay(url, *words, status=0, wrapper=(), **variables):
    command = [*wrapper, *replay_command(url, *words)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment(**variables), timeout=120
    )
    assert done.returncode == status, done.stderr
    assert "Sanitizer" not in done.stderr
    if "--json" in words and done.stdout:
        vars(done).update(json.loads(done.stdout))
        done.run, done.record = done.runs[-1], done.records[-1]
    return done


class LlmServer(ThreadingHTTPServer):
    """`script` answers the timed requests, and the probes too if `probes` is set."""

    request_queue_size = 1024
    models = ("tiny",)

    def __init__(self, script=Call.answer, probes=False, tokens_per_word=1, tls=None):
        super().__init__(("127.0.0.1", 0), Call)
        self.script, self.scripts_probes, self.tokens_per_word = script, probes, tokens_per_word
        self.calls, self.hanging = [], threading.Event()
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.cert, tls.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def timed(self):
        return [call for call in self.calls if call.index is not None]

    def replay(self, *words, **options):
        return replay(self.url, "--json", *words, **options)


def replay_script(script, *words, probes=False, **options):
    with LlmServer(script, probes) as server:
        return server.replay(*words, **options)
