import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dispatch import BadInput, NotFound, Refused
from dispatch.fleet.supervision.local import LocalFleet
from dispatch.model.security.callers import BOARD_TOKEN
from dispatch.model.values import FileContent
from dispatch.settings import Settings
from dispatch.testing import inline_board
from tests.registry.work import STEPS, outputs, register, write_roles
from tests.support.repositories import commit, make_repository
from tests.support.waiting import until

ISSUE = """
parameters:
  issue: {type: integer, minimum: 1, description: Its number}
stages:
  - {id: look, role: report, inputs: {issue: parameters.issue}}
"""
WITH_FILES = """
parameters:
  issue: {type: integer}
  rows: {type: file, default: rows.csv}
  style: {type: file, default: style.md}
stages:
  - {id: each, role: report, for_each: parameters.rows}
  - {id: fixed, role: report, for_each: {file: rows.csv}}
  - {id: inner, workflow: inner.yaml, with: {number: parameters.issue, style: parameters.style}}
"""
INNER = """
parameters: {number: {type: integer}, style: {type: file}}
stages:
  - {id: look, role: report, inputs: {number: parameters.number, style: parameters.style}, folders: {data: data}}
"""


def register_with_files(board, project):
    project.write("flow/rows.csv", "title\nSlow\n")
    project.write("flow/style.md", "Be brief.")
    project.write("flow/inner.yaml", INNER)
    project.write("flow/data/facts.txt", "")
    return register(board, project, WITH_FILES)


def age_store(project):
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store, store:
        store.execute("UPDATE blobs SET used_at = 0")
        store.execute("UPDATE workflows SET retired_at = 0 WHERE retired_at IS NOT NULL")


def test_all_that_is_registered_outlives_its_folder_a_prune_and_a_move_to_another_store(project, postgres):
    with inline_board(project.home) as board:
        register(board, project, ISSUE)
        register_with_files(board, project)
        rows = project.write("nightly.csv", "title\nNightly\n")
        board.schedules.add("triage", cron="0 2 29 2 *", parameters={"issue": 1, "rows": rows})
        token = board.tokens.add("ci", "submit")
        shutil.rmtree(project.folder / "flow")
        age_store(project)
        assert board.prune(0)["blobs"] == 3, (
            "the first version's text, and the manifest and text of its snapshot"
        )
    with project.board() as stopped:
        stopped.backup("backup", move=True)

    with inline_board(project.folder / "other", store_url=postgres.new_database()) as board:
        board.restore("backup")
        run = board.workflows.start("triage", parameters={"issue": 42}, by=board.tokens.verify(token))
        with pytest.raises(Refused, match="already"):
            board.tokens.add("ci", "view")

        found = outputs(run)
        assert [each["item"] for each in found["each"] + found["fixed"]] == [{"title": "Slow"}] * 2
        assert found["inner"]["look"]["inputs"] == {"number": 42, "style": "Be brief."}
        assert found["inner"]["look"]["files"] == {"data": ["facts.txt"]}
        summary = run.summary()
        assert (summary.registered_as, summary.version, summary.submitted_by) == ("triage", 2, "ci")
        assert run.events()[0].detail == {"by": "ci", "workflow": "triage", "version": "2"}
        # This compiles the schedule's parameters, and so reads its file.
        assert register_with_files(board, project).version == 3
        assert board.schedules.get("triage").parameters == {"issue": 1, "rows": "nightly.csv"}


def test_a_run_keeps_its_version_until_it_is_refreshed_or_rerun(board, project):
    workflow = "parameters: {note: {type: file}}\nstages: [{id: a, role: fail_at_first, inputs: {note: parameters.note}}]"
    register(board, project, workflow)
    note = {"note": FileContent("note.txt", b"Hello")}
    kept, refreshed = (board.workflows.start("triage", parameters=note) for _ in range(2))
    assert kept.wait().status == refreshed.wait().status == "failed"
    project.write("flow/steps.py", STEPS.replace('first",', 'second",'))
    assert board.workflows.register("triage", "flow/flow.yaml", "flow/map.json").version == 2
    shutil.rmtree(project.folder / "flow")

    kept.retry()
    refreshed.retry(refresh=True)
    rerun = kept.rerun("a", by=BOARD_TOKEN)
    assert rerun.wait().status == "failed"
    rerun.retry()

    assert "have changed" in kept.warnings[0]
    found = [(run.summary().version, outputs(run)["a"]["code"]) for run in (kept, refreshed, rerun)]
    assert found == [(1, "first"), (2, "second"), (2, "second")]
    assert outputs(rerun)["a"]["inputs"] == {"note": "Hello"}
    board.workflows.remove("triage")
    with pytest.raises(NotFound, match="None is registered yet"):
        board.workflows.start("triage")
    assert register(board, project, ISSUE).version == 3


def test_a_key_starts_one_run_whatever_is_registered_meanwhile(board, project):
    register(board, project, ISSUE)

    def start(issue=42):
        return board.workflows.start("triage", parameters={"issue": issue}, key="k", by=BOARD_TOKEN).id

    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(start, [42] * 4))
    register(board, project, ISSUE.replace("look", "see"))

    assert ids == {start()} == {run.run_id for run in board.runs(workflow="triage")}
    with pytest.raises(BadInput, match="has other parameters"):
        start(43)
    with pytest.raises(BadInput, match="has another goal"):
        board.workflows.start("triage", parameters={"issue": 42}, key="k", goal="Hurry")
    (warning,) = board.workflows.start("triage", parameters={"issue": 42}, key="k", budget_usd=1.999).warnings
    assert "has no budget. $1.999 was not applied" in warning


def test_under_a_key_a_default_that_is_spelt_out_is_the_same_request(board, project):
    with_default = ISSUE.replace("minimum: 1", "default: 7")
    register(board, project, with_default)

    def start(key, **parameters):
        return board.workflows.start("triage", parameters=parameters, key=key).id

    left_out, spelt_out = start("a"), start("b", issue=7)
    assert (start("a", issue=7), start("b")) == (left_out, spelt_out)

    register(board, project, with_default.replace("7", "8"))
    assert (start("a"), start("a", issue=7), start("b", issue=7)) == (left_out, left_out, spelt_out)
    for key, parameters in [("a", {"issue": 8}), ("b", {})]:
        with pytest.raises(BadInput, match="has other parameters"):
            start(key, **parameters)


def test_a_credential_is_refused_as_a_key(board, project):
    project.write(".env", "SEARCH_TOKEN=no-shape-but-secret")
    register(board, project, ISSUE)
    for secret in ("sk-0123456789abcdefghij", "no-shape-but-secret", "token:a8F3kq9Zx7Lm2Pq5"):
        with pytest.raises(BadInput, match="the key holds a credential") as refusal:
            board.workflows.start("triage", parameters={"issue": 1}, key=f"for {secret}", by=BOARD_TOKEN)
        assert secret not in str(refusal.value)
        with pytest.raises(BadInput, match="the key holds a credential"):
            board.submit({"stages": [{"id": "a", "type": "report"}]}, key=secret)
    assert not board.runs()
    for harmless in ("rotate-token:2031-05-17", "key=550e8400-e29b-41d4-a716-446655440000"):
        board.submit({"stages": [{"id": "a", "type": "report"}]}, key=harmless)
    assert len(board.runs()) == 2


def test_no_value_from_a_token_names_a_file_or_a_repository(board, project):
    private = project.write("private/rows.csv", "title\nPrivate\n")
    offered = f"file://{make_repository(project.folder / 'offered')}"
    other = make_repository(project.folder / "other")
    project.write(
        "flow/inner.yaml",
        "parameters: {rows: {type: file}}\nstages: [{id: a, role: report, for_each: parameters.rows}]",
    )
    project.write("flow/rows.csv", "title\nSlow\n")
    workflow = f"""
    parameters:
      rows: {{type: file, default: rows.csv}}
      clone: {{type: string, default: "{offered}"}}
      listed: {{type: string, enum: ["{offered}"], default: "{offered}"}}
      PATH_PARAMETER
    stages:
      - {{id: a, role: report, for_each: parameters.rows}}
      - {{id: b, role: report, folders: {{x: {{git: parameters.clone}}, y: {{git: parameters.listed}}}}}}
      PATH_STAGE
    """
    plain = workflow.replace("PATH_PARAMETER", "").replace("PATH_STAGE", "")
    passing = workflow.replace("PATH_PARAMETER", "path: {type: object, default: {to: rows.csv}}").replace(
        "PATH_STAGE", "- {id: c, workflow: inner.yaml, with: {rows: parameters.path.to}}"
    )
    with pytest.raises(BadInput, match='declare the parameter "path" with type: file'):
        register(board, project, passing)
    submitted = board.submit(project.write("flow/passing.yaml", passing), "flow/map.json", mode="dry-run")
    register(board, project, plain)
    naming = [
        {"rows": str(private)},
        {"rows": {"name": "../private/rows.csv", "content": "title\nx\n"}},
        {"clone": str(other)},
        {"clone": f"file://{other}"},
    ]

    for parameters in naming:
        with pytest.raises(BadInput, match=r"cannot (name|be a file's name)"):
            board.workflows.start("triage", parameters=parameters, by=BOARD_TOKEN)
    for parameters in [*naming, {"path": {"to": str(private)}}]:
        with pytest.raises(BadInput, match=r"cannot (name|be a file's name)"):
            submitted.rerun("a", parameters=parameters, by=BOARD_TOKEN)
    with pytest.raises(BadInput, match=r"^triage: stages\[0\].for_each: sent.jsonl: line 1"):
        board.workflows.start(
            "triage", parameters={"rows": {"name": "sent.jsonl", "content": "{"}}, by=BOARD_TOKEN
        )

    sent = {
        "rows": {"name": "sent.csv", "content": "dGl0bGUKU2VudAo=", "encoding": "base64"},
        "listed": offered,
    }
    from_token = board.workflows.start("triage", parameters=sent, by=BOARD_TOKEN)
    from_shell = board.workflows.start("triage", parameters={"rows": private, "clone": str(other)})
    assert [outputs(run)["a"][0]["item"]["title"] for run in (from_token, from_shell)] == ["Sent", "Private"]
    assert len(board.runs()) == 3


@pytest.mark.parametrize("kind", ["string", "file"])
def test_no_value_from_a_token_says_where_to_push(project, kind):
    repository = str(make_repository(project.folder / "repository"))
    push = {
        "id": "a",
        "role": "push",
        "folders": {"code": {"git": repository}},
        "inputs": {"repo": "parameters.to"},
    }
    roles = {"push": {"adapter": "git-push", "mode": "dry-run", "config": {"branch": "fix"}}}
    workflows = project.board().workflows
    workflows.register("push", {"parameters": {"to": {"type": kind}}, "stages": [push]}, {"roles": roles})
    value = {"name": "to.txt", "content": repository} if kind == "file" else repository

    with pytest.raises(BadInput, match=r"inputs.repo: .* cannot name a repository"):
        workflows.start("push", parameters={"to": value}, by=BOARD_TOKEN)


def test_a_url_is_fetched_at_each_start_and_a_folder_keeps_its_commit(board, project):
    repository = make_repository(project.folder / "repository")
    folders = f"{{url: {{git: 'file://{repository}'}}, folder: {{git: ../repository}}}}"
    registered = register(board, project, f"stages: [{{id: a, role: report, folders: {folders}}}]")
    commit(repository, {"new.py": ""})

    found = outputs(board.workflows.start("triage", by=BOARD_TOKEN))["a"]["files"]

    assert found == {"url": ["app.py", "new.py"], "folder": ["app.py"]}
    assert "every run gets the commit of today" in registered.warnings[0]


def test_a_start_has_the_variables_that_were_registered_and_stores_none(board, project, monkeypatch):
    secret = "sk-0123456789abcdefghij"
    project.write(".env", f"REGION=north\nSEARCH_KEY={secret}")
    workflow = "parameters: {text: {type: string, default: x}}\nstages: [{id: a, role: fail_at_first}]"
    register(board, project, workflow, env=["REGION", "SEARCH_KEY"])
    (project.folder / ".env").unlink()
    monkeypatch.setenv("REGION", "this shell's")

    def variable(by):
        run = board.workflows.start("triage", by=by)
        run.wait()
        run.retry(by=by)
        return outputs(run)["a"]["variable"]

    assert (variable(BOARD_TOKEN), variable(None)) == ("north", "this shell's")
    with pytest.raises(BadInput, match="holds the value of SEARCH_KEY"):
        board.workflows.start("triage", parameters={"text": secret}, by=BOARD_TOKEN)
    project.write(".env", "REGION=south")
    with pytest.raises(Refused, match="does not have for it: SEARCH_KEY"):
        board.workflows.start("triage", by=BOARD_TOKEN)
    with pytest.raises(BadInput, match="line 3: holds a credential"):
        register(board, project, f"{workflow}\n# {secret}")
    assert not any(secret.encode() in file.read_bytes() for file in project.home.rglob("*") if file.is_file())


def test_a_start_runs_none_of_the_users_code(project, monkeypatch):
    marks = project.folder / "marks"
    project.write(
        "flow/own.py",
        f"""
        from dispatch import Completed, Config, Worker
        open({str(marks)!r}, "a").write("x")

        class Own(Worker[Config]):
            def submit(self, card):
                return Completed("done")
        """,
    )
    roles = project.write("flow/own.json", {"roles": {"own": {"module": "own.py:Own", "mode": "live"}}})
    monkeypatch.setattr("dispatch.board.waker.Waker.ensure_fleet", lambda _: None)
    board = project.board()
    board.workflows.register("own", {"stages": [{"id": "a", "role": "own"}]}, roles)
    marks.unlink()

    assert board.workflows.start("own", by=BOARD_TOKEN).summary().counts == {"ready": 1}
    assert not marks.exists()


def test_the_commands_start_it_without_its_folder_and_a_schedule_keeps_the_fleet_up(project):
    project.write("flow/flow.yaml", ISSUE)
    write_roles(project, env=["REGION"])
    project.run("register", "triage", "flow/flow.yaml", "--map", "flow/map.json", env={"REGION": "north"})
    shutil.rmtree(project.folder / "flow")
    assert '"issue": is required (Its number)' in project.run("start", "triage", code=2).stderr

    started = project.json("start", "triage", "--param", "issue=42", "--wait")
    assert started["cards"][0]["output"]["inputs"] == {"issue": 42}

    project.run("schedule", "add", "triage", "--cron", "*/3 * * * * *", "--param", "issue=7")
    board = project.board()
    fleet = LocalFleet(Settings.load())
    supervisor = fleet.read().supervisor
    # An idle fleet would leave within the time between these.
    ticks = until(lambda: board.schedules.ticks("triage")[1:] and board.schedules.ticks("triage"))
    assert supervisor.find() and fleet.read().supervisor == supervisor
    assert outputs(board.run(ticks[0].run_id))["look"]["variable"] == "north"
    board.schedules.pause("triage")
    until(lambda: not project.fleet_pids())
