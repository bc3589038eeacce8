"""A proxy on loopback that goes down for a while, in each of the ways that a service does."""

import os
import threading

from proxy import Reply, Scripted, refusal

# For the tests that `make test-outage` runs with a long outage.
OUTAGE_SECONDS = float(os.environ.get("OUTAGE_SECONDS", "2"))
KINDS = ["refused", "reset", "silent", "503", "502"]


class Unreliable(Scripted):
    """While `kind` is "lost", the upstream server acts on each request and its reply is dropped."""

    def __init__(self, healthy):
        self.healthy, self.connections = healthy, 0
        self.kind, self.planned, self.timer = None, None, None
        self.over, self.struck, self.lock = threading.Event(), threading.Event(), threading.RLock()
        super().__init__(self.respond)

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def fail(self, kind, seconds, when=None):
        """Starts an outage now, or at the first request for which `when` is true."""
        with self.lock:
            self.planned = when and (when, kind, seconds)
            if when:
                return
            self.kind = kind
            self.over.clear()
            self.struck.clear()
            if kind == "refused":
                super().close()
                self.socket = self.hold_port()
            self.timer = threading.Timer(seconds, self.recover)
            self.timer.start()

    def recover(self):
        with self.lock:
            if self.kind == "refused":
                self.server_activate()
                threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
            if self.timer:
                self.timer.cancel()
            self.kind = None
            self.over.set()

    def respond(self, request):
        with self.lock:
            if self.planned and self.planned[0](request):
                self.fail(*self.planned[1:])
            kind = self.kind
        if not kind:
            return self.healthy(request)
        self.struck.set()
        if kind == "503":
            return refusal(503, "ServiceUnavailable")
        if kind == "502":
            return Reply(502, b"<html>Bad Gateway</html>")
        if kind == "reset":
            return Reply(500, b"..", fault="reset")
        if kind == "silent":
            self.over.wait()
        if kind == "lost":
            self.healthy(request)
        raise ConnectionAbortedError

    def close(self):
        self.recover()
        super().close()


def in_front_of(url, monkeypatch):
    """Makes an unreliable way to a server what s3:// means."""
    port = int(url.rpartition(":")[2])
    server = Unreliable(lambda request: request.forward(port))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    return server
