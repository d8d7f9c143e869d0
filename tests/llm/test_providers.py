"""The official clients against a scripted server, the offline provider, and a plug-in."""

import json
import subprocess
import sys

import pytest

from dispatch import Retryable
from tests.support.model_server import CALL_USD, Call, ModelServer, Status
from workers.llm import ModelConfig, ModelError, RequestedTool, Usage, bound_to, make_model, resolve_model

QUESTION = [{"role": "user", "content": "How long is a fathom? 水深\u2028"}]
TOOLS = [{"name": "look_up", "description": "Looks up.", "parameters": {"type": "object", "properties": {}}}]
SOON = {"Retry-After": "0.01"}


@pytest.fixture(params=["openai", "openai-compatible", "anthropic"])
def provider(request):
    return request.param


def model_on(server, provider="openai-compatible", **settings):
    return make_model(resolve_model(server.model(**{"provider": provider, "api_key_env": None} | settings)))


def completion(message, **more):
    return {"choices": [{"message": {"role": "assistant", **message}}], **more}


def test_a_round_of_tool_calls_keeps_its_ids_and_is_priced(provider):
    calls = [Call("look_up", {"unit": "fathom"}), Call("look_up", {"unit": "ell"})]
    with ModelServer([["Let me see.", *calls], "1.83 m"]) as server:
        model = model_on(server, provider)
        first = model.complete(QUESTION, TOOLS, "Be brief.")
        results = [call.answer({"of": call.arguments["unit"]}) for call in first.tool_calls]
        second = model.complete([*QUESTION, first.message, *results], TOOLS, "Be brief.")

    assert first.tool_calls == [
        RequestedTool("call_0_0", "look_up", {"unit": "fathom"}),
        RequestedTool("call_0_1", "look_up", {"unit": "ell"}),
    ]
    assert (first.content, first.finish_reason) == ("Let me see.", "tool_calls")
    assert (second.content, second.finish_reason, second.usage) == ("1.83 m", "stop", Usage(100, 10, 40))
    assert second.cost_usd == pytest.approx(CALL_USD)
    sent = server.requests[-1]
    assert (sent.system, sent.prompt, sent.tools) == ("Be brief.", QUESTION[0]["content"], ["look_up"])
    assert sent.tool_results == ['{"of": "fathom"}', '{"of": "ell"}']
    assert json.dumps(sent.body).count("call_0_1") == 2


def test_settings_reach_the_request_in_each_providers_words(provider):
    schema = {"type": "object", "properties": {"score": {"type": "number"}}}
    with ModelServer(['{"score": 1}']) as server:
        settings = {"max_tokens": 7, "temperature": 0, "extra_body": {"top_k": 3}, "output_schema": schema}
        model_on(server, provider, **settings).complete(QUESTION)

    body = server.requests[0].body
    assert body["max_completion_tokens" if provider == "openai" else "max_tokens"] == 7
    assert (body["temperature"], body["top_k"], "tools" in body) == (0, 3, False)
    wanted = (
        body["output_config"]["format"] if provider == "anthropic" else body["response_format"]["json_schema"]
    )
    assert wanted["schema"]["properties"] == schema["properties"]


def test_only_the_named_key_is_sent(provider, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "dummy-for-another-server")
    monkeypatch.setenv("LAB_KEY", "dummy-for-this-server")
    with ModelServer() as server:
        model_on(server, provider).complete(QUESTION)
        model_on(server, provider, api_key_env="LAB_KEY").complete(QUESTION)

    keyless, keyed = (str(request.headers) for request in server.requests)
    assert "dummy" not in keyless
    assert "for-this-server" in keyed and "another" not in keyed


def test_refusing_a_third_of_calls_changes_no_answer_and_no_cost(provider):
    with (
        ModelServer(lambda request: request.prompt.upper(), refuse_share=1 / 3) as server,
        bound_to(None) as meter,
    ):
        model = model_on(server, provider)
        answers = [model.complete([{"role": "user", "content": word}]).content for word in "abcdefghijkl"]

    assert "".join(answers) == "ABCDEFGHIJKL"
    assert server.refused >= 3
    assert meter.cost_usd == pytest.approx(12 * CALL_USD)


@pytest.mark.parametrize(
    "fault", [Status(429, SOON), Status(503, SOON), Status(529, SOON)], ids=lambda s: s.code
)
def test_a_fault_that_lasts_is_the_infrastructures(provider, fault):
    with (
        ModelServer([fault]) as server,
        pytest.raises(Retryable, match=f"tiny at {server.url}.*{fault.code}"),
    ):
        model_on(server, provider, max_retries=2).complete(QUESTION)

    assert len(server.requests) == 3


def test_a_dropped_connection_is_the_infrastructures(provider):
    with ModelServer([Status(0)]) as server, pytest.raises(Retryable, match="Connection"):
        model_on(server, provider, max_retries=0).complete(QUESTION)


def test_a_long_wait_is_left_to_the_fleet():
    with ModelServer([Status(429, {"Retry-After": "900"})]) as server, pytest.raises(Retryable) as raised:
        model_on(server).complete(QUESTION)

    assert (raised.value.retry_after, len(server.requests)) == (900, 1)


@pytest.mark.parametrize(
    ("reply", "message"),
    [(Status(401, message="bad key"), "cannot be used.*bad key"), ({"hello": 1}, "did not answer with")],
)
def test_a_refusal_is_not_retried(provider, reply, message):
    with ModelServer([reply]) as server, pytest.raises(ModelError, match=message):
        model_on(server, provider).complete(QUESTION)

    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"error": {"code": 502, "message": "upstream"}}, Retryable),
        (
            {"choices": [{"message": {"content": "half"}, "error": {"code": 502, "message": "upstream"}}]},
            Retryable,
        ),
        (
            {"choices": [{"message": {"content": "half"}, "error": {"code": 403, "message": "upstream"}}]},
            ModelError,
        ),
    ],
)
def test_a_gateways_error_under_status_200_is_not_an_answer(body, kind):
    with ModelServer([body]) as server, pytest.raises(kind, match="upstream"):
        model_on(server, max_retries=0).complete(QUESTION)


def test_cost_is_unknown_without_usage_or_without_a_price():
    with ModelServer([completion({"content": "hi"})]) as silent, ModelServer() as server:
        assert model_on(silent).complete(QUESTION).cost_usd is None
        assert model_on(server, price=None).complete(QUESTION).cost_usd is None
        assert model_on(silent, price={"input": 0, "output": 0}).complete(QUESTION).cost_usd == 0


@pytest.mark.parametrize(
    "written", ['{"unit": ', "[1]", '{"n": NaN}', '{"n": 1e999}', "[" * 5000], ids=range(5)
)
def test_malformed_arguments_are_reported_and_leave_a_valid_history(written):
    with ModelServer(
        [completion({"tool_calls": [{"function": {"name": "f", "arguments": written}}]})]
    ) as server:
        reply = model_on(server).complete(QUESTION, TOOLS)

    assert reply.tool_calls == [RequestedTool("call_0_0", "f", {}, written)]
    assert reply.message["tool_calls"][0]["function"]["arguments"] == "{}"


def test_signed_thinking_goes_back_and_a_last_call_without_tools_still_declares_them():
    thinking = {"type": "thinking", "thinking": "hm", "signature": "s"}
    use = {"type": "tool_use", "id": "t1", "name": "look_up", "input": {}}
    with ModelServer([{"content": [thinking, use]}, "done"]) as server:
        model = model_on(server, "anthropic")
        reply = model.complete(QUESTION, TOOLS)
        model.complete([*QUESTION, json.loads(json.dumps(reply.message)), reply.tool_calls[0].answer("x")])

    last = server.requests[-1]
    assert last.body["messages"][1]["content"] == [thinking, use]
    assert (last.tools, last.body["tool_choice"]) == (["look_up"], {"type": "none"})


def test_the_scripted_provider_answers_by_turn_and_by_prompt():
    replies = [{"tool_calls": [{"name": "look_up"}]}, "done", {"when": "league", "content": "no idea"}]
    model = make_model(ModelConfig(provider="scripted", replies=replies))

    first = model.complete(QUESTION)

    assert (first.tool_calls, first.cost_usd) == ([RequestedTool("call_0_0", "look_up")], 0)
    assert model.complete([*QUESTION, first.message]).content == "done"
    assert model.complete([{"role": "user", "content": "A league?"}]).content == "no idea"


def test_a_plug_in_gets_its_own_keys_and_the_same_retries_and_prices(tmp_path):
    (tmp_path / "echo_models.py").write_text(
        """
from dispatch import Retryable
from workers.llm import AssistantReply, RequestedTool, Usage

class Echo:
    def __init__(self, config):
        self.voice, self.is_warm = config.voice, False

    def complete(self, messages, tools, system_prompt):
        if not self.is_warm:
            self.is_warm = True
            raise Retryable("warming up", retry_after=0)
        return AssistantReply(self.voice + system_prompt, [RequestedTool("own-id", tools[0]["name"])], Usage(1, 2))
"""
    )
    installed = tmp_path / "echo_models-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: echo-models\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[dispatch.models]\necho = echo_models:Echo\n")
    program = """
from workers.llm import make_model, resolve_model
config = resolve_model({"provider": "echo", "voice": "loud ", "price": {"input": 1e6, "output": 1e6}})
reply = make_model(config).complete([], [{"type": "function", "function": {"name": "f"}}], "hello")
print(reply.content, reply.tool_calls[0].call_id, reply.tool_calls[0].name, reply.cost_usd)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)

    assert printed == "loud hello own-id f 3.0\n"
