"""Prompts as applications build them, each with and without a timestamp inside."""

import json
import random

import pytest

from tests.router.cli.test_explain import run, write_log
from tests.router.insight.test_accuracy import text
from tests.support.caching import CachingEngine, ask
from tests.support.router import CHAT, Router, chat


def page(size):
    return text(random.Random(size), size)


def pieces(*texts):
    return [{"type": "text", "text": each} for each in texts]


def tools(*descriptions):
    return [{"name": f"tool_{i}", "description": each} for i, each in enumerate(descriptions)]


def agent(question, in_system="", in_reminder=""):
    system = pieces(page(500), page(3000), page(2500), in_system + page(14000))
    body = chat(pieces(in_reminder + page(8000), question), tools=tools(page(1200), page(1300)))
    return {**body, "system": system}


def notes(stamp, question):
    texts = [stamp or "Notes", *map(page, range(200, 220)), question]
    return {"model": "m", "messages": [{"role": "user", "content": each} for each in texts]}


# The router's place, the rest of explain's path, and a body from a stamp and a question.
SHAPES = {
    "an agent's fourth system block": ("system", "[3].text", lambda s, q: agent(q, in_system=s)),
    "an agent's reminder": (
        "messages[0].content",
        "[0].text",
        lambda s, q: agent(q, in_reminder=s),
    ),
    "the only tool": (
        "tools[0]",
        ".description",
        lambda s, q: chat(q, tools=tools(s + page(6000))),
    ),
    "a document after examples": (
        "messages[3].content",
        "",
        lambda s, q: chat(page(100), "Positive", s + page(20000) + q, system=page(300)),
    ),
    "one document of many": (
        "messages[1].content",
        "[4].text",
        lambda s, q: chat(
            pieces(*[s * (i == 4) + page(3000 + i) for i in range(8)], q), system=page(900)
        ),
    ),
    "short pieces": (
        "messages[0].content",
        "[0].text",
        lambda s, q: chat(pieces(s or "Notes", *map(page, range(200, 230)), q)),
    ),
    "short messages": ("messages[0].content", "", notes),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_stamp_is_found_and_what_it_costs(start, tmp_path, shape):
    place, rest, make = SHAPES[shape]
    said = {}
    for stamped in (False, True):
        router = start(Router(start(CachingEngine())))
        bodies = [make(f"It is 9:5{i}.\n" * stamped, page(60 + i)) for i in range(2)]
        path = "/v1/messages" if "system" in bodies[0] else CHAT
        account = [ask(router, body, path) for body in bodies][-1]
        said[stamped] = account, json.loads(run(write_log(tmp_path / "log", bodies), "--json"))

    (healthy, mended), (account, report) = said[False], said[True]
    assert healthy["verdict"] == "hit" and mended["hit_rate"] > 0.9
    assert (account["verdict"], account["changed_at"]) == ("prompt_changed", place)
    assert account["reusable_tokens"] == pytest.approx(healthy["delivered_cached_tokens"], rel=0.25)
    [finding] = report["findings"]
    assert (finding["cause"], finding["path"]) == ("timestamp", place + rest)
    assert report["expected_hit_rate"] == pytest.approx(mended["hit_rate"], abs=0.04)


def test_examples_before_a_new_document_are_no_hit(start):
    router = start(Router(start(CachingEngine())))
    for size in (9000, 9001):
        account = ask(router, chat(page(600), "Positive", page(size)))
    assert account["delivered_cached_tokens"] and account["verdict"] == "first_seen"


def test_a_piece_added_to_an_earlier_message_is_placed_there(start):
    router = start(Router(start(CachingEngine())))
    for added in ([], ["A reminder"]):
        second = pieces("One", "Two", *added)
        account = ask(router, chat(pieces("Hi", "there"), "Yes?", second, "So?", page(4000)))
    assert account["changed_at"] == "messages[2].content"


def test_a_reply_that_repeats_itself_counts_once(start):
    router = start(Router(start(CachingEngine())))
    texts = [page(100), page(3000), page(101), page(3000), page(5000)]
    for count in (3, 5):
        account = ask(router, chat(*texts[:count], system=f"It is 9:5{count}.\n{page(2000)}"))
    assert account["reusable_tokens"] == pytest.approx(account["prompt_tokens"] * 8.2 / 13.2, 0.1)
