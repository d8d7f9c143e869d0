"""Codex and Claude Code as cards: in their sandbox, cancelled, and evaluated. Only the model is scripted."""

import ssl
from itertools import takewhile
from pathlib import Path

import pytest

from dispatch.testing import inline_board
from tests.agents.clis import TASK, Codex, params_for
from tests.support.brokers import make_certificate
from tests.support.model_server import CALL_USD, ModelServer, Status
from tests.support.proxy import Proxy
from tests.support.waiting import descendants_running, is_alive, until
from workers.evaluation.request import evaluation_request
from workers.pipelines.agents.clis.logins import lent_login
from workers.pipelines.agents.registry import registered_agent


def act_once(project, name, params):
    stage = {"id": "act", "role": "actor", "params": {"instruction": "Look around."}}
    role = {"adapter": "pipeline", "config": {"agent": name, "params": params}}
    with inline_board(project.home) as board:
        [card] = board.submit({"stages": [stage]}, {"roles": {"actor": role}}).wait(120).cards
    assert (card.state, card.error) == ("completed", None)


def test_its_commands_see_only_the_variables_that_the_role_names(cli, project, monkeypatch):
    for name in ("CLOUD_ACCOUNT", "REGION", "COLOUR"):
        monkeypatch.setenv(name, name.lower())
    script = [cli.shell("echo seen: $CLOUD_ACCOUNT/$REGION/$SHADE"), "done"]
    with ModelServer(script) as server, ModelServer() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.root)
        params = params_for(cli, server, env=cli.params.get("env", {}) | {"SHADE": "$COLOUR"})
        role = {"adapter": "pipeline", "env": ["REGION"], "config": {"agent": cli.name, "params": params}}
        stage = {"id": "act", "role": "actor", "params": {"instruction": "Look around."}}
        with inline_board(project.home) as board:
            view = board.submit({"stages": [stage]}, [{"roles": {"actor": role}}]).wait(120)

    assert view.status == "completed"
    assert "seen: /region/colour" in server.requests[-1].tool_results[0]
    assert proxy.requests == []


def test_cancelling_the_card_ends_the_program_and_its_commands(cli, project, acting):
    script = [cli.shell("sleep 121 & wait")]
    with ModelServer(script) as server, inline_board(project.home) as board:
        run = board.submit(*acting(cli.name, **params_for(cli, server)))
        [command] = until(lambda: descendants_running("sleep", "121"), 120)
        ancestors = command.parents()
        # From the command up to the runner, which is the first process that is Python.
        started = [command, *takewhile(lambda each: "python" not in each.exe(), ancestors)]

        run.cancel()

        assert len(started) > 1
        until(lambda: not any(is_alive(each.pid) for each in started), 30)


@pytest.mark.parametrize("cli", [Codex()], indirect=True, ids=["codex"])
def test_an_evaluation_scores_it_with_the_adapters_tool(cli, project, adapter):
    project.write("tasks.jsonl", TASK | {"answer": "1.8288"})
    project.write("test.txt", TASK["id"])
    project.write(
        "judge.py",
        "def score(task, output): return task['answer'] in output.output and (output.log / 'tool-calls.jsonl').exists()",
    )
    with ModelServer(lambda request: request.tool_results[0] if request.turn else cli.old_unit) as server:
        agent = {"name": cli.name, "params": params_for(cli, server)}
        config = {
            "data": {"tasks": "tasks.jsonl", "test": "test.txt"},
            "agent": agent,
            "judge": {"path": "judge.py"},
        }
        request = evaluation_request(project.write("eval.json", config), adapter=str(adapter))
        with inline_board(project.home) as board:
            [card] = request.submit(board).wait(120).cards

    summary = card.output
    assert (summary["mean_score"], summary["errors"]) == (1, 0)
    assert summary["cost_usd"] == pytest.approx(2 * CALL_USD)


def test_by_default_its_commands_reach_nothing_of_the_node(cli, project, monkeypatch):
    monkeypatch.setenv("UNNAMED", "not-for-the-model")
    project.write("data/notes.txt", "handed over")
    files = [project.write("answers.txt", "42"), project.write(Path.home() / "diary.txt", "dear diary")]
    files.append(project.home / "store.sqlite")
    with ModelServer() as other:
        tries = [
            "cat notes.txt",
            *(f"head -c 20 {file} || echo hidden" for file in files),
            # The config's folder is shipped for the sake of data/notes.txt.
            "find /tmp -name answers.txt | grep . || echo hidden",
            "cat /proc/*/environ | grep -a UNNAMED=not || echo hidden",
            f"bash -c 'echo > /dev/tcp/127.0.0.1/{other.port}' || echo hidden",
        ]
        with ModelServer([cli.shell("exec 2> /dev/null; " + "; ".join(tries)), "done"]) as server:
            params = {"model": server.model(api_key_env="LAB_KEY"), "files": ["data/notes.txt"]}
            act_once(project, cli.name, params)

    printed = server.requests[-1].tool_results[0]
    assert "handed over" in printed and printed.count("hidden") == 6


def test_from_its_sandbox_it_reaches_a_provider_on_another_host(cli, project, tmp_path, monkeypatch):
    certificate, key = make_certificate(tmp_path, "DNS:provider.test")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.setenv(name, str(certificate))
    with ModelServer(["done"], tls=tls) as server, Proxy(server.port) as proxy:
        # The node's own proxy stands in for that host.
        monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")
        model = server.model(api_key_env="LAB_KEY", base_url="https://provider.test/v1")
        act_once(project, cli.name, {"model": model})

    assert server.requests and set(proxy.asked) == {"provider.test:443"}


def test_a_token_that_was_renewed_in_a_sandbox_is_kept(tmp_path):
    node_home, own_home = tmp_path / "node", tmp_path / "own"
    for folder in (node_home, own_home):
        folder.mkdir()
    (node_home / "auth.json").write_text("first")
    with lent_login(node_home, own_home, "auth.json", ["config.toml"]):
        (own_home / "auth.json").write_text("second")
        assert (node_home / "auth.json").read_text() == "second"
        (own_home / "new").write_text("third")
        (own_home / "new").replace(own_home / "auth.json")
    assert (node_home / "auth.json").read_text() == "third"


def test_in_its_sandbox_it_has_its_own_login_and_no_more_of_its_home(cli, project, monkeypatch):
    # The provider's real hosts stay out of the test's reach.
    monkeypatch.setattr(registered_agent(cli.name), "own_hosts", ())
    with ModelServer() as server:
        folder = Path.home() / {"codex": ".codex", "claude-code": ".claude"}[cli.name]
        history = project.write(folder / "history.jsonl", "what the user asked last week")
        server.script = [cli.shell(f"cat {history} || echo hidden"), "done"]
        cli.log_in(project, folder, server)
        act_once(project, cli.name, {"model": "tiny"})

    assert server.requests[-1].headers["authorization"] == "Bearer dummy-login"
    assert "hidden" in server.requests[-1].tool_results[0]


def test_a_failed_card_keeps_the_workspace_without_the_key(cli, project, acting):
    script = [cli.shell("echo $LAB_KEY > seen.txt"), Status(401, message="no dummy-key here")]
    with ModelServer(script) as server, inline_board(project.home) as board:
        run = board.submit(*acting(cli.name, **params_for(cli, server)))
        view = run.wait(120)
        kept = run.save_artifact("act", "log", project.folder / "kept")

    assert view.cards[0].error.code == "ACCESS_REFUSED"
    assert "no [REDACTED] here" in view.cards[0].error.message
    assert [file.read_text() for file in kept.rglob("seen.txt")] == ["[REDACTED]\n"]
    assert not any("dummy-key" in file.read_text() for file in kept.rglob("agent-*"))
