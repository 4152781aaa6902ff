"""`warmpath-bench overhead`, on the real router and on proxies whose costs are known."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.support.bench import bench, measure
from tests.support.programs import wait_until

BRIEF = ("overhead", "--rounds", 1, "--round-time", "20ms", "--streams", 50)
SLOW_PROXY = (
    f"{shlex.quote(sys.executable)} {shlex.quote(str(Path(__file__).parent / 'slow_proxy.py'))}"
)


def medians(figures, proxy):
    return {
        (row["measure"], row["api"], row["size"], row["figure"]): row["proxies"][proxy].get(
            "median"
        )
        for row in figures["rows"]
        if proxy in row["proxies"]
    }


def test_the_router_is_measured_on_every_api(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    figures, text = measure(tmp_path, *BRIEF, "--size", "1KB", "--size", "32KB")
    for proxy in figures["rows"][0]["proxies"]:
        found = medians(figures, proxy)
        assert (
            len(found) == 4 * 2 + 2 * (proxy == "warmpath") + 1 + 4 + 1
            and None not in found.values()
        )
        assert all(value > 0 for key, value in found.items() if key[3] == "cpu_us")
    assert medians(figures, "warmpath")["lock", "chat", "32KB", "lock_us"] > 0
    assert "warmpath" in text and "with 50 open" in text
    assert not list((tmp_path / "scratch").iterdir())


def test_latency_can_be_taken_at_a_given_rate(tmp_path):
    figures, text = measure(tmp_path, *BRIEF, "--measure", "latency", "--rate", 500)
    assert medians(figures, "warmpath")["latency", "chat", "32KB", "per_second"] == 500
    assert "highest rate" not in text


def test_known_costs_are_found_in_a_proxys_child_process(tmp_path):
    proxy = f"slow={SLOW_PROXY} {shlex.quote(str(tmp_path))} $PORT $WORKERS"
    only = ("--nginx=false", "--size", "1KB", "--api", "chat", "--api", "messages")
    figures, text = measure(tmp_path, *BRIEF, *only, "--proxy", proxy)
    found = medians(figures, "slow")
    assert found["request", "chat", "1KB", "cpu_us"] >= 2000
    assert found["token", "chat", "1KB", "cpu_us"] < 2000
    assert 1024 <= found["memory", "chat", "32KB", "kib"] * 1.2 < 2048
    assert found["request", "messages", "1KB", "cpu_us"] is None and "slow: HTTP 404" in text

    status = Path(f"/proc/{(tmp_path / 'pid').read_text()}/status")
    wait_until(lambda: not status.exists() or "zombie" in status.read_text(), "the child's end")


def test_bodies_are_varied_json_of_the_stated_sizes(tmp_path):
    proxy = f"slow={SLOW_PROXY} {shlex.quote(str(tmp_path))} $PORT $WORKERS"
    sizes = ("--size", "32KB", "--size", "10000-messages")
    bench(
        *BRIEF, "--round-time=1ms", "--nginx=false", "--measure=request", *sizes, "--proxy", proxy
    )
    lines = (tmp_path / "bodies").read_text().splitlines()[1:]
    assert len(set(lines)) == len(lines)
    bodies = [(len(line), json.loads(line)) for line in lines]
    assert {key for _, body in bodies for key in body} >= {"messages", "prompt", "system", "input"}
    for size, body in bodies:
        many = size > 100_000
        assert size == pytest.approx(2**20 if many else 2**15, rel=0.1)
        assert len(body.get("messages", range(10**4))) >= (10**4 if many else 25)


def test_a_proxy_that_does_not_start_is_named_with_its_output():
    proxy = "broken=sh -c 'echo no such flag; exit 3'"
    complaint = bench(*BRIEF, "--nginx=false", "--proxy", proxy, status=1).stderr
    assert "broken: it ended with status 3: no such flag" in complaint


@pytest.mark.parametrize(
    "words, complaint",
    [
        (("--proxy", "nameless --port=1"), "NAME=COMMAND"),
        (("--proxy", "warmpath=true"), "the name warmpath is taken"),
        (("--size", "2KB"), 'there is no "2KB"'),
    ],
)
def test_bad_arguments_are_refused(words, complaint):
    assert complaint in bench("overhead", *words, status=2).stderr
