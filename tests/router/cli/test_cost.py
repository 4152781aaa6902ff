import json
import random
import subprocess

import pytest

from tests.support.programs import program
from tests.support.router import chat

TABLE = """\
# For a million tokens
big: {input: 3, output: 15, read: 0.30, write-5m: 3.75, write-1h: 6}
"*":
  input: 1
  output: 4
  read: 0.5
"""


def run(*words):
    command = [program("warmpath"), "cost", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


def report(*words):
    result = run("--json", *words)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def write(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def traced(at_s, ids, tokens=None, output=0):
    length = tokens or 512 * len(ids)
    return {
        "timestamp": at_s * 1000,
        "input_length": length,
        "output_length": output,
        "hash_ids": ids,
    }


def test_a_write_at_125_and_reads_at_010_break_even_at_028_so_one_hit():
    lines = run("--write-factor=1.25", "--read-factor=0.10").stdout.splitlines()
    assert lines[2].split()[:5] == ["5m", "$3.75", "0.28", "1", "hit"]
    assert lines[3].split()[:5] == ["1h", "$6.00", "1.11", "2", "hits"]
    assert " 1.00     2 hits" in run("--write-factor=1.9").stdout
    assert "never" in run("--read-factor=1").stdout
    assert report("--read-factor=1")["break_even"][0]["hits"] is None


def test_a_million_tokens_written_once_and_read_ten_times_cost_675_against_33(tmp_path):
    assert "$6.75 against $33.00" in run("--input-price=3").stdout
    trace = write(tmp_path / "t", [traced(i, list(range(1954)), 10**6) for i in range(11)])
    traffic = report(trace)["traffic"]
    assert traffic["uncached"] == pytest.approx(33)
    assert traffic["scenarios"][0]["bill"] == pytest.approx(6.75)
    assert traffic["scenarios"][0]["cost"]["write"] == pytest.approx(3.75)


def test_each_ttl_and_minimum_agrees_with_a_plain_model(tmp_path):
    rng = random.Random(7)
    requests = [
        (at_s, [rng.randrange(3) for _ in range(rng.randint(1, 7))], rng.randrange(99))
        for at_s in rng.sample(range(20_000), 400)
    ]
    trace = write(tmp_path / "t", [traced(at_s, ids, output=n) for at_s, ids, n in requests])
    rows = report(trace, "--ttl=1m,5m", "--ttl=1h", "--min-prefix=0,2000")["traffic"]["scenarios"]
    assert len(rows) == 6
    for row in rows:
        used, want = {}, dict.fromkeys(["input", "read", "write", "output"], 0)
        for at_s, ids, output in sorted(requests):
            want["output"] += output
            if 512 * len(ids) < row["min_prefix"]:
                want["input"] += 512 * len(ids)
                continue
            prefixes = [tuple(ids[: n + 1]) for n in range(len(ids))]
            alive = 512 * sum(at_s - used.get(p, -1e9) <= row["ttl_seconds"] for p in prefixes)
            read = alive if alive >= row["min_prefix"] else 0
            want["read"] += read
            want["write"] += 512 * len(ids) - read
            used.update(dict.fromkeys(prefixes, at_s))
        assert row["tokens"] == want
        prices = {"input": 3, "read": 0.3, "output": 15}
        prices["write"] = 6 if row["ttl_seconds"] > 300 else 3.75
        assert row["bill"] == pytest.approx(sum(want[k] * prices[k] for k in want) / 1e6)
        assert row["hit_rate"] == pytest.approx(
            want["read"] / (sum(want.values()) - want["output"])
        )


@pytest.mark.parametrize(
    ("gap_s", "shared", "advice"),
    [(60, 1, "Cache for 5m"), (900, 1, "Cache for 1h"), (60, 0, "Leave caching off")],
)
def test_advice_follows_the_traffic(tmp_path, gap_s, shared, advice):
    lines = [traced(gap_s * i, [0 if shared else i] * 9) for i in range(20)]
    output = run(write(tmp_path / "t", lines)).stdout
    assert advice in output
    assert ("warmpath explain" in output) == (not shared)


def test_an_agents_requests_go_by_their_own_times(tmp_path):
    def request(at_s):
        return {"t": at_s, "in": 130, "out": 0, "think_time": 1, "hash_ids": [1, 2]}

    requests = [request(0), {"t": 1000, "requests": [request(5)]}, request(1100)]
    for name in ("a.json", "b.json"):
        write(tmp_path / name, [{"block_size": 64, "requests": requests}])
    rows = report(tmp_path, "--min-prefix=0")["traffic"]["scenarios"]
    assert [row["tokens"]["read"] for row in rows] == [2 * 128, 2 * 256]


def test_a_log_is_priced_by_model_and_kept_apart_by_tenant(tmp_path):
    (tmp_path / "prices").write_text(TABLE)

    def line(time, tenant=8, model="big"):
        body = chat("q", system="word " * 8000, model=model)
        return {"timestamp": time, "tenant": tenant, "body": body, "usage": {"output_tokens": 10}}

    lines = [
        line("2026-03-01T09:00:00Z"),
        line("2026-03-01 10:04:59.5+01:00"),
        line(1772355600 + 590),
        line((1772355600 + 900) * 1000),
        line(1772355600, tenant=7),
        line(1772355600, model="small"),
    ]
    traffic = report(write(tmp_path / "log", lines), "--prices", tmp_path / "prices")["traffic"]
    row = traffic["scenarios"][0]
    each = row["tokens"]["read"] / 2
    assert 10_000 <= each < 10_020 and row["tokens"]["write"] == 4 * each
    want = each * (3 * 3.75 + 2 * 0.3 + 1) + 10 * (5 * 15 + 4)
    assert row["bill"] == pytest.approx(want / 1e6)

    bare = write(tmp_path / "bare", [entry["body"] for entry in lines[:2]])
    assert report(bare)["traffic"]["scenarios"][0]["hit_rate"] == 0.5
    assert report(bare, "--interval=6m")["traffic"]["scenarios"][0]["hit_rate"] == 0
    assert "no timestamps" in run(bare).stdout


def test_files_read_the_same_as_windows_saves_them(tmp_path):
    log = "".join(json.dumps(chat("q" * 99, model="big")) + "\n\n" for _ in range(2))
    results = []
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n")]:
        (tmp_path / "prices").write_text(TABLE, encoding, newline=newline)
        (tmp_path / "log").write_text(log, encoding, newline=newline)
        results.append(report(tmp_path / "log", "--prices", tmp_path / "prices"))
    assert results[0] == results[1]


GOOD = json.dumps(chat("q", model="big")) + "\n"


@pytest.mark.parametrize(
    ("table", "log", "message"),
    [
        (TABLE.replace("0.5", "0,5"), GOOD, "line 6: '0,5' is not a price"),
        (TABLE.replace("0.5", "-1"), GOOD, "line 6: '-1' is not a price"),
        (TABLE.replace("write-1h", "write-2h"), GOOD, "line 2: 'write-2h' is none of"),
        (TABLE.replace("  read: 0.5\n", ""), GOOD, "line 3: a model needs prices"),
        (TABLE.replace('"*"', "big"), GOOD, "lines 2 and 3 price the same model"),
        ("[" * 100_000, GOOD, "line 1: expected"),
        (TABLE.replace('"*"', "x"), GOOD + GOOD.replace("big", "y"), "no price for the model 'y'"),
        (TABLE, GOOD + "\n" + GOOD[:-3], "line 3: invalid JSON"),
        (TABLE, GOOD[:-3] + "\n" + GOOD, "line 1: invalid JSON"),
        (TABLE, GOOD + '{"model": "big"}', "line 2: expected a request's body"),
        (TABLE, GOOD + '{"time": 5,' + GOOD[1:], "line 2: either every request or none"),
        (TABLE, '{"time": "01/02/2026",' + GOOD[1:], "line 1: the timestamp '01/02/2026'"),
        (TABLE, '{"usage": {"output_tokens": "3"},' + GOOD[1:], "line 1: the output tokens"),
        (TABLE, "", "no requests"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_input_is_named(tmp_path, table, log, message):
    (tmp_path / "prices").write_text(table)
    (tmp_path / "log").write_text(log)
    result = run(tmp_path / "log", "--prices", tmp_path / "prices")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
