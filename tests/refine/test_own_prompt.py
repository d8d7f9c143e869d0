"""A refinement without an adapter starts from the prompt that the agent has."""

import json

import pytest

from dispatch import BadInput
from tests.kernels.support import need_sandbox
from tests.support.model_server import ModelServer
from workers.pipelines.agents.prompt_checks import AgentPrompts
from workers.pipelines.agents.react import ReactAgent
from workers.pipelines.prompt_adapters import own_prompt, with_adapters_prompt


def test_the_winner_takes_the_place_of_the_agents_prompt_on_seeded_splits(study):
    need_sandbox()

    def reply(request):
        if "You improve an adapter" in request.system:
            return '<file path="ADAPTER.md">Say yes.</file>'
        return "yes" if request.system == "Say yes." else "no"

    rows = [{"question": f"Is {n} a number?", "answer": "yes"} for n in range(12)]
    study.project.write("tasks.jsonl", "\n".join(map(json.dumps, rows)))
    with ModelServer(reply) as server:
        params = {"model": server.model(), "prompt": "prompt.md"}
        config = {
            "data": {"tasks": "tasks.jsonl", "split": {"train": 0.3, "test": 0.7}},
            "agent": {"name": "react", "params": params},
            "judge": "exact",
            "refine": {"proposer": {"model": "default"}, "candidates": 1, "confirm_repeats": 1},
        }
        study.project.write("run.yaml", config)
        stage = {
            "id": "use",
            "role": "user",
            "params": {"instruction": "Well?"},
            "folders": {"adapter": "refine.artifacts.adapter"},
        }
        run = study.submit(
            {"user": {"adapter": "pipeline", "config": {"agent": "react", "params": params}}}, [stage]
        )
        assert run.card("refine").details["diff"][-2:] == ["-Answer.", "+Say yes."]
        run.approve("refine")
        run.wait(250)
    assert run.output("use")["output"] == "yes"
    [proposing] = [each for each in server.requests if "You improve" in each.system]
    assert '<file path="ADAPTER.md">\nAnswer.\n</file>' in proposing.prompt
    assert {each.system for each in server.requests if each is not proposing} == {"Answer.", "Say yes."}


@pytest.mark.parametrize(
    ("params", "setting"),
    [
        ({"prompt": "Be brief.", "user": "Q: {question}"}, "prompt"),
        ({"user": "Q: {question}"}, "user"),
        ({}, "prompt"),
        ({"prompt": "Be brief. {context}"}, None),
    ],
)
def test_which_prompt_is_improved(tmp_path, params, setting):
    found = own_prompt(ReactAgent, params, tmp_path)
    assert (found and found.setting) == setting


@pytest.mark.parametrize(
    ("template", "cause"),
    [("{question} Say {answer}.", "may not add {answer}"), ("Guess.", "must keep {question}")],
)
def test_an_adapter_cannot_change_which_fields_the_agent_sees(tmp_path, template, cause):
    (tmp_path / "ADAPTER.md").write_text(template)
    (tmp_path / "agent-prompt.json").write_text('{"replaces": "message"}')
    with pytest.raises(BadInput, match=cause):
        with_adapters_prompt(AgentPrompts(ReactAgent, "Q: {question}", ""), {}, tmp_path)
