"""A scripted Kubernetes API server that lists and watches EndpointSlices, on loopback."""

import json
import queue
import ssl
import subprocess
import threading
from urllib.parse import parse_qsl, urlsplit

from tests.support.standin import Standin

SERVICE_LABEL = "kubernetes.io/service-name"
JSON = {"content-type": "application/json"}


def server_tls(folder, names):
    """Makes a self-signed `ca.crt` in `folder`, and returns a context that serves with it."""
    folder.mkdir(exist_ok=True)
    certificate, key = folder / "ca.crt", folder / "server.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    outputs = ["-addext", f"subjectAltName={names}", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *outputs], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def status(code, message):
    return {"kind": "Status", "status": "Failure", "message": message, "code": code}


def endpoint_slice(name, worker, *, uid=None, service="llm", ready=True, terminating=False):
    """A slice of one pod, which `worker` plays. The pod's uid is the slice's name unless given."""
    url = urlsplit(worker.url)
    conditions = {"ready": ready and not terminating, "serving": ready, "terminating": terminating}
    pod = {"kind": "Pod", "name": name, "uid": uid or name}
    return {
        "metadata": {"name": name, "labels": {SERVICE_LABEL: service}},
        "addressType": "IPv6" if ":" in url.hostname else "IPv4",
        "ports": [{"name": "http", "protocol": "TCP", "port": url.port}],
        "endpoints": [{"addresses": [url.hostname], "conditions": conditions, "targetRef": pod}],
    }


def service_of(item):
    return item["metadata"]["labels"][SERVICE_LABEL]


class ApiServer(Standin):
    """Serves the namespace `ns`. Its credentials are in `folder`, as in a pod."""

    def __init__(self, folder, host="127.0.0.1"):
        self.folder, self.host = folder, host
        self.page_size = 100
        self.refusal = None  # takes a request's query, and returns a status to refuse it with
        self.is_silent = False  # watches stay open and hear nothing
        self.lists, self.watches = [], []  # the query of each request that was served
        self._lock = threading.Lock()
        self._slices, self._history, self._listeners, self._snapshots = {}, [], [], []
        self._version = self._oldest_version = 1
        super().__init__(host=host, tls=server_tls(folder, f"IP:{host}"))
        self.rotate_token("first")

    def flags(self, service="ns/llm"):
        return {
            "k8s_service": service,
            "k8s_api": self.url,
            "k8s_token_file": self.folder / "token",
            "k8s_ca_file": self.folder / "ca.crt",
        }

    def rotate_token(self, token):
        self.token = token
        (self.folder / "token.new").write_text(token + "\n")
        (self.folder / "token.new").replace(self.folder / "token")

    def put(self, name, worker, **pod):
        self.apply(endpoint_slice(name, worker, **pod))

    def apply(self, item):
        with self._lock:
            name = item["metadata"]["name"]
            kind = "MODIFIED" if name in self._slices else "ADDED"
            self._slices[name] = self._record(kind, item)

    def delete(self, name):
        with self._lock:
            self._record("DELETED", self._slices.pop(name))

    def bookmark(self):
        """Moves the version on, as other objects' changes do, and returns it."""
        with self._lock:
            self._version += 1
            metadata = {"resourceVersion": str(self._version)}
            self.tell_watches({"type": "BOOKMARK", "object": {"metadata": metadata}})
            return metadata["resourceVersion"]

    def compact(self):
        """Forgets the history so far."""
        self._oldest_version = self._version

    def tell_watches(self, event, service=None):
        """An event, raw bytes, or None to end them cleanly."""
        for watched, inbox in list(self._listeners):
            if service in (None, watched):
                inbox.put(event)

    def _record(self, kind, item):
        self._version += 1
        item = {**item, "metadata": {**item["metadata"], "resourceVersion": str(self._version)}}
        self._history.append((self._version, {"type": kind, "object": item}))
        if not self.is_silent:
            self.tell_watches(self._history[-1][1], service_of(item))
        return item

    def dispatch(self, call):
        url = urlsplit(call.target)
        query = dict(parse_qsl(url.query))
        if call.headers.get("authorization") != f"Bearer {self.token}":
            call.reply(status(401, "Unauthorized"), 401)
        elif code := self.refusal and self.refusal(query):
            call.reply(status(code, "refused"), code)
        elif url.path != "/apis/discovery.k8s.io/v1/namespaces/ns/endpointslices":
            call.reply(status(404, "not found"), 404)
        else:
            service = query["labelSelector"].removeprefix(f"{SERVICE_LABEL}=")
            (self._watch if "watch" in query else self._list)(call, query, service)

    def _list(self, call, query, service):
        with self._lock:
            if "continue" not in query:
                items = [item for item in self._slices.values() if service_of(item) == service]
                self._snapshots.append((self._version, items))
            # A token with characters that a query must escape.
            token = query.get("continue", f"{len(self._snapshots) - 1}+&0")
            snapshot, first = map(int, token.split("+&"))
        version, items = self._snapshots[snapshot]
        end = first + min(self.page_size, int(query["limit"]))
        metadata = {"resourceVersion": str(version)}
        if end < len(items):
            metadata["continue"] = f"{snapshot}+&{end}"
        self.lists.append(query)
        call.reply({"kind": "EndpointSliceList", "metadata": metadata, "items": items[first:end]})

    def _watch(self, call, query, service):
        since, inbox = int(query["resourceVersion"]), queue.SimpleQueue()
        with self._lock:
            if since < self._oldest_version:
                inbox.put({"type": "ERROR", "object": status(410, "too old resource version")})
                inbox.put(None)
            for version, event in self._history:
                if version > since and service_of(event["object"]) == service:
                    inbox.put(event)
            self._listeners.append((service, inbox))
        try:
            call.begin(JSON)
            self.watches.append(query)
            while (event := inbox.get()) is not None:
                call.write(event if isinstance(event, bytes) else f"{json.dumps(event)}\n".encode())
            call.end()
        finally:
            self._listeners.remove((service, inbox))

    def close(self):
        self.tell_watches(None)
        super().close()
