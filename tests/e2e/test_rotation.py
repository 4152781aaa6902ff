"""Keys and certificates that are replaced under a running router."""

import ssl
from urllib.request import urlopen

from tests.support.kube import server_tls
from tests.support.programs import wait_until
from tests.support.router import Router, chat
from tests.support.standin import Standin


def mount(folder, version, keys):
    """As a kubelet does: the files are links through `..data`, which it points at a new folder."""
    server_tls(folder / version, "IP:127.0.0.1")
    (folder / version / "keys").write_text(keys)
    (folder / "..new").symlink_to(version)
    (folder / "..new").replace(folder / "..data")
    return folder / "..data"


def test_a_revoked_key_stops_working_and_a_bad_file_changes_nothing(start, tmp_path):
    keys = mount(tmp_path, "1", "sk-old acme") / "keys"
    router = start(Router(start(Standin()), api_keys=keys, reload_interval="10ms"))

    def status(key):
        return router.post(chat("hi"), headers={"x-api-key": key}).status

    assert (status("sk-old"), status("sk-new")) == (200, 401)
    assert "reload" not in router.output()
    mount(tmp_path, "2", "sk-new acme")
    wait_until(lambda: (status("sk-old"), status("sk-new")) == (401, 200), "the new key")
    mount(tmp_path, "3", "no-tenant")
    wait_until(lambda: "the reload failed" in router.output(), "the refusal")
    assert status("sk-new") == 200
    assert router.output().count("reload") == 2


def test_a_renewed_certificate_is_served(start, tmp_path):
    files = mount(tmp_path, "1", "")
    flags = {"tls_cert": files / "ca.crt", "tls_key": files / "server.key"}
    router = start(Router(start(Standin()), **flags, reload_interval="10ms"))
    mount(tmp_path, "2", "")
    wait_until(lambda: "reloaded" in router.output(), "the reload")
    trust = ssl.create_default_context(cafile=files / "ca.crt")
    with urlopen(f"https://127.0.0.1:{router.port}/v1/models", timeout=10, context=trust) as reply:
        assert reply.status == 200
