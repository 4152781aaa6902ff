"""The chart's pods at work: the routers follow the real API server with their own token."""

import contextlib
import http.client
import json
import re
import threading

import pytest

from tests.helm.control_plane import CHART, IS_IPV6, PODS, authority, find, helm, kubectl, render
from tests.helm.kubelet import Kubelet
from tests.helm.service_proxy import ServiceProxy, in_background
from tests.helm.test_chart import EVERY_OPTION
from tests.helm.test_monitoring import panel_queries, scaling_queries
from tests.support.kube import server_tls
from tests.support.programs import wait_until
from tests.support.router import CHAT, chat

KEY, PATIENCE_SECONDS = "sk-one", 60
# An answer takes about two seconds, twice a worker's notice, so streams outlive SIGTERM.
ANSWER_TOKENS = 300
PRICES = "timing: {input: 1, output: 4, read: 0.25}"
VALUES = {
    "router": {
        "drain": {"delaySeconds": 3},
        "files": {"api-keys": {"text": f"{KEY} acme\n"}, "prices": {"text": PRICES}},
    },
    "worker": {"model": "", "device": "timing", "drain": {"delaySeconds": 1}},
    "secrets": {"redisPassword": {"text": "\ufeff a 'pass' $(word)\r\n"}},
    "client": {"apiKey": {"text": KEY}},
}


@pytest.fixture(scope="module")
def proxy(cluster):
    kubelet = Kubelet(cluster)
    service_proxy = ServiceProxy(kubelet)
    kubelet.start()
    service_proxy.start()
    yield service_proxy
    kubelet.stopped.set()
    kubelet.join()
    service_proxy.join()


class Release:
    """The chart, installed as `warmpath` in a namespace of its own."""

    def __init__(self, proxy, namespace, values, version=4, security="restricted"):
        self.proxy, self.kubelet, self.cluster = proxy, proxy.kubelet, proxy.cluster
        self.namespace = self.cluster.add_namespace(namespace, security)
        self.version = version
        self.kubelet.namespaces.add(namespace)
        values = {**values, "ipv6": IS_IPV6}
        self.notes = self.helm("install", "warmpath", CHART, values=values).stdout
        service = self.cluster.call("GET", f"/api/v1/namespaces/{namespace}/services/warmpath")
        self.address = service["spec"]["clusterIP"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kubelet.clear(self.namespace)

    def helm(self, *words, **options):
        return helm("-n", self.namespace, *words, version=self.version, **options)

    def run_helm_test(self):
        done = self.helm("test", "warmpath", f"--timeout={PATIENCE_SECONDS}s", check=False)
        assert done.returncode == 0 and "of 4 later turns hit" in self.logs("test"), self.logs()

    def run_benchmark(self, duration):
        settings = {"duration": duration, "load": 4, "speed": 4, "context-tokens": 1024}
        self.upgrade({"benchmark": {"enabled": True, "settings": settings}})
        job = self.wait(lambda: self.pods("benchmark"), "the benchmark's pod")[0]
        self.wait(lambda: job.process and job.process.popen.poll() is not None, "the benchmark")
        assert job.process.popen.returncode == 0, self.logs("benchmark")

    def upgrade(self, values):
        self.helm("upgrade", "warmpath", CHART, "--reuse-values", values=values)

    def pods(self, component=None):
        return self.kubelet.pods(self.namespace, component)

    def ready(self, component):
        return self.kubelet.ready(self.namespace, component)

    def logs(self, component=None):
        return "\n".join(
            f"{p.name}:\n{p.process.output()}" for p in self.pods(component) if p.process
        )

    def wait(self, condition, what):
        try:
            return wait_until(condition, what, PATIENCE_SECONDS)
        except AssertionError:
            print(self.logs())
            raise

    def settle(self, component, count, gone=()):
        """Until that many are ready, and all others, `gone` among them, have left."""

        def is_settled():
            alive = [pod for pod in self.pods(component) if pod.is_alive()]
            is_new = not set(alive) & set(gone)
            return is_new and len(alive) == count and alive == self.ready(component)

        self.wait(is_settled, f"{count} of {component}")

    def await_fleet(self, workers):
        """Until the Service leads to both routers, and each finds that many workers up."""
        self.settle("router", 2)
        name = (self.namespace, "warmpath")
        self.wait(lambda: len(self.proxy.endpoints.get(name, [])) == 2, "the routers' endpoints")
        for router in self.ready("router"):
            self.wait(lambda r=router: metric(r, "upstream_up") == workers, f"{workers} workers")


def metrics(pod):
    with contextlib.closing(http.client.HTTPConnection(pod.address, pod.port("admin"))) as admin:
        admin.request("GET", "/metrics")
        return admin.getresponse().read().decode()


def metric(pod, name):
    return sum(map(float, re.findall(rf"^warmpath_{name}(?:{{.*}})? (\S+)$", metrics(pod), re.M)))


def stream(connection, body):
    """The worker and the usage of an answer that must come whole."""
    options = {"stream": True, "stream_options": {"include_usage": True}, "model": "timing"}
    connection.request("POST", CHAT, json.dumps(body | options), {"x-api-key": KEY})
    reply = connection.getresponse()
    text = reply.read().decode()
    assert reply.status == 200 and text.endswith("data: [DONE]\n\n"), text[-500:]
    usage = json.loads(text.split("data: ")[-2])["usage"]
    assert usage["completion_tokens"] == body["max_tokens"]
    return reply.headers["x-warmpath-worker"], usage


class Load:
    """Clients that keep their connections, call without pause and never try again."""

    def __init__(self, address):
        self.answers, self.failures = [], []
        self._stopped = threading.Event()
        self._threads = [in_background(self._converse, address, number) for number in range(8)]

    def _converse(self, address, number):
        connection = http.client.HTTPConnection(address, 8080, timeout=PATIENCE_SECONDS)
        while not self._stopped.is_set():
            # Half the clients have a new topic at each call, so that new workers get work.
            topic = f"Topic {number} {len(self.answers) * (number % 2)}. "
            try:
                self.answers.append(stream(connection, chat(topic * 80, max_tokens=ANSWER_TOKENS)))
            except (AssertionError, OSError, http.client.HTTPException) as failure:
                self.failures.append(failure)
                break
        connection.close()

    def workers(self):
        assert not self.failures
        return {worker for worker, _ in self.answers}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        assert not self.failures


@pytest.fixture(scope="module")
def release(proxy):
    with Release(proxy, "fleet", VALUES) as installed:
        installed.await_fleet(2)
        yield installed


def test_helm_test_proves_a_hit(release):
    for router in release.ready("router"):
        release.wait(lambda r=router: metric(r, "redis_up"), "Redis")
    release.run_helm_test()
    assert sum(metric(router, "cost_total") for router in release.ready("router")) > 0


def test_the_notes_commands_work(release):
    words = re.search(r"exec deployment/warmpath-router -- \\\n(.*)", release.notes)[1].split()
    done = release.ready("router")[0].execute(*words)
    assert done.returncode == 0 and "timing" in done.stdout, done

    line = re.search(r"kubectl (.* get secret .*) -o go-template='(.*)'", release.notes)
    assert len(kubectl(*line[1].split(), "-o", f"go-template={line[2]}").stdout) == 40


def test_the_routers_account_may_only_follow_its_own_endpoints(release):
    def may(*words):
        account = "--as=system:serviceaccount:fleet:warmpath-router"
        return kubectl("auth", "can-i", account, *words, check=False).stdout.strip() == "yes"

    assert may("watch", "endpointslices", "-n", "fleet")
    assert not may("watch", "endpointslices", "-n", "default")
    assert not may("patch", "endpointslices", "-n", "fleet")
    assert not may("get", "secrets", "-n", "fleet")


def test_no_request_is_lost_while_pods_scale_roll_and_are_deleted(release):
    with Load(release.address) as load:

        def await_answers_from(count):
            release.wait(lambda: len(load.workers()) >= count, f"answers from {count} workers")

        await_answers_from(2)
        release.upgrade({"worker": {"replicas": 3}})
        await_answers_from(3)

        victim = release.ready("worker")[0]
        kubectl("delete", "pod", "-n", "fleet", "--wait=false", victim.name)
        release.settle("worker", 3, gone=[victim])
        await_answers_from(4)

        release.upgrade({"worker": {"replicas": 2}})
        release.settle("worker", 2)

        old = release.pods()
        release.upgrade({"image": {"tag": "next"}})
        for component, count in (("worker", 2), ("router", 2), ("redis", 1)):
            release.settle(component, count, gone=old)
        await_answers_from(6)

    release.await_fleet(2)
    assert {pod.process.popen.returncode for pod in old} == {0}, release.logs()
    hits = [usage["prompt_tokens_details"]["cached_tokens"] > 200 for _, usage in load.answers]
    assert sum(hits) > len(hits) / 4
    print(f"{len(hits)} streams, {sum(hits)} hits, none lost")


def test_the_benchmark_job_completes(release):
    release.run_benchmark("3s")
    kubectl("wait", "-n", "fleet", "--for=condition=Complete", "job", "--all")
    print(release.logs("benchmark"))


def test_a_call_waits_for_a_fleet_to_scale_from_zero(release):
    release.upgrade({"worker": {"replicas": 0}})
    release.await_fleet(0)
    routers = release.ready("router")
    with Load(release.address) as load:
        release.wait(lambda: sum(metric(r, "demand_requests") for r in routers) == 8, "demand")
        kubectl("scale", "-n", "fleet", "deployment/warmpath-worker", "--replicas=1")
        release.wait(load.workers, "an answer")


def test_queries_name_only_what_the_routers_export(release):
    objects = render(EVERY_OPTION)
    rules = [rule["expr"] for rule in find(objects, "PrometheusRule")["spec"]["groups"][0]["rules"]]
    queries = " ".join([*rules, *panel_queries(objects), *scaling_queries(objects).values()])
    page = "".join(map(metrics, release.ready("router")))
    exported = set(re.findall(r"^(?:# TYPE )?(warmpath_\w+)", page, re.M))
    assert set(re.findall(r"warmpath_\w+", queries)) - exported == set()
    labels = set(re.findall(r'(\w+)="', page)) | {"pod"}
    assert set(re.findall(r"by \((\w+)\)", queries)) - labels == set()


def test_two_values_front_a_service_in_another_namespace(proxy, release):
    values = {"services": "fleet/warmpath-worker", "image": {"repository": "localhost/warmpath"}}
    with Release(proxy, "front", values, version=3) as front:
        front.await_fleet(len(release.ready("worker")))
        assert not front.pods("worker")
        front.run_helm_test()


def test_routers_serve_tls_with_a_private_authority(proxy, release, tmp_path):
    server_tls(tmp_path, "DNS:warmpath.secure.svc")
    cert, key = ({"text": (tmp_path / name).read_text()} for name in ("ca.crt", "server.key"))
    values = {
        "services": "fleet/warmpath-worker",
        "router": {"files": {"tls-cert": cert, "tls-key": key}},
        "client": {"authority": cert},
    }
    with Release(proxy, "secure", values) as secure:
        secure.await_fleet(len(release.ready("worker")))
        secure.run_helm_test()
        secure.run_benchmark("1s")


def test_the_director_gives_the_routers_one_address(proxy, release):
    vip, nodes = str(PODS[200]), {f"node-{i}": str(PODS[i]) for i in (201, 202)}
    values = {
        "services": "fleet/warmpath-worker",
        "director": {"enabled": True, "vip": vip, "routerNodes": nodes, "replicas": 1},
        "client": {"url": f"http://{authority(vip, 8080)}"},
    }
    with Release(proxy, "bare-metal", values, security="privileged") as metal:
        metal.await_fleet(len(release.ready("worker")))
        metal.settle("director", 1)
        metal.run_helm_test()
