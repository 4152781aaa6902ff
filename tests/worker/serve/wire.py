"""Calls over bare sockets, and a reader of the event stream that shares no code with the worker."""

import http.client
import json
import socket
import struct

GONE, HOST, DEVICE = range(3)


def connect(worker, receive_bytes=None):
    """A small `receive_bytes` makes a slow reader felt at once."""
    connection = http.client.HTTPConnection("127.0.0.1", worker.port)
    connection.sock = socket.socket()
    connection.sock.settimeout(30)
    if receive_bytes:
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1024)
    connection.sock.connect(("127.0.0.1", worker.port))
    return connection


def start(worker, receive_bytes=None, **body):
    """Sends a request for a completion, and returns its connection without reading."""
    connection = connect(worker, receive_bytes)
    connection.request("POST", "/v1/completions", json.dumps(body))
    return connection


def events_of(reply):
    """The JSON of each event up to the end of a stream, and whether it ended with [DONE]."""
    lines = [line.removeprefix("data: ") for line in reply.read().decode().split("\n\n") if line]
    return [json.loads(line) for line in lines if line != "[DONE]"], lines[-1] == "[DONE]"


def _varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def _fields(data):
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if tag & 7 == 0:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if tag & 7 == 2 else (8, at)
            value, at = data[at : at + size], at + size
        yield tag >> 3, value


class Subscriber:
    """Keeps `blocks`, a map from hash to tier, as a router would."""

    FIELDS = "version start_id sequence begins ends capacity host_capacity waiting running".split()  # noqa: SIM905

    def __init__(self, worker, receive_bytes=None):
        self.connection = connect(worker, receive_bytes)
        self.connection.request("GET", "/warmpath/kv-events")
        self.reply = self.connection.getresponse()
        assert self.reply.status == 200
        self.blocks, self.messages, self.snapshots, self.last = {}, 0, 0, None
        self.read_until(lambda: self.snapshots)

    def read(self):
        (size,) = struct.unpack("<I", self.reply.read(4))
        assert size <= 256 * 1024
        fields = list(_fields(self.reply.read(size)))
        values = dict(fields)
        self.last = {name: values.get(i + 1, 0) for i, name in enumerate(self.FIELDS)}
        assert (self.last["version"], self.last["sequence"]) == (1, self.messages)
        self.messages += 1
        if self.last["begins"]:
            self.blocks = {}
        for run in (dict(_fields(value)) for number, value in fields if number == 11):
            for (key,) in struct.iter_unpack("<Q", run[2]):
                self.blocks[key] = run.get(1, GONE)
                if self.blocks[key] == GONE:
                    del self.blocks[key]
        self.snapshots += self.last["ends"]

    def read_until(self, condition, quiet_max=5):
        """Fails once that many messages in a row have changed no block."""
        quiet = 0
        while not condition():
            before = (len(self.blocks), sum(self.blocks), sum(self.blocks.values()))
            self.read()
            after = (len(self.blocks), sum(self.blocks), sum(self.blocks.values()))
            quiet = quiet + 1 if before == after else 0
            assert quiet <= quiet_max, "the stream went quiet"
