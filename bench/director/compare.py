"""The director's packet rate beside testpmd's macswap: `make bench-director`.

Each in turn has one core, and one memif link to a generator on another core. Run it in a network
namespace of its own, where it answers the director's probes.
"""

import argparse
import http.server
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
BACKENDS = 20
PROBE_PORT = 9090
# Each row: the forwarder, the flows, and the least share of macswap's rate that is wanted.
CASES = [("macswap", 10_000, 0), ("director", 10_000, 0.85), ("director", 1_000_000, 0.60)]


class Ready(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Backends(http.server.HTTPServer):
    request_queue_size = BACKENDS


def eal(core: int, link: str) -> list[str]:
    memif = f"--vdev=net_memif0,socket=warmpath,{link}"
    return [*f"-l {core} --no-huge -m 256 --no-pci --no-shconf --no-telemetry".split(), memif]


def forwarder(name: str, cores: list[int]) -> list[str]:
    """testpmd's first core only reads its console, so the second is the one that forwards."""
    words = eal(cores[1], "role=server,mac=02:00:00:00:00:01")
    if name == "macswap":
        words[:2] = [f"--lcores=0@{cores[1]},1@{cores[1]}"]
        flags = "--forward-mode=macswap --total-num-mbufs=2560 --no-flush-rx --disable-link-check"
        return ["dpdk-testpmd", *words, "--", *flags.split()]
    flags = "--vip 198.18.0.100:80 --address 198.18.0.2 --probe-interval 1m"
    backends = [f"--backend=127.0.0.{10 + i}" for i in range(BACKENDS)]
    return [str(BUILD / "warmpath-director"), *words, "--", *flags.split(), *backends]


def measure(name: str, flows: int, seconds: float, cores: list[int]) -> dict[str, float]:
    load = [str(BUILD / "director-load"), *eal(cores[0], "role=client,zero-copy=yes")]
    load += [
        "--single-file-segments",
        "--",
        f"--flows={flows}",
        f"--duration={round(seconds * 1000)}ms",
    ]
    command = forwarder(name, cores)
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as timed,
    ):
        while timed.poll() is None and "@warmpath" not in Path("/proc/net/unix").read_text():
            time.sleep(0.01)
        line = subprocess.run(load, stdout=subprocess.PIPE, stderr=log, text=True).stdout
        timed.terminate()
        if not line:
            log.seek(0)
            raise SystemExit(f"{log.read()}\n{name} could not be timed")
    result: dict[str, float] = json.loads(line)
    return result


def report(runs: list[list[dict[str, float]]]) -> None:
    def median(case: int, figure: str) -> float:
        return statistics.median(run[case][figure] for run in runs)

    print(
        "| Forwarder | Flows | Mpps | Range | Of macswap | Target | Mean Mpps | Generator behind |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for case, (name, flows, target) in enumerate(CASES):
        rates = [run[case]["calm_mpps"] for run in runs]
        share = median(case, "calm_mpps") / median(0, "calm_mpps")
        print(
            f"| {name} | {flows:,} | {median(case, 'calm_mpps'):.1f} "
            f"| {min(rates):.1f} to {max(rates):.1f} | {share:.0%} "
            f"| {f'{target:.0%}' if target else ''} | {median(case, 'mean_mpps'):.1f} "
            f"| {median(case, 'behind'):.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each timing")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[-2:]
    if len(cores) < 2:
        raise SystemExit("this needs two cores")

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    threading.Thread(target=Backends(("", PROBE_PORT), Ready).serve_forever, daemon=True).start()
    runs = [
        [measure(name, flows, options.seconds, cores) for name, flows, _ in CASES]
        for _ in range(options.rounds)
    ]
    if not all(result["calm_ms"] for run in runs for result in run):
        raise SystemExit("some timing never had both cores for a millisecond; stop other work")
    report(runs)


if __name__ == "__main__":
    main()
