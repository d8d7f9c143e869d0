"""The real Claude Code and Codex in a git folder, with an empty home and a dummy key, against a scripted server."""

import re

from dispatch.testing import inline_board
from tests.agents.clis import cli, params_for  # noqa: F401
from tests.git.stages import errors
from tests.support.model_server import ModelServer


def test_a_coding_agent_commits_and_edits_in_its_checkout(cli, project, repo):  # noqa: F811
    def reply(request):
        if request.tool_results:
            return "Done."
        folder = re.search(r"is at (\S+)\. Make", request.prompt)[1]
        return cli.shell(f"cd {folder} && echo two >> app.py && git commit -qam Second && echo new > notes")

    stage = {
        "id": "fix",
        "role": "coder",
        "params": {"instruction": "Fix it."},
        "folders": {"code": {"git": str(repo)}},
    }
    with ModelServer(reply) as server, inline_board(project.home) as board:
        role = {"adapter": "pipeline", "config": {"agent": cli.name, "params": params_for(cli, server)}}
        run = board.submit({"stages": [stage]}, {"roles": {"coder": role}})
        run.wait(200)
        assert errors(run) == {}
        (diff,) = run.card("fix").diffs
    assert [each[13:] for each in diff.commits] == ["Second"], server.requests[-1].tool_results
    assert re.findall(r"(?m)^\+\+\+ b/(.*)", diff.text) == ["app.py", "notes"]
