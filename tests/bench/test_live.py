"""`burst --target` and `replay --target`, against real fleets and against scripted endpoints."""

import os
import resource
import signal
import subprocess
import threading
import time

import pytest

from tests.e2e.test_tls import Identity
from tests.support.bench import bench, command, environment, measure, write_trace
from tests.support.programs import free_port, wait_until
from tests.support.router import Router
from tests.support.standin import DONE, Standin, event, token, usage
from tests.support.worker import Worker

PROBES = 3
FAST = ("--speed", 20, "--workers", 2)


def rows(figures):
    return figures["workloads"][0]["rows"]


def stream(call, *pieces):
    call.begin()
    for piece in pieces:
        call.write(piece)
    call.end()


def answer(call):
    stream(call, token(), DONE)


def scripted(start, script, **options):
    """A stand-in that answers the probes, and then leaves call number n to `script(call, n)`."""
    standin = start(Standin(**options))

    def dispatch(call):
        number = standin.calls.index(call) - PROBES
        return answer(call) if number < 0 else script(call, number)

    standin.answer = dispatch
    return standin


def steady_trace(folder, count, gap_ms=10):
    requests = [(i * gap_ms, [i], 4) for i in range(count)]
    return write_trace(folder / "trace.jsonl", *requests), "--bursts=false"


def fleet(start, policy="cache-aware", **flags):
    workers = [start(Worker(timing_speed=200, **flags)) for _ in range(2)]
    return start(Router(*workers, policy=policy))


def test_two_fleets_are_compared_on_the_same_requests(start, tmp_path):
    ours, plain = fleet(start), fleet(start, "round-robin")
    targets = ("--target", f"ours={ours.url}/v1/", "--target", plain.url)
    run = ("--workload", "documents", "--duration", "12s", *FAST)
    figures, text = measure(tmp_path, "burst", *targets, *run)
    first, second = rows(figures)
    assert not figures["modelled"] and "Measured over HTTP" in text and "Modelled" not in text
    assert (first["name"], second["name"]) == ("ours", f"127.0.0.1:{plain.port}")
    assert first["model"] == "test"
    assert first["requests"] == second["requests"] > 30
    assert first["failures"] == second["failures"] == 0
    assert second["hit_rate"] < first["hit_rate"] <= first["hit_ceiling"] + 0.01
    assert sum(worker["requests"] for worker in first["workers"]) == first["requests"]
    assert len(second["workers"]) == 2


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_a_run_hits_its_own_prefixes_and_no_earlier_ones(start, tmp_path, api):
    worker = start(Worker(timing_speed=1000))
    trace = write_trace(tmp_path / "t.jsonl", (0, [1, 2, 3], 2), (300, [1, 2, 4], 2))
    for _ in range(2):
        figures, _ = measure(tmp_path, "replay", trace, "--target", worker.url, "--api", api)
        assert rows(figures)[0]["hit_ceiling"] == pytest.approx(1 / 3)
        assert rows(figures)[0]["hit_rate"] == pytest.approx(1 / 3, abs=0.01)


def test_prompts_are_fitted_to_the_context(start, tmp_path):
    router = fleet(start, context_tokens=2048)
    run = ("--workload", "agents", "--workload", "chat", "--duration", "20s", *FAST)
    figures, text = measure(tmp_path, "burst", "--target", router.url, *run)
    assert "All lengths were shrunk" in text
    for workload in figures["workloads"]:
        assert workload["shrunk_to"] < 0.02
        assert workload["rows"][0]["requests"] > 3 and not workload["rows"][0]["failures"]


def test_fitting_follows_the_endpoints_own_count_of_tokens(start, tmp_path):
    def count(call):
        return sum(30 + 3 * len(each["content"].split()) for each in call.json["messages"])

    standin = start(
        Standin(lambda call: stream(call, token(), event({"usage": usage(count(call), 0)})))
    )
    trace = write_trace(tmp_path / "t.jsonl", (0, list(range(8)), 100))
    measure(tmp_path, "replay", trace, "--target", standin.url, "--context-tokens", 1000)
    last = standin.calls[-1]
    assert 850 < count(last) + last.json["max_tokens"] <= 1000


def test_sends_do_not_wait_for_answers_and_a_role_is_no_token(start, tmp_path):
    everyone = threading.Barrier(20, timeout=20)

    def script(call, _):
        call.begin()
        call.write(event({"choices": [{"delta": {"role": "assistant", "content": ""}}]}))
        everyone.wait()
        call.write(token() + DONE)
        call.end()

    standin = scripted(start, script)
    trace = steady_trace(tmp_path, 20, gap_ms=20)
    figures, text = measure(tmp_path, "replay", *trace, "--target", standin.url)
    (row,) = rows(figures)
    assert not row["failures"] and row["ttft_max_s"] >= 19 * 0.02
    assert row["hit_rate"] is None and "reported no cached tokens" in text


def test_a_stall_is_owned_up_to_and_counts_in_the_times(start, tmp_path):
    standin = start(Standin(answer))
    words = command("replay", *steady_trace(tmp_path, 20, gap_ms=50), "--target", standin.url)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=environment()) as run:
        wait_until(lambda: len(standin.calls) > PROBES, "the first request")
        os.kill(run.pid, signal.SIGSTOP)
        time.sleep(0.7)
        os.kill(run.pid, signal.SIGCONT)
        text = run.stdout.read()
    assert "could not keep pace" in text
    row = next(
        line for line in text.splitlines() if line.startswith("127.0.0.1") and " is " not in line
    )
    assert float(row.split()[5]) > 0.5


def test_running_out_of_descriptors_is_not_blamed_on_the_endpoint(start, tmp_path):
    standin = scripted(start, lambda call, _: (time.sleep(0.5), answer(call)))
    figures, text = measure(
        tmp_path,
        *("replay", *steady_trace(tmp_path, 60, gap_ms=1), "--target", standin.url),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)),
    )
    assert not rows(figures)[0]["kept_pace"] and "lacked the descriptors" in text


def test_failures_are_counted_by_cause(start, tmp_path):
    def break_off(call):
        call.begin()
        call.write(token())
        call.die()

    fault = event({"error": {"message": "out of KV"}})
    cases = [
        (
            lambda call: call.reply({"error": {"message": "slow\x1b down"}}, 429),
            "HTTP 429",
            "slow  down",
        ),
        (lambda call: call.reply(b"bad \xff gateway", 502), "HTTP 502", "bad ? gateway"),
        (
            lambda call: stream(call, token(), fault[:9], fault[9:], DONE),
            "an error in the stream",
            "out of KV",
        ),
        (break_off, "the stream broke off", ""),
        (lambda call: stream(call, token()), "the stream ended early", ""),
        (lambda call: call.reply({"choices": []}), "no streamed token in the reply", ""),
        (lambda call: call.hang(), "silent for longer than --timeout", ""),
    ]
    acts = [act for act, _, _ in cases] + [answer]
    standin = scripted(start, lambda call, number: acts[number % len(acts)](call))
    trace = steady_trace(tmp_path, 2 * len(acts))
    figures, text = measure(tmp_path, "replay", *trace, "--target", standin.url, "--timeout", "1s")
    (row,) = rows(figures)
    assert {(each["cause"], each["detail"], each["count"]) for each in row["failure_causes"]} == {
        (cause, detail, 2) for _, cause, detail in cases
    }
    assert row["failures"] == 14 and row["attainment"] <= 2 / 16
    assert "2 failed: HTTP 502 (bad ? gateway)" in text


def test_a_run_in_which_nothing_is_answered_fails(start, tmp_path):
    standin = scripted(start, lambda call, _: call.reply({}, 503))
    trace = steady_trace(tmp_path, 3)
    page = ("--html", tmp_path / "page.html")
    figures, _ = measure(tmp_path, "replay", *trace, "--target", standin.url, *page, status=1)
    assert rows(figures)[0]["ttft_mean_s"] is None


@pytest.mark.parametrize("sweep, loads", [("4,1,2", [1, 2, 4]), ("auto", [1, 1.5, 2.25])])
def test_a_sweep_finds_where_the_endpoint_gives_out(start, tmp_path, sweep, loads):
    standin = scripted(start, lambda call, n: answer(call) if n < 20 else call.reply({}, 429))
    run = ("--target", standin.url, "--load", 1, "--sweep", sweep, "--precision", 60)
    figures, _ = measure(tmp_path, "replay", *steady_trace(tmp_path, 10), *run)
    (row,) = rows(figures)
    assert [point["load"] for point in row["points"]] == loads
    assert [point["attainment"] for point in row["points"]] == [1, 1, 0]
    assert loads[1] < row["capacity"] < loads[2]
    prompts = [call.json["messages"][0]["content"] for call in standin.calls[PROBES:]]
    assert len(set(prompts)) == 30


def test_each_target_gets_its_own_key_and_model(start, tmp_path):
    first, second = start(Standin(answer, models=("a", "b"))), start(Standin(answer))
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    done = bench(
        *("replay", *steady_trace(tmp_path, 2), "--ignore-eos=false"),
        *("--target", first.url, "--model", "b", "--api-key-file", tmp_path / "key"),
        *("--target", second.url, "--model", 'un"listed', "--api-key-file", "none"),
    )
    for standin, model, key in (first, "b", "Bearer sesame"), (second, 'un"listed', None):
        assert {call.headers.get("authorization") for call in standin.calls + standin.probes} == {
            key
        }
        assert {call.json["model"] for call in standin.calls} == {model}
        assert not any("ignore_eos" in call.json for call in standin.calls)
    assert "sesame" not in done.stdout + done.stderr
    assert "2 sent of 2, 0 open, 0 failed" in done.stderr


def test_an_https_target_must_have_a_trusted_certificate(start, tmp_path, monkeypatch):
    identity = Identity(tmp_path, "endpoint")
    standin = start(Standin(answer, tls=identity.server_context()))
    run = ("replay", *steady_trace(tmp_path, 5), "--target", standin.url)
    assert "self-signed" in bench(*run, status=1).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(identity.cert))
    (row,) = rows(measure(tmp_path, *run)[0])
    assert (row["url"], row["requests"], row["failures"]) == (standin.url, 5, 0)


def test_an_endpoint_that_cannot_answer_is_named_at_once(start):
    absent = f"http://127.0.0.1:{free_port()}"
    assert f"{absent}: connection refused" in bench("burst", "--target", absent, status=1).stderr

    locked = start(Standin())
    locked.pages["/v1/models"] = lambda call: call.reply({"error": "no key"}, 401)
    assert "--api-key-file): no key" in bench("burst", "--target", locked.url, status=1).stderr

    worker = start(Worker())
    complaint = bench("burst", "--target", worker.url, "--model", "other", status=1).stderr
    assert 'the model "other" failed: HTTP 404' in complaint


@pytest.mark.parametrize(
    "words, complaint",
    [
        (("--sweep", "1,,2"), "--sweep: it takes"),
        (("--sweep", "nan"), "--sweep: it takes"),
        (("--rule", "smg"), "--rule is for modelled runs"),
        (("--model", "a", "--model", "b"), "once for each --target"),
        (("--workload", "nope"), 'there is no "nope"'),
        (("--html", "missing/page.html"), "cannot write missing/page.html"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(start, tmp_path, words, complaint):
    standin = start(Standin())
    assert (
        complaint in bench("burst", "--target", standin.url, *words, status=2, cwd=tmp_path).stderr
    )
    assert not standin.connections


def test_a_bad_line_is_named_before_anything_is_sent(start, tmp_path):
    standin = start(Standin())
    trace, _ = steady_trace(tmp_path, 2)
    trace.write_text(trace.read_text() + '{"timestamp": 50}\n')
    assert "line 3" in bench("replay", trace, "--target", standin.url, status=1).stderr
    assert not standin.connections
