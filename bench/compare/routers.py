"""Runs warmpath-router live beside sglang-router, smg and vllm-router from PyPI.

    make
    python3 bench/compare/routers.py burst [--speed 2] [--trace conversation_trace.jsonl --load 3]
    python3 bench/compare/routers.py overhead [flags of warmpath-bench overhead]

In `burst` each router gets a fresh fleet of timing workers that offer only what a stock engine
does: HTTP, /metrics and usage, with LRU eviction and no host tier. The peers run their cache-aware
policy as it ships, on the API on which it is seen to work best.
"""

import argparse
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import venv
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[2] / "build"
BENCH = BUILD / "warmpath-bench"
MODEL = "timing"
START_SECONDS = 120

# With caches that never fill, a cache-aware router gets nearly all possible hits, and round robin
# under a third.
CHECK_SPEED = 10
CHECK_SHARE_MIN = 0.85

Row = dict[str, Any]

# Only the main thread hears a signal, and the fleets belong to others.
STOPPING = threading.Event()


@dataclass(frozen=True)
class Peer:
    version: str
    launcher: str  # relative to its environment's bin


PEERS = {
    "sglang-router": Peer("0.3.2", "python -m sglang_router.launch_router --log-level warn"),
    "smg": Peer("1.13.0", "smg launch --disable-tokenizer-autoload --log-level warn"),
    "vllm-router": Peer("0.2.0", "vllm-router --log-level warning"),
}
OURS = ["warmpath", "warmpath-x3", "round-robin"]

# The simulator's counterparts, to show how far the model can be trusted.
MODELLED = {
    "warmpath": ["--rule=warmpath"],
    "warmpath-x3": ["--rule=warmpath", "--routers=3"],
    "round-robin": ["--rule=round-robin"],
    "smg": ["--rule=smg"],
}


def install(name: str, folder: Path) -> str:
    """Returns the peer's command, in the form that `warmpath-bench overhead --proxy` takes."""
    peer = PEERS[name]
    home = folder.resolve() / f"{name}-{peer.version}"
    if not (home / "installed").exists():
        print(f"Installing {name} {peer.version} into {home}", file=sys.stderr)
        venv.create(home, clear=True, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "-q", f"{name}=={peer.version}"], check=True)
        (home / "installed").touch()
    return (
        f"HF_HUB_OFFLINE=1 {shlex.quote(str(home))}/bin/{peer.launcher} --policy cache_aware "
        "--host 127.0.0.1 --port $PORT --prometheus-host 127.0.0.1 --prometheus-port $SPARE_PORT "
        "--worker-urls $WORKERS"
    )


def free_port() -> int:
    """Bound and then connected to, so that the kernel gives it to nobody else for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)):
            server.accept()[0].close()
    return port


def fetch(url: str, body: object = None) -> str:
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=10
    ) as reply:
        return str(reply.read().decode())


@contextmanager
def running(
    command: list[str], is_up: Callable[[], object], variables: dict[str, str] | None = None
) -> Iterator[None]:
    """`is_up` raises OSError until the server is."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        environment = {**os.environ, **(variables or {})}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + START_SECONDS
            while True:
                try:
                    is_up()
                    break
                except OSError as failure:
                    is_over = process.poll() is not None or time.monotonic() > deadline
                    if is_over or STOPPING.wait(0.1):
                        output = Path(log.name).read_text()[-2000:]
                        sys.exit(f"{shlex.join(command)} did not start: {failure}\n{output}")
            yield
        finally:
            process.kill()
            process.wait()


def start_ours(stack: ExitStack, program: str, ready_url: str, *flags: str) -> None:
    stack.enter_context(running([str(BUILD / program), *flags], partial(fetch, ready_url)))


def start_worker(stack: ExitStack, speed: float) -> str:
    address = f"127.0.0.1:{free_port()}"
    stock = ["--device=timing", "--eviction=lru", "--host-cache-mib=0", f"--timing-speed={speed}"]
    start_ours(stack, "warmpath-worker", f"http://{address}/health", f"--listen={address}", *stock)
    return f"http://{address}"


def start_router(stack: ExitStack, workers: list[str], *flags: str) -> str:
    address, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    flags += (f"--listen={address}", f"--admin={admin}", "--kv-events=false", "--threads=1")
    flags += tuple(f"--worker={worker}" for worker in workers)
    start_ours(stack, "warmpath-router", f"http://{admin}/readyz", *flags)
    return f"http://{address}"


def start_three_routers(stack: ExitStack, workers: list[str]) -> str:
    """A fourth deals requests out to them in turn, as a load balancer would."""
    port = free_port()
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    stack.enter_context(
        running(redis, lambda: socket.create_connection(("127.0.0.1", port)).close())
    )
    routers = [start_router(stack, workers, f"--redis=redis://127.0.0.1:{port}") for _ in range(3)]
    return start_router(stack, routers, "--policy=round-robin")


def start_peer(stack: ExitStack, workers: list[str], command: str) -> str:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    variables = {"PORT": str(port), "SPARE_PORT": str(free_port()), "WORKERS": " ".join(workers)}

    def has_every_worker() -> None:
        """They find their workers one by one, after they have begun to answer."""
        for _ in workers:
            prompt = os.urandom(16).hex()
            fetch(f"{url}/v1/completions", {"model": MODEL, "prompt": prompt, "max_tokens": 1})
        if sum(worker in fetch(f"{url}/workers") for worker in workers) < len(workers):
            raise OSError("it has not found every worker")

    stack.enter_context(running(["sh", "-c", f"exec env {command}"], has_every_worker, variables))
    return url


def start_contender(stack: ExitStack, name: str, workers: list[str], folder: Path) -> str:
    if name in PEERS:
        return start_peer(stack, workers, install(name, folder))
    if name == "warmpath-x3":
        return start_three_routers(stack, workers)
    return start_router(
        stack, workers, *(["--policy=round-robin"] if name == "round-robin" else [])
    )


def run_bench(*words: str) -> Row:
    with tempfile.NamedTemporaryFile() as figures, tempfile.NamedTemporaryFile() as output:
        command = [str(BENCH), *words, f"--json={figures.name}"]
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            while process.poll() is None and not STOPPING.wait(0.1):
                pass
        finally:
            process.kill()
        if process.wait():
            sys.exit(f"{shlex.join(command)} failed:\n{Path(output.name).read_text()}")
        row: Row = json.load(figures)["workloads"][0]["rows"][0]
        return row


def computed_tokens(worker: str) -> float:
    samples = (line.split() for line in fetch(f"{worker}/metrics").splitlines())
    return next(float(s[1]) for s in samples if s[0] == "warmpath_worker_computed_tokens_total")


def run_live(name: str, options: argparse.Namespace, speed: float, *words: str) -> Row:
    with ExitStack() as stack:
        workers = [start_worker(stack, speed) for _ in range(options.workers)]
        url = start_contender(stack, name, workers, options.venvs)
        target = [f"--target={name}={url}", f"--model={MODEL}", "--context-tokens=131072"]
        row = run_bench(*words, *target, f"--speed={speed}", f"--workers={options.workers}")
        work = [computed_tokens(worker) for worker in workers]
    return {**row, "imbalance": max(work) * len(work) / sum(work)}


def share_of_hits(name: str, api: str, options: argparse.Namespace) -> float:
    light = ["burst", "--workload=chat", f"--load={options.workers / 8}", "--duration=120s"]
    row = run_live(name, options, CHECK_SPEED, *light, f"--api={api}")
    share = 0.0 if row["failures"] else float(row["hit_rate"] / row["hit_ceiling"])
    print(f"{name} gets {share:.0%} of the possible hits on {api}, at a light load.", flush=True)
    return share


def find_api(name: str, options: argparse.Namespace) -> str:
    """A peer that does not read what it is sent would lose for the wrong reason."""
    share, api = max((share_of_hits(name, api, options), api) for api in ("chat", "completions"))
    if share < CHECK_SHARE_MIN:
        sys.exit(f"{name} does not route by the cache on either API; a comparison would be unfair.")
    return api


def print_rows(rows: list[Row], speed: float) -> None:
    print(f"\nTimes are multiplied by the speed, {speed:g}, so they are those of H100s.")
    print(f"{'':24} ------- first token, s -------   total  hits  imba- served")
    print(f"{'':24}   mean    P50    P95    P99 longest      s     %  lance well % failed capacity")
    for row in rows:
        keys = [
            "ttft_mean_s",
            "ttft_p50_s",
            "ttft_p95_s",
            "ttft_p99_s",
            "ttft_max_s",
            "total_mean_s",
        ]
        capacity = "-" if row["capacity"] is None else f"{row['capacity']:.2f}"
        print(
            f"{row['name']:24}{''.join(f'{row[key] * speed:7.2f}' for key in keys)} "
            f"{100 * row['hit_rate']:6.1f} {row['imbalance']:6.2f} {100 * row['attainment']:6.1f} "
            f"{row['failures']:6} {capacity:>8}"
            f"{'' if row.get('kept_pace', True) else '  did not keep pace'}"
        )
        for failure in row.get("failure_causes", []):
            print(f"  {failure['count']} failed: {failure['cause']} {failure['detail']}")


def burst(options: argparse.Namespace) -> None:
    names = options.only or [*OURS, *PEERS]
    apis = {
        name: options.api or (find_api(name, options) if name in PEERS else "chat")
        for name in names
    }
    play = (
        ["replay", str(options.trace)]
        if options.trace
        else ["burst", f"--workload={options.workload}"]
    )
    play += [f"--load={options.load}", f"--duration={options.duration}", f"--seed={options.seed}"]

    def measure(name: str) -> Row:
        print(f"Running {name}.", flush=True)
        sweep = ["--sweep=auto"] if options.capacity else []
        return run_live(name, options, options.speed, *play, *sweep, f"--api={apis[name]}")

    with ThreadPoolExecutor(options.at_once) as pool:
        try:
            rows = list(pool.map(measure, names))
        except BaseException:
            STOPPING.set()
            raise
    fleet = [
        f"--capacity={str(options.capacity).lower()}",
        f"--speed={options.speed}",
        f"--workers={options.workers}",
    ]
    rows += [
        {**run_bench(*play, *fleet, *MODELLED[name]), "name": f"{name} (modelled)"}
        for name in names
        if name in MODELLED
    ]
    print_rows(rows, options.speed)
    if options.json:
        options.json.write_text(json.dumps(rows) + "\n")


def overhead(options: argparse.Namespace, flags: list[str]) -> None:
    # One thread, like the others; handing work between threads would only add to their cost.
    proxies = [
        f"--proxy={name}=TOKIO_WORKER_THREADS=1 {install(name, options.venvs)}" for name in PEERS
    ]
    os.execv(BENCH, [str(BENCH), "overhead", *proxies, *flags])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--venvs", type=Path, default=BUILD / "peers", help="where the peers are installed"
    )
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("overhead", help="CPU, latency and memory", allow_abbrev=False)
    verb = verbs.add_parser("burst", help="first-token times under bursts")
    verb.add_argument("--only", action="append", choices=[*OURS, *PEERS], help="repeats")
    verb.add_argument("--api", choices=["chat", "completions"], help="for all, without the check")
    verb.add_argument("--workload", default="chat", help="a built-in one")
    verb.add_argument("--trace", type=Path, help="replay this instead")
    verb.add_argument("--load", type=float, default=4, help="times the workload's own rate")
    verb.add_argument("--capacity", action="store_true", help="also search for each one's capacity")
    verb.add_argument("--duration", default="180s", help="at speed 1")
    verb.add_argument("--speed", type=float, default=1, help="of the workers, against an H100's")
    verb.add_argument("--workers", type=int, default=8)
    verb.add_argument("--seed", type=int, default=1)
    verb.add_argument("--at-once", type=int, default=1, help="fleets to run side by side")
    verb.add_argument("--json", type=Path, help="also write the rows here")
    options, flags = parser.parse_known_args()
    if options.verb == "burst" and flags:
        parser.error(f"unrecognized arguments: {shlex.join(flags)}")
    if not BENCH.exists():
        sys.exit(f"{BENCH} is missing; run make first.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.verb == "burst":
        burst(options)
    else:
        overhead(options, flags)


if __name__ == "__main__":
    main()
