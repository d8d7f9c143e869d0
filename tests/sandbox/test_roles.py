"""Which roles get a sandbox, and what happens where there is none."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from dispatch import BadInput
from dispatch.compiler.compilation import compile_run
from dispatch.fleet.environments import Environment
from dispatch.fleet.roles.prepared_roles import PreparedRole
from dispatch.model.contract.role import Role
from dispatch.runner.pools import RunnerPools
from dispatch.settings import Settings
from tests.support.waiting import until

IS_SANDBOXED = "result = 'DISPATCH_SANDBOX' in os.environ"


@pytest.fixture
def bare_path(tmp_path):
    """A PATH on which there is no bubblewrap."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "true").symlink_to(shutil.which("true"))
    return str(folder)


def test_without_bubblewrap_only_live_work_that_needs_it_is_refused(cards, board, bare_path, monkeypatch):
    monkeypatch.setenv("PATH", bare_path)
    with pytest.raises(BadInput, match=r"roles\.coder.*apt install bubblewrap.*sandbox: false"):
        board.submit(*cards.files(IS_SANDBOXED))
    assert board.runs() == []
    for mode, status in [("dry-run", "planned"), ("mock", "completed")]:
        assert board.submit(*cards.files(IS_SANDBOXED), mode=mode).wait(120).status == status
    assert cards.results(board, IS_SANDBOXED, sandbox=False) == [False]
    assert cards.results(board, IS_SANDBOXED, sandbox={"required": False}) == [False]
    # In a process of its own, since the kernels remember whether bubblewrap works.
    printed = cards.project.run("doctor", env={"PATH": bare_path, "COLUMNS": "200"}).stdout
    assert re.search(r"sandbox +missing .*apt install bubblewrap", printed)


def test_a_bubblewrap_that_cannot_start_is_refused_with_its_reason(cards, board, bare_path, monkeypatch):
    program = Path(bare_path, "bwrap")
    program.write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", bare_path)
    with pytest.raises(BadInput, match=r"No permissions to create new namespace.*Allow user namespaces"):
        board.submit(*cards.files(IS_SANDBOXED))


def test_a_node_without_bubblewrap_leaves_the_cards_to_one_that_has_it(cards, served, bare_path):
    served.node(env={"PATH": bare_path})
    served.run("submit", *cards.arguments(IS_SANDBOXED))
    board = served.board()
    [why] = until(lambda: [why for node in board.nodes() for why in node.unfit.values()])
    assert "apt install bubblewrap" in why
    assert [card.state for card in board.run("last").cards()] == ["ready"]
    served.node()
    assert board.run("last").wait(120).cards[0].output is True


def test_a_cli_role_that_was_stored_without_the_key_gets_the_default(cards, project, bare_path, monkeypatch):
    config = {"agent": "claude-code", "params": {"command": sys.executable}}
    workflow = {"stages": [{"id": "act", "role": "actor", "params": {"instruction": "Act."}}]}
    monkeypatch.setenv("PATH", bare_path)
    settings = Settings.load()
    runtime_map = {"roles": {"actor": {"adapter": "pipeline", "config": config}}}
    compiled = compile_run(workflow, [runtime_map], goal="", mode=None, settings=settings)
    stored = Role.model_validate(compiled.plan.roles["actor"].model_dump(exclude={"sandbox"}))
    pools = RunnerPools()
    prepared = PreparedRole(stored, [stored], compiled.bundle.blobs.get, pools, Environment.here(settings))
    pools.close()
    assert "bubblewrap is not installed" in prepared.problems[0]


@pytest.mark.parametrize(
    ("role", "message"),
    [
        ({"sandbox": "yes please"}, "should be true, false, or settings"),
        ({"sandbox": {"netwrok": "host"}}, 'Did you mean "network"'),
        ({"sandbox": {"network": "open"}}, r"sandbox\.network: unknown value"),
        ({"sandbox": {"read": "/data"}}, r"sandbox\.read: .*list"),
        ({"sandbox": {"read": ["no-such-folder"]}}, "there is nothing at .*no-such-folder"),
        ({"sandbox": {"write": ["/tmp"]}}, "has its own /tmp"),
        ({"sandbox": {"allow": ["*"]}}, "should be a host"),
        ({"sandbox": {"allow": ["localhost:80"]}}, "any below 1024"),
        ({"sandbox": {"models": [{"model": "m", "api_key": "sk-" + "a1B2" * 10}]}}, "is a credential"),
        ({"adapter": "manual", "config": {}}, "a person does its work"),
    ],
)
def test_a_sandbox_that_cannot_be_what_it_says_is_refused(cards, board, role, message):
    with pytest.raises(BadInput, match=message):
        board.submit(*cards.files("pass", **role))


def test_a_misspelt_path_to_hide_is_not_passed_over(cards, board):
    [warning] = board.check(*cards.files("pass", sandbox={"hide": ["solutons"]})).warnings
    assert re.search(r"sandbox\.hide: there is nothing at .*solutons", warning)
