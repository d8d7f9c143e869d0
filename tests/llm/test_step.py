"""`adapter: llm`: a model as a step of a workflow."""

import json
import shutil
import threading

import pytest
from jsonschema import validate

from dispatch import BadInput
from dispatch.testing import inline_board
from tests.support.model_server import CALL_USD, ModelServer, Status, Stop
from tests.support.servers import require
from tests.support.waiting import until
from workers.basic.llm.reply_schemas import example_of

LABEL = {
    "type": "object",
    "properties": {"label": {"enum": ["bug", "idea"]}, "confidence": {"type": "number", "maximum": 1}},
    "required": ["label", "confidence"],
}
BUG = {"label": "bug", "confidence": 0.9}


def scripted(*replies, **settings):
    return {"provider": "scripted", "replies": list(replies), **settings}


def documents(stage=None, role=None, **config):
    config = {"model": scripted("fine"), "prompt": "Say something.", **config}
    roles = {"model": {"adapter": "llm", "config": config, **(role or {})}}
    return {"stages": [{"id": "ask", "role": "model", **(stage or {})}]}, {"roles": roles}


def asked(board, stage=None, mode=None, **config):
    run = board.submit(*documents(stage, **config), mode=mode)
    run.wait(60)
    return run.card("ask")


def refusal(board, stage=None, **config):
    with pytest.raises(BadInput) as raised:
        board.check(*documents(stage, **config))
    return str(raised.value)


def test_rows_are_classified_offline_with_a_prompt_and_a_schema_from_files(project, board):
    project.write("rows.csv", "text,items\nIt crashes,2\nAdd {{ 7 * 7 }} colours,3\n")
    project.write("prompts/classify.md", "Classify: {{ item.text }} ({{ item.items }})")
    project.write("label.json", LABEL)
    idea = {"label": "idea", "confidence": 0.4}
    model = scripted(
        {"when": r"crashes \(2\)", "content": f"```json\n{json.dumps(BUG)}\n```"},
        {"when": r"\{\{ 7 \* 7 \}\}", "content": json.dumps(idea)},
    )
    stage = {"for_each": {"file": "rows.csv"}}
    card = asked(board, stage, model=model, prompt="prompts/classify.md", schema="label.json")
    assert card.output == [BUG, idea]


def test_an_invalid_reply_is_sent_back_with_its_fault_and_each_reply_is_charged(board):
    with ModelServer(["a bug, I think", '{"label": "bug", "confidence": 9}', json.dumps(BUG)]) as server:
        card = asked(board, model=server.model(), schema=LABEL, system="You sort tickets.")
    assert (card.output, card.cost_usd) == (BUG, pytest.approx(3 * CALL_USD))
    last = server.requests[-1]
    assert last.system == "You sort tickets."
    assert last.body["response_format"]["json_schema"]["schema"] == LABEL
    assert "is not JSON" in last.prompt
    assert "$.confidence: 9 is greater than the maximum of 1" in last.prompt


def test_a_reply_that_cannot_be_used_fails_the_card(board):
    cases = [
        ('{"label": "bug"}', "BAD_REPLY", "'confidence' is a required property", 2),
        ('{"label": "bug", "confidence": NaN}', "BAD_REPLY", "is not JSON", 2),
        ([json.dumps(BUG), Stop("max_tokens")], "BAD_REPLY", "cut off", 1),
        (["No.", Stop("refusal")], "BAD_REPLY", "refused", 1),
        (Status(401), "ACCESS_REFUSED", "cannot be used", 1),
        (Status(422), "MODEL_ERROR", "refused the request", 1),
    ]
    for reply, code, message, requests in cases:
        with ModelServer([reply]) as server:
            card = asked(board, model=server.model(), schema=LABEL, repair=1)
        assert (card.state, card.error.code, len(server.requests)) == ("failed", code, requests), reply
        assert message in card.error.message


def test_a_role_with_a_sandbox_still_reaches_its_model(board):
    require(shutil.which("bwrap"), "bubblewrap")
    with ModelServer(["not yet", json.dumps(BUG)]) as server:
        card = asked(board, role={"sandbox": True}, model=server.model(), schema=LABEL)
    assert (card.output, card.cost_usd) == (BUG, pytest.approx(2 * CALL_USD))


def test_without_a_schema_the_output_is_the_text_and_an_empty_reply_is_sent_back(board):
    assert asked(board, model=scripted(" ", "<think>hm</think>\n42")).output == "42"


def test_a_schema_that_is_no_object_goes_in_the_system_prompt(board):
    with ModelServer(['["a <think> tag </think>"]']) as server:
        card = asked(board, model=server.model(), schema={"type": "array", "items": {"type": "string"}})
    assert card.output == ["a <think> tag </think>"]
    assert '"type": "array"' in server.requests[0].system
    assert "response_format" not in server.requests[0].body


def test_a_paid_reply_is_not_paid_for_again_when_the_card_resumes(project):
    released = threading.Event()

    def script(request):
        if request.turn == 0:
            return "not yet"
        released.wait(60)
        return json.dumps(BUG)

    with ModelServer(script) as server:
        with inline_board(project.home) as board:
            run_id = board.submit(*documents(model=server.model(), schema=LABEL)).id
            until(lambda: len(server.requests) == 2)
        released.set()
        with inline_board(project.home) as board:
            view = board.run(run_id).wait(60)
            assert board.run(run_id).output("ask") == BUG
    assert [request.turn for request in server.requests] == [0, 1, 1]
    assert view.cost_usd == pytest.approx(2 * CALL_USD)


def test_a_spent_budget_holds_the_repair_and_more_budget_goes_on_from_there(board):
    with ModelServer(["not yet", json.dumps(BUG)]) as server:
        run = board.submit(*documents(model=server.model(), schema=LABEL), budget_usd=CALL_USD / 2)
        assert run.wait(60).status != "completed"
        assert len(server.requests) == 1
        run.retry(budget_usd=1)
        run.wait(60)
    assert (run.output("ask"), len(server.requests)) == (BUG, 2)


def test_a_dry_run_shows_the_prompt_and_forecasts_from_its_length(board):
    model = scripted("x", price={"input": 1000, "output": 2000}, max_tokens=50)
    stage = {"for_each": ["a" * 395, "b" * 795]}
    run = board.submit(*documents(stage, model=model, prompt="Say {{ item }}"), mode="dry-run")
    forecast = run.wait(60).forecast
    assert run.card("ask/0").output["prompt"] == "Say " + "a" * 395
    assert (forecast.usd, forecast.priced_cards, forecast.not_counted) == (pytest.approx(0.5), 2, [])

    del model["max_tokens"]
    unbounded = board.submit(*documents(model=model), mode="dry-run").wait(60).forecast
    assert "at least" in unbounded.amount
    assert "no max_tokens" in unbounded.not_counted[0]
    priced = board.submit(*documents(role={"cost_per_card_usd": 3}, model=model), mode="dry-run")
    assert priced.wait(60).forecast.usd == 3


def test_a_null_is_empty_text_and_still_null_to_a_test_and_in_json(board):
    prompt = (
        "[{{ item.note }}|{{ item.note | trim }}|{{ 'a' ~ item.note }}|{{ item.tags | join('+') }}]"
        " {{ item.note is none }} {{ item.tags }}"
    )
    stage = {"for_each": [{"note": None, "tags": ["x", None]}]}
    assert asked(board, stage, "dry-run", prompt=prompt).output[0]["prompt"] == '[||a|x+] True ["x", null]'


def test_a_mock_follows_the_schema_and_a_replay_asks_no_model(project, board):
    with ModelServer([json.dumps(BUG)]) as server:
        workflow, runtime_map = documents(model=server.model(), schema=LABEL)
        mocked = board.submit(workflow, runtime_map, mode="mock")
        mocked.wait(60)
        live = board.submit(workflow, runtime_map)
        live.wait(60)
        replay = board.submit(workflow, live.export_fixtures(project.folder / "fixtures"))
        replay.wait(60)
    validate(mocked.output("ask"), LABEL)
    assert mocked.card("ask").source == "synthesized"
    assert (replay.output("ask"), len(server.requests)) == (BUG, 1)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"$ref": "#/$defs/n"}, "minItems": 2, "$defs": {"n": {"type": "boolean"}}},
        {"type": "integer", "exclusiveMinimum": 3},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": ["null", "integer"], "maximum": -2},
        {"anyOf": [{"const": 4}, {"type": "null"}]},
    ],
)
def test_a_mocks_value_is_valid(schema):
    validate(example_of(schema), schema)


@pytest.mark.parametrize(
    "prompt",
    [
        "Write a slogan.",
        "Write a slogan. {{ inputs.feedback }} {{ inputs.previous.output }}",
        "Write a slogan. {% if false %}{{ inputs.feedback }}{% endif %}",
    ],
)
def test_a_model_checks_a_model_and_its_feedback_reaches_the_next_try(board, prompt):
    writer = scripted("Buy it now", {"when": r"(?s)(?=.*Buy it now)(?=.*be polite)", "content": "Please buy"})
    critic = scripted(
        "It is rude.",
        '{"passed": false, "feedback": "be polite"}',
        {"when": "Please buy", "content": '{"passed": true, "feedback": ""}'},
    )
    workflow, runtime_map = documents(model=writer, prompt=prompt)
    workflow["stages"].append({"id": "review", "role": "critic", "revise": {"stage": "ask", "max": 1}})
    runtime_map["roles"]["critic"] = {
        "adapter": "llm",
        "config": {"model": critic, "prompt": "Is it polite?"},
    }
    run = board.submit(workflow, runtime_map)
    assert run.wait(60).status == "completed"
    assert run.output("ask") == "Please buy"


def test_a_check_whose_schema_has_no_verdict_is_refused(board):
    workflow, runtime_map = documents(schema=LABEL)
    workflow["stages"].append({"id": "review", "role": "model", "revise": {"stage": "ask", "max": 1}})
    with pytest.raises(BadInput, match='should require "passed"'):
        board.check(workflow, runtime_map)


def test_a_prompt_in_a_group_has_the_item_and_the_parameters(board):
    model = scripted({"when": "^dry 7$", "content": "seen"})
    workflow, runtime_map = documents(model=model, prompt="{{ parameters.tone }} {{ item.n }}")
    group = {"id": "rows", "for_each": [{"n": 7}], "stages": workflow["stages"]}
    workflow = {"parameters": {"tone": {"type": "string"}}, "stages": [group]}
    run = board.submit(workflow, runtime_map, parameters={"tone": "dry"})
    run.wait(60)
    assert run.output("rows") == [{"ask": "seen"}]


DRAFT = {"inputs": {"draft": {"value": "text"}}}


@pytest.mark.parametrize(
    ("stage", "config", "expected"),
    [
        (DRAFT, {"prompt": "{{ inputs.drat }}"}, 'Did you mean "draft"?'),
        (DRAFT, {"prompt": "{{ draft }}"}, "Write inputs.draft"),
        (DRAFT, {"system": "{{ inptus['draft'] }}"}, 'Did you mean "inputs"?'),
        ({}, {"prompt": "{{ parameters.tone }}"}, "parameters.tone"),
        ({}, {"prompt": "{{ item.text }}"}, "no for_each"),
        ({"for_each": [{"text": "a"}]}, {"prompt": "{{ item.txet }}"}, 'Did you mean "text"?'),
        ({}, {"prompt": "{{ inputs.result }}"}, "inputs.result"),
        (DRAFT, {"prompt": "Check {draft}"}, "Write {{ inputs.draft }}"),
        ({}, {"prompt": " "}, "is empty"),
        ({}, {"prompt": "{% if x"}, "line 1"),
        ({}, {"prompt": "promt.md"}, "promt.md"),
        ({"params": {"instruction": "Be brief."}}, {}, "would be lost"),
        ({"folders": {"code": "."}}, {}, "cannot read"),
        ({}, {"schema": {"label": "string"}}, "go under properties"),
        ({}, {"schema": {"properties": {"a": {"maximun": 1}}}}, 'Did you mean "maximum"?'),
        ({}, {"schema": {"type": "text"}}, "not a valid JSON Schema"),
        ({}, {"schema": {"$ref": "#/$defs/label"}}, "refers to no part"),
        ({}, {"schema": "label.json"}, "label.json"),
        ({}, {"model": "openai/gpt-5-mini"}, "OPENAI_API_KEY"),
    ],
)
def test_what_could_not_work_is_refused_at_check(board, monkeypatch, stage, config, expected):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert expected in refusal(board, stage, **config)


def test_a_name_that_may_be_absent_is_allowed_and_an_unused_input_is_pointed_out(board):
    prompt = (
        "{{ inputs.a | default('') }}{% if 'b' in inputs %}{{ inputs.b }}{% endif %}{{ inputs.get('c', 1) }}"
    )
    report = board.check(*documents(DRAFT, prompt=prompt))
    assert ["inputs.draft" in str(warning) for warning in report.warnings] == [True]


@pytest.mark.parametrize("prompt", ["{{ item.txt }}", "{{ item.values }}"])
def test_a_row_without_a_field_fails_before_anything_is_paid(board, prompt):
    with ModelServer() as server:
        stages = [{"id": "rows", "role": "lister"}, {"id": "ask", "role": "model", "for_each": "rows.output"}]
        _, runtime_map = documents(model=server.model(), prompt=prompt)
        lister = {"model": scripted('[{"text": "a"}]'), "prompt": "List.", "schema": {"type": "array"}}
        runtime_map["roles"]["lister"] = {"adapter": "llm", "config": lister}
        run = board.submit({"stages": stages}, runtime_map)
        run.wait(60)
    assert (run.card("ask/0").error.code, server.requests) == ("BAD_INPUT", [])
