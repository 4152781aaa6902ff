"""TLS towards clients, workers and Redis."""

import contextlib
import http.client
import os
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.programs import free_port, wait_until
from tests.support.router import CHAT, Redis, Router, chat, encode
from tests.support.standin import DONE, Standin, token


class Identity:
    """A self-signed certificate, which is therefore its own authority."""

    def __init__(self, folder, name, names="IP:127.0.0.1,DNS:localhost"):
        self.cert, self.key = folder / f"{name}.crt", folder / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        details = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={names}"]
        files = ["-out", self.cert, "-keyout", self.key]
        subprocess.run([*command.split(), *details, *files], check=True, capture_output=True)

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context

    def connect(self, router):
        context = ssl.create_default_context(cafile=self.cert)
        connection = http.client.HTTPSConnection(
            "localhost", router.port, context=context, timeout=30
        )
        connection.connect()
        return connection


def post(connection, body, headers=None):
    connection.request("POST", CHAT, encode(body), headers or {})
    return connection.getresponse().read()


def test_large_bodies_and_streams_cross_tls_on_both_sides(start, tmp_path):
    front, back = Identity(tmp_path, "front"), Identity(tmp_path, "back")
    worker = start(Standin(tls=back.server_context()))
    flags = {"tls_cert": front.cert, "tls_key": front.key, "ca_file": back.cert}
    router = start(Router(worker.url.replace("127.0.0.1", "localhost"), **flags))
    connection = front.connect(router)
    assert post(connection, chat("hi", stream=True)) == token() + DONE

    worker.answer = lambda call: call.reply(call.body)
    for body in (os.urandom(9_000_000), b"{}"):
        assert post(connection, body) == body
    assert len({id(call.connection) for call in worker.calls}) == 1
    with pytest.raises((OSError, http.client.HTTPException)):
        router.post(chat("in the clear"))
    connection.close()


@pytest.mark.parametrize(
    ("names", "trusted", "problem"),
    [("IP:127.0.0.1", False, "self-signed"), ("DNS:elsewhere", True, "IP address mismatch")],
)
def test_a_workers_certificate_is_checked_by_default(start, tmp_path, names, trusted, problem):
    identity = Identity(tmp_path, "worker", names)
    worker = start(Standin(tls=identity.server_context()))
    router = start(Router(worker, **({"ca_file": identity.cert} if trusted else {})))
    assert problem in router.worker(worker)["problem"]
    assert (router.post(chat("hi")).status, worker.probes) == (503, [])
    assert start(Router(worker, tls_verify=False)).post(chat("hi")).status == 200


def test_a_certificate_is_reloaded_unless_it_is_bad(start, tmp_path):
    old, new = Identity(tmp_path, "old"), Identity(tmp_path, "new")
    cert, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    cert.write_bytes(old.cert.read_bytes())
    key.write_bytes(old.key.read_bytes())
    router = start(Router(start(Standin()), tls_cert=cert, tls_key=key))
    opened = old.connect(router)

    cert.write_bytes(new.cert.read_bytes())
    assert not router.reload()
    assert f"cannot use {key}" in router.output()
    old.connect(router).close()

    key.write_bytes(new.key.read_bytes())
    assert router.reload()
    new.connect(router).close()
    assert post(opened, chat("hi", stream=True)) == token() + DONE
    opened.close()


def test_keys_and_certificates_are_reloaded_under_load(start, tmp_path):
    identities = [Identity(tmp_path, name) for name in ("old", "new")]
    cert, key, keys, trust = (tmp_path / name for name in ("cert", "key", "keys", "trust"))
    trust.write_text("".join(identity.cert.read_text() for identity in identities))
    context, done = ssl.create_default_context(cafile=trust), threading.Event()

    def install(turn):
        cert.write_bytes(identities[turn % 2].cert.read_bytes())
        key.write_bytes(identities[turn % 2].key.read_bytes())
        keys.write_text(f"sk-kept acme\nsk-{turn} acme\n")

    def keep_calling(_):
        seen = set()
        while not done.is_set():
            connection = http.client.HTTPSConnection("localhost", router.port, context=context)
            with contextlib.closing(connection):
                for _ in range(3):
                    body = chat("hi", stream=True)
                    assert post(connection, body, {"x-api-key": "sk-kept"}) == token() + DONE
                seen.add(connection.sock.getpeercert(binary_form=True))
        return seen

    install(0)
    worker = start(Standin())
    router = start(Router(worker, variant="tsan", tls_cert=cert, tls_key=key, api_keys=keys))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(keep_calling, range(4))
        try:
            for turn in range(1, 11):
                install(turn)
                assert router.reload()
                calls = len(worker.calls)
                wait_until(lambda calls=calls: len(worker.calls) > calls + 15, "more calls")
        finally:
            done.set()
        assert len(set().union(*results)) == 2


def test_routers_share_through_rediss(start, tmp_path):
    identity, port = Identity(tmp_path, "redis"), free_port()
    files = ["--tls-cert-file", identity.cert, "--tls-key-file", identity.key]
    start(Redis("--tls-port", port, *files, "--tls-auth-clients", "no"))
    worker, url = start(Standin()), f"rediss://127.0.0.1:{port}"
    a, b = (start(Router(worker, redis=url, ca_file=identity.cert)) for _ in range(2))
    a.post(chat("a long prompt " * 5000))
    wait_until(lambda: b.total("indexed_tokens") > 10_000, "the other's index")
    assert "self-signed" in start(Router(worker, redis=url)).output()
