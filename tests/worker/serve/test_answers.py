"""What becomes of a model's words, with a back end that says what each test wants."""

import array
import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from tokenizers import Tokenizer

from tests.support.programs import Process, free_port, program
from tests.support.texts import write_tokenizer
from tests.support.worker import Worker
from tests.worker.serve import wire

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
TWO_CALLS = "Looking.\n" + CALL % "東京" + "\n" + CALL % "Oslo"


class Scripted(Worker):
    def __init__(self, folder):
        self.eos = write_tokenizer(folder, "qwen3", 300)["eos"]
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


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with Scripted(tmp_path_factory.mktemp("scripted")) as running:
        yield running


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
    ids = scripted.post("/tokenize", body)[1]["tokens"]
    assert scripted.tokenizer.decode(ids, False).endswith("<think>\n\n</think>\n\n")


def test_a_failing_back_end_fails_requests_then_health_then_the_process(tmp_path):
    with Scripted(tmp_path) as failing:
        failing.will_say("so far so good", last=-1)
        with pytest.raises(openai.APIError, match="fell off the bus"):
            failing.chat(True)
        connection = wire.connect(failing)
        connection.request("GET", "/health")
        assert connection.getresponse().status == 503
        assert failing.popen.wait(20) == 3, failing.output()
