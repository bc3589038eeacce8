"""Chromium without a window, driven through the DevTools protocol on a pair of pipes."""

import base64
import json
import os
import select
import subprocess

from serving import eventually

SWITCHES = "headless no-sandbox disable-gpu disable-background-networking disable-component-update"
SWITCHES += " remote-debugging-pipe no-first-run no-proxy-server disable-popup-blocking"
# Only these names resolve. A page from the first is no secure context, as on a LAN without TLS.
NAMES = "MAP store.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Browser:
    def __init__(self, profile):
        command = ["chromium", *(f"--{switch}" for switch in SWITCHES.split())]
        command += [f"--host-resolver-rules={NAMES}", f"--user-data-dir={profile}", "about:blank"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 <&- >/dev/null', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.unread, self.number, self.events = b"", 0, []

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.process.terminate()
        self.process.communicate()

    def call(self, method, session=None, **parameters):
        self.number += 1
        message = {"id": self.number, "method": method, "params": parameters}
        message |= {"sessionId": session} if session else {}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                assert select.select([self.process.stdout], [], [], 120)[0], "Chromium is silent"
                more = os.read(self.process.stdout.fileno(), 2**20)
                assert more, "Chromium has ended"
                self.unread += more
            text, _, self.unread = self.unread.partition(b"\0")
            reply = json.loads(text)
            if reply.get("id") == self.number:
                return reply.get("result", reply)
            self.events.append(reply)

    def open(self, url, width=1360, height=860):
        return Page(self, url, width, height)


class Page:
    def __init__(self, browser, url, width, height):
        self.browser = browser
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        for domain in ["Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=url)
        self.wait("location.href != 'about:blank' && document.readyState == 'complete'")

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.browser.call("Target.closeTarget", targetId=self.target)

    def call(self, method, **parameters):
        return self.browser.call(method, self.session, **parameters)

    def run(self, script):
        options = {"returnByValue": True, "awaitPromise": True, "userGesture": True}
        reply = self.call("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        return reply.get("result", {}).get("value")

    def wait(self, condition):
        eventually(lambda: self.run(f"Boolean({condition})"))

    def text_with(self, words):
        """The page's text, once it has these words."""
        self.wait(f"document.body?.innerText.includes({json.dumps(words)})")
        return self.run("document.body.innerText")

    def click(self, words):
        """The last link or button whose text starts with them, once there is one."""
        found = "[...document.querySelectorAll('a, button')]"
        found += f".findLast((each) => each.textContent.startsWith({json.dumps(words)}))"
        self.wait(found)
        self.run(f"{found}.click()")

    def events(self, method):
        events = (each for each in self.browser.events if each.get("sessionId") == self.session)
        return [each["params"] for each in events if each.get("method") == method]

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
