"""What the chart renders, and what a real API server makes of it. No pod runs here."""

import base64
import json

import pytest
import yaml

from tests.helm.control_plane import CHART, HELMS, find, helm, kubectl, render
from tests.helm.kubelet import expand
from tests.support.programs import ROOT

EVERY_OPTION = yaml.safe_load((ROOT / "tests/helm/every-option.yaml").read_text())
EXISTING = {
    name: {"secret": "ours", "key": name} for name in ("redisPassword", "saltSecret", "adminToken")
}
NODES = {"a": "10.0.0.1", "b": "10.0.0.2"}
DIRECTOR = (
    "director.enabled=true,director.vip=10.0.0.9,director.routerNodes.a=10.0.0.1,router.replicas=1"
)
VALUES = {
    "default": {},
    "cpu": yaml.safe_load((CHART / "values-cpu.yaml").read_text()),
    "every option": EVERY_OPTION,
    "existing": {
        "services": ["vllm", "engines/sglang:http", "engines/llama:8080"],
        "redis": {"url": "rediss://warmpath@cache.example:6380/2"},
        "secrets": EXISTING,
        "autoscaling": {"enabled": True, "prometheusUrl": "http://p", "deployment": "engines/a"},
    },
    "bare": {"services": "vllm", "redis": {"enabled": False}, "fullnameOverride": "x" * 60},
    "director": {"director": {"enabled": True, "vip": "10.0.0.9", "routerNodes": NODES}},
}
OTHERS_KINDS = [
    "monitoring.coreos.com/v1/ServiceMonitor",
    "monitoring.coreos.com/v1/PrometheusRule",
    "keda.sh/v1alpha1/ScaledObject",
    "gateway.networking.k8s.io/v1/HTTPRoute",
]


def definition(name):
    """Of another project's kind. It takes any fields."""
    group, version, kind = name.split("/")
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def namespaces(cluster):
    definitions = [definition(name) for name in OTHERS_KINDS]
    kubectl("create", objects=definitions)
    cluster.add_namespace("llm")
    cluster.add_namespace("engines")
    cluster.add_namespace("metal", "privileged")
    kubectl("wait", "--for=condition=Established", objects=definitions)


def pod_of(objects, component):
    return find(objects, "Deployment", component)["spec"]["template"]["spec"]


def arguments(objects, component):
    return [expand(word, {}) for word in pod_of(objects, component)["containers"][0]["args"]]


@pytest.mark.parametrize("version", HELMS)
def test_it_passes_lint(version):
    helm("lint", "--strict", CHART, values=EVERY_OPTION, version=version)


def test_it_has_the_programs_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert f'VERSION "{chart["appVersion"]}"' in (ROOT / "common/base.h").read_text()


@pytest.mark.parametrize("name", VALUES)
def test_the_server_accepts_what_both_helms_render(namespaces, name):
    namespace = "metal" if name == "director" else "llm"
    three, four = (render(VALUES[name], "-n", namespace, version=version) for version in HELMS)
    assert [o for o in three if o["kind"] != "Secret"] == [o for o in four if o["kind"] != "Secret"]
    kubectl("create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", objects=four)


@pytest.mark.parametrize("version", HELMS)
def test_every_option_installs(namespaces, version):
    words = ["install", "all", CHART, "-n", "llm", "--dry-run=server"]
    notes = helm(*words, values=EVERY_OPTION, version=version).stdout.partition("NOTES:")[2]
    assert "http://all-warmpath.llm.svc:80/v1" in notes and "WARNING" not in notes


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize(
    "setting, named",
    [
        ("service=vllm", "service"),
        ("router.replica=3", "replica"),
        ("monitoring.alerts.enable=true", "enable"),
        ("worker.device=gpu", "device"),
        ("services=http://vllm:8000", "services"),
        ("image.repository=team/warmpath:1.0", "repository"),
        ("router.settings.drain-timeout=1h", "drain-timeout"),
        ("router.settings.max-hold=5", "max-hold"),
        ("router.settings.tls-cert=/tls/cert", "tls-cert"),
        ("router.files.apikeys.text=k", "apikeys"),
        ("worker.settings.context=5", "context"),
        ("benchmark.settings.durations=1m", "durations"),
        ("worker.pod.volumes[0].name=a", "volumes"),
        ("router.files.api-keys.secret=keys", "key"),
        ("redis.url=redis://:secret@cache", "url"),
        ("ingress.enabled=true", "authenticationIsUpstream"),
        ("httpRoute.enabled=true", "authenticationIsUpstream"),
        ("autoscaling.enabled=true", "prometheusUrl"),
        ("director.enabled=true,director.vip=10.0.0.9", "routerNodes"),
        (f"{DIRECTOR},director.privileged=true", "settings.address"),
        (f"{DIRECTOR},director.vip=fd00::9", "settings.address"),
        (f"{DIRECTOR},director.settings.address=10.0.0.8", "replicas"),
    ],
)
def test_a_mistake_is_refused_by_name(version, setting, named):
    done = helm("template", CHART, "--set", setting, version=version, check=False)
    assert done.returncode and named in done.stderr


def test_by_default_it_runs_gpu_workers_and_exposes_nothing():
    objects = render({})
    [worker] = pod_of(objects, "worker")["containers"]
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert worker["image"].startswith("registry.example/warmpath-worker:")
    assert find(objects, "Deployment", "router")["spec"]["replicas"] == 2
    assert {o["spec"].get("type") for o in objects if o["kind"] == "Service"} == {None, "ClusterIP"}
    assert not any("director" in o["metadata"]["name"] for o in objects)
    assert "nvidia" not in json.dumps(render(VALUES["cpu"]))

    routers = find(objects, "Deployment", "router")["spec"]["selector"]
    for name in ("worker", "redis"):
        policy = find(objects, "NetworkPolicy", name)["spec"]
        assert policy["podSelector"] == find(objects, "Deployment", name)["spec"]["selector"]
        assert policy["ingress"] == [{"from": [{"podSelector": routers}]}]


def test_engines_outside_the_cluster_need_no_workers_and_no_role():
    objects = render({"router": {"settings": {"worker": ["http://a:8000", "http://b:8000"]}}})
    assert not [o for o in objects if o["kind"] == "Role" or "worker" in o["metadata"]["name"]]
    assert not pod_of(objects, "router")["automountServiceAccountToken"]
    assert arguments(objects, "router")[-2:] == ["--worker=http://a:8000", "--worker=http://b:8000"]


def test_an_ingress_without_keys_needs_only_the_word():
    objects = render({"ingress": {"enabled": True}, "authenticationIsUpstream": True})
    annotations = find(objects, "Ingress")["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"


def test_the_grace_period_outlasts_the_drain():
    drain = {"drain": {"delaySeconds": 20, "timeoutSeconds": 1000}}
    objects = render({"router": drain, "worker": drain})
    for component in ("router", "worker"):
        assert "--drain-timeout=1000s" in arguments(objects, component)
        assert pod_of(objects, component)["terminationGracePeriodSeconds"] > 1020


def test_a_pods_own_fields_replace_the_charts():
    fields = {"terminationGracePeriodSeconds": 900, "serviceAccountName": "mine"}
    objects = render({"router": {"pod": fields}, "worker": {"pod": fields}})
    for component in ("router", "worker"):
        assert fields.items() <= pod_of(objects, component).items()


def test_both_clients_name_the_model_so_that_workers_start_from_zero():
    objects = render({"benchmark": {"enabled": True}})
    for pod in (find(objects, "Pod"), find(objects, "Job")["spec"]["template"]):
        assert "--model=Qwen/Qwen3-8B" in pod["spec"]["containers"][0]["args"]


def test_routers_and_directors_can_be_upgraded_in_turn():
    def pods(tag, director_tag):
        director = {**VALUES["director"]["director"], "imageTag": director_tag}
        objects = render({"image": {"tag": tag}, "director": director})
        return pod_of(objects, "router"), pod_of(objects, "director")

    before, between, after = pods("1", ""), pods("2", "1"), pods("2", "")
    assert before[0] != between[0] == after[0]
    assert before[1] == between[1] != after[1]


def test_what_users_type_stays_text():
    text = 'a": {{ .Release.Name }}\n- $(HF_TOKEN) $$ \\ # é <b>'
    settings = {"served-model-name": text, "kv-cache-tokens": 2_000_000, "log-format": None}
    values = {"worker": {"model": "no", "settings": settings, "podAnnotations": {"a": text}}}
    objects = render({**values, "router": {"files": {"prices": {"text": text}}}}, "-n", "123")
    assert arguments(objects, "worker")[-3:] == [
        "--model=no",
        "--kv-cache-tokens=2000000",
        f"--served-model-name={text}",
    ]
    assert base64.b64decode(find(objects, "Secret")["data"]["prices"]).decode() == text
    assert {o["metadata"]["namespace"] for o in objects} == {"123"}


def test_existing_secrets_make_the_output_stable():
    objects = render({"secrets": EXISTING})
    assert objects == render({"secrets": EXISTING})
    assert "Secret" not in {o["kind"] for o in objects}
    for component, count in (("router", 3), ("redis", 1)):
        sources = pod_of(objects, component)["volumes"][0]["projected"]["sources"]
        assert [source["secret"]["name"] for source in sources] == ["ours"] * count


@pytest.mark.parametrize("version", HELMS)
def test_generated_secrets_survive_an_upgrade(cluster, version):
    namespace = cluster.add_namespace(f"upgrade{version}")

    def upgrade(values):
        words = ["upgrade", "--install", "warmpath", CHART, "-n", namespace]
        assert "placeholder" in helm(*words, values=values, version=version).stdout
        secret = cluster.call("GET", f"/api/v1/namespaces/{namespace}/secrets/warmpath")
        path = f"/apis/apps/v1/namespaces/{namespace}/deployments/warmpath-router"
        return secret["data"], cluster.call("GET", path)["metadata"]["generation"]

    first, generation = upgrade({})
    assert len(set(first.values())) == 3
    assert upgrade({"worker": {"replicas": 1}}) == (first, generation)
    later, next_generation = upgrade({"secrets": {"adminToken": {"text": "mine"}}})
    assert later == {**first, "admin-token-file": "bWluZQ=="} and next_generation > generation


@pytest.mark.parametrize("version", HELMS)
def test_an_upgrade_leaves_an_autoscaled_fleet_its_size(cluster, namespaces, version):
    namespace = cluster.add_namespace(f"scaled{version}")
    path = f"/apis/apps/v1/namespaces/{namespace}/deployments/warmpath-worker"

    def upgrade(values):
        words = ["upgrade", "--install", "warmpath", CHART, "-n", namespace]
        helm(*words, values=values, version=version)
        return cluster.call("GET", path)["spec"]["replicas"]

    scaled = {"autoscaling": {"enabled": True, "prometheusUrl": "http://p"}}
    assert upgrade({"worker": {"replicas": 5}}) == upgrade(scaled) == 5
    for count in (7, 0):
        cluster.call("PATCH", f"{path}/scale", {"spec": {"replicas": count}})
        assert upgrade(scaled) == count
