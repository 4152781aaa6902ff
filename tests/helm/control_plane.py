"""A real etcd, kube-apiserver and controller manager, with the clients that talk to them."""

import contextlib
import json
import os
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request
from ipaddress import ip_network
from pathlib import Path

import yaml

from tests.support.programs import ROOT, Process, wait_until

CHART = ROOT / "helm/warmpath"
TOOLS = Path(os.environ["KUBERNETES_TOOLS"])
HELMS = {3: TOOLS / "helm3/bin/helm", 4: TOOLS / "main/bin/helm"}
IS_IPV6 = os.environ.get("IP_FAMILY") == "6"
PODS = ip_network("fd00:18::/64" if IS_IPV6 else "198.18.0.0/24")
SERVICES = ip_network("fd00:19::/120" if IS_IPV6 else "198.19.0.0/24")
BRIDGE, HOST, PORT = "pods", str(PODS[1]), 6443
CONTROLLERS = "deployment,replicaset,job,endpointslice,serviceaccount,garbagecollector,disruption"


def authority(address, port):
    return f"[{address}]:{port}" if IS_IPV6 else f"{address}:{port}"


def address_step(address, link):
    """For `ip`. An IPv6 address would be of no use until a search for duplicates had ended."""
    return f"address add {address}/{PODS.prefixlen} dev {link}" + " nodad" * IS_IPV6


def tool(name):
    return TOOLS / "main/bin" / name


def run(*command, text=None, check=True):
    done = subprocess.run([str(w) for w in command], input=text, text=True, capture_output=True)
    assert not check or done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done


def helm(*words, values=None, version=4, check=True):
    given = [] if values is None else ["--values", "-"]
    return run(HELMS[version], *words, *given, text=json.dumps(values), check=check)


def render(values, *words, version=4):
    """The chart's objects, for the release `demo` in the namespace `llm`."""
    text = helm("template", "demo", CHART, "-n", "llm", *words, values=values, version=version)
    return [item for item in yaml.load_all(text.stdout, yaml.CSafeLoader) if item]


def find(objects, kind, name=""):
    """The one object of that kind whose name ends so."""
    [found] = [o for o in objects if o["kind"] == kind and o["metadata"]["name"].endswith(name)]
    return found


def kubectl(*words, objects=None, check=True):
    given = [] if objects is None else ["--filename", "-"]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return run(tool("kubectl"), *words, *given, text=text, check=check)


class ControlPlane(contextlib.ExitStack):
    """While it is open, KUBECONFIG names it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.certificate = folder / "certificate.pem"
        self._token = secrets.token_hex()

    def start(self):
        links = run("ip", "link", "show", "up").stdout
        assert not links, "these tests need a network of their own: run `make test-cluster`"
        run("mount", "-t", "tmpfs", "none", "/run")
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "up", "type", "bridge")
        run("ip", *address_step(HOST, BRIDGE).split())
        self._write_credentials()
        key = self.folder / "key.pem"
        self._serve("etcd", "--data-dir=/run/etcd")
        server = self._serve(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={PORT}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={SERVICES}",
        )

        def is_ready():
            assert server.popen.poll() is None, server.output()
            with contextlib.suppress(OSError):
                return self.call("GET", "/api/v1/namespaces/default/services/kubernetes")

        wait_until(is_ready, "the API server", 120)
        self._serve(
            "kube-controller-manager",
            f"--kubeconfig={os.environ['KUBECONFIG']}",
            f"--controllers={CONTROLLERS}",
            "--secure-port=0",
            "--leader-elect=false",
        )
        return self

    def _serve(self, name, *flags):
        process = Process(tool(name), *flags)
        self.callback(process.kill)
        return process

    def _write_credentials(self):
        run(
            *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cluster"],
            *["-addext", f"subjectAltName=IP:{HOST}"],
            *["-keyout", self.folder / "key.pem", "-out", self.certificate],
        )
        self._tls = ssl.create_default_context(cafile=self.certificate)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        server = {"server": f"https://{authority(HOST, PORT)}"}
        server["certificate-authority"] = str(self.certificate)
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path = self.folder / "kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        os.environ.update(KUBECONFIG=str(path), KUBECACHEDIR=str(self.folder), no_proxy="*")
        os.environ["NO_PROXY"] = "*"

    def call(self, method, path, body=None):
        """The JSON reply, or None for a 404."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"authorization": f"Bearer {self._token}", "content-type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"https://{authority(HOST, PORT)}{path}", data, headers)
        request.method = method
        try:
            with urllib.request.urlopen(request, context=self._tls, timeout=60) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as failure:
            if failure.code == 404:
                return None
            raise OSError(f"{method} {path}: {failure.read().decode()}") from None

    def add_namespace(self, name, security="restricted"):
        """One that admits only pods of that Pod Security Standard."""
        labels = {f"pod-security.kubernetes.io/{mode}": security for mode in ("enforce", "warn")}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        wait_until(lambda: self.call("GET", account), "the controllers", 120)
        return name
