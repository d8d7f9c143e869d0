"""The real Codex and Claude Code, with an empty home and a dummy key."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.model_server import Call
from tests.support.servers import TOOLS, require
from workers.pipelines.agents.clis.codex import toml

PROGRAMS = TOOLS / "agent-clis" / "node_modules" / ".bin"

TASK = {"id": "sea/1", "question": "--How long is a fathom? 水深 $(id)"}


class Codex:
    name = "codex"
    # Its own sandbox needs kernel features that a CI container may lack.
    params = {
        "codex_sandbox": "danger-full-access",
        "args": [f"-cmodel_providers.dispatch.{kind}_max_retries=0" for kind in ("request", "stream")],
    }
    old_unit = Call("old_unit", {"unit": "fathom"}, "mcp__length_notes")

    def shell(self, command):
        return Call("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000})

    def log_in(self, project, folder, server):
        project.write(folder / "auth.json", {"OPENAI_API_KEY": "dummy-login"})
        provider = {"name": "own", "base_url": server.url, "requires_openai_auth": True}
        settings = {"model_provider": "own", "model_providers.own": provider, "analytics.enabled": False}
        project.write(
            folder / "config.toml", "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
        )


class ClaudeCode:
    name = "claude-code"
    params = {"env": {"CLAUDE_CODE_MAX_RETRIES": 0}}
    old_unit = Call("mcp__length_notes__old_unit", {"unit": "fathom"})

    def shell(self, command):
        return Call("Bash", {"command": command})

    def log_in(self, project, folder, server):
        login = {"accessToken": "dummy-login", "expiresAt": 10**14, "scopes": ["user:inference"]}
        project.write(folder / ".credentials.json", {"claudeAiOauth": login})
        variables = {"ANTHROPIC_BASE_URL": server.root, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        project.write(folder / "settings.json", {"env": variables})


@pytest.fixture(params=[Codex(), ClaudeCode()], ids=lambda cli: cli.name)
def cli(request, project, tmp_path, monkeypatch):
    require((PROGRAMS / "codex").exists() and (PROGRAMS / "claude").exists(), "agent-clis")
    node = Path(require(shutil.which("node"), "node")).parent
    for name in list(os.environ):
        if not name.startswith(("PYTEST_", "PYTHONPATH")):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{PROGRAMS}:{node}:/usr/bin:/bin")
    monkeypatch.setenv("LAB_KEY", "dummy-key")
    project.env = os.environ | {
        name: value for name, value in project.env.items() if name.startswith("DISPATCH_")
    }
    return request.param


def params_for(cli, server, **more):
    return cli.params | {"model": server.model(api_key_env="LAB_KEY")} | more
