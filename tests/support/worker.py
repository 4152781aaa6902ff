"""Runs `warmpath-worker` for the length of a test."""

import json
import os
import urllib.error
import urllib.request

from tests.support.programs import Process, free_port, program

DEVICE = os.environ.get("TEST_DEVICE", "cpu")


def anthropic_client(server, api_key="none"):
    """Anthropic's official SDK, pointed at a worker or a router."""
    import anthropic

    return anthropic.Anthropic(base_url=server.url, api_key=api_key, max_retries=0, timeout=120)


class Worker(Process):
    """A worker that is ready to answer. Without a model it runs the timing device.

    Further keywords become flags: `kv_cache_tokens=512` is `--kv-cache-tokens=512`.
    """

    def __init__(self, model=None, *, name="test", port=None, variant=None, env=None, **flags):
        self.name = name
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        flags = {
            "listen": f"127.0.0.1:{self.port}",
            "served_model_name": name,
            "threads": 1,
            "host_cache_mib": 0,
            "gpu_memory_share": 0.2,  # some tests run several at once
            **({"model": model, "device": DEVICE} if model else {"device": "timing"}),
            **flags,
        }
        words = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        super().__init__(program("warmpath-worker", variant), *words, env=env)
        self.wait_for(f"{self.url}/health", timeout=200)

    def client(self):
        """The official SDK, pointed at this worker."""
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)

    def anthropic(self):
        """Anthropic's SDK, likewise."""
        return anthropic_client(self)

    def post(self, path, body):
        """The status and the JSON reply, for a body given as bytes or as JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(self.url + path, data, timeout=120) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as failure:
            return failure.code, json.load(failure)

    def prompt_of(self, body):
        """The text that a chat's body gives. The caller has set `tokenizer`."""
        return self.tokenizer.decode(self.post("/tokenize", body)[1]["tokens"], False)

    def metric(self, name):
        """The sample `warmpath_worker_NAME`."""
        with urllib.request.urlopen(f"{self.url}/metrics", timeout=10) as reply:
            lines = reply.read().decode().splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return float(samples[f"warmpath_worker_{name}"])
