"""A layer-2 segment of network namespaces, with routers and directors on it.

The test's own namespace holds the bridge. It is the clients' host, the workers', and the gateway.
"""

import contextlib
import ctypes
import hashlib
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path

from tests.support.programs import Process, program, wait_until
from tests.support.router import CHAT, Reply, chat, encode
from tests.support.standin import DONE, Standin, token

PORT = 8080
CLONE_NEWNET = 0x40000000
CORE = min(os.sched_getaffinity(0))
EAL = ["--no-huge", "-m", "64", "--no-pci", "--no-shconf", "--no-telemetry"]

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function, *arguments):
    if function(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def run(command):
    return subprocess.run(command.split(), check=True, text=True, stdout=subprocess.PIPE).stdout


def sysctl(name, value):
    Path("/proc/sys/net", name).write_text(str(value))


class Host:
    """A new network namespace. Sockets, threads and processes made inside `entered` stay in it."""

    def __init__(self):
        with self._returning():
            _call(_libc.unshare, CLONE_NEWNET)
            self.descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
            sysctl("ipv6/conf/default/accept_dad", 0)
            run("ip link set lo up")

    @staticmethod
    @contextlib.contextmanager
    def _returning():
        with open("/proc/thread-self/ns/net") as before:
            try:
                yield
            finally:
                _call(_libc.setns, before.fileno(), CLONE_NEWNET)

    @contextlib.contextmanager
    def entered(self):
        with self._returning():
            _call(_libc.setns, self.descriptor, CLONE_NEWNET)
            yield

    def plug(self, near_end):
        """Gives it an eth0, whose other end is in the caller's namespace."""
        far = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        run(f"ip link add {near_end} up type veth peer name eth0 netns {far}")
        with self.entered():
            run("ip link set eth0 up")


class Segment:
    """Made inside the test's own namespace. Hosts go by number, and the gateway is 1."""

    def __init__(self, v6, start, folder):
        self.v6, self.start, self.folder = v6, start, folder
        self.vip, self.prefix = self.ip(100), 64 if v6 else 24
        self.release = threading.Event()
        run("ip link add br0 address 02:00:00:00:00:01 up type bridge mcast_snooping 0")
        run(f"ip address add {self.ip(1)}/{self.prefix} dev br0")

    def ip(self, number, subnet=0):
        return f"fd00:{subnet + 1}::{number}" if self.v6 else f"198.18.{subnet}.{number}"

    def authority(self, ip, port):
        return f"[{ip}]:{port}" if self.v6 else f"{ip}:{port}"

    def forward(self):
        sysctl("ipv6/conf/all/forwarding" if self.v6 else "ipv4/ip_forward", 1)

    def host(self, number):
        host = Host()
        host.ip = self.ip(number)
        host.plug(f"port{number}")
        run(f"ip link set port{number} master br0")
        with host.entered():
            run(f"ip address add {host.ip}/{self.prefix} dev eth0")
            run(f"ip route add default via {self.ip(1)}")
        return host

    def director_host(self, number):
        host = self.host(number)
        # As on a wire: checksums are finished, and no frame is over the MTU.
        run(f"ethtool -K port{number} tx off")
        return host

    def router(self, number, *flags):
        """A router whose model "m" streams until `release` is set: see `Stream`."""
        host = self.host(number)
        everywhere = "[::]" if self.v6 else ""
        with host.entered():
            sysctl("ipv4/conf/all/arp_ignore", 1)
            sysctl("ipv4/conf/all/arp_announce", 2)
            run(f"ip address add {self.vip} dev lo")
            worker = self.start(Standin(lambda call: self._answer(call, host.ip), port=7000))
            router = Process(
                program("warmpath-router", "release"),
                f"--listen={everywhere}:{PORT}",
                f"--admin={everywhere}:9090",
                f"--worker={worker.url}",
                "--threads=1",
                *flags,
            )
            self.start(router.wait_for(f"http://{self.authority(host.ip, 9090)}/readyz"))
        router.host, router.ip = host, host.ip
        return router

    def _answer(self, call, router):
        about = {"router": router, "sha256": hashlib.sha256(call.body).hexdigest()}
        if not call.json.get("stream"):
            call.reply({**about, "padding": "x" * call.json.get("max_tokens", 0)})
            return
        call.begin()
        call.write(token(about))
        for number in itertools.count():
            call.write(token(number))
            if self.release.wait(0.05):
                break
        call.write(token(f"{number + 1} in all") + DONE)
        call.end()

    def director(self, host, routers, *flags, lanes=1):
        return self.start(Director(self, host, routers, flags, lanes))

    def connect(self, source=None):
        client = http.client.HTTPConnection(self.vip, PORT, 30, source and (source, 0))
        client.connect()
        return client

    def post(self, body, client=None):
        with contextlib.closing(client or self.connect()) as client:
            client.request("POST", CHAT, encode(body))
            reply = client.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def routers_of_new_flows(self, count=40):
        return {self.post(chat("hello")).json["router"] for _ in range(count)}

    def vip_mac(self):
        """Where the clients' host sends the VIP's packets."""
        return json.loads(run(f"ip -json neighbour show {self.vip}"))[0].get("lladdr")

    def send_frames(self, frames):
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.bind(("br0", 0))
            for frame in frames:
                raw.send(frame)


class Director(Process):
    """Under ASan, on af_packet, and ready."""

    def __init__(self, segment, host, routers, flags, lanes):
        self.host, self.config = host, segment.folder / f"{host.descriptor}.yaml"
        self.list_backends(routers)
        with host.entered():
            super().__init__(
                program("warmpath-director"),
                f"--lcores=(0-{lanes - 1})@{CORE}",
                *EAL,
                f"--vdev=net_af_packet0,iface=eth0,qpairs={lanes}",
                "--",
                f"--vip={segment.authority(segment.vip, PORT)}",
                f"--address={host.ip}",
                f"--config={self.config}",
                "--idle-sleep=2ms",
                "--probe-interval=100ms",
                "--probe-timeout=10s",
                *flags,
            )
            self.wait_for("http://127.0.0.1:9091/readyz")

    def list_backends(self, routers):
        self.config.write_text(f"backend: {json.dumps([router.ip for router in routers])}\n")

    def reload(self):
        """Whether it worked."""
        seen = len(self.output())
        self.popen.send_signal(signal.SIGHUP)
        wait_until(lambda: " reload" in self.output()[seen:], "the reload")
        return "reloaded" in self.output()[seen:]

    def metric(self, name, label=""):
        """The sum of the samples of `warmpath_director_NAME`, or the one with that label."""
        with self.host.entered(), urllib.request.urlopen("http://127.0.0.1:9091/metrics") as reply:
            samples = [line.rsplit(" ", 1) for line in reply.read().decode().splitlines()]
        return sum(
            float(value)
            for key, value in samples
            if key.partition("{")[0] == f"warmpath_director_{name}"
            and (not label or f'"{label}"' in key)
        )

    def await_metric(self, name, label, value):
        wait_until(lambda: self.metric(name, label) == value, f"{name} {label} to be {value}")

    def use(self, routers):
        self.list_backends(routers)
        assert self.reload()
        for router in routers:
            self.await_metric("backend_up", router.ip, 1)


class Stream(threading.Thread):
    """A streamed chat through the VIP. Its worker names its router, hashes the body, and counts."""

    def __init__(self, segment, text):
        super().__init__(daemon=True)
        self.body, self.tokens, self.failure = encode(chat(text, stream=True)), [], None
        self.client = segment.connect()
        self.start()

    def run(self):
        try:
            self.client.request("POST", CHAT, self.body)
            for line in self.client.getresponse():
                if line.startswith(b"data: {"):
                    self.tokens.append(json.loads(line[6:])["choices"][0]["delta"]["content"])
        except (OSError, http.client.HTTPException) as failure:
            self.failure = failure
        self.client.close()

    @property
    def router(self):
        return self.tokens[0]["router"]

    def assert_whole(self):
        self.join(30)
        assert not self.failure
        about, *numbers, last = self.tokens
        assert about["sha256"] == hashlib.sha256(self.body).hexdigest()
        assert numbers == list(range(len(numbers)))
        assert last == f"{len(numbers)} in all"


def await_progress(streams):
    """Until each has had more than its router would send without an acknowledgement."""
    goals = [len(stream.tokens) + 12 for stream in streams]
    for stream, goal in zip(streams, goals, strict=True):
        wait_until(lambda s=stream, g=goal: s.failure or len(s.tokens) >= g, "tokens", 30)
        assert not stream.failure


def finish(segment, streams):
    await_progress(streams)
    segment.release.set()
    for stream in streams:
        stream.assert_whole()
