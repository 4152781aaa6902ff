"""A worker whose model says what a test wants it to."""

import array

from openai.lib.streaming.chat import ChatCompletionStreamState
from tokenizers import Tokenizer

from tests.support.programs import Process, free_port, program
from tests.support.texts import write_tokenizer
from tests.support.worker import Worker

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
TWO_CALLS = "Looking.\n" + CALL % "東京" + "\n" + CALL % "Oslo"


class Scripted(Worker):
    def __init__(self, folder, family="qwen3"):
        self.eos = write_tokenizer(folder, family, 300)["eos"]
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.script, self.port = folder / "script", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        probe = program("tests/worker/serve/scripted_probe")
        Process.__init__(self, probe, folder, f"127.0.0.1:{self.port}", self.script)
        self.wait_for(f"{self.url}/health")

    def will_say(self, text, last=None):
        ids = [*self.tokenizer.encode(text).ids, last or self.eos]
        self.script.write_bytes(array.array("i", ids).tobytes())
        return len(ids)

    def chat(self, stream, messages=HELLO, **options):
        """The reply as the SDK puts it together."""
        completions = self.client().chat.completions
        if not stream:
            return completions.create(model="test", messages=messages, **options)
        state = ChatCompletionStreamState()
        options["stream_options"] = {"include_usage": True}
        for chunk in completions.create(model="test", messages=messages, stream=True, **options):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot
