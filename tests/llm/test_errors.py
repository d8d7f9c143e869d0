"""Which errors in a user's own pipeline are the infrastructure's. Each is raised by the real library."""

import time
from email.utils import formatdate
from importlib.util import find_spec

import anthropic
import httpx
import openai
import pytest

from dispatch import Retryable
from tests.support.model_server import ModelServer, Status
from tests.support.servers import require
from workers.llm import as_retryable, make_model, resolve_model
from workers.llm.errors import ModelError
from workers.pipelines.faults import fault_of

ASK = {"model": "tiny", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 5}


def with_openai(server, **more):
    client = openai.OpenAI(base_url=server.url, api_key="dummy", max_retries=0)
    return list(client.chat.completions.create(**ASK, **more))


def with_anthropic(server, **more):
    client = anthropic.Anthropic(base_url=server.root, api_key="dummy", max_retries=0)
    return list(client.messages.create(**ASK, **more))


def with_httpx(server):
    httpx.post(f"{server.url}/chat/completions", json=ASK).raise_for_status()


def with_hermit(server):
    require(find_spec("hermit"), "hermit-harness")
    from hermit.llm import ChatClient

    client = ChatClient.from_spec(resolve_model(server.model()).as_params())
    client.max_retries = 0
    client.chat(ASK["messages"])


def error_from(ask, reply, **more):
    with ModelServer([reply]) as server:
        try:
            ask(server, **more)
        except Exception as error:
            return error
    raise AssertionError("nothing was raised")


@pytest.mark.parametrize("ask", [with_openai, with_anthropic, with_httpx, with_hermit])
def test_only_rate_limits_server_errors_and_network_errors_are_temporary(ask):
    temporary = [
        code for code in (0, 400, 401, 404, 429, 500, 529) if as_retryable(error_from(ask, Status(code)))
    ]

    assert temporary == [0, 429, 500, 529]


@pytest.mark.parametrize("ask", [with_openai, with_anthropic])
def test_an_error_in_the_middle_of_a_stream_is_temporary(ask):
    assert as_retryable(error_from(ask, Status(200, {"Content-Type": "text/event-stream"}), stream=True))


def test_retry_after_is_read_in_all_its_forms():
    def wait_for(headers):
        return as_retryable(error_from(with_httpx, Status(429, headers))).retry_after

    assert wait_for({"Retry-After": "7"}) == 7
    assert wait_for({"Retry-After": "7", "retry-after-ms": "250"}) == 0.25
    assert 3000 < wait_for({"Retry-After": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert [wait_for({"Retry-After": junk}) for junk in ("soon", "nan", "-3")] == [None, None, 0]


def test_a_fault_is_found_as_a_cause_and_in_a_group_but_not_behind_a_bug():
    fault = error_from(with_httpx, Status(503))
    wrapped, bug = RuntimeError("step 2 failed"), KeyError("fallback")
    wrapped.__cause__, bug.__context__ = fault, fault

    assert as_retryable(ExceptionGroup("tasks", [ValueError(), wrapped])).__cause__ is fault
    assert as_retryable(own := Retryable("mine")) is own
    assert as_retryable(bug) is None


def test_a_bad_key_inside_a_task_group_is_not_the_agents_fault():
    group = ExceptionGroup("tasks", [ValueError("other"), ModelError("bad key", 401)])
    assert fault_of(group)["code"] == "ACCESS_REFUSED"


@pytest.mark.parametrize("ask", [with_openai, with_anthropic, with_httpx, with_hermit])
def test_an_empty_account_or_an_unknown_model_stops_an_agent_with_a_client_of_its_own(ask):
    faults = [
        Status(400, message="Your credit balance is too low."),
        Status(429, details={"type": "insufficient_quota"}),
        Status(404),
        # Gemini's limit per minute.
        Status(429, message="You exceeded your current quota, please check your plan and billing details."),
        Status(400, message="This model's maximum context length is 4096 tokens. Lower max_tokens."),
    ]

    codes = [fault_of(error_from(ask, fault)).get("code") for fault in faults]

    assert codes == ["ACCESS_REFUSED", "ACCESS_REFUSED", "ACCESS_REFUSED", "RETRYABLE", None]


def test_a_page_that_an_agent_cannot_find_is_its_own_affair():
    def fetch(server):
        httpx.post(f"{server.root}/wiki/Fathom", json={}).raise_for_status()

    assert "code" not in fault_of(error_from(fetch, "unused"))


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ({"hello": 1}, "MODEL_ERROR"),
        (Status(400), "MODEL_ERROR"),
        (Status(400, message="prompt is too long"), None),
    ],
)
def test_a_providers_other_faults_are_not_the_agents(reply, code):
    def ask(server):
        make_model(resolve_model(server.model())).complete(ASK["messages"])

    assert fault_of(error_from(ask, reply)).get("code") == code


@pytest.mark.parametrize("name", ["context-length-probe", "temperature-tuned"])
def test_a_models_name_does_not_decide_whose_fault_it_is(name):
    def ask(server):
        make_model(resolve_model(server.model() | {"model": name})).complete(ASK["messages"])

    assert fault_of(error_from(ask, Status(400))).get("code") == "MODEL_ERROR"


def test_a_prompt_that_an_error_quotes_does_not_decide_whose_fault_it_is():
    model = make_model(resolve_model({"provider": "scripted", "replies": [{"when": "never"}]}))
    with pytest.raises(ModelError) as raised:
        model.complete([{"role": "user", "content": "What is a context window?"}])

    assert fault_of(raised.value).get("code") == "MODEL_ERROR"
