"""A scripted stand-in for an engine, on real sockets, for faults that a real one lacks."""

import contextlib
import json
import select
import socket
import socketserver
import threading
import time

EVENT_STREAM = {"content-type": "text/event-stream"}
DONE = b"data: [DONE]\n\n"


def event(payload, name=None):
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(payload)}\n\n".encode()


def token(text="x"):
    return event({"choices": [{"index": 0, "delta": {"content": text}}]})


def usage(prompt, cached):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": 1,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


class Call:
    """One request, and the means to answer it."""

    def __init__(self, connection, method, target, headers, body):
        self.connection = connection
        self.method, self.target, self.headers, self.body = method, target, headers, body
        self.left_at = None

    @property
    def json(self):
        return json.loads(self.body)

    def _head(self, status, headers):
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {status} Whatever\r\n{lines}\r\n".encode()

    def reply(self, body, status=200, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json", **(headers or {})}
        self.connection.sendall(self._head(status, {**headers, "content-length": len(data)}) + data)

    def begin(self, headers=EVENT_STREAM):
        self.connection.sendall(self._head(200, {**headers, "transfer-encoding": "chunked"}))

    def write(self, data):
        self.connection.sendall(b"%x\r\n%s\r\n" % (len(data), data))

    def end(self):
        self.connection.sendall(b"0\r\n\r\n")

    def die(self):
        self.connection.shutdown(socket.SHUT_RDWR)

    def hang(self, seconds=20):
        """Says nothing until the router closes the connection."""
        if select.select([self.connection], [], [], seconds)[0]:
            self.left_at = time.monotonic()
        self.die()


def answer_plainly(call):
    if b'"stream": true' in call.body:
        call.begin()
        call.write(token() + DONE)
        call.end()
    else:
        call.reply({"choices": []})


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        standin = self.server.standin
        standin.connections.append(self.connection)
        with contextlib.suppress(OSError):
            if standin.tls:
                self.connection = standin.tls.wrap_socket(self.connection.dup(), server_side=True)
                self.rfile = self.connection.makefile("rb")
            with self.connection:
                while line := self.rfile.readline():
                    standin.dispatch(self._read_call(line))

    def _read_call(self, line):
        method, target, _ = line.decode("latin-1").split()
        headers = {}
        while line := self.rfile.readline().strip():
            name, _, value = line.decode("latin-1").partition(":")
            headers[name.lower()] = value.strip()
        body = self.rfile.read(int(headers.get("content-length", 0)))
        return Call(self.connection, method, target, headers, body)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024


class _Server6(_Server):
    address_family = socket.AF_INET6


class Standin:
    """`answer` takes each POST, and `pages` each GET by its path. Both may change at any time."""

    def __init__(self, answer=answer_plainly, *, models=("m",), host="127.0.0.1", port=0, tls=None):
        self.answer, self.models, self.tls = answer, list(models), tls
        self.metrics = None
        self.calls, self.probes, self.connections = [], [], []
        self.pages = {
            "/health": lambda call: call.reply(b""),
            "/v1/models": lambda call: call.reply(
                {"data": [{"id": name, "owned_by": "test", "root": "/w"} for name in self.models]}
            ),
            "/metrics": lambda call: call.reply(
                (self.metrics or "").encode(), 200 if self.metrics else 404
            ),
        }
        self._server = (_Server6 if ":" in host else _Server)((host, port), _Handler)
        self._server.standin = self
        self.port = self._server.server_address[1]
        name = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{name}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def dispatch(self, call):
        if call.method == "GET":
            self.probes.append(call)
            self.pages.get(call.target, lambda call: call.reply({}, 404))(call)
        else:
            self.calls.append(call)
            self.answer(call)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
