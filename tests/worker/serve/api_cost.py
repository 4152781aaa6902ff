"""Prints the worker's CPU time for one cached conversation, sent as a chat and as Messages.

    .venv/bin/python -m tests.worker.serve.api_cost

The timing device runs at a million times its speed, so this is all that is not the model.
"""

import json
import random
import statistics
import tempfile
from pathlib import Path

from tests.support.conversations import prose
from tests.support.texts import write_tokenizer
from tests.support.worker import Worker
from tests.worker.serve import wire

ROUNDS = 7
MARK = {"cache_control": {"type": "ephemeral"}}


def bodies(tool_count, turns):
    """An agent's conversation in both forms. The Messages form has two breakpoints."""
    rng = random.Random(turns)
    system, question = prose(rng, 200 + 200 * tool_count), prose(rng, 100)
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [{"name": f"tool{i}", "description": prose(rng, 600)} for i in range(tool_count)]
    opening = {"role": "user", "content": question}
    chat, messages = [{"role": "system", "content": system}, opening], [opening]
    for turn in range(turns):
        arguments, result = {"path": prose(rng, 40)}, prose(rng, 1200)
        function = {"name": "tool0", "arguments": json.dumps(arguments)}
        chat.append({"role": "assistant", "tool_calls": [{"id": str(turn), "function": function}]})
        chat.append({"role": "tool", "tool_call_id": str(turn), "content": result})
        call = {"type": "tool_use", "id": str(turn), "name": "tool0", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": str(turn), "content": result}
        messages.append({"role": "assistant", "content": [call]})
        messages.append({"role": "user", "content": [answer]})
    functions = [{"type": "function", "function": {**t, "parameters": schema}} for t in tools]
    return {
        "/v1/chat/completions": {"messages": chat, "tools": functions},
        "/v1/messages": {
            "system": [{"type": "text", "text": system, **MARK}],
            "messages": messages,
            "tools": [{**tool, "input_schema": schema} for tool in tools],
            **MARK,
        },
    }


def cpu_us(worker):
    tasks = Path(f"/proc/{worker.popen.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1000


def us_a_call(worker, path, data, calls):
    connection, before = wire.connect(worker), cpu_us(worker)
    for _ in range(calls):
        connection.request("POST", path, data)
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        reply.read()
    return (cpu_us(worker) - before) / calls


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_tokenizer(folder, "qwen2", 1024)
        with Worker(folder, device="timing", timing_speed=1e6, variant="release") as worker:
            for tool_count, turns, calls in (0, 0, 300), (10, 15, 50), (30, 130, 10):
                sent = {
                    path: json.dumps({**body, "max_tokens": 1, "stream": True})
                    for path, body in bodies(tool_count, turns).items()
                }
                times = {path: [] for path in sent}
                for _ in range(ROUNDS):
                    for path, data in sent.items():
                        times[path].append(us_a_call(worker, path, data, calls))
                for path, data in sent.items():
                    print(f"{path:22}{len(data):8} bytes{statistics.median(times[path]):8.0f} us")


if __name__ == "__main__":
    main()
