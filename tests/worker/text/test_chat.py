"""Rendered conversations against `transformers`' apply_chat_template."""

import copy
import json

import pytest
from transformers import AutoTokenizer

from tests.support.texts import FAMILIES, SAMPLES, TEMPLATES, write_tokenizer
from tests.worker.text.probe import ask, edit_json, model_folder, refusal

NO_TOOLS, HERMES, LLAMA3 = range(3)
NO_THINKING, MAY_THINK, THINKING = range(3)

SCHEMA = {
    "type": "object",
    "properties": {
        "城市": {"type": "string", "description": 'A <b>"city"</b>\n\x7f\x01 & 🌦', "enum": []},
        "days": {"type": "array", "items": {}, "maximum": 1e21, "default": None},
    },
    "examples": [0.1, 2.0, -7, 10**25, True],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"description": "Now", "name": "clock"}},
]


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(content, *arguments):
    functions = [{"name": "weather", "arguments": text} for text in arguments]
    made = [{"id": "c", "type": "function", "function": function} for function in functions]
    return says("assistant", content, tool_calls=made)


PLAIN = [
    [says("user", "Hello")],
    [says("system", " Be kind.\u3000"), says("user", ""), says("assistant", None, tool_calls=[])],
    [says(["user", "assistant"][i % 2], text) for i, text in enumerate(SAMPLES)],
    [says("user", [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}])],
    [
        says("user", "a"),
        says("assistant", "<think>\nold\n</think>\n\nb"),
        says("system", "late"),
        says("user", "c"),
        says("assistant", "d", reasoning_content="\nnew\n"),
    ],
]
WITH_CALLS = [
    [says("user", "Rain?"), calls(None, '{"城市":"東京","days":[1,2.50]}'), says("tool", '"wet"')],
    [says("system", "s"), says("user", "Rain?"), calls("Wait.", ""), says("tool", "é\n")],
]
PARALLEL = [
    says("user", "Both"),
    calls("", "null", '{"a":1}'),
    says("tool", "1"),
    says("tool", "2"),
]
KWARGS = [{}, {"enable_thinking": False}, {"date_string": "today", "builtin_tools": ["shell", "x"]}]


def normalised(messages):
    """What vLLM hands to `transformers`."""
    messages = copy.deepcopy(messages)
    for message in messages:
        if isinstance(message["content"], list):
            message["content"] = "\n".join(part["text"] for part in message["content"])
        message["content"] = message["content"] or ""
        if message.get("tool_calls") == []:
            del message["tool_calls"]
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}") or {}
    return messages


def assert_same_prompts(folder, conversations, tools):
    reference = AutoTokenizer.from_pretrained(folder)
    requests = [
        {"messages": messages, "tools": tools, "kwargs": kwargs, "add_generation_prompt": prompt}
        for messages in conversations
        for kwargs in KWARGS
        for prompt in (False, True)
    ]
    for request, answer in zip(requests, ask(folder, requests), strict=True):
        expected = reference.apply_chat_template(
            normalised(request["messages"]),
            tools=tools,
            add_generation_prompt=request["add_generation_prompt"],
            tokenize=False,
            **request["kwargs"],
        )
        assert answer.get("text") == expected, (request, answer)


def render(folder, messages, **request):
    return ask(folder, [{"messages": messages, "add_generation_prompt": True, **request}])[0]


def set_template(folder, template):
    edit_json(folder / "tokenizer_config.json", lambda c: c.update(chat_template=template))


@pytest.mark.parametrize("name", ["real", *FAMILIES])
def test_chats_equal_transformers(tmp_path, name):
    assert_same_prompts(model_folder(name, tmp_path), PLAIN, None)


@pytest.mark.parametrize(
    ("family", "form"), [("llama", LLAMA3), ("qwen2", HERMES), ("qwen3", HERMES)]
)
def test_tools_equal_transformers(tmp_path, family, form):
    write_tokenizer(tmp_path, family)
    assert_same_prompts(tmp_path, PLAIN + WITH_CALLS + [PARALLEL] * (form == HERMES), TOOLS)
    assert render(tmp_path, PLAIN[0])["tools"] == form


@pytest.mark.parametrize("name", ["real", *FAMILIES])
def test_content_ends(tmp_path, name):
    messages = [says("system", "system"), says("user", "é user"), says("assistant", "user")] * 2
    answer = render(model_folder(name, tmp_path), messages)
    prompt = answer["text"].encode()
    assert len(set(answer["ends"])) == len(messages)
    for message, end in zip(messages, answer["ends"], strict=True):
        assert prompt[:end].endswith(message["content"].encode())
        assert prompt[end:].startswith((b"<|im_end|>", b"<|eot_id|>"))


def test_a_template_that_ignores_tools_refuses_them(tmp_path):
    folder = model_folder("real", tmp_path)
    assert "does not support tools" in render(folder, PLAIN[0], tools=TOOLS)["error"]
    assert "does not support tools" in render(folder, WITH_CALLS[0])["error"]
    assert render(folder, PLAIN[0], tools=[])["tools"] == NO_TOOLS


def test_thinking_follows_the_prompt(tmp_path):
    write_tokenizer(tmp_path, "qwen3")
    assert render(tmp_path, PLAIN[0])["thinking"] == MAY_THINK
    assert render(tmp_path, PLAIN[0], kwargs={"enable_thinking": False})["thinking"] == NO_THINKING
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}<think>\n\n")
    assert render(tmp_path, PLAIN[0])["thinking"] == THINKING


def test_developer_is_system_unless_the_template_knows_it(tmp_path):
    write_tokenizer(tmp_path, "qwen2")
    assert render(tmp_path, [says("developer", "a")]) == render(tmp_path, [says("system", "a")])
    set_template(tmp_path, "{{ messages[0].role == 'developer' }}")
    assert render(tmp_path, [says("developer", "a")])["text"] == "True"


def test_named_templates(tmp_path):
    write_tokenizer(tmp_path, "qwen2")
    names = {"tool_use": "qwen2", "default": "smollm2"}
    sources = {name: (TEMPLATES / f"{family}.jinja").read_text() for name, family in names.items()}
    set_template(tmp_path, [{"name": name, "template": text} for name, text in sources.items()])
    assert_same_prompts(tmp_path, PLAIN, None)
    assert_same_prompts(tmp_path, WITH_CALLS, TOOLS)


def test_the_file_overrides_the_config_however_it_was_saved(tmp_path):
    write_tokenizer(tmp_path, "smollm2")
    expected = render(tmp_path, PLAIN[2])
    set_template(tmp_path, "ignored")
    source = (TEMPLATES / "smollm2.jinja").read_text()
    (tmp_path / "chat_template.jinja").write_text(source, encoding="utf-8-sig", newline="\r\n")
    assert render(tmp_path, PLAIN[2]) == expected


def test_an_unsupported_template_is_refused_at_load(tmp_path):
    write_tokenizer(tmp_path, "llama")
    set_template(tmp_path, "a\n{% if false %}{{ messages | groupby('role') }}{% endif %}")
    assert "line 2: the filter `groupby` is not supported" in refusal(tmp_path)


def test_bad_requests_name_their_fault(tmp_path):
    write_tokenizer(tmp_path, "llama")
    cases = {
        "at least one message": {"messages": []},
        "messages[1]: a message must be an object": {"messages": [says("user", "a"), "b"]},
        "`content` must be": {"messages": [says("user", 3)]},
        '"image_url"': {"messages": [says("user", [{"type": "image_url"}])]},
        "has no text": {"messages": [says("user", [{"type": "text"}])]},
        "`arguments`: invalid JSON": {"messages": [calls("", "{oops")]},
        "broken escape": {"messages": [calls("", r'{"a": "\ud800"}')]},
        "no `function.name`": {"messages": [says("assistant", "", tool_calls=[{}])]},
        "`tools` must be an array": {"messages": PLAIN[0], "tools": {}},
        "each of `tools`": {"messages": PLAIN[0], "tools": [1]},
        "must be an object": {"messages": PLAIN[0], "kwargs": []},
        "cannot set `tools`": {"messages": PLAIN[0], "kwargs": {"tools": []}},
        "refused the request: One call a turn, please": {"messages": PARALLEL},
    }
    for fault, answer in zip(cases, ask(tmp_path, list(cases.values())), strict=True):
        assert fault in answer["error"]


def test_a_very_long_conversation_is_within_the_limits(tmp_path):
    write_tokenizer(tmp_path, "qwen3")
    wide = json.dumps({f"key{i}": i for i in range(50_000)})
    messages = [says("user", "x" * 100), says("assistant", "y" * 100)] * 10_000 + [calls("", wide)]
    text = render(tmp_path, messages)["text"]
    assert text.count("<|im_end|>") == len(messages)
    assert wide in text
