import json

import pytest

from dispatch import BadInput
from tests.support.model_server import CALL_USD, ModelServer, Status
from workers.repair.models.endpoints import endpoint_of


def scripted(*answers):
    return json.dumps({"provider": "scripted", "replies": [json.dumps(answer) for answer in answers]})


def test_models_fill_in_every_stage_that_is_missing(samples):
    review = samples["run-low"]["evidence"]["agentic_review"]
    data = samples.data(
        *("process", "Why?", "--output", "out"),
        *("--intake-model", scripted({"problem_space_brief": samples["brief"]})),
        *("--world-model", scripted({"world": {"world_id": "thin"}}, {"world": samples["world-v1"]})),
        *("--review-model", scripted(review)),
        *("--operation-model", scripted(samples["plan-v2"], samples["plan-full"])),
        task_run="run-unreviewed",
    )
    assert (data["status"], data["operation_run"]["status"]) == (
        "awaiting_governance_decision",
        "needs_orchestration",
    )
    assert data["logic_evaluation"]["overall_status"] == "certified"
    assert data["world_generation_model_run"]["results"][0]["usage"]["requests"] == 2
    assert data["operation_run"]["model_run"]["results"][0]["operation_plan"] == samples["plan-full"]
    assert samples["out/model-written/1-1-world"] == samples["world-v1"]


def test_the_next_model_is_asked_only_if_one_fails(samples):
    with ModelServer(["I would rather not."]) as useless, ModelServer([json.dumps(samples["brief"])]) as able:
        samples.write("models.json", {"models": [useless.model(), able.model(), able.model()]})
        data = samples.data("process", "Why?", intake_models_config="models")
    assert (data["status"], len(useless.requests), len(able.requests)) == ("awaiting_world_generation", 3, 1)
    assert "no valid JSON" in useless.requests[-1].prompt
    assert data["intake_model_run"]["cost"]["estimated_cost_usd"] == pytest.approx(4 * CALL_USD)


def test_a_failed_model_makes_a_partial_result_and_its_key_stays_out(samples, monkeypatch):
    monkeypatch.setenv("TINY_PASS", "open sesame")
    with ModelServer([Status(401, message="open sesame is wrong")]) as server:
        failing = f"model=tiny,provider=openai_compatible,base_url={server.url},api_key_env=TINY_PASS"
        words = ["operation-models", "--model", failing, "--model", scripted(samples["plan-v1"])]
        files = {"brief": "brief", "world": "world-v1"}
        assert len(samples.data(*words, "--emit-run-plan", **files)["models"]) == 2
        assert not server.requests
        done = samples.run(*words, code=2, **files)
        samples.run(*words, "--allow-provider-errors", **files)
    envelope = json.loads(done.stdout)
    assert envelope["status"] == "partial"
    assert [result["status"] for result in envelope["data"]["results"]] == ["error", "complete"]
    assert "is wrong" in done.stderr
    assert "sesame" not in done.output


def test_a_command_finds_a_key_in_the_projects_env_file(samples, project):
    samples.write(".env", "TINY_PASS=from-the-file")
    with ModelServer([json.dumps(samples["brief"])]) as server:
        model = json.dumps(server.model(api_key_env="TINY_PASS"))
        project.run("meta-harness", "intake-models", "--task-text", "Why?", "--model", model)
    assert "Bearer from-the-file" in server.requests[0].headers.values()


def test_each_model_command_gives_its_answer(samples):
    def only_result(command, answer, *words, **files):
        [result] = samples.data(command, "--model", scripted(answer), *words, **files)["results"]
        return result

    brief, world = samples["brief"], samples["world-v1"]
    assert only_result("intake-models", brief, "--task-file", "task.md")["problem_space_brief"] == brief
    assert only_result("world-models", world, brief="brief")["world_generation_response"] == {"world": world}
    review = samples["run-low"]["evidence"]["agentic_review"]
    reviewed = only_result("review-models", review, world="world-v1", run="run-unreviewed")
    assert reviewed["evaluation"]["overall_status"] == "certified"


def test_no_model_is_asked_that_the_limit_could_not_pay_for(samples):
    with ModelServer([json.dumps(samples["brief"])]) as server:
        model = json.dumps(server.model())
        words = ["--intake-model", model, "--world-model", model, "--max-cost-usd", str(1.5 * CALL_USD)]
        data = samples.data("autonomous", "--task-text", "Why?", *words)
    assert (data["status"], data["total_cost_usd"], len(server.requests)) == ("max_cost", CALL_USD, 1)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("anthropic:tiny", {"provider": "anthropic", "model": "tiny", "api_key_env": "ANTHROPIC_API_KEY"}),
        ("ollama/tiny:8b", {"backend": "ollama", "model": "tiny:8b"}),
        ("together:org/tiny", {"base_url": "https://api.together.ai/v1", "model": "org/tiny"}),
        (
            "model=tiny, base_url_env=WHERE, temperature=0.2",
            {"base_url": "http://127.0.0.1:1", "temperature": 0.2},
        ),
        ({"model": "tiny", "provider": "openai", "input_cost_per_million": 2}, {"price": {"input": 2}}),
    ],
)
def test_ways_to_name_a_model(spec, expected):
    described = endpoint_of(spec, environment={"WHERE": "http://127.0.0.1:1"}).described()
    assert {key: described[key] for key in expected} == expected
    assert endpoint_of(described).described() == described


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("model=openai/tiny,temprature=1", 'Did you mean "temperature"'),
        ("model=openai/tiny,api_key=hunter2", "api_key_env"),
        ("model=tiny,oops", "should be"),
        ("tiny", "backend/model"),
    ],
)
def test_a_faulty_endpoint_is_refused(spec, words):
    with pytest.raises(BadInput, match=words) as caught:
        endpoint_of(spec)
    assert "hunter2" not in str(caught.value)
