"""One run of the real Codex or Claude Code, against a scripted server."""

import json
import os
import subprocess
import tomllib
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, strategies as st

from dispatch import Retryable
from tests.agents.clis import TASK, ClaudeCode, Codex, params_for
from tests.support.model_server import CALL_USD, Call, ModelServer, Status, Stop
from tests.support.waiting import is_alive, until
from workers.llm import AccessRefused, ModelError, RequestedTool, bound_to, make_model, resolve_model
from workers.pipelines.agents.base import AgentFailed
from workers.pipelines.agents.clis.codex import toml
from workers.pipelines.agents.clis.workspace import nested


def test_it_gets_the_adapter_and_calls_its_tool_over_mcp(cli, project, adapter, make_agent):
    project.write("data/notes.txt", "from the task")
    project.write(".git/HEAD", "ref: refs/heads/main\n")
    for name in ("AGENTS.md", "CLAUDE.md"):
        project.write(name, "Rules of the folder above.")
        project.write(f"own/{name}", "Rules of the task.")
    (adapter / "old_units.py").write_text(
        "import os\ndef old_unit(unit): return {'metres': 1.8288, 'has_key': 'LAB_KEY' in os.environ}"
    )
    for name in (".codex/AGENTS.md", ".claude/CLAUDE.md"):
        project.write(Path.home() / name, "Rules of the node's home.")
    untouched = sorted(adapter.rglob("*"))
    with ModelServer([cli.old_unit, cli.shell("cp data/notes.txt out.txt"), "1.8288 m"]) as server:
        params = params_for(
            cli, server, prompt="{question}", files=["data", "own/AGENTS.md", "own/CLAUDE.md"]
        )
        result = make_agent(cli.name, **params).run(TASK, adapter)

    last = server.requests[-1]
    assert "old-fashioned unit" in json.dumps(server.requests[0].body["tools"])
    assert '"metres":1.8288' in last.tool_results[0] and '"has_key":true' in last.tool_results[0]
    audited = json.loads((result.log / "tool-calls.jsonl").read_text())
    assert (audited["tool"], audited["arguments"], audited["status"]) == (
        "old_unit",
        {"unit": "fathom"},
        "ok",
    )
    everything = json.dumps(last.body)
    for expected in (
        "### Lengths",
        "1 ft = 0.3048 m",
        "Rules of the task.",
        "- units:",
        "Double-checks a length",
    ):
        assert expected in everything
    assert "folder above" not in everything and "node's home" not in everything
    assert TASK["question"] in last.prompt and last.headers["authorization"] == "Bearer dummy-key"
    assert (result.output, result.tokens, result.cost_usd) == ("1.8288 m", 330, pytest.approx(3 * CALL_USD))
    assert (result.log / "out.txt").read_text() == "from the task"
    assert all(
        json.loads(line) for line in next(result.log.glob("agent-*.jsonl")).read_text().split("\n") if line
    )
    assert sorted(path for path in adapter.rglob("*") if "__pycache__" not in path.parts) == untouched


@pytest.mark.parametrize("cli", [ClaudeCode()], indirect=True, ids=["claude-code"])
def test_a_subagent_gets_its_instructions_and_its_tokens_are_counted(cli, adapter, make_agent):
    manifest = {"template": {"id": "checks", "version": "1"}, "exports": {"agents": "agents"}}
    (adapter / "adapter.yaml").write_text(json.dumps(manifest))
    delegate = {
        "description": "check",
        "prompt": "Check it.",
        "subagent_type": "unit-checker",
        "run_in_background": False,
    }

    def script(request):
        return "fine" if request.turn or "Divide the answer" in request.system else Call("Agent", delegate)

    with ModelServer(script) as server:
        result = make_agent(cli.name, **params_for(cli, server)).run(TASK, adapter)

    assert "Divide the answer" in server.requests[1].system
    assert (len(server.requests), result.tokens) == (3, 330)


def test_a_baseline_has_nothing_deployed_and_no_made_up_cost(cli, make_agent):
    with ModelServer(["about 2 m"]) as server:
        params = cli.params | {"model": server.model(price=None)}
        result = make_agent("cli", backend=cli.name, **params).run(TASK, None)

    assert (result.output, result.tokens, result.cost_usd) == ("about 2 m", 110, None)
    assert [file.name for file in result.log.iterdir() if not file.name.startswith("agent-")] == []


@pytest.mark.parametrize(
    ("code", "kind"), [(429, Retryable), (500, Retryable), (0, Retryable), (401, ModelError)]
)
def test_an_api_error_is_never_an_answer(cli, make_agent, code, kind):
    with ModelServer([Status(code)]) as server, bound_to(None) as meter, pytest.raises(kind):
        make_agent(cli.name, **params_for(cli, server)).run(TASK, None)

    assert server.requests and meter.cost_usd == 0


@pytest.mark.parametrize(
    "fault",
    [
        Status(400, message="Your credit balance is too low."),
        Status(
            429,
            details={"type": "insufficient_quota", "code": "insufficient_quota"},
            message="insufficient_quota",
        ),
        Status(404, message="The model tiny does not exist."),
    ],
    ids=lambda fault: fault.code,
)
def test_an_empty_account_or_an_unknown_model_is_a_reason_to_stop(cli, make_agent, fault):
    with ModelServer([fault]) as server, pytest.raises(AccessRefused):
        make_agent(cli.name, **params_for(cli, server)).run(TASK, None)


def test_a_missing_login_is_known_without_a_status(make_agent):
    # As Claude Code 2.1.358 reports it.
    events = [
        {"type": "assistant", "message": {"id": "1", "usage": {}}, "error": "authentication_failed"},
        {
            "type": "result",
            "subtype": "success",
            "is_error": True,
            "api_error_status": None,
            "result": "Log in",
        },
    ]

    assert make_agent("claude-code").report(iter(events)).refuses_access


@pytest.mark.parametrize(
    ("message", "is_temporary"),
    [
        ("Quota exceeded. Check your plan and billing details.", False),
        ("Your workspace is out of credits. Add credits to continue.", False),
        ("You hit your spend cap set in your workspace.", False),
        ("rate limit exceeded: slow down", True),
        ("Error while reading the server response: reset", True),
    ],
)
def test_codex_is_understood_where_it_gives_no_status(make_agent, message, is_temporary):
    report = make_agent("codex").report(iter([{"type": "turn.failed", "error": {"message": message}}]))

    assert (report.is_temporary, report.refuses_access) == (is_temporary, not is_temporary)


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
def test_a_reply_that_ends_early_is_named(cli, make_agent, reason):
    with ModelServer([["Half an", Stop(reason)]]) as server:
        result = make_agent(cli.name, **params_for(cli, server)).run(TASK, None)

    assert (result.output, result.extra["stopped_by"]) == ("", reason)


@pytest.mark.parametrize("cli", [Codex()], indirect=True, ids=["codex"])
def test_the_cost_of_codexs_subagents_is_unknown(cli, make_agent):
    def script(request):
        if request.turn or "Check it." in request.prompt:
            return "done"
        return Call("spawn_agent", {"message": "Check it."}, "multi_agent_v1")

    with ModelServer(script) as server, bound_to(None) as meter:
        result = make_agent(cli.name, **params_for(cli, server)).run(TASK, None)

    assert (result.output, result.cost_usd, meter.cost_usd) == ("done", None, None)


@pytest.mark.parametrize("cli", [Codex()], indirect=True, ids=["codex"])
def test_a_node_on_which_codexs_sandbox_cannot_start_says_so(cli, make_agent, tmp_path, monkeypatch):
    bwrap = tmp_path / "bin" / "bwrap"
    bwrap.parent.mkdir()
    # Codex reads its help first, and takes its own copy if this one lacks a flag.
    bwrap.write_text(
        "#!/bin/sh\n"
        '[ "$1" = --help ] && echo --argv0 --perms --as-pid-1 --ro-bind-fd && exit\n'
        "echo 'bwrap: No permissions to create a new namespace' >&2; exit 1\n"
    )
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", f"{bwrap.parent}:{os.environ['PATH']}")

    [problem] = make_agent("codex").problems()

    assert "No permissions" in problem and "danger-full-access" in problem
    assert make_agent("codex", codex_sandbox="danger-full-access").problems() == []
    # The sandbox may also break after the node has checked it. Codex takes no bwrap from a writable folder.
    with ModelServer([cli.shell("true"), "done"]) as server, pytest.raises(Retryable, match="No permissions"):
        make_agent("codex", model=server.model(), codex_sandbox="read-only").run(TASK, None)


@pytest.mark.parametrize("cli", [ClaudeCode()], indirect=True, ids=["claude-code"])
def test_a_named_endpoint_switches_the_other_clouds_off(cli, make_agent, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    agent = make_agent(cli.name, model={"base_url": "http://127.0.0.1:1", "model": "tiny"})

    assert "CLAUDE_CODE_USE_BEDROCK" not in agent.inherited_variables()
    assert agent.prepare(tmp_path, None).env["CLAUDE_CODE_USE_BEDROCK"] == ""


@pytest.mark.parametrize("cli", [Codex()], indirect=True, ids=["codex"])
def test_an_answer_given_during_a_tools_outage_is_not_scored(cli, adapter, make_agent):
    (adapter / "old_units.py").write_text(
        "import dispatch\ndef old_unit(unit): raise dispatch.Retryable('down')"
    )

    with (
        ModelServer([cli.old_unit, "about 2 m"]) as server,
        pytest.raises(Retryable, match=r"old_unit.*down"),
    ):
        make_agent(cli.name, **params_for(cli, server)).run(TASK, adapter)


def test_a_run_whose_tools_did_not_start_is_an_error(cli, adapter, make_agent):
    code = f"import os\nassert os.getpid() == {os.getpid()}\ndef old_unit(unit): pass"
    (adapter / "old_units.py").write_text(code)

    with ModelServer(["about 2 m"]) as server, pytest.raises(AgentFailed, match="length_notes"):
        make_agent(cli.name, **params_for(cli, server)).run(TASK, adapter)


def test_it_waits_out_a_rate_limit_without_losing_its_turns(cli, make_agent):
    limits = [Status(429, {"Retry-After": "1"})]

    def script(request):
        return cli.shell("true") if not request.turn else limits.pop() if limits else "done"

    with ModelServer(script) as server:
        result = make_agent(cli.name, **params_for(cli, server, args=[], env={})).run(TASK, None)

    assert [request.turn for request in server.requests] == [0, 1, 1]
    assert (result.output, result.cost_usd) == ("done", pytest.approx(2 * CALL_USD))


def test_a_crash_is_an_error_with_what_the_program_said(cli, make_agent):
    with ModelServer() as server, pytest.raises(AgentFailed, match=r"(?s)exit code [12].*--no-such-flag"):
        make_agent(cli.name, **params_for(cli, server, args=["--no-such-flag"])).run(TASK, None)


def test_when_time_runs_out_all_that_it_started_is_ended(cli, make_agent, tmp_path, monkeypatch):
    pid_file, wait = tmp_path / "pid", subprocess.Popen.wait

    def time_out_once_it_is_busy(process, timeout=None):
        # The program gets what is left of its 77 seconds.
        if timeout is None or not 60 < timeout <= 77:
            return wait(process, timeout)
        until(lambda: pid_file.exists() and pid_file.read_text())
        return wait(process, 0)

    monkeypatch.setattr(subprocess.Popen, "wait", time_out_once_it_is_busy)
    script = [["Half an answer", cli.shell(f"sleep 120 & echo $! > {pid_file}; wait")]]
    with (
        ModelServer(script) as server,
        bound_to(None) as meter,
        pytest.raises(AgentFailed, match="after 77 s"),
    ):
        make_agent(cli.name, **params_for(cli, server, timeout_s=77)).run(TASK, None)

    until(lambda: not is_alive(int(pid_file.read_text())), 20)
    assert meter.cost_usd is None


def test_it_serves_as_a_chat_model_with_none_of_its_own_tools(cli, tmp_path):
    asked = {"content": "Looking.", "tool_calls": [{"name": "look_up", "arguments": {"unit": "ell"}}]}
    script = [cli.shell(f"touch {tmp_path / 'ran'}"), f"Here:\n```json\n{json.dumps(asked)}\n```"]
    with ModelServer(script) as server, bound_to(None) as meter:
        model = make_model(resolve_model(server.model(provider=cli.name, api_key_env="LAB_KEY")))
        reply = model.complete([{"role": "user", "content": "An ell?"}], [{"name": "look_up"}], "Be brief.")

    assert (reply.content, reply.tool_calls) == (
        "Looking.",
        [RequestedTool("call_0_0", "look_up", {"unit": "ell"})],
    )
    assert all(text in server.requests[0].prompt for text in ("An ell?", "look_up", "Be brief."))
    assert not (tmp_path / "ran").exists()
    assert not {"Bash", "Read", "exec_command", "view_image"} & set(server.requests[0].tools)
    assert (meter.tokens, meter.cost_usd) == (220, pytest.approx(2 * CALL_USD))


@pytest.mark.parametrize("cli", [ClaudeCode()], indirect=True, ids=["claude-code"])
def test_a_subagents_model_is_charged_its_own_part(cli, make_agent, tmp_path):
    def script(request):
        if "haiku" in request.body["model"] or request.turn:
            return "done"
        return Call(
            "Agent", {"description": "Look", "prompt": "Look", "model": "haiku", "run_in_background": False}
        )

    card = mock.Mock(named_variables=[], workdir=tmp_path)
    with ModelServer(script) as server, bound_to(card):
        login = {
            "ANTHROPIC_BASE_URL": server.model()["base_url"].removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "$LAB_KEY",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        }
        result = make_agent(cli.name, model="sonnet", env=login).run(TASK, None)

    charges = {call.kwargs["model"]: call.args[0] for call in card.charge.call_args_list}
    assert charges.keys() == {request.body["model"] for request in server.requests}
    assert len(charges) == 2 and sum(charges.values()) == pytest.approx(result.cost_usd)


@given(st.dictionaries(st.text(), st.text() | st.lists(st.text()) | st.booleans()))
def test_any_text_survives_as_toml(value):
    assert tomllib.loads(f"key = {toml(value)}") == {"key": value}


def test_headings_are_nested_except_in_code():
    code = "````sh\n# comment\n```\n# still code\n````\n"

    assert nested(f"# A\n{code}##### B\n#tag") == f"### A\n{code}###### B\n#tag"
