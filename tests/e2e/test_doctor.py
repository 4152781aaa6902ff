"""`warmpath status` and `warmpath doctor`, on fleets with something wrong."""

import json
import re

import pytest

from tests.support.conversations import Conversation, play
from tests.support.discovery import StartingRouter
from tests.support.kube import ApiServer
from tests.support.programs import answers, free_port, wait_until
from tests.support.router import Router, chat
from tests.support.standin import usage
from tests.support.stock import LlamaCpp, Sglang, Vllm, warmpath


def with_usage(counts):
    return lambda call: call.reply({"choices": [], "usage": counts})


def talk(router, conversations=1):
    for i in range(conversations):
        for turn in range(5):
            assert router.post(chat(*[f"part {i} " * 600] * (2 * turn + 1))).status == 200


def diagnose(router):
    """The doctor's findings, each as one text."""

    def is_scraped(worker):
        return worker["state"] == "down" or worker["engine"]["queue_metrics"] is not None

    wait_until(lambda: all(map(is_scraped, router.state()["workers"])), "the first scrapes")
    done = warmpath("doctor", router)
    findings = done.stdout.split("\n\n")[:-1]
    assert done.returncode == any(finding.startswith("Problem") for finding in findings), done
    return findings


def assert_found(findings, *wanted):
    """Each of `wanted` has the parts of one finding, and there is no other."""
    for parts in wanted:
        assert any(all(part in one for part in parts) for one in findings), (parts, findings)
    assert len(findings) == len(wanted), findings


def test_a_sound_fleet_is_shown_and_has_no_problem(start):
    answer = with_usage(usage(4000, 3000))
    engines = [start(kind(answer=answer)) for kind in (Sglang, LlamaCpp)]
    engines.append(start(Vllm(ranks=2, answer=answer, models=["m", "a", "b", "c", "d"])))
    router = start(Router(*engines))
    talk(router, conversations=8)
    assert diagnose(router) == []

    wait_until(lambda: '"kv_capacity_tokens":null' not in router.page("/workers"), "capacities")
    summary, _, titles, *rows = warmpath("status", router).stdout.splitlines()
    assert "Workers up: 4 of 4" in summary
    assert "Hit rate: 75%" in summary
    table = [dict(zip(titles.split(), re.split("  +", row), strict=True)) for row in rows]
    assert [row["ENGINE"] for row in table] == [
        "SGLang 1.0.1",
        "llama.cpp b9222",
        *["vLLM 0.36.0"] * 2,
    ]
    assert table[3]["ADDRESS"] == f"{engines[2].url} rank 1"
    assert table[3]["MODELS"] == "m, a, b and 2 more"
    assert sum(int(row["CALLS"]) for row in table) == 40
    assert all(row["CACHE"].endswith("/16k") for row in table)
    shown = json.loads(warmpath("status", router, "--json").stdout)["workers"]
    assert [entry["id"] for entry in shown] == [row["ID"] for row in table]


def test_engines_flags_are_named(start):
    uncached = [start(Vllm(caching=False, ranks=2)) for _ in range(6)]
    sglang = start(Sglang(flags={"disable_radix_cache": True, "enable_cache_report": False}))
    llama, old = start(LlamaCpp()), start(Vllm(version="0.10.2", ranks=2))
    sglang.metrics = llama.metrics = None
    assert_found(
        diagnose(start(Router(*uncached, sglang, llama, old))),
        ["Prefix caching is off", uncached[0].url, "and 2 more", "--enable-prefix-caching"],
        ["Prefix caching is off", sglang.url, "--disable-radix-cache"],
        ["no cached tokens", sglang.url, "--enable-cache-report"],
        ["no queue", sglang.url, "--enable-metrics"],
        ["no queue", llama.url, "with --metrics"],
        ["data-parallel ranks", old.url, "0.11.1"],
    )


@pytest.mark.parametrize(
    ("kind", "counts", "parts"),
    [
        (Vllm, {"prompt_tokens": 4000}, ["Problem", "no cached", "--enable-prompt-tokens-details"]),
        (LlamaCpp, usage(4000, 0), ["Problem", "expected hits", "--no-cache-prompt"]),
        (Sglang, None, ["Note", "hit rate is unknown", "--stream-usage"]),
    ],
)
def test_what_only_replies_show_is_found(start, kind, counts, parts):
    router = start(Router(start(kind(answer=with_usage(counts)))))
    assert diagnose(router) == []
    talk(router, conversations=4)
    assert_found(diagnose(router), parts)


def test_workers_that_refuse_fail_or_are_absent_and_redis(start):
    locked, broken = start(Vllm()), start(Vllm(answer=lambda call: call.reply({}, 500)))
    locked.pages["/v1/models"] = lambda call: call.reply({}, 401)
    absent, sound = f"http://127.0.0.1:{free_port()}", start(Vllm(answer=with_usage(usage(9, 0))))
    router = start(Router(locked, broken, absent, sound, redis=f"redis://127.0.0.1:{free_port()}"))
    play([Conversation(seed) for seed in range(20)], [router])
    assert_found(
        diagnose(router),
        ["Redis is down", "--redis"],
        ["refuses the router's key", locked.url, "--worker-key-file"],
        ["ejected", broken.url],
        ["is down", "refused", absent],
    )
    assert f"{absent}: GET /health" in warmpath("status", router).stdout


@pytest.mark.parametrize(("isolation", "harm"), [("strict", "no calls"), ("best-effort", "tenant")])
def test_engines_that_may_ignore_salts_are_named(start, tmp_path, isolation, harm):
    (tmp_path / "keys").write_text("sk-a a\nsk-b b\n")
    llama, older, new = start(LlamaCpp()), start(Vllm(version="0.20.0")), start(Vllm())
    assert_found(
        diagnose(
            start(Router(llama, older, new, api_keys=tmp_path / "keys", tenant_isolation=isolation))
        ),
        ["Problem", "cache salts", harm, llama.url],
        ["Note", "/v1/messages", older.url, "0.36.0"],
    )


def test_models_that_are_mixed_up_are_named(start):
    def engine(name, root, length=8192):
        return start(Vllm(models=[name], listing={"root": root, "max_model_len": length}))

    sound = [engine("org/big", "org/big"), engine("org/big", "/models/big/"), engine("small", "s")]
    shorter, tuned, renamed = (
        engine("org/big", "big", 4096),
        engine("org/big", "tuned"),
        engine("Big", "big"),
    )
    assert_found(
        diagnose(start(Router(*sound, shorter, tuned, renamed))),
        ["4096 tokens here, but 8192", shorter.url],
        ["is tuned here, but org/big", tuned.url],
        ["'Big' is named 'org/big'", renamed.url, "--served-model-name"],
    )


def test_discovery_that_is_forbidden_or_stale_is_named(start, tmp_path):
    api = start(ApiServer(tmp_path / "api"))
    api.refusal = lambda _: 403
    router = start(StartingRouter(**api.flags(), k8s_resync="1s"))
    wait_until(lambda: router.metric("discovery_failures_total"), "the refusal")
    assert_found(diagnose(router), ["Discovery of ns/llm", "endpointslices"], ["no workers"])

    api.refusal = None
    api.put("a", start(Vllm()))
    wait_until(lambda: answers(f"{router.admin}/readyz"), "the worker")
    assert diagnose(router) == []
    api.close()
    wait_until(lambda: not router.state()["discovery"]["sources"][0]["up"], "the outage")
    assert_found(diagnose(router), ["Discovery of ns/llm has had no good answer for"])


def test_an_engines_text_cannot_steer_the_terminal(start):
    hostile = "\x1b[2J\x9b31m\r\n\x07"
    engines = [
        start(Vllm(version=hostile, models=[hostile], listing={"root": f"{hostile}{i}"}))
        for i in range(2)
    ]
    router = start(Router(*engines))
    for verb, *words in (["status"], ["status", "--json"], ["doctor"]):
        shown = warmpath(verb, router, *words).stdout
        assert "[2J" in shown
        assert all(line.isprintable() for line in shown.split("\n")), shown
    assert len(warmpath("status", router).stdout.splitlines()) == 5


@pytest.mark.parametrize("verb", ["status", "doctor"])
def test_a_wrong_address_or_token_is_explained(start, tmp_path, verb):
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    right.write_bytes(b"\xef\xbb\xbfsesame\r\n")
    wrong.write_text("barley")
    worker = start(Vllm())
    router = start(Router(worker, admin_token_file=right))
    bare = router.admin.removeprefix("http://127.0.0.1")
    assert warmpath(verb, bare, "--admin-token-file", right).returncode == 0
    for address, words, why in [
        (router, [], "--admin-token-file"),
        (router, ["--admin-token-file", wrong], "refuses this admin token"),
        (router, ["--admin-token-file", tmp_path / "none"], "No such file"),
        (router.url, [], "not a router's admin port"),
        (f"127.0.0.1:{free_port()}", [], "is a router running"),
    ]:
        done = warmpath(verb, address, *words)
        assert (done.returncode, done.stdout) == (1, "")
        assert why in done.stderr
