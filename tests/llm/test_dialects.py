"""OpenAI's Responses API, and servers that want to be asked in another way."""

import json

import pytest

from dispatch import Retryable
from tests.support.model_server import Call, ModelServer, Status
from workers.llm import ModelError, make_model, resolve_model

QUESTION = [{"role": "user", "content": "How long is a fathom?"}]
TOOLS = [{"name": "look_up", "parameters": {"type": "object", "properties": {}}}]
SCHEMA = {"type": "object", "required": ["metres"]}


def on_backend(server, backend, **settings):
    backends = {"azure": {"from": "openai"}}
    environment = {f"{backend.upper()}_BASE_URL": server.url}
    return make_model(
        resolve_model({"model": f"{backend}/m", "api_key_env": ""} | settings, backends, environment)
    )


def test_openai_gets_its_reasoning_back_through_the_responses_api():
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "look_up", "arguments": "{}"},
    ]
    with ModelServer([{"output": output}, "1.83 m"]) as server:
        model = on_backend(server, "openai", extra_body={"reasoning_effort": "low"})
        reply = model.complete(QUESTION, TOOLS)
        checkpointed = json.loads(json.dumps([*QUESTION, reply.message, reply.tool_calls[0].answer("x")]))
        assert model.complete(checkpointed, TOOLS).content == "1.83 m"

    body = server.requests[-1].body
    assert body["input"][1:] == [
        *output,
        {"type": "function_call_output", "call_id": "call_1", "output": "x"},
    ]
    assert (body["store"], body["reasoning"], body["tools"][0]["strict"]) == (False, {"effort": "low"}, False)


def test_a_conversation_begun_on_chat_goes_on_through_the_responses_api():
    picture = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    messages = [{"role": "user", "content": picture}]
    with ModelServer([["Looking.", Call("look_up")], "1.83 m"]) as server:
        reply = on_backend(server, "openai", api="chat").complete(messages, TOOLS)
        on_backend(server, "openai").complete(
            [*messages, reply.message, reply.tool_calls[0].answer("x")], TOOLS
        )

    asked, *rest = server.requests[-1].body["input"]
    assert [part["type"] for part in asked["content"]] == ["input_text", "input_image"]
    assert [item.get("type") for item in rest] == [None, "function_call", "function_call_output"]


@pytest.mark.parametrize(
    ("backend", "refuses", "refusal"),
    [
        ("openai", lambda request: request.api == "responses", Status(404, message="no such route")),
        (
            "azure",
            lambda request: request.api == "chat",
            Status(400, message="Function tools are not supported here. Please use /v1/responses instead."),
        ),
        (
            "vllm",
            lambda request: "max_tokens" in request.body,
            Status(
                400,
                message="This model's maximum context length is 4096 tokens. However, you requested 16400.",
            ),
        ),
        (
            "vllm",
            lambda request: "max_tokens" in request.body,
            Status(
                400,
                message="'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
            ),
        ),
        (
            "vllm",
            lambda request: request.body["response_format"]["type"] == "json_schema",
            Status(400, message="This response_format type is unavailable now"),
        ),
    ],
    ids=[
        "a gateway with only chat",
        "tools only in responses",
        "a small window",
        "a newer limit",
        "no schemas",
    ],
)
def test_a_server_that_says_how_it_wants_to_be_asked_is_asked_so_from_then_on(backend, refuses, refusal):
    with ModelServer(lambda request: refusal if refuses(request) else '{"metres": 2}') as server:
        model = on_backend(server, backend, max_tokens=16384, output_schema=SCHEMA)
        answers = [model.complete(QUESTION, TOOLS).content for _ in range(2)]

    assert answers == ['{"metres": 2}'] * 2
    assert list(map(refuses, server.requests)) == [True, False, False]


def test_a_server_that_refuses_every_way_is_not_asked_for_ever():
    refusal = Status(404, message="context length; use /v1/responses; response_format is unavailable")
    with ModelServer([refusal]) as server, pytest.raises(ModelError):
        on_backend(server, "openai", max_tokens=9, output_schema=SCHEMA).complete(QUESTION)

    assert len(server.requests) == 4


def test_what_is_known_of_a_backend_needs_no_refusal():
    with ModelServer(['{"metres": 2}']) as server:
        on_backend(server, "deepseek", output_schema=SCHEMA).complete(QUESTION)
        on_backend(server, "azure", max_tokens=9).complete(QUESTION)
        on_backend(server, "openai", extra_body={"seed": 1}).complete(QUESTION)

    deepseek, azure, seeded = server.requests
    assert (
        deepseek.body["response_format"] == {"type": "json_object"} and json.dumps(SCHEMA) in deepseek.system
    )
    assert (azure.body["max_completion_tokens"], seeded.api) == (9, "chat")


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens=16384 cannot be greater than max_model_len=max_total_tokens=4096.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097.",
    ],
)
def test_a_window_smaller_than_the_limit_takes_the_request_without_it(words):
    with ModelServer([Status(400, message=words)]) as server, pytest.raises(ModelError):
        on_backend(server, "vllm", max_tokens=16384).complete(QUESTION)

    assert ["max_tokens" in request.body for request in server.requests] == [True, False]


@pytest.mark.parametrize("status", ["failed", "cancelled", "in_progress"])
def test_a_response_that_did_not_end_is_no_empty_answer(status):
    with ModelServer([{"status": status, "output": []}]) as server, pytest.raises(Retryable, match=status):
        on_backend(server, "openai", max_retries=0).complete(QUESTION)


def test_an_incomplete_call_is_dropped_whatever_the_responses_status():
    call = {
        "type": "function_call",
        "call_id": "c",
        "name": "look_up",
        "arguments": "",
        "status": "incomplete",
    }
    with ModelServer([{"status": "completed", "output": [call]}]) as server:
        reply = on_backend(server, "openai").complete(QUESTION, TOOLS)

    assert (reply.stopped_by, reply.tool_calls) == ("max_tokens", [])


def test_an_answers_phase_goes_back_with_it():
    text = {"type": "output_text", "text": "1.83 m", "annotations": []}
    answer = {"type": "message", "id": "m", "role": "assistant", "phase": "final_answer", "content": [text]}
    with ModelServer([{"output": [answer]}]) as server:
        model = on_backend(server, "openai")
        model.complete([*QUESTION, model.complete(QUESTION).message, *QUESTION])

    assert server.requests[-1].body["input"][1] == answer


@pytest.mark.parametrize(
    ("reason", "stopped_by"),
    [("schema_enforcement_failed", "refusal"), ("model_context_window_exceeded", "max_tokens")],
)
def test_a_gateway_may_pass_on_anthropics_reason(reason, stopped_by):
    with ModelServer([{"choices": [{"message": {"content": "1."}, "finish_reason": reason}]}]) as server:
        assert on_backend(server, "vllm").complete(QUESTION).stopped_by == stopped_by


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "additionalProperties": {"type": "number"}},
        {"type": "object", "properties": {"metres": {}}},
    ],
    ids=["free keys", "no type"],
)
def test_a_schema_that_anthropic_cannot_enforce_is_asked_for_in_words(schema):
    with ModelServer(['{"metres": 2}']) as server:
        reply = on_backend(server, "anthropic", output_schema=schema).complete(QUESTION)

    [request] = server.requests
    assert "output_config" not in request.body and json.dumps(schema) in request.system
    assert reply.content == '{"metres": 2}'
