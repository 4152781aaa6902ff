"""Plays kube-proxy: each connection to a Service's address goes to its next ready endpoint."""

import contextlib
import itertools
import socket
import threading

from tests.helm.control_plane import IS_IPV6, run
from tests.helm.kubelet import POLL_SECONDS


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def listen(address):
    run("ip", "address", "add", address[0], "dev", "lo")
    return socket.create_server(address, family=socket.AF_INET6 if IS_IPV6 else socket.AF_INET)


class ServiceProxy(threading.Thread):
    def __init__(self, kubelet):
        super().__init__(daemon=True)
        self.kubelet, self.cluster = kubelet, kubelet.cluster
        self.endpoints = {}
        self._served = set()

    def run(self):
        while not self.kubelet.stopped.wait(POLL_SECONDS):
            self._read_endpoints()
            for service in self.cluster.call("GET", "/api/v1/services")["items"]:
                name = (service["metadata"]["namespace"], service["metadata"]["name"])
                address = (service["spec"]["clusterIP"], service["spec"]["ports"][0]["port"])
                is_new = address[0] != "None" and address not in self._served
                if is_new and name[0] in self.kubelet.namespaces:
                    self._served.add(address)
                    in_background(self._accept, listen(address), name)

    def _read_endpoints(self):
        endpoints = {}
        for part in self.cluster.call("GET", "/apis/discovery.k8s.io/v1/endpointslices")["items"]:
            metadata = part["metadata"]
            name = (metadata["namespace"], metadata["labels"]["kubernetes.io/service-name"])
            endpoints.setdefault(name, []).extend(
                (endpoint["addresses"][0], part["ports"][0]["port"])
                for endpoint in part["endpoints"] or []
                if endpoint["conditions"]["ready"]
            )
        self.endpoints = endpoints

    def _accept(self, listener, name):
        for turn in itertools.count():
            client, _ = listener.accept()
            if ready := self.endpoints.get(name):
                in_background(self._relay, client, ready[turn % len(ready)])
            else:
                client.close()

    def _relay(self, client, endpoint):
        with client, contextlib.suppress(OSError), socket.create_connection(endpoint) as server:
            upward = in_background(copy, client, server)
            copy(server, client)
            upward.join()
