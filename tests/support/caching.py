"""A stand-in engine with a prefix cache of its own, which shares no code with the router's key."""

import collections
import json
import re
import threading
import urllib.parse

from tests.support.router import CHAT
from tests.support.standin import DONE, Standin, event, token

PAGE_TOKENS = 16
ANSWER = "Noted, and thank you for asking."
# As with real tokenizers, digits and Chinese are several times denser than English.
TOKEN = re.compile(r" ?[A-Za-z]{1,8}|\s+|.")


def render(body):
    """The prompt as a chat template would print it."""
    text = "".join(json.dumps(tool) + "\n" for tool in body.get("tools", []))
    if system := body.get("system") or body.get("instructions"):
        text += f"<system>{system}\n"
    for message in body.get("messages") or body.get("input") or []:
        text += f"<{message['role']}>{message['content']}\n"
    return body.get("prompt") or text + "<assistant>"


def pages_of(body, text):
    tokens = TOKEN.findall(text)
    chain, pages = (body["model"], body.get("reasoning_effort"), body.get("cache_salt")), []
    for end in range(PAGE_TOKENS, len(tokens) + 1, PAGE_TOKENS):
        chain = hash((chain, *tokens[end - PAGE_TOKENS : end]))
        pages.append(chain)
    return pages, len(tokens)


class CachingEngine(Standin):
    def __init__(self, capacity_tokens=10_000_000, **options):
        super().__init__(self._answer, **options)
        self.capacity_pages = capacity_tokens // PAGE_TOKENS
        self.cache, self.ever = collections.OrderedDict(), set()
        self.reports_usage = True
        self._lock = threading.Lock()
        self.metrics = (
            "vllm:num_requests_waiting 0\n"
            f'vllm:cache_config_info{{block_size="16",num_gpu_blocks="{self.capacity_pages}"}} 1\n'
        )

    def holds(self, body, ever=False):
        """How many of the prompt's tokens are cached, or once were."""
        pages, _ = pages_of(body, render(body))
        kept = self.ever if ever else self.cache
        return PAGE_TOKENS * next((i for i, p in enumerate(pages) if p not in kept), len(pages))

    def _answer(self, call):
        body = call.json
        with self._lock:
            cached, prompt = self.holds(body), len(TOKEN.findall(render(body)))
            pages, total = pages_of(body, render(body) + ANSWER)
            self.ever.update(pages)
            for page in reversed(pages):
                self.cache[page] = self.cache.pop(page, None)
            while len(self.cache) > self.capacity_pages:
                self.cache.popitem(last=False)
        output = total - prompt
        if call.target == "/v1/messages":
            usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached}
            usage["output_tokens"] = output
        elif call.target == "/v1/responses":
            usage = {"input_tokens": prompt, "input_tokens_details": {"cached_tokens": cached}}
            usage["output_tokens"] = output
        else:
            usage = {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": cached}}
            usage["completion_tokens"] = output
        reply = {"choices": [], **({"usage": usage} if self.reports_usage else {})}
        if body.get("stream"):
            call.begin()
            call.write(token(ANSWER) + event(reply) + DONE)
            call.end()
        else:
            call.reply(reply)


def account_of(router, request_id):
    return json.loads(router.page(f"/requests/{urllib.parse.quote(request_id, safe='')}"))


def ask(router, body, path=CHAT, headers=None):
    """Sends a request, and returns what the router says of it."""
    reply = router.post(body, path, headers)
    assert reply.status == 200, reply.body
    return account_of(router, reply.headers["x-request-id"])
