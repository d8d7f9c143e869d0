"""A built-in agent as a workflow's stage, and other work that calls a model from a card."""

import pytest

from dispatch import BadInput
from tests.kernels.support import DATASET
from tests.support.model_server import ModelServer, Status, Stop


def react(server, config=(), **params):
    settings = {"agent": "react", "params": {"model": server.model(), **params}, **dict(config)}
    return {"adapter": "pipeline", "config": settings}


def run_stage(board, role, **stage):
    stages = [{"id": "write", "role": "writer", **stage}]
    run = board.submit({"stages": stages}, {"roles": {"writer": role}})
    return run.wait(120).cards[0]


@pytest.mark.parametrize(
    "template", ["Write on {topic}.", "Write on {topic}. {feedback} {previous.output}", None]
)
def test_feedback_and_the_previous_try_reach_the_model(board, template):
    stages = [
        {"id": "write", "role": "writer", "params": {"topic": "tides"}},
        {"id": "check", "role": "checker", "revise": {"stage": "write", "max": 1}, "depends_on": ["write"]},
    ]
    checker = {"adapter": "judge", "config": {"judge": "contains", "expected": "moon"}}
    with ModelServer(lambda request: "On the moon." if "moon" in request.prompt else "On the sea.") as server:
        roles = {"writer": react(server, user=template), "checker": checker}
        view = board.submit({"stages": stages}, {"roles": roles}).wait(120)

    first, second = (request.prompt for request in server.requests)
    assert view.status == "completed"
    assert first.count("tides") == second.count("tides") == 1
    assert "moon" not in first and "moon" in second
    assert "On the sea." in second and "schema_version" not in second


def test_what_a_template_does_not_mention_follows_it(board, project):
    project.write("notes/a.txt", "")
    stage = {
        "params": {"instruction": "Keep it short.", "tone": "dry"},
        "inputs": {"topic": {"value": "tides"}, "facts": {"value": ["twice a day"]}},
        "folders": {"notes": "notes"},
    }
    with ModelServer() as server:
        run_stage(board, react(server, user="Write on {topic}."), **stage)

    prompt = server.requests[0].prompt
    assert prompt.startswith("Write on tides.\n\nKeep it short.") and prompt.count("tides") == 1
    assert all(text in prompt for text in ("dry", "twice a day", 'The folder "notes"'))


def test_a_template_that_names_no_input_is_refused_at_submit(board):
    with ModelServer() as server, pytest.raises(BadInput, match=r'"write".*Did you mean "topic"'):
        run_stage(board, react(server, user="Write on {topik}."), params={"topic": "tides"})


def test_half_an_answer_goes_to_the_next_stage_only_by_consent(board):
    with ModelServer([["The tide", Stop("max_tokens")]]) as server:
        asked = {"params": {"instruction": "Write."}}
        stopped = run_stage(board, react(server), **asked)
        kept = run_stage(board, react(server, {"keep_unfinished": True}), **asked)

    assert (stopped.state, kept.state) == ("failed", "completed")
    assert "Raise max_tokens" in stopped.error.message


def test_an_adapter_is_refused_without_the_params_that_it_was_tested_with(board, project):
    project.write("finalist/ADAPTER.md", "Be brief.")
    project.write("finalist/agent-params.json", {"max_turns": 3})
    stage = {"params": {"instruction": "Write."}, "folders": {"adapter": "finalist"}}
    with ModelServer() as server:
        with pytest.raises(BadInput, match="max_turns"):
            run_stage(board, react(server, {"adapter": "finalist"}))
        assert run_stage(board, react(server), **stage).error.code == "AGENT_PARAMS_REFUSED"
        assert run_stage(board, react(server, max_turns=3), **stage).state == "completed"


def test_numbers_in_a_clis_arguments_stay_as_they_were_typed(board, project):
    project.write(
        "map.yaml",
        "roles: {writer: {adapter: pipeline, config: {agent: codex, params: {args: [3.10, true], env: {ZIP: 04109}}}}}",
    )
    run = board.submit({"stages": [{"id": "write", "role": "writer"}]}, "map.yaml", mode="dry-run")
    run.wait(120)

    assert run.card("write").output["params"] == {"args": ["3.10", "true"], "env": {"ZIP": "04109"}}


def test_a_kernel_search_takes_its_address_from_dot_env_and_stops_at_an_empty_account(board, project):
    with ModelServer([Status(400, message="Your credit balance is too low.")]) as server:
        project.write(".env", f"VLLM_BASE_URL={server.url}\n")
        evolution = {"conversations": 3, "parallel": 1}
        config = {"data": DATASET, "llm": "vllm/tiny", "allow_unsandboxed": True, "evolution": evolution}
        card = run_stage(board, {"adapter": "kernel-search", "config": config})

    assert (card.error.code, len(server.requests)) == ("ACCESS_REFUSED", 1)


def test_a_kernel_search_says_how_many_conversations_were_cut_off(board):
    with ModelServer([["First I will", Stop("max_tokens")]]) as server:
        config = {"data": DATASET, "llm": server.model(), "allow_unsandboxed": True}
        card = run_stage(board, {"adapter": "kernel-search", "config": config})

    assert card.output["conversations"][0]["ended_by"] == "max_tokens"
    assert "1 of 1 conversations ended with a reply that was cut off" in card.summary


def test_a_client_that_an_agent_makes_on_import_keeps_loopback_from_the_proxy(project):
    with ModelServer(["direct"]) as server, ModelServer(["proxied"]) as proxy:
        project.write(
            "agent.py",
            f"""
            import httpx2
            from workers.pipelines import RunOutput

            client = httpx2.Client()

            def run(task, adapter):
                asked = {{"model": "m", "messages": []}}
                return RunOutput(client.post("{server.url}/chat/completions", json=asked).text)
            """,
        )
        project.env |= dict.fromkeys(["HTTP_PROXY", "http_proxy"], f"http://127.0.0.1:{proxy.port}")
        project.env |= dict.fromkeys(["NO_PROXY", "no_proxy"], "")
        role = {"adapter": "pipeline", "config": {"agent": "agent.py:run"}}
        project.write("flow.json", {"stages": [{"id": "ask", "role": "asker"}]})
        project.write("map.json", {"roles": {"asker": role}})
        project.run("submit", "flow.json", "--map", "map.json")
        project.run("poll", "last", "--wait")

    assert (len(server.requests), proxy.requests) == (1, [])
