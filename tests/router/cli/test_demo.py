"""`warmpath demo`, which the chart's test runs. It must fail whenever nothing was proved."""

import contextlib
import subprocess

import pytest

from tests.support.programs import free_port, program
from tests.support.router import Router
from tests.support.standin import DONE, Standin, event, token, usage
from tests.support.worker import Worker


def demo(url, *flags):
    command = [program("warmpath"), "demo", "--url", url, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def test_it_proves_hits_and_needs_the_routers_key(tmp_path):
    (tmp_path / "keys").write_text("sk-one acme\n")
    (tmp_path / "key").write_text("\ufeffsk-one\r\n")
    with Worker(timing_speed=20) as worker, Router(worker, api_keys=tmp_path / "keys") as router:
        status, said = demo(router.url + "/v1/", "--api-key-file", tmp_path / "key")
        assert status == 0 and "4 of 4 later turns hit" in said
        status, said = demo(router.url, "--wait", "1h")
        assert status == 1 and "status 401" in said


def test_it_fails_when_every_turn_meets_a_cold_cache():
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker(timing_speed=20)) for _ in range(3)]
        router = stack.enter_context(Router(*workers, policy="round-robin", threads=1))
        status, said = demo(router.url)
        assert status == 1 and "0 of 4 later turns hit" in said


@pytest.mark.parametrize(
    "context_tokens, expected", [(8192, (0, "4 of 4 later turns")), (1024, (1, "0 of 4 later"))]
)
def test_it_finds_hits_where_blocks_are_long_if_the_context_allows(context_tokens, expected):
    block_tokens, seen = 1056, set()

    def answer(call):
        system, tokens = call.json["messages"][0]["content"], len(call.body) // 4
        if tokens > context_tokens:
            return call.reply({}, 400)
        cached = len(system) // 4 // block_tokens * block_tokens if system in seen else 0
        seen.add(system)
        call.begin()
        call.write(token() + event({"choices": [], "usage": usage(tokens, cached)}) + DONE)
        call.end()

    with Standin(answer) as engine, Router(engine) as router:
        status, said = demo(router.url)
        assert status == expected[0] and expected[1] in said


def test_it_names_a_router_that_is_not_there():
    status, said = demo(f"127.0.0.1:{free_port()}")
    assert status == 1 and "connect" in said
