"""The official clients against a scripted server, the offline provider, and a plug-in."""

import json
import subprocess
import sys

import pytest

from dispatch import Retryable
from tests.support.model_server import CALL_USD, Call, ModelServer, Status, Stop
from workers.llm import (
    AccessRefused,
    BadReply,
    ModelConfig,
    ModelError,
    RequestedTool,
    Usage,
    bound_to,
    make_model,
    resolve_model,
)

QUESTION = [{"role": "user", "content": "How long is a fathom? 水深\u2028"}]
TOOLS = [{"name": "look_up", "description": "Looks up.", "parameters": {"type": "object", "properties": {}}}]
VERDICT = {
    "type": "object",
    "properties": {"score": {"type": "number"}},
    "required": ["score"],
    "additionalProperties": False,
}
SOON = {"Retry-After": "0.01"}


@pytest.fixture(params=["openai", "responses", "openai-compatible", "anthropic"])
def provider(request):
    return request.param


def model_on(server, provider="openai-compatible", **settings):
    if provider == "responses":
        provider, settings["api"] = "openai", "responses"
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
        settings = {"max_tokens": 7, "temperature": 0, "top_p": 0.5, "extra_body": {"top_k": 3}}
        model_on(server, provider, output_schema=schema, **settings).complete(QUESTION)

    body = server.requests[0].body
    limit = {"openai": "max_completion_tokens", "responses": "max_output_tokens"}.get(provider, "max_tokens")
    assert (body[limit], body["temperature"], body["top_p"], body["top_k"]) == (7, 0, 0.5, 3)
    assert "tools" not in body
    wanted = (
        body.get("output_config") or body.get("text") or {"format": body["response_format"]["json_schema"]}
    )
    assert wanted["format"]["schema"]["properties"] == schema["properties"]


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


def test_blocks_go_back_in_order_and_a_last_call_without_tools_still_declares_them():
    thinking = {"type": "thinking", "thinking": "hm", "signature": "s"}
    use = {"type": "tool_use", "id": "t1", "name": "look_up", "input": {}}
    blocks = [{"type": "text", "text": "So."}, thinking, {"type": "redacted_thinking", "data": "d"}, use]
    with ModelServer([{"content": blocks}, "done"]) as server:
        model = model_on(server, "anthropic")
        reply = model.complete(QUESTION, TOOLS)
        model.complete([*QUESTION, json.loads(json.dumps(reply.message)), reply.tool_calls[0].answer("x")])

    last = server.requests[-1]
    assert last.body["messages"][1]["content"] == blocks
    assert (last.tools, last.body["tool_choice"]) == (["look_up"], {"type": "none"})


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
def test_a_reply_that_ends_early_says_so_is_charged_and_has_no_calls(provider, reason):
    with ModelServer([["Deleting", Call("delete", {"path": "/"}), Stop(reason)]]) as server:
        reply = model_on(server, provider, output_schema=VERDICT).complete(QUESTION, TOOLS)

    assert (reply.stopped_by, reply.tool_calls, reply.cost_usd) == (reason, [], pytest.approx(CALL_USD))
    assert reply.message == {"role": "assistant", "content": "Deleting"}


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("openai", completion({"content": None, "refusal": "No."})),
        ("openai", {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        ("openai", Status(400, message="It was filtered.", details={"code": "content_filter"})),
        ("responses", {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}),
        ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}),
    ],
)
def test_a_refusal_is_known_in_its_other_forms(provider, answer):
    with ModelServer([answer]) as server:
        assert model_on(server, provider).complete(QUESTION).stopped_by == "refusal"


@pytest.mark.parametrize(
    "fault",
    [
        Status(400, message="Your credit balance is too low to access the API."),
        Status(429, message="You exceeded your current quota.", details={"code": "insufficient_quota"}),
        Status(429, {"x-should-retry": "false"}),
        Status(404, message="model: tiny"),
        Status(400, message="Model Not Exist"),
        Status(400, message="Unsupported value: 'temperature' does not support 0 with this model."),
    ],
    ids=range(6),
)
def test_what_no_task_can_get_past_is_asked_once(provider, fault):
    if provider == "anthropic" and fault.details:
        fault = Status(429, details={"type": "billing_error"})
    with ModelServer([fault]) as server, pytest.raises(AccessRefused):
        model_on(server, provider).complete(QUESTION)

    assert len(server.requests) == 1


@pytest.mark.parametrize("text", ["fine", '{"score": "high"}', '{"score": NaN}', 'It said {"score": 1}.'])
def test_a_reply_that_breaks_the_schema_is_an_error_and_is_paid_for(text):
    with ModelServer([text]) as server, bound_to(None) as meter, pytest.raises(BadReply) as raised:
        model_on(server, output_schema=VERDICT).complete(QUESTION)

    assert (raised.value.reply.content, meter.cost_usd) == (text, pytest.approx(CALL_USD))


def test_a_schema_is_strict_where_it_can_be_and_the_reply_is_only_its_json():
    with ModelServer(['<think>Hm.</think>\n```json\n{"score": 1}\n```']) as server:
        for schema in (VERDICT, VERDICT | {"required": []}):
            assert model_on(server, output_schema=schema).complete(QUESTION).content == '{"score": 1}'

    assert [each.body["response_format"]["json_schema"]["strict"] for each in server.requests] == [
        True,
        False,
    ]


def test_extra_body_does_not_erase_the_schema():
    with ModelServer(['{"score": 1}']) as server:
        extra_body = {"output_config": {"effort": "low"}}
        model_on(server, "anthropic", output_schema=VERDICT, extra_body=extra_body).complete(QUESTION)

    assert server.requests[0].body["output_config"].keys() == {"effort", "format"}


@pytest.mark.parametrize(
    ("usage", "output_tokens"),
    [
        ({"completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 60}}, 70),
        ({"completion_tokens": 10, "total_tokens": 915}, 910),
        (
            {
                "completion_tokens": 70,
                "total_tokens": 75,
                "completion_tokens_details": {"reasoning_tokens": 60},
            },
            70,
        ),
    ],
    ids=["beside", "only in the total", "within"],
)
def test_reasoning_tokens_are_counted_once_wherever_they_are_reported(usage, output_tokens):
    with ModelServer([completion({"content": "hi"}, usage={"prompt_tokens": 5} | usage)]) as server:
        assert model_on(server).complete(QUESTION).usage.output_tokens == output_tokens


def test_a_reported_cost_counts_unless_a_price_was_stated():
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0, "cost": 0.5}
    with ModelServer([completion({"content": "hi"}, usage=usage)]) as server:
        settings = [{"price": None}, {"is_list_price": True}, {}]
        assert [model_on(server, **each).complete(QUESTION).cost_usd for each in settings] == [0.5, 0.5, 2]


def test_reasoning_and_the_signatures_of_calls_without_ids_go_back():
    calls = [
        {"id": "", "function": {"name": "look_up"}, "extra_content": {"signature": each}} for each in "ab"
    ]
    with ModelServer([completion({"reasoning": "hm", "tool_calls": calls}), "done"]) as server:
        model = model_on(server)
        reply = model.complete(QUESTION, TOOLS)
        model.complete([*QUESTION, reply.message, *(call.answer("x") for call in reply.tool_calls)], TOOLS)

    _, sent, *results = server.requests[-1].items
    signatures = {call["id"]: call["extra_content"]["signature"] for call in sent["tool_calls"]}
    assert (sent["reasoning"], [signatures[each["tool_call_id"]] for each in results]) == ("hm", ["a", "b"])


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
