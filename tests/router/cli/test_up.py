"""`warmpath up`, as `make run` starts it."""

import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.models import write_model
from tests.support.programs import Process, children_of, program, wait_until

ANY_PORTS = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]


def up(*flags):
    return Process(program("warmpath"), "up", *ANY_PORTS, *flags)


def await_serving(process):
    wait_until(lambda: "Ctrl-C" in process.output() or process.popen.poll(), "the curl line", 120)
    assert "Ctrl-C" in process.output(), process.output()
    return children_of(process.popen.pid)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_it_plays_conversations_prints_a_curl_line_and_leaves_nothing(tmp_path):
    model = write_model(tmp_path / 'it\'s a "model"', "qwen2", tokenizer=True)
    with up("--model", model, "--device", "cpu") as process:
        children = await_serving(process)
        assert len(children) == 3

        rows = re.findall(r"^  (\w+) +(\d)  (\w{8}) +(\d+) +(\d+) +\d+ ms", process.output(), re.M)
        assert len(rows) == 6
        assert len({(name, worker) for name, _, worker, _, _ in rows}) == 2
        assert all(int(cached) > 0.6 * int(prompt) for _, _, _, prompt, cached in rows[2:])

        line = re.search(r"curl .*\n.*", process.output())[0]
        answer = subprocess.run(line, shell=True, capture_output=True, check=True, timeout=60)
        assert json.loads(answer.stdout)["usage"]["completion_tokens"] > 0

        process.popen.send_signal(signal.SIGINT)
        assert process.popen.wait(20) == 0
        assert not any(map(is_running, children))
        assert "Sanitizer" not in process.output()


def test_its_children_do_not_outlive_its_death(tmp_path):
    model = write_model(tmp_path, tokenizer=True)
    with up("--device", "cpu", "--model", model, "--demo=false") as process:
        children = await_serving(process)
        process.kill()
        wait_until(lambda: not any(map(is_running, children)), "the children to end")


@pytest.mark.parametrize("fault", ["port", "model"])
def test_a_failure_is_named(tmp_path, fault):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1] if fault == "port" else 0
        with up("--model", tmp_path, "--listen", f"127.0.0.1:{port}") as process:
            assert process.popen.wait(30) == 1
            assert {"port": "already in use", "model": ".json"}[fault] in process.output()
