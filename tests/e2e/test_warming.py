"""`warmpath warm`, and the router's replay of the same file to a worker that joins or restarts."""

import contextlib
import json
import random
import resource
import subprocess
import threading
import time

import pytest

from tests.support.conversations import prose
from tests.support.programs import free_port, program, wait_until
from tests.support.router import Router, chat
from tests.support.standin import Standin, answer_plainly
from tests.support.worker import Worker

SYSTEMS = [prose(random.Random(seed), 4000) for seed in range(4)]
PREFIXES = [chat(".", system=system, stream=True, max_tokens=900) for system in SYSTEMS]


def write(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").write_text("\ufeffa1 acme\r\n# Two keys, one cache\na2 acme\n\t z1  zeta\n")
    return tmp_path / "keys"


def warm(*words):
    command = [program("warmpath"), "warm", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


def cached_share(router, system, key="none"):
    body = chat("A question", system=system, max_tokens=1)
    usage = router.post(body, headers={"x-api-key": key}).json["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]


def wait_for_warmings(router, count):
    wait_until(lambda: router.output().count(" is warmed in ") >= count, "the replay", timeout=30)


def test_the_command_makes_each_tenants_first_call_a_hit(start, tmp_path, keys):
    router = start(Router(start(Worker(name="m")), start(Worker(name="m")), api_keys=keys))
    file = write(tmp_path / "warm", [PREFIXES[0], {"tenant": "zeta", "body": PREFIXES[1]}])
    result = warm(file, f"--url={router.url}/v1/", f"--api-keys={keys}")
    assert result.returncode == 0, result.stdout + result.stderr
    calls = [line.split(":")[0] for line in result.stdout.splitlines()]
    assert calls == ["line 1, tenant acme", "line 1, tenant zeta", "line 2, tenant zeta"]
    for system, key in [(0, "a1"), (0, "z1"), (1, "z1")]:
        assert cached_share(router, SYSTEMS[system], key) > 0.95
    assert cached_share(router, SYSTEMS[1], "a2") == 0

    refused = warm(file, f"--url={router.url}")
    assert refused.returncode == 1 and "see --api-keys" in refused.stdout
    assert "--url: the URL must start with http://" in warm(file, "--url=redis://127.0.0.1").stderr


def test_the_command_asks_each_api_for_little_and_goes_on_after_a_refusal(start, tmp_path):
    worker = start(Standin())
    router = start(Router(worker))
    lines = [
        chat("q", model="absent"),
        chat("q", n=3, max_completion_tokens=99, stream_options={}, temperature=1.0),
        {"system": "s", **chat("q")},
        {"custom_id": "1", "url": "/v1/messages", "body": chat("q")},
        {"model": "m", "input": "q"},
        {"model": "m", "prompt": [1, 2]},
    ]
    result = warm(write(tmp_path / "warm", lines), f"--url={router.url}")
    assert result.returncode == 1 and "1 of 6 calls failed" in result.stderr
    assert [(call.target, call.json) for call in worker.calls] == [
        ("/v1/chat/completions", chat("q", temperature=1.0, max_tokens=1)),
        ("/v1/messages", {**lines[2], "max_tokens": 1}),
        ("/v1/messages", chat("q", max_tokens=1)),
        ("/v1/responses", {**lines[4], "max_output_tokens": 16, "store": False}),
        ("/v1/completions", {**lines[5], "max_tokens": 1}),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "line 2: invalid JSON"),
        ('{"system": "s"}', "line 2: expected a request's body"),
        ('{"url": "/v1/embeddings", "body": {"input": "a"}}', "line 2: only chat"),
        ('{"tenant": "acme", "prompt": "a"}', "line 2: name a tenant beside the body"),
        ('{"tenant": "acne", "body": {"prompt": "a"}}', "line 2: --api-keys has no tenant 'acne'"),
    ],
)
def test_a_bad_line_stops_the_command_and_the_router(tmp_path, keys, line, message):
    (tmp_path / "warm").write_text(f"{json.dumps(PREFIXES[0])}\n{line}\n")
    nowhere = f"http://127.0.0.1:{free_port()}"
    router = [program("warmpath-router"), f"--worker={nowhere}", f"--warm={tmp_path / 'warm'}"]
    for result in (
        warm(tmp_path / "warm", f"--url={nowhere}", f"--api-keys={keys}"),
        subprocess.run([*router, f"--api-keys={keys}"], capture_output=True, text=True, timeout=30),
    ):
        assert result.returncode != 0 and message in result.stderr


def test_a_worker_is_warmed_under_each_salt_at_the_start_and_after_a_restart(start, tmp_path, keys):
    worker, file = start(Worker(name="m")), write(tmp_path / "warm", PREFIXES[:1])
    router = start(Router(worker, warm=file, api_keys=keys, health_interval="100ms"))
    assert "2 loaded, 0 failed" in router.output()
    assert min(cached_share(router, SYSTEMS[0], key) for key in ("a2", "z1")) > 0.95

    worker.stop()
    wait_until(lambda: router.worker(worker)["state"] == "down", "the worker's loss")
    write(file, PREFIXES[1:3])
    start(Worker(name="m", port=worker.port))
    wait_for_warmings(router, 2)
    assert min(cached_share(router, system, "z1") for system in SYSTEMS[1:3]) > 0.95
    assert cached_share(router, SYSTEMS[0], "z1") == 0
    assert router.output().count(" is warmed in ") == 2


def join(start, tmp_path, answer, lines=PREFIXES, **flags):
    """A router with one worker that is up, and a second that has just come up."""
    old, port = start(Standin()), free_port()
    file = write(tmp_path / "warm", lines)
    router = start(Router(old, f"http://127.0.0.1:{port}", warm=file, **flags))
    new = start(Standin(answer, port=port))
    wait_until(lambda: new.calls, "the replay")
    return router, old, new


def new_conversations(router, count=20):
    for _ in range(count):
        assert router.post(chat(f"{random.random()} " * 20)).status == 200


def test_a_joiner_gets_traffic_only_after_its_replay_and_the_index_knows_it(start, tmp_path):
    tools = [{"function": {"name": name, "description": SYSTEMS[3]}} for name in "ab"]
    lines = [chat(".", model="other"), chat(".", system=SYSTEMS[0], tools=tools[::-1])]
    release = threading.Event()

    def slowly(call):
        release.wait(30)
        answer_plainly(call)

    router, old, new = join(start, tmp_path, slowly, lines, sort_tools=True)
    new_conversations(router)
    assert [call.json for call in new.calls] == [{**lines[1], "tools": tools, "max_tokens": 1}]
    release.set()
    wait_for_warmings(router, 2)
    assert router.worker(new)["indexed_tokens"] > 2000
    new_conversations(router)
    assert len(new.calls) > 1


@pytest.mark.parametrize(
    ("fault", "flags", "logged"),
    [
        (lambda call: call.reply({"error": call.body.decode()}, 500), {}, "0 loaded, 4 failed"),
        (lambda call: call.die(), {}, "0 loaded, 4 failed"),
        (lambda call: call.hang(), {"warm_timeout": "1s"}, "--warm-timeout cut the rest"),
    ],
    ids=["errors", "drops", "hangs"],
)
def test_a_failing_replay_keeps_no_worker_out(start, tmp_path, fault, flags, logged):
    router, _, new = join(start, tmp_path, fault, **flags)
    wait_for_warmings(router, 2)
    assert logged in router.output() and SYSTEMS[0][:30] not in router.output()
    assert router.worker(new)["indexed_tokens"] == 0
    new.answer, before = answer_plainly, len(new.calls)
    new_conversations(router)
    assert len(new.calls) > before


def test_a_warmed_joiner_is_then_ramped_up(start, tmp_path):
    """Its answers are held, so it stays new, and gets less of a burst than an equal would."""
    old, port, release = start(Standin()), free_port(), threading.Event()
    file = write(tmp_path / "warm", PREFIXES[:1])
    router = start(Router(old, f"http://127.0.0.1:{port}", warm=file, health_interval="100ms"))
    new_conversations(router)
    new = start(Standin(port=port))
    wait_for_warmings(router, 2)
    old.answer = new.answer = lambda call: release.wait(30) and answer_plainly(call)
    before = len(old.calls) + len(new.calls)
    bodies = [chat(prose(random.Random(100 + n), 40_000), stream=True) for n in range(16)]
    with contextlib.ExitStack() as clients:
        clients.callback(release.set)
        for body in bodies:
            clients.enter_context(router.send(body))
        wait_until(lambda: len(old.calls) + len(new.calls) == before + 16, "the burst")
        assert 2 <= len(new.calls) - 1 <= 5


def test_a_changed_file_goes_to_every_worker_and_holds_none_back(start, tmp_path):
    workers, release = [start(Standin()) for _ in range(2)], threading.Event()
    file = write(tmp_path / "warm", PREFIXES[:1])
    router = start(Router(*workers, warm=file))
    slow = workers[0]
    slow.answer = lambda call: (
        ("max_tokens" not in call.json or release.wait(30)) and answer_plainly(call)
    )
    file.write_text("{")
    wait_until(lambda: "the last good prefixes" in router.output(), "the complaint")
    write(tmp_path / "next", PREFIXES[1:2]).replace(file)
    wait_until(lambda: all(len(worker.calls) == 2 for worker in workers), "the replays")
    assert all(worker.calls[1].json["messages"] == PREFIXES[1]["messages"] for worker in workers)
    wait_for_warmings(router, 3)
    new_conversations(router)
    assert len(slow.calls) > 2
    release.set()


def test_a_replay_goes_on_after_running_out_of_descriptors(start, tmp_path):
    release = threading.Event()
    old, port = start(Standin(models="o")), free_port()
    file = write(tmp_path / "warm", [chat(".")] * 200)
    router = start(Router(old, f"http://127.0.0.1:{port}", warm=file, health_interval="1h"))
    new = start(Standin(lambda call: release.wait(30) and call.die(), port=port))
    wait_until(lambda: new.calls, "the replay")
    limits = resource.prlimit(router.popen.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(router.popen.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    release.set()
    wait_until(lambda: "did not load line" in router.output(), "the failure")
    time.sleep(0.3)  # only to let it run into the limit
    new.answer, before = answer_plainly, len(new.calls)
    resource.prlimit(router.popen.pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: len(new.calls) > before + 10, "the rest of the replay")


def test_a_warming_worker_serves_when_no_other_can(start, tmp_path):
    def hang_on_the_replay(call):
        call.hang() if "max_tokens" in call.json else answer_plainly(call)

    router, old, new = join(start, tmp_path, hang_on_the_replay, health_interval="100ms")
    old.close()
    wait_until(lambda: router.worker(old)["state"] == "down", "the old one's loss")
    new_conversations(router, 1)
    assert len(new.calls) == 2


def test_each_data_parallel_rank_is_warmed(start, tmp_path):
    engine = start(Standin())
    models = {"data": [{"id": "m", "owned_by": "vllm"}]}
    engine.pages["/v1/models"] = lambda call: call.reply(models)
    engine.pages["/version"] = lambda call: call.reply({"version": "0.36.0"})
    engine.metrics = "".join(f'vllm:num_requests_waiting{{engine="{n}"}} 0\n' for n in range(3))
    start(Router(engine, warm=write(tmp_path / "warm", PREFIXES[:2])))
    assert [call.headers["x-data-parallel-rank"] for call in engine.calls] == list("012012")
