"""Anthropic's Messages API, through its official SDK."""

import json

import anthropic
import pytest

from tests.worker.serve import wire
from tests.worker.serve.scripted import CALL, HELLO, TWO_CALLS

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"name": "weather", "description": "Today's", "input_schema": SCHEMA}]
MARK = {"cache_control": {"type": "ephemeral"}}
THINK = {"thinking": {"type": "adaptive"}}

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def text(words, **more):
    return {"type": "text", "text": words, **more}


def ask(worker, stream=False, **options):
    """The message as the SDK puts it together."""
    options = {"model": "test", "max_tokens": 500, "messages": HELLO, **options}
    if not stream:
        return worker.anthropic().messages.create(**options)
    with worker.anthropic().messages.stream(**options) as events:
        return events.get_final_message()


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens


@both_ways
def test_text_and_the_reasons_to_stop(scripted, stream):
    said = '👩‍👧 東京 \x00 "a" STOP b'
    count = scripted.will_say(said)
    message = ask(scripted, stream)
    assert [(block.type, block.text) for block in message.content] == [("text", said)]
    assert (message.stop_reason, message.stop_sequence) == ("end_turn", None)
    assert (message.role, message.model, message.usage.output_tokens) == (
        "assistant",
        "test",
        count,
    )
    counted = scripted.anthropic().messages.count_tokens(model="test", messages=HELLO)
    assert prompt_tokens(message.usage) == counted.input_tokens

    message = ask(scripted, stream, stop_sequences=["never", " STOP"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " STOP")
    assert message.content[0].text == said.removesuffix(" STOP b")
    for limit in 0, 4:
        message = ask(scripted, stream, max_tokens=limit)
        assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", limit)
        assert len(message.content) == min(limit, 1)


@both_ways
def test_thinking_and_tools_there_and_back(scripted, stream):
    scripted.will_say(f"<think>\nHm.\n</think>\n\n{TWO_CALLS}")
    message = ask(scripted, stream, tools=TOOLS, **THINK)
    thought, said, first, second = message.content
    assert (thought.thinking, said.text, message.stop_reason) == ("Hm.", "Looking.", "tool_use")
    assert [call.input for call in (first, second)] == [{"city": "東京"}, {"city": "Oslo"}]
    assert first.name == "weather" and first.id != second.id

    # The template spells the turn as the model did, so all but its last page is a hit.
    known = prompt_tokens(message.usage) + message.usage.output_tokens
    results = [
        {"type": "tool_result", "tool_use_id": c.id, "content": "20"} for c in (first, second)
    ]
    turns = [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": results},
    ]
    scripted.will_say("Sunny.")
    message = ask(scripted, stream, messages=HELLO + turns, tools=TOOLS, **THINK)
    assert message.content[0].text == "Sunny."
    assert message.usage.cache_read_input_tokens >= known - 16


def test_events_come_in_the_documented_order(scripted):
    scripted.will_say("Hi\n" + CALL % "Oslo" + "bye")
    body = {"messages": HELLO, "max_tokens": 200, "stream": True, "tools": TOOLS}
    connection = wire.connect(scripted)
    connection.request("POST", "/v1/messages?beta=true", json.dumps(body))
    seen = []
    for event in connection.getresponse().read().decode().removesuffix("\n\n").split("\n\n"):
        name, data = event.split("\n")
        data = json.loads(data.removeprefix("data: "))
        assert name == f"event: {data['type']}"
        if not seen or seen[-1] != (data["type"], data.get("index")):
            seen.append((data["type"], data.get("index")))
    assert seen[0] == ("message_start", None)
    assert seen[-2:] == [("message_delta", None), ("message_stop", None)]
    steps = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert seen[1:-2] == [(step, index) for index in range(3) for step in steps]


def test_tool_choice(scripted):
    scripted.will_say(TWO_CALLS)
    single = {"type": "auto", "disable_parallel_tool_use": True}
    for choice, want in (single, ["text", "tool_use"]), ({"type": "none"}, ["text"]):
        assert [b.type for b in ask(scripted, tools=TOOLS, tool_choice=choice).content] == want
    scripted.will_say(' {"id": 123456789012345678901234567890}}\n</tool_call>')
    for choice in {"type": "any"}, {"type": "tool", "name": "weather"}:
        (call,) = ask(scripted, tools=TOOLS, tool_choice=choice).content
        assert (call.name, call.input) == ("weather", {"id": 123456789012345678901234567890})


@both_ways
def test_a_failure_in_the_answer_raises(scripted, stream):
    scripted.will_say('Hm <tool_call>{"name": "weather", "arguments": {"city": 1}}</tool_call>')
    with pytest.raises(anthropic.APIStatusError, match="do not fit its schema"):
        ask(scripted, stream, tools=[{**TOOLS[0], "strict": True}])


def assert_same_prompt(worker, chat_prompt, **options):
    """The two have as many tokens, and every page of one is a hit for the other."""
    tokens = worker.tokenizer.encode(chat_prompt).ids
    worker.will_say("Fine.")
    assert worker.post("/v1/completions", {"prompt": tokens})[0] == 200
    usage = ask(worker, **options).usage
    assert prompt_tokens(usage) == len(tokens)
    assert usage.cache_read_input_tokens == (len(tokens) - 1) // 16 * 16


def test_what_claude_code_sends_gives_the_prompt_of_the_same_chat(scripted):
    call = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "is_error": False}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
    messages = [
        {"role": "user", "content": [text("<system-reminder>r</system-reminder>"), text("Go")]},
        {"role": "assistant", "content": [thought, text("Looking."), call]},
        {"role": "user", "content": [{**result, "content": [text("20"), picture]}]},
        {"role": "system", "content": [text("Be brief.", **MARK)]},
    ]
    function = {"name": "weather", "description": "Today's", "parameters": SCHEMA}
    called = {"function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    chat = [
        {"role": "system", "content": "You are an agent.\nUse tools."},
        {"role": "user", "content": "<system-reminder>r</system-reminder>\nGo"},
        {"role": "assistant", "content": "Looking.", "reasoning": "Hm.", "tool_calls": [called]},
        {"role": "tool", "content": "20\n[Left out: this model reads only text.]"},
        {"role": "system", "content": "Be brief."},
    ]
    tools = [{"type": "function", "function": function}]
    prompt = scripted.prompt_of({"messages": chat, "tools": tools})
    scoped = {"type": "ephemeral", "ttl": "1h", "scope": "global"}
    line = "x-anthropic-billing-header: cc_version=2.1.50.b97; cc_entrypoint=cli; cch=%s;"
    for system in (
        [text(line % 1), text("You are an agent.", cache_control=scoped), text("Use tools.")],
        line % 2 + "\nYou are an agent.\nUse tools.",
        [text(line % 3 + "\nYou are an agent."), text("Use tools.")],
    ):
        billed = [{"role": "system", "content": system}, *chat[1:]]
        assert scripted.prompt_of({"messages": billed, "tools": tools}) == prompt
        assert_same_prompt(
            scripted,
            prompt,
            system=system,
            messages=messages,
            tools=[{**TOOLS[0], **MARK, "eager_input_streaming": True}],
            max_tokens=32000,
            stream=True,
            metadata={"user_id": "u"},
            output_config={"effort": "medium"},
            extra_body={"context_management": {"edits": []}, "temperature": 1},
            extra_query={"beta": "true"},
            **THINK,
        )


def test_a_model_thinks_only_when_asked_and_continues_a_last_assistant_turn(scripted):
    opening = scripted.prompt_of({"messages": HELLO})
    prefill = "The answer, to be quite exact about it, is"
    messages = [*HELLO, {"role": "assistant", "content": prefill}]
    assert_same_prompt(scripted, f"{opening}<think>\n\n</think>\n\n{prefill}", messages=messages)
    scripted.will_say(" 42")
    assert ask(scripted, messages=messages).content[0].text == " 42"


def user(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def test_a_bad_request_is_explained_in_anthropics_form(worker):
    for options, words in [
        ({"max_tokens": None}, "'max_tokens'"),
        ({"max_tokens": -1}, "'max_tokens'"),
        ({"messages": []}, "'messages'"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, "'messages'"),
        ({"messages": [*HELLO, {"role": "tool", "content": "a"}]}, "messages[1]: 'role'"),
        ({"messages": [{"role": "user"}]}, "'content'"),
        (user({"type": "image"}), 'type "image"'),
        (user({"type": "text"}), "messages[0]: content"),
        ({"system": 7}, "system: "),
        ({"stop_sequences": [7]}, "'stop_sequences'"),
        ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, "built-in"),
        ({"tools": [{"name": "f"}]}, "'input_schema'"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "g"}}, "'tool_choice'"),
        ({"tool_choice": "auto"}, "'tool_choice'"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "'output_config.format'"),
        ({"cache_control": {"type": "ephemeral", "ttl": "2h"}}, "'ttl'"),
        (user(text("a", cache_control={})), "ephemeral"),
        (user(*[text("a", **MARK)] * 5), "at most 4"),
        (user(*[text("a", **MARK)] * 4) | MARK, "at most 4"),
        (user(text("é" * 2000)), " tokens > 1023 maximum"),
        (user(text("a" * 2_000_000)), "prompt is too long: about 20000"),
    ]:
        status, reply = worker.post("/v1/messages", {"messages": HELLO, "max_tokens": 1, **options})
        assert (status, reply["type"]) == (400, "error"), words
        assert reply["error"]["type"] == "invalid_request_error"
        assert words in reply["error"]["message"]
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        ask(worker, model="other")


def test_the_end_of_the_context_is_its_own_reason(worker):
    counted = worker.post("/v1/messages/count_tokens", user(text("\x01" * 2000)))[1]["input_tokens"]
    body = user(text("\x01" * (2000 - counted + 1020)))
    message = ask(worker, extra_body={"ignore_eos": True}, **body)
    assert (message.stop_reason, message.usage.output_tokens) == (
        "model_context_window_exceeded",
        4,
    )
