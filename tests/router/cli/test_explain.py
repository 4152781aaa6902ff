"""`warmpath explain`."""

import json
import random
import subprocess
import uuid

import pytest

from tests.support.bench import environment
from tests.support.conversations import prose
from tests.support.programs import program
from tests.support.router import chat

RULES = ". ".join(prose(random.Random(i), 80) for i in range(100))
TALK = [prose(random.Random(-i), 600) for i in range(1, 8)]


def run(*words, status=0):
    command = [program("warmpath"), "explain", *words]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def write_log(path, bodies):
    path.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    return path


def write_pair(folder, a, b):
    (folder / "a.json").write_text(json.dumps(a, indent=2))
    (folder / "b.json").write_text(json.dumps(b, indent=1), "utf-8-sig", newline="\r\n")
    return folder / "a.json", folder / "b.json"


def topped(line):
    return chat("Hello", system=f"{line}\n{RULES}")


def with_tools(*names, **properties):
    schema = {"type": "object", "properties": properties}
    tools = [{"type": "function", "function": {"name": n, "parameters": schema}} for n in names]
    return chat("Hello", system=RULES, tools=tools)


def anthropic(billing, top, **marks):
    parts = [f"x-anthropic-billing-header: {billing}", top + RULES]
    return {**chat("Hello"), "system": [{"type": "text", "text": t, **marks} for t in parts]}


TOP = "messages[0].content"
SCHEMA = "tools[0].function.parameters.properties"
CASES = [
    *[
        ("timestamp", TOP, topped(a), topped(b))
        for a, b in [
            ("Now: 2027-01-02T09:59:59Z", "Now: 2027-01-02T10:00:01Z"),
            ("2027-01-02T09:59:59.123456+00:00", "2027-01-02T09:59:59.987654+00:00"),
            ("It is 9:59 AM.", "It is 10:01 AM."),
            ("Today is Monday, March 1, 2027", "Today is Tuesday, March 2, 2027"),
            ("Today is March 31, 2027", "Today is April 1, 2027"),
            ("Date: Sat, 02 Jan 2027", "Date: Sun, 03 Jan 2027"),
            ("Stand: 01.02.2027", "Stand: 02.02.2027"),
            ("t=1798888888.25", "t=1798888889.5"),
        ]
    ],
    ("id", TOP, topped(f"Call {uuid.UUID(int=3**80)}"), topped(f"Call {uuid.UUID(int=5**55)}")),
    ("id", TOP, topped("req_8Fk2ab91"), topped("req_Zq7x00c4")),
    ("id", TOP, topped("user_id: ann"), topped("user_id: bob")),
    ("float_noise", TOP, topped("Rate: 0.3"), topped(f"Rate: {0.1 + 0.2}")),
    (
        "float_noise",
        f"{SCHEMA}.x.maximum",
        with_tools("a", x={"maximum": 0.3}),
        with_tools("a", x={"maximum": 0.1 + 0.2}),
    ),
    ("crlf", TOP, topped("Rules"), topped("Rules\r")),
    ("white_space", TOP, topped("Rules"), topped(" Rules ")),
    ("reordered_keys", SCHEMA, with_tools("a", x={}, y={}), with_tools("a", y={}, x={})),
    (
        "reordered_keys",
        TOP,
        topped('{"tier": 1, "lang": "en"}'),
        topped('{"lang": "en", "tier": 1}'),
    ),
    ("reordered_tools", "tools[1]", with_tools("a", "b", "c"), with_tools("a", "c", "b")),
    ("changed_tools", "tools[2]", with_tools("a", "b", "c"), with_tools("a", "b")),
    ("rewritten_history", TOP, chat(*TALK[:5]), chat(*TALK[2:7])),
    (
        "rewritten_history",
        "messages[1].content",
        chat(*TALK[:5]),
        chat(TALK[0], "[cut]", *TALK[2:]),
    ),
    ("another_model", "model", chat(RULES), chat(RULES, model="n")),
    ("option", "reasoning_effort", chat(RULES), chat(RULES, reasoning_effort="low")),
    ("text", TOP, topped("You serve Ann."), topped("You serve Bob.")),
    ("text", TOP, topped("Rate: 0.3"), topped("Rate: 0.4")),
    ("timestamp", "system[1].text", anthropic(1, "9:58 ", cache_control={}), anthropic(2, "9:59 ")),
    (
        "timestamp",
        "system[0].text",
        *[
            {
                **chat("Hello"),
                "system": [{"text": f"x-anthropic-billing-header: {i}\n9:5{i} {RULES}"}],
            }
            for i in range(2)
        ],
    ),
    ("timestamp", "prompt", {"prompt": "9:58 " + RULES}, {"prompt": "9:59 " + RULES}),
    (
        "timestamp",
        TOP,
        chat("Hi", system="9:58 " + RULES[:200]),
        chat("Hi", system="9:59 " + RULES[:200]),
    ),
]


@pytest.mark.parametrize(("cause", "path", "a", "b"), CASES, ids=[case[0] for case in CASES])
def test_the_usual_causes(tmp_path, cause, path, a, b):
    report = json.loads(run(*write_pair(tmp_path, a, b), "--json"))
    [finding] = report["findings"]
    assert (finding["cause"], finding["path"]) == (cause, path)
    assert finding["advice"] and finding["before"]["text"] != finding["after"]["text"]
    assert report["expected_hit_rate"] > report["hit_rate"] + 0.4


def test_a_pair_in_words_and_as_a_guard(tmp_path):
    pair = write_pair(tmp_path, topped("At 9:58\x1b[2J\u202e"), topped("At 9:59\x1b[2J"))
    text = run(*pair, "--min-hit-rate", "0.9", status=1)
    assert "messages[0].content, byte 6: a timestamp" in text and "Move it to the end" in text
    assert ": 0.0% of" in text and "Expect 99." in text and not {*text} & {*"\x1b\u202e"}

    pair = write_pair(tmp_path, chat("Hello", system=RULES), chat("Goodbye", system=RULES))
    text = run(*pair, "--min-hit-rate", "0.9")
    assert "messages[1].content, byte 0" in text and "nothing to move" in text

    pair = write_pair(tmp_path, anthropic(1, "", cache_control={}), anthropic(2, ""))
    assert "No change costs a hit" in run(*pair, "--min-hit-rate", "1")


def test_the_expected_rate_is_what_mending_a_log_of_interleaved_conversations_gives(tmp_path):
    def bodies(mended):
        talks = [[prose(random.Random(f"{c} {i}"), 300) for i in range(19)] for c in range(6)]
        for turn in range(10):
            for number, talk in enumerate(talks):
                top = "" if mended or number % 2 else f"Now: 9:{turn}{number}\n"
                system = top + RULES[number % 2 * 4000 :][:4000]
                yield {"tenant": "acme", "body": chat(*talk[: 2 * turn + 1], system=system)}

    report = json.loads(run(write_log(tmp_path / "log", bodies(False)), "--json"))
    mended = json.loads(run(write_log(tmp_path / "log", bodies(True)), "--json"))
    [finding] = report["findings"]
    assert (finding["changed_at"], finding["cause"], finding["requests"]) == (TOP, "timestamp", 29)
    assert report["hit_rate"] < 0.5 and not mended["findings"]
    assert report["expected_hit_rate"] == pytest.approx(mended["hit_rate"], abs=0.01)


@pytest.mark.parametrize(
    ("cause", "before", "after"),
    [
        ("crlf", RULES.replace(". ", "\n"), RULES.replace(". ", "\r\n")),
        ("timestamp", *[f"{RULES[:7500]} 9:5{i} {RULES[7500:]}" for i in range(2)]),
        ("text", "".join(TALK), "".join(reversed(TALK))),
    ],
    ids=["every line ending", "a stamp near the end", "reordered documents"],
)
def test_common_text_is_found_wherever_it_lies(tmp_path, cause, before, after):
    pair = write_pair(tmp_path, chat("Hello", system=before), chat("Goodbye", system=after))
    report = json.loads(run(*pair, "--json"))
    assert [finding["cause"] for finding in report["findings"]] == [cause]
    assert report["hit_rate"] < 0.92 and report["expected_hit_rate"] > 0.98


def test_tenants_are_kept_apart(tmp_path):
    records = [{"tenant": name, "body": topped(name)} for name in ("a", "b", "c")]
    assert json.loads(run(write_log(tmp_path / "log", records), "--json"))["findings"] == []


def test_bad_input_is_not_a_low_rate(tmp_path):
    one = write_log(tmp_path / "one", [chat("Hello")])
    (tmp_path / "broken").write_text(one.read_text() + '{"messages": ]}\n')
    assert "two requests" in run(one, status=2)
    assert "broken: line 2" in run(tmp_path / "broken", status=2)
    huge = write_log(tmp_path / "huge", [chat("Hello"), chat(RULES * 1100)])
    assert "line 2: the prompt is too long" in run(huge, status=2)
    assert "cannot open" in run(one, tmp_path / "absent", status=2)
    assert "0 to 1" in run(one, one, "--min-hit-rate", "90", status=2)
