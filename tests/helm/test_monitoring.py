"""The alerts, the scaling queries and the dashboard, under promtool."""

import json

import pytest

from tests.helm.control_plane import TOOLS, find, render, run
from tests.helm.test_chart import EVERY_OPTION

OURS = 'namespace="llm",job="demo-warmpath-admin"'


@pytest.fixture(scope="module")
def objects():
    return render(EVERY_OPTION)


def panel_queries(objects):
    [text] = find(objects, "ConfigMap", "dashboard")["data"].values()
    targets = [target for panel in json.loads(text)["panels"] for target in panel["targets"]]
    return [target["expr"].replace("$__rate_interval", "1m") for target in targets]


def scaling_queries(objects):
    triggers = find(objects, "ScaledObject")["spec"]["triggers"]
    return {trigger["name"]: trigger["metadata"]["query"] for trigger in triggers}


def evaluate(folder, objects, series, expression, minutes, expected):
    """Fails unless `expression` has just the samples `expected`, given a value for each minute."""
    (folder / "rules.json").write_text(json.dumps(find(objects, "PrometheusRule")["spec"]))
    inputs = []
    for name, values in series.items():
        metric, _, labels = name.partition(",")
        inputs.append({"series": f"{metric}{{{OURS},{labels}}}", "values": values})
    inputs.append({"series": 'warmpath_held_requests{job="another"}', "values": "99x600"})
    samples = [{"labels": labels, "value": value} for labels, value in expected.items()]
    check = {"expr": expression, "eval_time": f"{minutes}m", "exp_samples": samples}
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (folder / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    run(TOOLS / "promtool", "test", "rules", folder / "test.json")


def test_every_query_parses(objects):
    rules = find(objects, "PrometheusRule")["spec"]["groups"]
    queries = panel_queries(objects) + list(scaling_queries(objects).values())
    panels = [{"record": f"query{i}", "expr": query} for i, query in enumerate(queries)]
    text = json.dumps({"groups": [*rules, {"name": "others", "rules": panels}]})
    run(TOOLS / "promtool", "check", "rules", "--lint-fatal", "/dev/stdin", text=text)
    assert all(OURS in query for query in queries)


HEALTHY = {
    "up": "1x120",
    "warmpath_upstream_up": "1x120",
    "warmpath_redis_up": "1x120",
    "warmpath_discovery_up": "1x120",
    "warmpath_demand_requests": "0x120",
    "warmpath_prompt_tokens_total": "0+10000x120",
    "warmpath_cached_tokens_total": "0+8000x120",
    "warmpath_predicted_cached_tokens_total": "0+8000x120",
    'warmpath_requests_total,code="200"': "0+100x120",
    'warmpath_first_token_seconds_bucket,le="1"': "0+100x120",
    'warmpath_first_token_seconds_bucket,le="30"': "0+100x120",
    'warmpath_first_token_seconds_bucket,le="+Inf"': "0+100x120",
}


def hits(values):
    return {f"warmpath_{kind}cached_tokens_total": values for kind in ("", "predicted_")}


@pytest.mark.parametrize(
    "alert, changes",
    [
        (None, {}),
        (None, hits("0+500x120")),  # always low is not falling
        (
            None,
            {**hits("0+8000x80 640000x39"), "warmpath_prompt_tokens_total": "0+10000x80 8e5x39"},
        ),
        (None, {"warmpath_upstream_up": "1x60"}),  # scaled to zero
        ("HitRateFalling", hits("0+8000x80 642000+2000x39")),
        ("HitsNotDelivered", {"warmpath_cached_tokens_total": "0x120"}),
        ("Errors", {'warmpath_requests_total,code="502"': "0+20x120"}),
        ("SlowFirstTokens", {'warmpath_first_token_seconds_bucket,le="1"': "0+50x120"}),
        ("NoWorkers", {"warmpath_upstream_up": "1x60", "warmpath_demand_requests": "0x60 2x59"}),
        ("RoutersDown", {"up": "1x60 0x59"}),
        ("DiscoveryFailing", {"warmpath_discovery_up": "1x60 0x59"}),
        ("RedisDown", {"warmpath_redis_up": "1x60 0x59"}),
    ],
)
def test_each_alert_fires_alone_and_only_for_its_cause(tmp_path, objects, alert, changes):
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    expected = {f'{{alertname="Warmpath{alert}"}}': 1} if alert else {}
    evaluate(tmp_path, objects, HEALTHY | changes, firing, 120, expected)


@pytest.mark.parametrize(
    "trigger, series, expected",
    [
        ("held-requests", {"held_requests": "6x5", "demand_requests": "0x5"}, 6),
        ("held-requests", {"held_requests": "0x5", "demand_requests": "0x4 1"}, 1),
        ("backlog-seconds", {f'upstream_backlog_seconds,worker="{w}"': "3x5" for w in "ab"}, 6),
        ("backlog-seconds", {}, 0),
        ("open-requests", {"upstream_in_flight": "0x5", "upstream_requests_total": "0+1x5"}, 1),
        ("open-requests", {"upstream_in_flight": "0x5", "upstream_requests_total": "7x5"}, 0),
    ],
)
def test_scaling_follows_the_load(tmp_path, objects, trigger, series, expected):
    series = {f"warmpath_{name}": values for name, values in series.items()}
    evaluate(tmp_path, objects, series, scaling_queries(objects)[trigger], 5, {"{}": expected})


def test_routers_that_are_not_scraped_do_not_look_idle(tmp_path, objects):
    """KEDA reads an empty result as 0 unless it is told otherwise."""
    evaluate(tmp_path, objects, {}, scaling_queries(objects)["held-requests"], 5, {})
    for trigger in find(objects, "ScaledObject")["spec"]["triggers"]:
        assert trigger["metadata"]["ignoreNullValues"] == "false"
