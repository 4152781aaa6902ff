"""Plays the scheduler and the kubelet, with the built programs in place of images.

A pod is a network namespace on the bridge. Its container has the spec's command, variables,
volumes, user and capabilities, and a read-only root. Probes run faster than the spec asks.
"""

import base64
import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

from tests.helm.control_plane import BRIDGE, HOST, PODS, PORT, address_step, authority, run
from tests.support.programs import Process, answers, children_of, program

POLL_SECONDS = 0.25


def expand(text, variables):
    """As Kubernetes does in a command: $(NAME) is a known variable's value, and $$ is $."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


class Pod(threading.Thread):
    def __init__(self, cluster, manifest, address):
        super().__init__(daemon=True)
        self.cluster, self.address = cluster, address
        self.metadata, self.spec = manifest["metadata"], manifest["spec"]
        self.name, self.namespace = self.metadata["name"], self.metadata["namespace"]
        self.component = self.metadata["labels"]["app.kubernetes.io/component"]
        [self.container] = self.spec["containers"]
        self.api = f"/api/v1/namespaces/{self.namespace}"
        self.path = f"{self.api}/pods/{self.name}"
        self.link = f"pod{self.metadata['uid'][:8]}"
        self.folder = cluster.folder / self.metadata["uid"]
        self.deleted = threading.Event()
        self.process = None
        self.is_ready = False

    def run(self):
        self.cluster.call("POST", f"{self.path}/binding", self._binding())
        self._connect()
        for container in self.spec.get("initContainers", []):
            self.process = Process(*self.command(container))
            assert self.process.popen.wait() == 0, self.process.output()
        self.process = Process(*self.command(self.container))
        self._report("Running")
        while self.process.popen.poll() is None and not self.deleted.wait(POLL_SECONDS):
            self._probe()
        if self.process.popen.poll() is None:
            self._terminate()
        self.is_ready = False
        self._report("Failed" if self.process.popen.returncode else "Succeeded")
        run("ip", "link", "delete", self.link)
        self.deleted.wait()
        self.cluster.call("DELETE", self.path, {"gracePeriodSeconds": 0})

    def _binding(self):
        return {"metadata": {"name": self.name}, "target": {"kind": "Node", "name": "node"}}

    def _connect(self):
        run("ip", "netns", "add", self.metadata["uid"])
        peer = ["peer", "eth0", "netns", self.metadata["uid"]]
        run("ip", "link", "add", self.link, "up", "master", BRIDGE, "type", "veth", *peer)
        # A director forwards frames as they are, so their checksums must be finished.
        run("ethtool", "-K", self.link, "tx", "off")
        steps = ["link set lo up", "link set eth0 up", address_step(self.address, "eth0")]
        steps.append(f"route add default via {HOST}")
        run(*self._enter(), "ip", "-batch", "-", text="\n".join(steps))

    def _enter(self):
        return ["nsenter", f"--net=/run/netns/{self.metadata['uid']}"]

    def _read(self, kind, name, key):
        if name == "kube-root-ca.crt":
            return self.cluster.certificate.read_bytes()
        value = self.cluster.call("GET", f"{self.api}/{kind.lower()}s/{name}")["data"][key]
        return base64.b64decode(value) if kind == "secret" else value.encode()

    def _project(self, source):
        """The paths and contents of one source of a projected volume."""
        [(kind, details)] = source.items()
        if kind == "serviceAccountToken":
            path = f"{self.api}/serviceaccounts/{self.spec['serviceAccountName']}/token"
            reply = self.cluster.call("POST", path, {"spec": {}})
            return {details["path"]: reply["status"]["token"].encode()}
        if kind == "downwardAPI":
            return {"namespace": self.namespace.encode()}
        return {i["path"]: self._read(kind, details["name"], i["key"]) for i in details["items"]}

    def _mount(self, mount):
        [volume] = [v for v in self.spec["volumes"] if v["name"] == mount["name"]]
        folder = Path(volume.get("hostPath", {}).get("path", self.folder / volume["name"]))
        if not folder.exists():
            folder.mkdir()
            for source in volume.get("projected", {}).get("sources", []):
                for name, contents in self._project(source).items():
                    (folder / name).write_bytes(contents)
        return ["--ro-bind" if mount.get("readOnly") else "--bind", folder, mount["mountPath"]]

    def _variables(self, container):
        variables = {"KUBERNETES_SERVICE_HOST": HOST, "KUBERNETES_SERVICE_PORT": str(PORT)}
        variables["PATH"] = "/programs:/usr/sbin:/usr/bin"
        for variable in container.get("env", []):
            source = variable.get("valueFrom", {})
            value = self.address if "fieldRef" in source else variable.get("value")
            if "secretKeyRef" in source:
                value = self._read("secret", **source["secretKeyRef"]).decode()
            variables[variable["name"]] = value
        return variables

    def _write_names(self):
        """A hosts file stands in for the cluster's DNS."""
        lines = ["127.0.0.1 localhost"]
        for service in self.cluster.call("GET", "/api/v1/services")["items"]:
            name = "{name}.{namespace}.svc".format(**service["metadata"])
            lines.append(f"{service['spec']['clusterIP']} {name}")
        (self.folder / "hosts").write_text("\n".join(lines) + "\n")

    def command(self, container, *words):
        """What runs the container, or as `kubectl exec` would, `words` in it."""
        self.folder.mkdir(exist_ok=True)
        self._write_names()
        variables = self._variables(container)
        security = self.spec["securityContext"] | container["securityContext"]
        box = ["bwrap", "--clearenv", "--chdir", "/", "--dev", "/dev"]
        if security["runAsUser"]:
            box += ["--unshare-user", "--uid", security["runAsUser"]]
        if security.get("privileged"):
            box += ["--bind", "/proc", "/proc"]
        else:
            box += ["--proc", "/proc", "--cap-drop", "ALL"]
            for name in security["capabilities"].get("add", []):
                box += ["--cap-add", f"CAP_{name}"]
        for path in ["/usr", "/bin", "/lib", "/lib64", "/sys", "/etc/alternatives", "/etc/ssl"]:
            box += ["--ro-bind-try", path, path]
        box += ["--ro-bind", program("", "release"), "/programs"]
        box += ["--ro-bind", self.folder / "hosts", "/etc/hosts"]
        for mount in container.get("volumeMounts", []):
            box += self._mount(mount)
        for name, value in variables.items():
            box += ["--setenv", name, value]
        given = [expand(w, variables) for w in container["command"] + container.get("args", [])]
        return [*self._enter(), *box, "--remount-ro", "/", *(words or given)]

    def execute(self, *words):
        return run(*self.command(self.container, *words), check=False)

    def port(self, name):
        return next(p["containerPort"] for p in self.container["ports"] if p["name"] == name)

    def passes(self, probe):
        if "httpGet" in probe:
            port, path = self.port(probe["httpGet"]["port"]), probe["httpGet"]["path"]
            return answers(f"http://{authority(self.address, port)}{path}")
        with contextlib.suppress(OSError):
            socket.create_connection((self.address, self.port(probe["tcpSocket"]["port"]))).close()
            return True
        return False

    def _probe(self):
        probes = [value for key, value in self.container.items() if key.endswith("Probe")]
        if not self.is_ready and all(map(self.passes, probes)):
            self.is_ready = True
            self._report("Running")

    def _report(self, phase):
        status = {"phase": phase, "podIP": self.address, "podIPs": [{"ip": self.address}]}
        status["conditions"] = [{"type": "Ready", "status": str(self.is_ready)}]
        self.cluster.call("PATCH", f"{self.path}/status", {"status": status})

    def _signal(self, number):
        """To the program itself, as bwrap passes none on."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in children_of(self.process.popen.pid):
                os.kill(child, number)

    def kill(self):
        self._signal(signal.SIGKILL)

    def _terminate(self):
        deadline = time.monotonic() + self.spec["terminationGracePeriodSeconds"]
        if hook := self.container.get("lifecycle", {}).get("preStop"):
            run(*self.command(self.container, *hook["exec"]["command"]))
        self._signal(signal.SIGTERM)
        try:
            self.process.popen.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            self._signal(signal.SIGKILL)
            self.process.popen.wait()


class Kubelet(threading.Thread):
    """Runs the pods of the namespaces that it has been given."""

    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.cluster = cluster
        self.namespaces = set()
        self.stopped = threading.Event()
        self._pods = {}
        self._numbers = itertools.count(10)
        cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}})

    def run(self):
        while not self.stopped.wait(POLL_SECONDS):
            listed = self.cluster.call("GET", "/api/v1/pods")["items"]
            live = {m["metadata"]["uid"]: m for m in listed if self._is_wanted(m["metadata"])}
            for uid in live.keys() - self._pods.keys():
                self._pods[uid] = Pod(self.cluster, live[uid], self._address(live[uid]["spec"]))
                self._pods[uid].start()
            for uid in self._pods.keys() - live.keys():
                self._pods[uid].deleted.set()

    def _is_wanted(self, metadata):
        return metadata["namespace"] in self.namespaces and "deletionTimestamp" not in metadata

    def _address(self, spec):
        """A pod that must run on certain nodes, named node-N after their address, takes one's."""
        affinity = spec.get("affinity", {}).get("nodeAffinity", {})
        for required in affinity.values():
            [rule] = required["nodeSelectorTerms"][0]["matchExpressions"]
            if rule["operator"] == "In":
                addresses = {str(PODS[int(name.removeprefix("node-"))]) for name in rule["values"]}
                return min(addresses - {p.address for p in self._pods.values()})
        return str(PODS[next(self._numbers)])

    def pods(self, namespace, component=None):
        """Those that have ended too."""
        pods = [pod for pod in list(self._pods.values()) if pod.namespace == namespace]
        return [pod for pod in pods if component in (None, pod.component)]

    def ready(self, namespace, component):
        return [p for p in self.pods(namespace, component) if p.is_ready and not p.deleted.is_set()]

    def clear(self, namespace):
        """Kills its pods, and runs no more of them."""
        self.namespaces.remove(namespace)
        for pod in self.pods(namespace):
            if pod.process:
                pod.kill()
        for pod in self.pods(namespace):
            pod.join()
