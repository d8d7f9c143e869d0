"""A real Hermes profile and real coding agents as proposers. Only their models are scripted."""

import json
import re
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

from dispatch import BadInput
from tests.agents.clis import PROGRAMS, cli, params_for  # noqa: F401
from tests.hermes.real_hermes import RealHermes
from tests.support.model_server import ModelServer
from tests.support.waiting import until


def test_a_hermes_profile_edits_the_candidate_in_place(study, tmp_path):
    given = []

    def edit(card):
        folders = dict(re.findall(r'The folder "(\w+)" is at (.*)', card["body"]))
        files = [file for file in Path(card["workspace_path"]).rglob("*") if file.is_file()]
        given.extend([card["body"], *(file.read_text() for file in files)])
        return [
            ("write_file", {"path": f"{folders['candidate']}/ADAPTER.md", "content": "apples\n"}),
            ("kanban_complete", {"summary": "Named apples.", "metadata": {"files": ["ADAPTER.md"]}}),
        ]

    with closing(RealHermes(tmp_path)) as hermes:
        hermes.wait_until_serving()
        hermes.model.scripts = defaultdict(lambda: edit)
        config = {
            "profile": "herdev",
            "backend": "kanban-cli",
            "live_ack": True,
            "hermes_bin": str(hermes.cli),
            "env": hermes.env,
        }
        study.configure({"role": "editor"}, candidates=1)
        editor = {"adapter": "hermes-live", "mode": "live", "config": config | {"poll_interval_ms": 2000}}
        run = study.start({"editor": editor})
        until(lambda: any(card.external_id for card in run.cards(role="editor")), 200)
        hermes.tick("default")
        run.wait(250)

    result = run.output("refine")
    assert (result["finalist"], result["candidates"][1]["note"]) == ("r1-1", "Named apples.")
    assert "raw trace of search-question-3" in str(given) and "heldout" not in str(given)


def test_a_coding_agent_searches_the_history_and_edits_the_candidate(cli, study):  # noqa: F811
    def script(request):
        if request.turn:
            return "Named what the feedback names."
        folders = dict(re.findall(r'The folder "(\w+)" is at (\S+)\. ', request.prompt))
        return cli.shell(
            f"grep -rho 'about apples' {folders['history']} | head -1 > {folders['candidate']}/ADAPTER.md"
        )

    study.configure({"role": "editor"}, candidates=1)
    with ModelServer(script) as server:
        editor = {"adapter": "pipeline", "config": {"agent": cli.name, "params": params_for(cli, server)}}
        run = study.submit({"editor": editor})
    assert run.output("refine")["diff"].endswith("+about apples\n"), server.requests[-1].tool_results
    assert "heldout" not in str([request.body for request in server.requests])


def test_a_cli_that_stands_in_for_the_proposing_model_has_a_sandbox(cli, study, monkeypatch):  # noqa: F811
    with ModelServer(['<file path="ADAPTER.md">\nKnow apples.\n</file>']) as server:
        config = study.configure(
            {"model": server.model(provider=cli.name, api_key_env="LAB_KEY")}, candidates=1
        )
        only_the_agent_is_free = {"sandbox": {"profiles": {"rollout": {"enabled": False}}}}
        study.project.write(config, json.loads(config.read_text()) | only_the_agent_is_free)
        run = study.submit()
    assert run.output("refine")["diff"].endswith("+Know apples.\n")
    monkeypatch.setenv("PATH", str(PROGRAMS))
    with pytest.raises(BadInput, match=r"refine\.proposer: it needs a sandbox"):
        study.start()
