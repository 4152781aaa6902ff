"""Seeded conversations, played through routers."""

import itertools
import random
import re
from concurrent.futures import ThreadPoolExecutor

from tests.support.router import chat

WORDS = re.findall(
    r"\w+",
    "the a of to and in that it for on with as at by from river stone light house road field "
    "morning water small old green quickly under over between because garden window letter",
)


def prose(rng, size, words=WORDS):
    """About `size` characters of words."""
    return " ".join(rng.choices(words, k=size // 4))[:size]


class Conversation:
    def __init__(self, seed, system=None, question_bytes=200, words=WORDS):
        self.words = words
        self.rng = random.Random(seed)
        self.system, self.question_bytes = system, question_bytes
        self.texts, self.workers = [], []
        self.last_prompt_tokens = self.prompt_tokens = self.cached_tokens = 0

    def take_turn(self, router, max_tokens=4):
        self.texts.append(prose(self.rng, self.question_bytes, self.words))
        reply = router.post(chat(*self.texts, system=self.system, max_tokens=max_tokens))
        self.workers.append(reply.worker)
        choices, usage = reply.json["choices"], reply.json.get("usage")
        self.texts.append(choices[0]["message"]["content"] if choices else "ok")
        if usage:
            self.last_prompt_tokens = usage["prompt_tokens"]
            self.prompt_tokens += usage["prompt_tokens"]
            self.cached_tokens += usage["prompt_tokens_details"]["cached_tokens"]

    @property
    def returns(self):
        """How many turns went where the one before had."""
        return sum(a == b for a, b in itertools.pairwise(self.workers))


def play(conversations, routers, turns=1, at_once=1):
    """Each conversation takes each turn through another router."""
    with ThreadPoolExecutor(at_once) as pool:
        for _ in range(turns):
            through = [
                routers[(i + len(conversation.workers)) % len(routers)]
                for i, conversation in enumerate(conversations)
            ]
            list(pool.map(Conversation.take_turn, conversations, through))


def hit_rate(conversations):
    cached = sum(conversation.cached_tokens for conversation in conversations)
    return cached / sum(conversation.prompt_tokens for conversation in conversations)
