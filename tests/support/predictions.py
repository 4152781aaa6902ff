"""How close the router's predictions of cached tokens come to what the engines report."""

import json
import random
from dataclasses import dataclass

from tests.support.conversations import WORDS, Conversation, play, prose

# With the longest question in characters, so that each is a like number of tokens.
LANGUAGES = [
    (WORDS, 3000),
    (["for(i=0;", "a[j]", "!=", "{", "}", "0xff", "while", "->next", "\n\t"], 1200),
    (["河流", "石头", "早晨的光", "花园里", "一封信"], 250),
]
TURNS = 6


@dataclass
class Accuracy:
    calls: int
    close: int  # predicted to within 5% of the prompt
    evicted: int  # later turns that found over a tenth of their last prompt gone
    hit_rate: float

    def __str__(self):
        return (
            f"{self.close / self.calls:.1%} of {self.calls} calls within 5% of the prompt; "
            f"{self.evicted} had lost KV; hit rate {self.hit_rate:.0%}"
        )


class _Recorder:
    """Stands for the router, varies the answers' lengths, and keeps the record of each call."""

    def __init__(self, router):
        self.router, self.records = router, []

    def post(self, body):
        longest = (2, 30, 100)[sum(body["messages"][-1]["content"].encode()) % 3]
        reply = self.router.post({**body, "max_tokens": longest})
        self.records.append(
            json.loads(self.router.page(f"/requests/{reply.headers['x-request-id']}"))
        )
        return reply


def measure_accuracy(router, *, calls, conversations, at_once=1, seed=1):
    """Conversations under three system prompts, some of which speak far more often than others."""
    rng, recorder = random.Random(seed), _Recorder(router)
    systems = [prose(rng, size) for size in (300, 2000, 5000)]

    def begin():
        words, size = rng.choice(LANGUAGES)
        return Conversation(rng.random(), rng.choice(systems), rng.randrange(50, size), words)

    talking, evicted = [begin() for _ in range(conversations)], 0
    while len(recorder.records) < calls:
        places = {int(conversations * rng.random() ** 2) for _ in range(at_once)}
        for place in sorted(places):
            if len(talking[place].workers) == TURNS:
                talking[place] = begin()
        speakers = [talking[place] for place in places]
        due = [one.cached_tokens + 0.9 * one.last_prompt_tokens for one in speakers]
        play(speakers, [recorder], at_once=at_once)
        evicted += sum(
            one.cached_tokens < tokens for one, tokens in zip(speakers, due, strict=True)
        )

    records = recorder.records
    close = sum(
        abs(one["predicted_cached_tokens"] - one["delivered_cached_tokens"])
        <= 0.05 * one["prompt_tokens"]
        for one in records
    )
    hit_rate = router.total("cached_tokens") / router.total("prompt_tokens")
    return Accuracy(len(records), close, evicted, hit_rate)
