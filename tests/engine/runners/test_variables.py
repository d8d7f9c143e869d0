"""Which variables a run gets."""

import pytest

from dispatch import BadInput, Refused
from tests.support.project import Project
from tests.support.waiting import until

READ = "output = [os.environ.get(name) for name in ('TARGET', 'EXTRA')]"


def test_projects_that_share_a_home_each_get_their_own_variables(project, work):
    code = "mark(card, 'start'); wait_for(card, 'release'); output = os.environ['MY_API_KEY'][-1]"
    files = work.arguments(
        {"code": code, "for_each": list(range(6))}, evaluate={"limits": {"concurrency": 2}}
    )
    project.write(".env", "MY_API_KEY=0123456789-project-a")
    other = Project(project.folder.parent / "other")
    other.env = project.env
    other.write(".env", "MY_API_KEY=0123456789-project-b")
    first = project.json("submit", *files)["run_id"]
    work.started(2)
    second = other.json("submit", project.folder / files[0], "--map", project.folder / files[2])["run_id"]
    work.started(4)
    work.release()
    runs = [project.board().run(each) for each in (first, second)]
    assert [run.wait(60).cards[0].output for run in runs] == [["a"] * 6, ["b"] * 6]


def test_a_run_keeps_the_variables_of_its_submit_even_when_the_fleet_has_left(project, work):
    files = work.arguments({"id": "gate", "type": "human_gate"}, {"code": READ, "depends_on": ["gate"]})
    project.write(".env", "TARGET=production")
    first = project.json("submit", *files, "--wait", env={"EXTRA": "exported"}, code=3)["run_id"]
    project.run("down")
    project.run("up", env={"EXTRA": "the fleet's"})
    project.write(".env", "TARGET=staging")
    second = project.json("submit", *files, "--wait", code=3)["run_id"]
    outputs = [
        project.json("approve", run, "gate", "--wait")["cards"][1]["output"] for run in (first, second)
    ]
    assert outputs == [["production", "exported"], ["staging", None]]


def test_a_retry_takes_todays_variables(project, board, work):
    project.write(".env", "TARGET=production\nEXTRA=dropped")
    run = work.finish(board, {"code": f"{READ}; assert card.attempt > 1"})
    project.write(".env", "TARGET=staging")
    run.retry()
    assert (run.wait(60).cards[0].output, run.applied_edits) == (["staging", None], ["today's variables"])
    project.write(".env", "TARGET=test")
    with pytest.raises(Refused, match="nothing to retry"):
        run.retry()


def test_a_retry_from_a_neighbour_that_exports_its_env_file_keeps_the_runs_own(project, work):
    project.write("dispatch.toml", "")
    files = work.arguments({"code": f"{READ}; assert card.attempt > 1"})
    own, neighbour = (Project(project.folder / name) for name in ("own", "neighbour"))
    own.env = neighbour.env = project.env
    own.write(".env", "TARGET=staging")
    neighbour.write(".env", "TARGET=production")
    own.run("submit", f"../{files[0]}", "--map", f"../{files[2]}", "--wait", code=1)
    view = neighbour.json("retry", "last", "--wait", env={"TARGET": "production"})
    assert view["cards"][0]["output"] == ["staging", None]


def test_a_run_whose_variables_are_lost_waits_for_a_retry(project, board, work, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    run = work.finish(board, {"id": "gate", "type": "human_gate"}, {"code": READ, "depends_on": ["gate"]})
    (tmp_path / "state" / "dispatch" / "variables.key").unlink()
    run.approve("gate")
    until(lambda: any(f"dispatch retry {run.id}" in (card.why or "") for card in run.poll().cards))
    project.write(".env", "TARGET=staging")
    run.retry()
    assert run.wait(60).cards[1].output == ["staging", None]


def test_a_role_that_lists_env_sees_no_other_entry_of_the_env_file(project, board, work, monkeypatch):
    project.write(".env", "TARGET=staging\nEXTRA=other")
    assert work.finish(board, {"code": READ}).output("s0") == ["staging", "other"]
    # As direnv does.
    monkeypatch.setenv("EXTRA", "other")
    run = work.finish(board, {"code": READ}, evaluate={"env": ["TARGET"]})
    assert run.output("s0") == ["staging", None]


def test_an_env_file_below_the_project_counts_where_the_command_is_typed(project, work):
    project.write("dispatch.toml", "")
    project.write(".env", "TARGET=outer\nEXTRA=outer")
    files = work.arguments({"code": READ})
    inner = Project(project.folder / "inner")
    inner.env = project.env
    inner.write(".env", "TARGET=inner")
    view = inner.json("submit", f"../{files[0]}", "--map", f"../{files[2]}", "--wait")
    assert view["cards"][0]["output"] == ["inner", "outer"]


def test_a_line_of_the_env_file_that_cannot_be_read_is_refused(project, board, work):
    project.write(".env", 'EXTRA=1\n\nTARGET="staging\n')
    with pytest.raises(BadInput, match=r"\.env: line 3: should be NAME=value"):
        work.submit(board, {"code": READ})
