"""Verdicts on seeded traffic whose causes are known. `pytest -s` prints the counts."""

import collections
import os
import random
import uuid

import pytest

from tests.support.caching import ANSWER, CachingEngine, ask
from tests.support.conversations import prose
from tests.support.router import CHAT, Router, chat

SEED = int(os.environ.get("TEST_SEED", 1))
APPS = int(os.environ.get("TEST_APPS", 42))
PATHS = {"messages": CHAT, "system": "/v1/messages", "instructions": "/v1/responses"}


def text(rng, size, style="english"):
    if style == "digits":
        return " ".join(str(rng.randrange(10**6)) for _ in range(size // 7))
    if style == "chinese":
        return "".join(chr(rng.randrange(0x4E00, 0x5E00)) for _ in range(size // 3))
    sentences = (prose(rng, rng.randint(40, 160)) for _ in range(size // 100 + 1))
    return "".join(sentence + rng.choice([". ", ". ", ".\n"]) for sentence in sentences)[:size]


class App:
    """Conversations that share tools and a system prompt, built with one flaw or none."""

    FLAWS = [None, None, "stamp", "id", "profile", "middle", "end", "tools", "tool", "window"]
    FLAWS += ["rewrite", "model", "option", "single"]

    def __init__(self, rng, flaw):
        self.rng, self.flaw, self.api = rng, flaw, rng.choice(list(PATHS))
        self.system = text(rng, rng.randint(1000, 9000))
        self.style = rng.choice(["english", "english", "digits", "chinese"])
        self.tools = [
            {"name": f"tool_{i}", "description": text(rng, 200), "parameters": {}}
            for i in range(5 if flaw in ("tools", "tool") else rng.choice([0, 3]))
        ]

    def at(self, message):
        """The path of a conversation's message, or with None of the system prompt."""
        if self.api == "messages":
            return f"messages[{0 if message is None else message + 1}].content"
        name = "input" if self.api == "instructions" else "messages"
        return self.api if message is None else f"{name}[{message}].content"

    def body(self, texts, system, tools, **options):
        body = {**chat(*texts, system=system if self.api == "messages" else None), **options}
        if self.api != "messages":
            body[self.api] = system
        if self.api == "instructions":
            body["input"] = body.pop("messages")
        return {**body, "tools": tools}

    def turns(self):
        """Yields each body, and where it changed. For a flawed first turn that is left open."""
        rng, flaw, texts = self.rng, self.flaw, []
        for turn in range(6):
            if flaw == "single":
                texts = []
            texts.append(text(rng, rng.randint(300, 900), self.style))
            system, tools, options, changed = self.system, self.tools, {}, None
            stamp = f"Now: 2027-01-{rng.randint(1, 28)} {rng.randint(0, 23)}:{rng.random():.6f}\n"
            half = len(system) // 2
            variants = {
                "stamp": stamp + system,
                "single": stamp + system,
                "id": f"Session {uuid.UUID(int=rng.getrandbits(128))}\n{system}",
                "profile": text(rng, rng.randint(50, 400)) + system,
                "middle": system[:half] + stamp + system[half:],
                "end": system + stamp,
            }
            if flaw in variants:
                system, changed = variants[flaw], self.at(None)
            elif flaw == "tool":
                tools = [*tools[:2], {**tools[2], "description": stamp}, *tools[3:]]
                changed = "tools[2]"
            elif flaw == "tools" and turn == 4:
                tools, changed = [tools[0], *rng.sample(tools[2:], 3), tools[1]], "tools[1]"
            elif flaw == "window" and turn >= 3:
                texts, changed = texts[2:], self.at(0)
            elif flaw == "rewrite" and turn == 4:
                texts[2], changed = text(rng, 100), self.at(2)
            elif flaw == "model" and turn == 4:
                options, changed = {"model": "other"}, "model"
            elif flaw == "option" and turn == 4:
                options, changed = {"reasoning_effort": "high"}, "reasoning_effort"
            if turn or not changed:
                yield self.body(texts, system, tools, **options), changed
            else:
                yield self.body(texts, system, tools, **options), ...
            if changed and flaw in ("tools", "model", "option"):
                return
            texts = [*texts, ANSWER if rng.random() < 0.5 else text(rng, 200)]


def interleave(rng, apps, conversations):
    running = [(app, app.turns()) for app in apps for _ in range(conversations)]
    while running:
        app, turns = running[number := rng.randrange(len(running))]
        if turn := next(turns, None):
            yield app, *turn
        else:
            del running[number]


def score(name, outcomes):
    """`outcomes` counts pairs of the truth and what the router said."""
    for (truth, said), count in sorted(outcomes.items()):
        print(f"{name}: {count:5} {truth}" + (f", but it said {said}" if truth != said else ""))
    right = sum(count for (truth, said), count in outcomes.items() if truth == said)
    print(f"{name}: {right} of {outcomes.total()} right")
    return right / outcomes.total()


def loss_in(account):
    return "no loss" if account["verdict"] in ("hit", "first_seen") else account["verdict"]


def test_changes_are_placed_and_healthy_conversations_are_left_alone(start):
    rng, outcomes = random.Random(SEED), collections.Counter()
    router = start(Router(start(CachingEngine(models=["m", "other"]))))
    apps = [App(rng, App.FLAWS[i % len(App.FLAWS)]) for i in range(APPS)]
    for app, body, changed in interleave(rng, apps, conversations=2):
        account = ask(router, body, PATHS[app.api])
        if changed is ...:
            continue
        said = loss_in(account)
        if said == "prompt_changed":
            said = f"changed: {app.flaw}" if account["changed_at"] == changed else "another place"
        outcomes[f"changed: {app.flaw}" if changed else "no loss", said] += 1
    assert score("prompts", outcomes) >= 0.98
    assert outcomes["no loss", "another place"] == 0


@pytest.mark.parametrize(
    ("policy", "capacity_tokens", "cause"),
    [("round-robin", 10_000_000, "routed_away"), ("cache-aware", 8_000, "evicted")],
)
def test_the_fleets_own_losses_are_told_apart(start, policy, capacity_tokens, cause):
    rng, outcomes = random.Random(SEED), collections.Counter()
    engines = [start(CachingEngine(capacity_tokens)) for _ in range(3)]
    router = start(Router(*engines, policy=policy))
    by_id = {router.worker(engine)["id"]: engine for engine in engines}
    apps = [App(rng, None) for _ in range(APPS // 3)]
    for app, body, _ in interleave(rng, apps, conversations=2):
        held = {engine: engine.holds(body) for engine in engines}
        once = max(engine.holds(body, ever=True) for engine in engines)
        account = ask(router, body, PATHS[app.api])
        best, got = max(held.values()), held[by_id[account["worker"]]]
        loss, truth = max((best - got, "routed_away"), (once - best, "evicted"))
        said = loss_in(account)
        # An eviction that the index had not foreseen is, by definition, the engine's miss.
        if truth == "evicted" and account["predicted_cached_tokens"] > got:
            truth = said if said == "engine_missed" else truth
        outcomes[truth if loss >= max(32, account["prompt_tokens"] / 32) else "no loss", said] += 1
    assert score(policy, outcomes) >= 0.93
    assert outcomes[cause, cause] >= 20
