"""Stand-ins that describe themselves as the stock engines do, and the commands that show them."""

import os
import subprocess

from tests.support.programs import program
from tests.support.standin import Standin, answer_plainly

RANK_HEADER = "x-data-parallel-rank"


class _Stock(Standin):
    """`facts` is the page at `facts_path`, and `listing` adds to each model's entry."""

    def __init__(self, owner, facts_path, facts, answer=answer_plainly, listing=None, **settings):
        super().__init__(answer, **settings)
        self.facts = facts
        self.pages[facts_path] = lambda call: call.reply(self.facts)
        self.pages["/v1/models"] = lambda call: call.reply(
            {"data": [{"id": name, "owned_by": owner, **(listing or {})} for name in self.models]}
        )

    def ranks_called(self):
        return [call.headers.get(RANK_HEADER) for call in self.calls]


class Vllm(_Stock):
    def __init__(self, *, version="0.36.0", ranks=1, caching=True, **settings):
        super().__init__("vllm", "/version", {"version": version}, **settings)
        self.caching = caching
        self.set_queues([0] * ranks)

    def set_queues(self, queues, first_label=0):
        """Each rank has room for 16,000 tokens, which vLLM gives as a sum."""
        config = f'block_size="16",enable_prefix_caching="{self.caching}"'
        self.metrics = "".join(
            f'vllm:num_requests_waiting{{engine="{label}",model_name="m"}} {waiting}\n'
            f'vllm:cache_config_info{{{config},engine="{label}",'
            f'num_gpu_blocks="{1000 * len(queues)}"}} 1.0\n'
            for label, waiting in enumerate(queues, first_label)
        )


class Sglang(_Stock):
    def __init__(self, *, version="1.0.1", ranks=1, flags=None, **settings):
        facts = {
            "version": version,
            "internal_states": [{}] * ranks,
            "disable_radix_cache": False,
            "enable_cache_report": True,
            **(flags or {}),
        }
        super().__init__("sglang", "/server_info", facts, **settings)
        self.set_queues([0] * ranks)

    def set_queues(self, queues):
        """Each rank has two GPUs, and room for 16,000 tokens."""
        self.metrics = "".join(
            f'sglang:num_queue_reqs{{dp_rank="{rank}",tp_rank="0"}} {waiting}\n'
            f'sglang:max_total_num_tokens{{dp_rank="{rank}",tp_rank="0"}} 16000\n'
            f'sglang:max_total_num_tokens{{dp_rank="{rank}",tp_rank="1"}} 16000\n'
            for rank, waiting in enumerate(queues)
        )


class LlamaCpp(_Stock):
    def __init__(self, **settings):
        facts = {
            "total_slots": 4,
            "default_generation_settings": {"n_ctx": 4000},
            "build_info": "b9222",
        }
        super().__init__("llamacpp", "/props", facts, **settings)
        self.metrics = "llamacpp:requests_processing 0\nllamacpp:requests_deferred 0\n"


def warmpath(verb, router, *words, variant=None):
    """The finished process of `warmpath VERB` on that router, or on that address."""
    command = [
        program("warmpath", variant),
        verb,
        "--admin",
        getattr(router, "admin", router),
        *words,
    ]
    environment = {name: value for name, value in os.environ.items() if "WARMPATH" not in name}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=30)
