"""Headless Chromium, driven over the DevTools protocol's pipe. It can reach only 127.0.0.1."""

import base64
import itertools
import json
import subprocess
import tempfile

from tests.support.programs import wait_until

FLAGS = [
    "--headless",
    "--no-sandbox",  # which root, as in a container, cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    """One tab. `events` has what it has reported about the network, the console and scripts."""

    def __init__(self):
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # It reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *FLAGS]
        self._popen = subprocess.Popen(
            [*command, f"--user-data-dir={self._profile.name}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.events, self._unread, self._ids, self._session = [], b"", itertools.count(1), {}
        tab = self.command("Target.createTarget", url="about:blank")
        self._session = self.command("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Network", "Log", "Runtime"):
            self.command(f"{domain}.enable")

    def command(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._popen.stdin.write(json.dumps(message).encode() + b"\0")
        self._popen.stdin.flush()
        while True:
            while b"\0" not in self._unread:
                piece = self._popen.stdout.read1()
                assert piece, "Chromium has exited"
                self._unread += piece
            text, _, self._unread = self._unread.partition(b"\0")
            answer = json.loads(text)
            if answer.get("id") == message["id"]:
                assert "result" in answer, answer
                return answer["result"]
            self.events.append(answer)

    def open(self, url, width=1200, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.command("Emulation.setDeviceMetricsOverride", **size)
        self.command("Page.navigate", url=url)

    def run(self, script):
        answer = self.command("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector):
        """What shows there; empty if it is hidden or missing."""
        found = f"document.querySelector({json.dumps(selector)})"
        return self.run(f"{found}?.checkVisibility() ? {found}.innerText : ''")

    def wait_for(self, selector, text):
        wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}", timeout=60)

    def enter(self, selector, text):
        """Types into a field, and presses Enter."""
        self.run(f"document.querySelector({json.dumps(selector)}).select()")
        self.command("Input.insertText", text=text)
        self.command("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r")

    def picture(self):
        return base64.b64decode(self.command("Page.captureScreenshot")["data"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._popen.terminate()
        self._popen.communicate()
        self._profile.cleanup()
