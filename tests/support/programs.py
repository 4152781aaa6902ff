"""Finds the built programs, and runs them for the length of a test."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def program(name, variant=None):
    """A built program's path: the ASan build, unless the caller or TEST_VARIANT names another."""
    variant = variant or os.environ.get("TEST_VARIANT", "asan")
    return ROOT / "build" / ("" if variant == "release" else variant) / name


_ports = itertools.count(os.getpid() * 211)


def free_port():
    """Below the range of outgoing connections, one of which could otherwise take it first."""
    while True:
        port = 10_000 + next(_ports) % 22_000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_until(condition, what, timeout=10.0):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def children_of(pid):
    """The ids of the processes that any of its threads has started."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2) as reply:
            return reply.status == 200
    except (urllib.error.URLError, OSError):
        return False


class Process:
    """A server. Leaving its `with` block fails unless it stops cleanly, as sanitizers decide."""

    def __init__(self, *command, env=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(env or {})},
        )

    def output(self):
        return Path(self._log.name).read_text()

    def wait_for(self, url, timeout=60.0):
        def ready():
            assert self.popen.poll() is None, f"it exited:\n{self.output()}"
            return answers(url)

        try:
            wait_until(ready, url, timeout)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        if self.popen.returncode is not None:
            return
        self.popen.send_signal(signal.SIGTERM)
        try:
            status = self.popen.wait(30)
        finally:
            self.kill()
        assert status == 0, f"exit status {status}:\n{self.output()}"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.output())
        self.stop()
