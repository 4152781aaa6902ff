"""Real TCP through the director to real routers."""

import json
import random
import signal
import socket
import struct
from pathlib import Path

import pytest

from tests.director.segment import PORT, Host, Stream, await_progress, finish, run, sysctl
from tests.support.conversations import prose
from tests.support.programs import free_port, wait_until
from tests.support.router import Redis, chat
from tests.support.worker import Worker

BOTH_FAMILIES = pytest.mark.parametrize("segment", ["ipv4", "ipv6"], indirect=True)


def open_streams(segment, count, size=1000):
    streams = [Stream(segment, prose(random.Random(seed), size)) for seed in range(count)]
    await_progress(streams)
    return streams


def count_connections(*routers):
    """Of clients, in any state in which they may still send."""
    count = 0
    for router in routers:
        with router.host.entered():
            sockets = run(f"ss -Htn state connected exclude time-wait sport = :{PORT}")
        count += len(sockets.splitlines())
    return count


class Chats:
    """Streamed conversations with real workers. Each turn is a new flow, so may change router."""

    def __init__(self, segment, count):
        self.segment, self.rng = segment, random.Random(1)
        self.texts = [[] for _ in range(count)]
        self.prompt_tokens = [0] * count

    def take_turns(self):
        for i, texts in enumerate(self.texts):
            texts.append(prose(self.rng, 4000))
            usage = {"include_usage": True}
            body = chat(*texts, model="test", max_tokens=4, stream=True, stream_options=usage)
            reply = self.segment.post(body)
            assert reply.status == 200, reply.body
            lines = [line for line in reply.body.splitlines() if line.startswith(b"data: {")]
            usage = json.loads(lines[-1][6:])["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] >= 0.9 * self.prompt_tokens[i]
            self.prompt_tokens[i] = usage["prompt_tokens"]
            texts.append("ok")


def test_streams_and_cache_hits_outlast_a_restart_an_addition_and_a_drain(segment):
    gateway = segment.ip(1)
    redis = segment.start(Redis("--bind", "0.0.0.0", "--protected-mode", "no"))
    flags = [f"--redis=redis://{gateway}:{redis.port}", "--drain-delay=1s"]
    for port in free_port(), free_port(), free_port():
        segment.start(Worker(port=port, listen=f":{port}", variant="release", timing_speed=100))
        flags.append(f"--worker=http://{gateway}:{port}")
    first, second = segment.router(11, *flags), segment.router(12, *flags)
    host = segment.director_host(2)
    director = segment.director(host, [first, second])
    streams, chats = open_streams(segment, 24, 512 * 1024), Chats(segment, 8)
    assert {stream.router for stream in streams} == {first.ip, second.ip}
    chats.take_turns()
    assert redis.client().dbsize()

    # The last packet of a flow that closes across a restart looks like one of a silent stream.
    wait_until(lambda: count_connections(first, second) == len(streams), "the chats to close")
    director.kill()
    director = segment.director(host, [second, first])
    wait_until(lambda: director.metric("backend_flows") >= len(streams), "the flows", 30)
    chats.take_turns()

    third = segment.router(13, *flags)
    director.use([first, second, third])
    await_progress(streams)
    assert segment.routers_of_new_flows() == {first.ip, second.ip, third.ip}
    chats.take_turns()

    first.popen.send_signal(signal.SIGTERM)
    director.await_metric("backend_up", first.ip, 0)
    await_progress(streams)
    assert segment.routers_of_new_flows() == {second.ip, third.ip}
    chats.take_turns()

    finish(segment, streams)
    assert first.popen.wait(10) == 0
    director.await_metric("backend_flows", "", 0)


def test_with_a_state_file_it_restarts_amid_an_addition_and_a_drain(segment, tmp_path):
    first, second, third = (segment.router(n, "--drain-delay=1s") for n in (11, 12, 13))
    host, state = segment.director_host(2), f"--state={tmp_path / 'state'}"
    director = segment.director(host, [first, second], state)
    streams = open_streams(segment, 24)
    assert {stream.router for stream in streams} == {first.ip, second.ip}
    director.use([third, second, first])
    first.popen.send_signal(signal.SIGTERM)
    director.await_metric("backend_up", first.ip, 0)
    streams += open_streams(segment, 12)

    director.stop()
    segment.director(host, [third, second, first], state)
    assert segment.routers_of_new_flows() == {second.ip, third.ip}
    finish(segment, streams)
    assert first.popen.wait(10) == 0


@BOTH_FAMILIES
def test_a_second_director_chooses_alike_and_takes_over(segment):
    routers = [segment.router(number) for number in (11, 12, 13)]
    first = segment.director(segment.director_host(2), routers)
    first.await_metric("holds_vip", "", 1)
    streams = open_streams(segment, 12, 512 * 1024)
    second = segment.director(segment.director_host(3), routers[::-1])
    await_progress(streams)
    mac = segment.vip_mac()

    first.kill()
    second.await_metric("holds_vip", "", 1)
    wait_until(lambda: second.metric("backend_flows") == len(streams), "the flows", 30)
    assert segment.vip_mac() != mac
    assert not second.metric("backend_syns_total")
    finish(segment, streams)


@BOTH_FAMILIES
def test_too_big_reaches_the_flows_own_router(segment):
    """Each client is behind a narrow link, and has an address for which no router knows that."""
    far, sources = Host(), [segment.ip(number, subnet=1) for number in range(10, 22)]
    far.plug("narrow")
    run("ip link set narrow mtu 1280")
    run(f"ip address add {segment.ip(1, subnet=1)}/{segment.prefix} dev narrow")
    segment.forward()
    old, new = segment.router(11), segment.router(12)
    director = segment.director(segment.director_host(2), [old], lanes=2)
    with far.entered():
        for source in sources:
            run(f"ip address add {source}/{segment.prefix} dev eth0")
        run(f"ip route add default via {segment.ip(1, subnet=1)}")
        clients = [segment.connect(source) for source in sources]

    # The hash alone would now send every error to the wrong router.
    director.use([new])
    for client in clients:
        reply = segment.post(chat("hello", max_tokens=50_000), client).json
        assert (reply["router"], len(reply["padding"])) == (old.ip, 50_000)
    assert director.metric("packets_total", "too_big") >= len(clients)
    with old.host.entered():
        assert all("mtu 1280" in run(f"ip route get {source}") for source in sources)


def ipv4_frame(
    segment, mac, source, payload, protocol=socket.IPPROTO_TCP, checksum_error=0, fragment=0
):
    addresses = struct.pack("!I", source) + socket.inet_aton(segment.vip)
    head = struct.pack("!BBHIBB", 0x45, 0, 20 + len(payload), fragment, 64, protocol)
    checksum = -sum(struct.unpack("!9H", head + addresses)) % 0xFFFF ^ checksum_error
    ethernet = bytes.fromhex(mac.replace(":", "") + "020000000001" + "0800")
    return ethernet + head + struct.pack("!H", checksum) + addresses + payload


def test_floods_and_rubbish_leave_streams_alone(segment):
    old, new = segment.router(11), segment.router(12)
    host = segment.director_host(2)
    with host.entered():
        segment.forward()
    director = segment.director(host, [old], "--flows=1024")
    streams = open_streams(segment, 8)
    director.use([new])

    mac, strangers = segment.vip_mac(), 0xC6130000  # 198.19.0.0
    syn = struct.pack("!HHIIBBHHH", 1000, PORT, 0, 0, 5 << 4, 2, 0, 0, 0)
    before = director.metric("backend_syns_total")
    for batch in range(0, 8192, 256):
        sources = range(strangers + batch, strangers + batch + 256)
        segment.send_frames(ipv4_frame(segment, mac, source, syn) for source in sources)
        wait_until(lambda n=batch: director.metric("backend_syns_total") > before + n, "the SYNs")
    assert director.metric("backend_syns_total") > 4 * 1024

    rubbish = {
        "malformed": ipv4_frame(segment, mac, strangers, syn, checksum_error=1),
        "truncated": ipv4_frame(segment, mac, strangers, syn + bytes(100))[:-1],
        "unsupported": ipv4_frame(segment, mac, strangers, syn, socket.IPPROTO_UDP),
    }
    # Under af_packet the kernel joins fragments, here into a frame that is too long to send on.
    first = ipv4_frame(segment, mac, strangers, syn + bytes(980), fragment=0x2000)
    segment.send_frames([first, ipv4_frame(segment, mac, strangers, bytes(800), fragment=125)])
    for outcome, frame in rubbish.items():
        before = director.metric("packets_total", outcome)
        segment.send_frames([frame] * 50)
        wait_until(
            lambda o=outcome, b=before: director.metric("packets_total", o) >= b + 50, outcome
        )
    # The kernel takes a VLAN tag off before af_packet sees the frame, and DPDK must put it back.
    plain = ipv4_frame(segment, mac, strangers, syn)
    before = director.metric("packets_total", "unsupported")
    segment.send_frames([plain[:12] + bytes.fromhex("81000007") + plain[12:]] * 50)
    wait_until(lambda: director.metric("packets_total", "unsupported") >= before + 50, "the tags")
    finish(segment, streams)

    # The host's own stack, which forwards, has not taken up one packet of all these.
    with host.entered():
        names, values = Path("/proc/thread-self/net/snmp").read_text().splitlines()[:2]
    counts = dict(zip(names.split(), values.split(), strict=True))
    assert (counts["ForwDatagrams"], counts["InAddrErrors"], counts["InHdrErrors"]) == ("0",) * 3


def test_faults_in_the_setup_are_survived_and_named(segment):
    good, careless, dead = (segment.router(number) for number in (11, 12, 13))
    dead.kill()
    with careless.host.entered():
        sysctl("ipv4/conf/all/arp_ignore", 0)
    director = segment.director(segment.director_host(2), [good, careless, dead])
    assert f"backend {dead.ip} gets no new flows" in director.output()
    wait_until(lambda: "arp_ignore=1" in director.output(), "a warning")
    with careless.host.entered():
        sysctl("ipv4/conf/all/arp_ignore", 1)

    director.config.write_text("backend: [router-1]\n")
    assert not director.reload()
    assert "'router-1' is not an IPv4 address" in director.output()
    assert segment.routers_of_new_flows() == {good.ip, careless.ip}
