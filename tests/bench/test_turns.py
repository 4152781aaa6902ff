"""`warmpath-bench turns`."""

import json

from tests.support.bench import bench
from tests.support.programs import free_port
from tests.support.router import Router
from tests.support.standin import Standin
from tests.support.worker import Worker


def test_a_timestamp_on_top_loses_every_hit_and_the_router_names_it(start):
    router = start(Router(start(Worker()), start(Worker())))
    where = ["--url", router.url, "--admin", router.admin]
    results = json.loads(bench("turns", *where, "--json").stdout)
    stable, stamped = results["stable"], results["timestamp"]
    assert stable["hit_rate"] >= 0.98 and stamped["hit_rate"] < 0.01
    assert [turn["verdict"] for turn in stable["turns"]] == ["first_seen"] + ["hit"] * 11
    assert [turn.get("changed_at") for turn in stamped["turns"]] == (
        [None] + ["messages[0].content"] * 11
    )
    assert "prompt_changed at messages[0].content" in bench("turns", *where, "--turns=2").stdout


def test_it_says_what_is_missing(start):
    assert "--url" in bench("turns", f"--url=http://127.0.0.1:{free_port()}", status=1).stderr
    router = start(Router(start(Standin())))
    done = bench("turns", "--url", router.url, "--admin", router.admin, status=1)
    assert "does not report cached tokens" in done.stderr
