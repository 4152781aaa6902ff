"""Runs `warmpath-router` and Redis for the length of a test, and calls them as a client would."""

import contextlib
import http.client
import json
import os
import signal
import socket
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import Process, free_port, program, wait_until

CHAT = "/v1/chat/completions"
PATHS = [
    CHAT,
    "/v1/completions",
    "/v1/messages?beta=true",
    "/v1/responses",
    "/v1/embeddings",
    "/v1/messages/count_tokens",
    "/v1/responses/input_tokens",
    "/tokenize",
    "/v1/tokenize",
]


def chat(*texts, model="m", system=None, **options):
    """A body whose messages go user, assistant, user and so on."""
    messages = [{"role": "system", "content": system}] if system else []
    messages += [
        {"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)
    ]
    return {"model": model, "messages": messages, **options}


def encode(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def worker(self):
        assert self.status == 200, self.body
        return self.headers["x-warmpath-worker"]


class Router(Process):
    """A router that is ready. Keywords become flags: `max_held=1` is `--max-held=1`."""

    def __init__(self, *workers, variant=None, env=None, wrapper=(), **flags):
        self.port, admin_port = free_port(), free_port()
        self.url, self.admin = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{admin_port}"
        flags = {
            "listen": f"127.0.0.1:{self.port}",
            "admin": f"127.0.0.1:{admin_port}",
            "threads": 2,
            "drain_timeout": "1s",
            **flags,
        }
        words = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        words += [f"--worker={getattr(worker, 'url', worker)}" for worker in workers]
        # The variables of this run are meant for workers, and an empty one counts as unset.
        unset = {name: "" for name in os.environ if name.startswith("WARMPATH_")}
        command = [*wrapper, program("warmpath-router", variant), *words]
        super().__init__(*command, env={**unset, **(env or {})})
        self.wait_for(f"{self.admin}/readyz")

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))

    def call(self, method, path, body=None, headers=None):
        with self.connect() as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def post(self, body, path=CHAT, headers=None):
        return self.call("POST", path, encode(body), headers)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def send(self, body, path=CHAT, headers=""):
        """A socket on which the request has been written, and nothing read."""
        data, client = encode(body), self.socket()
        head = f"POST {path} HTTP/1.1\r\nhost: a\r\n{headers}content-length: {len(data)}\r\n\r\n"
        client.sendall(head.encode() + data)
        return client

    def openai(self, api_key="none"):
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)

    def page(self, path):
        with urllib.request.urlopen(self.admin + path, timeout=10) as reply:
            return reply.read().decode()

    def state(self):
        return json.loads(self.page("/workers"))

    def worker(self, worker):
        """That worker's entry in /workers."""
        return next(entry for entry in self.state()["workers"] if entry["url"] == worker.url)

    def total(self, field):
        return sum(entry[field] for entry in self.state()["workers"])

    def metric(self, name):
        """The sum of the samples that start with `warmpath_NAME`."""
        samples = [line.rsplit(" ", 1) for line in self.page("/metrics").splitlines()]
        return sum(float(value) for key, value in samples if key.startswith(f"warmpath_{name}"))

    def settle(self):
        wait_until(
            lambda: not self.total("in_flight") and not self.state()["held"], "an idle router"
        )

    def reload(self):
        """Whether it worked."""
        seen = len(self.output())
        self.popen.send_signal(signal.SIGHUP)
        wait_until(lambda: " reload" in self.output()[seen:], "the reload")
        return "info  reloaded" in self.output()[seen:]

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.popen.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.popen.pid}/fd"))

    def resident_bytes(self):
        pages = Path(f"/proc/{self.popen.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self):
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


def read_until(client, marker=None):
    """What a socket gives up to `marker`, or to its end."""
    data = b""
    while marker is None or marker not in data:
        piece = client.recv(65536)
        if not piece:
            assert marker is None, f"closed before {marker!r}: {data!r}"
            break
        data += piece
    return data


class Redis(Process):
    def __init__(self, *settings, port=None, password=None):
        import redis

        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.password = password
        words = ["--port", self.port, "--bind", "127.0.0.1", "--save", "", *settings]
        super().__init__("redis-server", *words, *(["--requirepass", password] if password else []))
        self._library = redis
        wait_until(lambda: "Ready to accept" in self.output(), "Redis")

    def client(self, database=0):
        return self._library.Redis("127.0.0.1", self.port, database, password=self.password)
