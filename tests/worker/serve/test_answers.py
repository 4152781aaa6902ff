"""What becomes of a model's words, with a back end that says what each test wants."""

import json
from typing import Literal

import openai
import pydantic
import pytest

from tests.worker.serve import wire
from tests.worker.serve.scripted import CALL, HELLO, TOOLS, TWO_CALLS, Scripted

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@both_ways
def test_characters_stay_whole_and_the_end_token_is_counted(scripted, stream):
    text = "👩‍👩‍👧 東京 \x00 ½"
    count = scripted.will_say(text)
    reply = scripted.chat(stream)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (text, "stop")
    assert reply.usage.completion_tokens == count > len(text)


@both_ways
@pytest.mark.parametrize(
    ("stop", "want"),
    [("STOP!", "a STOP b "), (["never", "P b"], "a STO"), ("a", ""), ("c STOP", None)],
)
def test_stop_strings_across_tokens(scripted, stream, stop, want):
    text = "a STOP b STOP! c ST"
    scripted.will_say(text)
    choice = scripted.chat(stream, stop=stop).choices[0]
    assert choice.message.content == (text if want is None else want)
    assert choice.finish_reason == "stop"


@both_ways
def test_tool_calls(scripted, stream):
    scripted.will_say(f"<think>\nHm.\n</think>\n\n{TWO_CALLS}")
    choice = scripted.chat(stream, tools=TOOLS).choices[0]
    message = choice.message
    assert (message.content, message.reasoning_content) == ("Looking.", "Hm.")
    assert choice.finish_reason == "tool_calls"
    first, second = message.tool_calls
    assert (first.type, first.function.name) == ("function", "weather") and first.id != second.id
    cities = [json.loads(call.function.arguments)["city"] for call in (first, second)]
    assert cities == ["東京", "Oslo"]

    scripted.will_say("Sunny.")
    results = [{"role": "tool", "tool_call_id": c.id, "content": "20"} for c in (first, second)]
    history = [*HELLO, message.model_dump(exclude_none=True), *results]
    assert scripted.chat(stream, history, tools=TOOLS).choices[0].message.content == "Sunny."


def test_tool_options(scripted):
    scripted.will_say(TWO_CALLS)
    choice = scripted.chat(False, tools=TOOLS, parallel_tool_calls=False).choices[0]
    assert (len(choice.message.tool_calls), choice.finish_reason) == (1, "tool_calls")
    choice = scripted.chat(False, tools=TOOLS, tool_choice="none").choices[0]
    assert (choice.message.tool_calls, choice.finish_reason) == (None, "stop")
    scripted.will_say(CALL % "Oslo")
    assert scripted.chat(False, tools=TOOLS).choices[0].message.content is None


NAMED = {"type": "function", "function": {"name": "weather"}}
TWO_TOOLS = [*TOOLS, {"type": "function", "function": {"name": "time", "parameters": {}}}]


@both_ways
@pytest.mark.parametrize(
    ("choice", "opening", "rest"),
    [
        (NAMED, '"weather", "arguments":', ' {"city": "Oslo"}}'),
        ("required", '"', 'weather", "arguments": {"city": "Oslo"}}'),
    ],
    ids=["named", "required"],
)
def test_a_forced_call_is_opened_in_the_prompt(scripted, stream, choice, opening, rest):
    options = {"tools": TWO_TOOLS, "tool_choice": choice}
    prompt = scripted.prompt_of({"messages": HELLO, **options})
    assert prompt.endswith('assistant\n<tool_call>\n{"name": ' + opening)
    scripted.will_say(rest + "\n</tool_call>")
    message = scripted.chat(stream, **options).choices[0].message
    (call,) = message.tool_calls
    assert not message.content
    assert (call.function.name, call.function.arguments) == ("weather", '{"city": "Oslo"}')

    scripted.will_say(" no.")
    with pytest.raises(openai.APIError, match="did not finish the call"):
        scripted.chat(stream, **options)


def test_a_forced_call_in_llamas_form(tmp_path):
    with Scripted(tmp_path, "llama") as llama:
        options = {"tools": TOOLS, "tool_choice": "required"}
        prompt = llama.prompt_of({"messages": HELLO, **options})
        assert prompt.endswith('\n\n{"name": "weather", "parameters":')
        llama.will_say(' {"city": "Oslo"}}')
        (call,) = llama.chat(False, **options).choices[0].message.tool_calls
        assert call.function.arguments == '{"city": "Oslo"}'


class Weather(pydantic.BaseModel):
    city: Literal["Oslo", "東京"] | None


@both_ways
def test_a_strict_tool_gets_arguments_that_fit_or_an_error(scripted, stream):
    tools = [openai.pydantic_function_tool(Weather, name="weather")]
    assert tools[0]["function"]["strict"]
    scripted.will_say(TWO_CALLS)
    assert len(scripted.chat(stream, tools=tools).choices[0].message.tool_calls) == 2

    scripted.will_say("Looking.\n" + CALL % "Rome")
    with pytest.raises(
        openai.APIError, match="'weather' with arguments that do not fit"
    ) as failure:
        scripted.chat(stream, tools=tools)
    assert failure.value.code == "tool_use_failed"
    tools[0]["function"]["strict"] = False
    assert len(scripted.chat(stream, tools=tools).choices[0].message.tool_calls) == 1


def test_a_strict_schema_that_cannot_be_checked_is_refused(scripted):
    schema = {"type": "object", "properties": {"city": {"pattern": "^O"}}}
    function = {"name": "weather", "strict": True, "parameters": schema}
    with pytest.raises(openai.BadRequestError, match="'pattern' .* strict tool 'weather'"):
        scripted.chat(False, tools=[{"type": "function", "function": function}])


def test_turning_thinking_off_is_refused_while_the_model_may_think(scripted):
    scripted.will_say("Hi.")
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    for option in {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}:
        with pytest.raises(openai.BadRequestError, match="enable_thinking"):
            scripted.chat(False, extra_body=option)
        assert scripted.chat(False, extra_body=option | off).choices[0].message.content == "Hi."


def test_template_options_reach_the_template(scripted):
    body = {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": False}}
    assert scripted.prompt_of(body).endswith("<think>\n\n</think>\n\n")


def test_a_failing_back_end_fails_requests_then_health_then_the_process(tmp_path):
    with Scripted(tmp_path) as failing:
        failing.will_say("so far so good", last=-1)
        with pytest.raises(openai.APIError, match="fell off the bus"):
            failing.chat(True)
        connection = wire.connect(failing)
        connection.request("GET", "/health")
        assert connection.getresponse().status == 503
        assert failing.popen.wait(20) == 3, failing.output()
