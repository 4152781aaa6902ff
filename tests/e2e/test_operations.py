"""What a deployment relies on: --check-config, JSON logs, and ids that pass through."""

import json
import os
import subprocess
from datetime import datetime

import pytest

from tests.support.kube import server_tls
from tests.support.programs import program
from tests.support.router import PATHS, Router, chat
from tests.support.standin import Standin, answer_plainly

GOOD = {
    "listen": ":8080",
    "worker": "https://gpu.test",
    "worker-dns": "pool.test:8000",
    "redis": "redis://cache.test/2",
    "k8s-service": "ns/llm:http",
    "k8s-api": "https://127.0.0.1:1",
    "tls-key": "server.key",
    "api-keys": "keys",
    **dict.fromkeys(["tls-cert", "ca-file", "k8s-ca-file"], "ca.crt"),
    **dict.fromkeys(["k8s-token-file", "redis-password-file", "admin-token-file"], "secret"),
    **dict.fromkeys(["worker-key-file", "salt-secret-file"], "secret"),
}
FILES = [
    name for name, value in GOOD.items() if value in ("server.key", "keys", "ca.crt", "secret")
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    server_tls(folder, "DNS:router.test")
    (folder / "secret").write_bytes(b"\xef\xbb\xbfa-secret-of-some-length-0123456789\r\n")
    (folder / "keys").write_text("sk-1 acme\n")
    return folder


def check(folder, settings, *wrapper, variant=None):
    flags = [f"--{name}={value}" for name, value in settings.items() if value]
    # Without a network, so that a check that did open a socket would reach nothing.
    command = ["unshare", "--map-root-user", "--net", *wrapper, program("warmpath-router", variant)]
    return subprocess.run(
        [*command, "--check-config", *flags],
        capture_output=True,
        cwd=folder,
        env={"PATH": os.environ["PATH"], "ASAN_OPTIONS": f"detect_leaks={int(not wrapper)}"},
        timeout=30,
    )


def test_a_check_passes_and_opens_no_socket(folder):
    assert check(folder, GOOD).returncode == 0
    traced = check(folder, GOOD, "strace", "-f", "-e", "trace=network,openat")
    assert traced.returncode == 0
    assert b'"keys"' in traced.stderr
    assert b"socket(" not in traced.stderr


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        *((name, "missing", "missing") for name in FILES),
        ("listen", "8080", "--listen: '8080' is not HOST:PORT"),
        ("admin", "a:b", "--admin"),
        ("redis", "redis://cache.test/x", "a database number"),
        ("k8s-service", "llm", "'llm' is not NAMESPACE/NAME[:PORT]"),
        ("k8s-api", None, "outside a cluster, give --k8s-api"),
        ("worker-dns", "http://u:hunter2@pool.test", "takes no password"),
    ],
)
def test_a_check_finds_each_mistake(folder, name, value, message):
    run = check(folder, {**GOOD, name: value})
    assert run.returncode == 1
    assert message.encode() in run.stderr
    assert b"hunter2" not in run.stderr
    assert b"Sanitizer" not in run.stderr


def test_a_routers_log_is_json_line_by_line(start):
    worker = start(Standin())
    with Router(worker, log_format="json", log_level="debug") as router:
        router.post(chat("hi"))
    lines = [json.loads(line) for line in router.output().splitlines()]
    assert {"level": "info", "message": "ready"}.items() <= lines[-2].items()
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)


def test_so_is_a_failed_start_whatever_it_quotes(folder):
    name = os.fsdecode(b'a"b\\c\nd\xff\xed\xa0\x80 \xe2\x80\xa8' + "é".encode() * 600)
    run = check(folder, {**GOOD, "log-format": "json", "api-keys": name})
    (line,) = run.stderr.decode().splitlines()
    assert json.loads(line)["level"] == "error"
    assert 'a"b\\c?d???? ?éé' in json.loads(line)["message"]


def test_request_and_trace_ids_reach_every_attempt(start):
    def fail_once(call):
        seen = [each for worker in workers for each in worker.calls if each.body == call.body]
        if len(seen) == 1:
            call.reply({}, 503)
        else:
            answer_plainly(call)

    workers = [start(Standin(fail_once)) for _ in range(2)]
    router = start(Router(*workers))
    ids = {
        "x-request-id": "req 1/é",
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "tracestate": "one=a1,two@sys=b2",
        "baggage": "team=search",
    }
    for path in PATHS:
        reply = router.post(chat(path), path, {name.title(): value for name, value in ids.items()})
        assert (reply.status, reply.headers["x-request-id"]) == (200, ids["x-request-id"])
    calls = workers[0].calls + workers[1].calls
    assert len(calls) == 2 * len(PATHS)
    assert all(ids.items() <= call.headers.items() for call in calls)
