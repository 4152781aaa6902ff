"""Clients that leave, lag or crowd in, and the worker's own start and end."""

import json
import random
import select
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.programs import answers, program, wait_until
from tests.support.texts import write_tokenizer
from tests.support.worker import DEVICE, Worker
from tests.worker.serve import wire

ENDLESS = {"prompt": "word " * 100, "max_tokens": 100000}


def wait_for_load(worker, running, waiting=0):
    def load():
        return worker.metric("requests_running"), worker.metric("requests_waiting")

    wait_until(lambda: load() == (running, waiting), f"{running} running, {waiting} waiting")


def test_a_full_queue_refuses_and_clients_that_leave_free_everything():
    with Worker(max_running=2, max_waiting=2) as worker:
        assert abs(worker.metric("start_time_seconds") - time.time()) < 60
        clients = []
        for count in range(1, 5):
            clients.append(wire.start(worker, **ENDLESS, stream=count % 2 == 0))
            wait_for_load(worker, min(count, 2), max(count - 2, 0))
        assert worker.metric("kv_usage_ratio") > 0
        status, reply = worker.post("/v1/completions", ENDLESS)
        assert status == 429 and "--max-waiting is 2" in reply["error"]["message"]

        # A stream that is still waiting has been sent nothing, not even its head.
        clients[3].sock.setblocking(False)
        with pytest.raises(BlockingIOError):
            clients[3].sock.recv(1)
        for client in clients:
            client.close()
        wait_for_load(worker, 0)
        assert worker.metric("kv_usage_ratio") == 0


def test_a_burst_of_many_choices_cannot_overrun_the_queue():
    """Each counts as one until its body has been read."""
    with Worker(max_running=1, max_waiting=8) as worker:
        clients = [wire.connect(worker) for _ in range(8)]
        for client in clients:
            client.request("GET", "/health")
            client.getresponse().read()
        worker.popen.send_signal(signal.SIGSTOP)
        for client in clients:
            client.request("POST", "/v1/completions", json.dumps({**ENDLESS, "n": 100}))
        worker.popen.send_signal(signal.SIGCONT)

        def answered():
            sockets = select.select([client.sock for client in clients], [], [], 0)[0]
            return [client for client in clients if client.sock in sockets]

        wait_until(lambda: len(answered()) == 7, "seven refusals")
        assert [client.getresponse().status for client in answered()] == [429] * 7
        wait_for_load(worker, 1, 99)
        for client in clients:
            client.close()


def test_a_slow_reader_gets_all_its_text_in_fewer_events():
    with Worker(timing_speed=100) as worker:
        slow = wire.start(worker, 4096, prompt="a", max_tokens=10000, n=8, stream=True)
        wait_until(lambda: worker.metric("generated_tokens_total") == 80000, "the answers", 60)
        events, done = wire.events_of(slow.getresponse())
        sizes = [len(event["choices"][0]["text"]) for event in events]
        assert done and sum(sizes) == 4 * 80000
        assert max(sizes) > 4 * 1000


def test_others_are_served_while_a_huge_prompt_is_tokenized(worker):
    huge = wire.start(worker, prompt=random.Random(1).randbytes(6000000).hex())
    small = {"prompt": "a", "max_tokens": 1}
    assert answers(f"{worker.url}/health") and worker.post("/v1/completions", small)[0] == 200
    huge.sock.setblocking(False)
    with pytest.raises(BlockingIOError):
        huge.sock.recv(1)
    huge.sock.settimeout(60)
    assert json.load(huge.getresponse())["error"]["code"] == "context_length_exceeded"


def test_a_signal_lets_requests_finish():
    with Worker() as worker:
        reply = wire.start(worker, prompt="a", max_tokens=100, stream=True).getresponse()
        worker.popen.send_signal(signal.SIGINT)
        events, done = wire.events_of(reply)
        assert done and events[-1]["choices"][0]["finish_reason"] == "length"
        assert worker.popen.wait(10) == 0, worker.output()


def test_requests_that_outlast_the_drain_get_errors():
    with Worker(drain_timeout="100ms") as worker:
        whole, streamed = (wire.start(worker, **ENDLESS, stream=s) for s in (False, True))
        wait_for_load(worker, 2)
        reply = streamed.getresponse()
    assert whole.getresponse().status == 503
    events, done = wire.events_of(reply)
    assert not done and "stopping" in events[-1]["error"]["message"]


def test_json_logs_are_one_object_a_line_without_prompts():
    with Worker(name='a "b"\\', log_format="json", log_level="debug") as worker:
        assert worker.post("/v1/completions", {"prompt": "a secret", "max_tokens": 1})[0] == 200
        worker.stop()
        lines = [json.loads(line) for line in worker.output().splitlines()]
    assert all(line.keys() == {"time", "level", "message"} for line in lines)
    assert {"info", "debug"} <= {line["level"] for line in lines}
    assert any(worker.name in line["message"] for line in lines) and "secret" not in str(lines)


@pytest.mark.parametrize("variant", [None, "tsan"] if DEVICE == "cpu" else [None])
def test_a_crowd_that_comes_and_goes(model, variant):
    """The cache is too small for them all, so they wait and pages go to the host tier."""

    def visit(seed):
        rng = random.Random(seed)
        body = {"prompt": [rng.randrange(3)] * 40 + [seed] * 20, "max_tokens": 40, "stop": "ab"}
        client = wire.start(worker, **body, n=rng.randint(1, 2), stream=rng.random() < 0.5)
        if seed % 3:
            reply = client.getresponse()
            assert reply.status == 200 and b'"finish_reason":"' in reply.read()
        else:
            time.sleep(rng.random() / 50)
            wire.Subscriber(worker).connection.close()
        client.close()

    flags = {"kv_cache_tokens": 256, "host_cache_mib": 1, "threads": 2}
    with Worker(model, variant=variant, **flags) as worker:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(visit, range(30)))
        wait_for_load(worker, 0)
        assert worker.metric("kv_usage_ratio") == 0 < worker.metric("host_used_tokens")


def test_files_saved_on_windows_give_the_same_answer(worker, model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    for file in [*tmp_path.glob("*.json"), *tmp_path.glob("*.jinja")]:
        text = file.read_text()
        if file.suffix == ".json":
            text = json.dumps(json.loads(text), indent=1)
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    body = {"messages": [{"role": "user", "content": "Hello"}], "temperature": 0, "max_tokens": 1}
    with Worker(tmp_path, kv_cache_tokens=256) as saved:
        assert (
            saved.post("/tokenize", body)[1]["tokens"]
            == worker.post("/tokenize", body)[1]["tokens"]
        )
        first, second = (w.post("/v1/chat/completions", body)[1] for w in (saved, worker))
    assert first["choices"] == second["choices"]


def test_a_start_that_cannot_work_says_why(worker, model, tmp_path):
    mismatched = shutil.copytree(model, tmp_path / "mismatched")
    write_tokenizer(mismatched, "qwen2", 600)
    for flags, words in [
        ([], "--model"),
        ([f"--model={tmp_path}"], "tokenizer.json"),
        ([f"--model={mismatched}"], "600 tokens, but vocab_size in config.json is 512"),
        ([f"--model={model}", "--context-tokens=2000"], "only 1024"),
        ([f"--model={model}", "--host-cache-mib=2000000000"], "--host-cache-mib"),
        (["--device=timing", "--timing-speed=0"], "above 0"),
        (["--device=timing", f"--listen=127.0.0.1:{worker.port}"], "already in use"),
    ]:
        command = [program("warmpath-worker"), *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1 and words in result.stderr, result.stderr
        assert "Sanitizer" not in result.stderr
