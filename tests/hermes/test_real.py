"""Real nodes, a real Hermes and its real workers, on both backends. Only the model is scripted."""

import json
import os
import re
import secrets
import subprocess
import threading
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from tests.hermes.real_hermes import TOKEN, RealHermes
from tests.hermes.serving import Server
from tests.support.repositories import make_repository
from tests.support.waiting import is_alive, until
from workers.hermes.cli import CliKanban
from workers.hermes.config import HermesConfig
from workers.hermes.parking import park
from workers.hermes.rest import RestKanban, open_client

SLOW = 200


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    with closing(RealHermes(tmp_path_factory.mktemp("hermes"))) as started:
        started.wait_until_serving()
        yield started


class Live:
    """A project whose one role is live on a Hermes board of its own."""

    def __init__(self, project, hermes, backend):
        self.project, self.hermes, self.backend = project, hermes, backend
        self.slug = f"board-{secrets.token_hex(3)}"
        hermes.call("POST", "/boards", "default", {"slug": self.slug})
        self.decoy = project.folder / "decoy.db"
        project.env = {name: value for name, value in project.env.items() if name.startswith("DISPATCH_")}
        project.env |= {"PATH": os.defpath, "HERMES_TOKEN": TOKEN, "HERMES_KANBAN_DB": str(self.decoy)}
        self.config = {
            "profile": "herresearch",
            "backend": backend,
            "live_ack": True,
            "poll_interval_ms": 2000,
        }
        if backend == "rest":
            self.config |= {"gateway_url": hermes.url, "token_env": "HERMES_TOKEN", "board_id": self.slug}
        else:
            self.config |= {"hermes_bin": str(hermes.cli), "env": hermes.env, "board": self.slug}

    def files(self, stages, **config):
        role = {"adapter": "hermes-live", "mode": "live", "config": self.config | config}
        self.project.write("workflow.json", {"stages": stages})
        self.project.write("map.json", {"roles": {"agent": role}})
        return "workflow.json", "--map", "map.json"

    def submit(self, stages, **config):
        done = self.project.run("submit", *self.files(stages, **config), "--json")
        self.said = done.stderr
        return self.project.board().run(json.loads(done.stdout)["run_id"])

    def kanban(self):
        """The backend by itself, without a node."""
        config = HermesConfig(**self.config)
        if self.backend == "rest":
            return RestKanban(config, open_client(config, TOKEN), SLOW)

        def run_command(argv, **options):
            return subprocess.run(argv, capture_output=True, text=True, **options)

        return CliKanban(config, {}, SimpleNamespace(run_command=run_command), SLOW)

    def start_worker(self, run, stage):
        task_id = until(lambda: run.card(stage).external_id, SLOW)
        assert self.hermes.tick(self.slug) == [task_id]
        return task_id


@pytest.fixture(params=["kanban-cli", "rest"])
def live(request, project, hermes):
    return Live(project, hermes, request.param)


def task(name, instruction, **more):
    return {"id": name, "role": "agent", "params": {"instruction": instruction}, **more}


def finish(card, summary, **more):
    comment = {"task_id": card["id"], "body": "Did as asked."}
    return [("kanban_comment", comment), ("kanban_complete", {"summary": summary, **more})]


def data_in(card):
    return json.loads(re.search(r"## Data.*?```json\n(.*)\n```", card["body"], re.DOTALL)[1])


def research(card):
    notes = f"{card['workspace_path']}/notes.md"
    findings = [{"claim": "Cold starts are slow", "evidence": "p99 is 4 s", "source": "traces"}]
    metadata = {"findings": findings, "run_id": "run_made_up", "task_id": "made_up"}
    write = ("write_file", {"path": notes, "content": "p99: 4 s\n"})
    return [write, *finish(card, "Риск: cold starts.", metadata=metadata, artifacts=[notes])]


def publish(card):
    site = re.search(r'The folder "site" is at (.*)', card["body"])[1]
    data = data_in(card)
    text = f"News on [{data['inputs']['brief']}] with {len(data['params']['filler'])} more."
    return [("write_file", {"path": f"{site}/news.md", "content": text}), *finish(card, text)]


def deploy(card):
    return [("kanban_block", {"reason": "I need the staging address."})]


def test_hermes_workers_complete_two_stages_around_a_gate_and_block_on_a_third(live, hermes, project):
    hermes.model.scripts |= {"--profile=x Research.": research, "Publish.": publish, "Deploy.": deploy}
    make_repository(project.folder / "site", {"index.md": "Welcome"})
    stages = [
        task("research", "--profile=x Research."),
        {"id": "review", "type": "human_gate", "depends_on": ["research"]},
        task(
            "publish",
            "Publish.",
            depends_on=["review"],
            inputs={"brief": "research.summary"},
            folders={"site": {"git": "site"}},
        ),
        task("deploy", "Deploy.", depends_on=["publish"]),
    ]
    stages[0]["params"]["evidence_contract"] = {
        "required_text": ["cold"],
        "require_structured_findings": True,
    }
    # Nearly the most that goes in a body, to show that the agent gets all of it.
    stages[2]["params"]["filler"] = "x" * 21_000
    shared = {"workspace_root": str(project.folder)} if live.backend == "rest" else {}

    run = live.submit(stages, deadline_ms=600_000, **shared)
    assert "nothing is dispatching" in live.said
    first = live.start_worker(run, "research")
    assert run.wait(SLOW).needs_person == ["review"]
    assert len(hermes.tasks(live.slug)) == 1
    project.run("approve", run.id, "review")
    live.start_worker(run, "publish")
    last = live.start_worker(run, "deploy")

    assert [card.state for card in run.wait(SLOW).cards] == ["completed"] * 3 + ["failed"]
    evidence = run.output("research")
    assert (evidence["run_id"], evidence["fields"]["run_id"], evidence["task_id"]) == (
        run.id,
        run.id,
        "research",
    )
    assert evidence["external_ids"] == {"hermes_task_id": first}
    assert run.artifact("research", "notes.md") == b"p99: 4 s\n"
    assert run.card("publish").summary == "News on [Риск: cold starts.] with 21000 more."
    assert run.artifact("publish", "site/news.md").decode() == run.card("publish").summary
    assert run.artifact("publish", "site/index.md") == b"Welcome"
    assert "+++ b/news.md" in run.card("publish").diffs[0].text
    assert hermes.task(live.slug, first)["max_runtime_seconds"] == 600
    assert not live.decoy.exists()

    error = run.card("deploy").error
    assert error.code == "HERMES_TASK_BLOCKED"
    assert "I need the staging address." in error.message
    assert f"work kanban task {last}" in error.message.partition("log:")[2]
    assert until(lambda: run.card("deploy").stop_report, SLOW).startswith("already parked")


class Relay(Server):
    """Passes requests on to Hermes, but keeps the answer to the first create."""

    def __init__(self, url):
        self._target, self._has_kept, self.released = url, False, threading.Event()
        super().__init__()

    def answer(self, request):
        response = httpx.request(
            request.method,
            self._target + request.path,
            params=request.query,
            json=request.json,
            headers={"Authorization": request.headers["Authorization"]},
            timeout=SLOW,
            trust_env=False,
        )
        if request.path.endswith("/tasks") and not self._has_kept:
            self._has_kept = True
            self.released.wait(SLOW)
        return response.status_code, response.content


def test_a_node_killed_between_create_and_record_leaves_one_hermes_card(live, hermes, project):
    script = f"""\
        #!/bin/sh
        {hermes.cli} "$@"
        if [ "$3" = create ] && mkdir {project.folder}/kept; then sleep {SLOW}; fi
        """
    (wrapper := project.write("hermes", script)).chmod(0o755)
    project.env["DISPATCH_LEASE_SECONDS"] = "4"
    with closing(Relay(hermes.url)) as relay:
        run = live.submit([task("work", "Work.")], hermes_bin=str(wrapper), gateway_url=relay.url)
        (created,) = until(lambda: hermes.tasks(live.slug), SLOW)
        assert run.card("work").external_id is None
        project.kill_fleet()
        del project.env["DISPATCH_LEASE_SECONDS"]
        relay.released.set()
        # Archived, Hermes no longer knows the key, and would make a second card for it.
        route = f"/tasks/{created['id']}"
        hermes.call("PATCH", route, live.slug, {"status": "done", "summary": "Done while the node was dead."})
        hermes.call("PATCH", route, live.slug, {"status": "archived"})

        project.run("poll", run.id, "--wait")

    card = run.card("work")
    assert (card.summary, card.external_id, card.attempt) == (
        "Done while the node was dead.",
        created["id"],
        1,
    )
    assert len(hermes.tasks(live.slug)) == 1


def test_after_a_cancel_the_worker_is_gone_and_ticks_start_nothing(live, hermes, project):
    hermes.model.scripts["Think."] = lambda card: (
        [] if hermes.model.released.wait(SLOW) else finish(card, "Gave up.")
    )
    run = live.submit([task("think", "Think.")])
    task_id = live.start_worker(run, "think")
    until(lambda: task_id in hermes.model.seen, SLOW)
    worker = hermes.task(live.slug, task_id)["worker_pid"]
    assert is_alive(worker)

    assert project.json("cancel", run.id, code=None)["status"] == "cancelled"

    def report_while_ticking():
        # The CLI leaves time for a tick between any two of its steps.
        if live.backend == "kanban-cli":
            assert hermes.tick(live.slug) == []
        return not (card := run.card("think")).stopping and card.stop_report

    report = until(report_while_ticking, SLOW)
    assert report == f"stopped: Hermes card {task_id} is blocked, and its worker has ended"
    until(lambda: not is_alive(worker))
    assert [hermes.tick(live.slug) for _ in range(3)] == [[], [], []]
    parked = hermes.task(live.slug, task_id)
    assert (parked["status"], parked["assignee"]) == ("blocked", "herresearch")


def test_a_card_that_a_person_once_unblocked_is_parked_without_going_to_triage(live, hermes):
    task_id = hermes.call("POST", "/tasks", live.slug, {"title": "Work.", "assignee": "herdev"})["task"]["id"]
    for status in ("blocked", "ready"):
        hermes.call("PATCH", f"/tasks/{task_id}", live.slug, {"status": status})

    stopped = park(live.kanban(), task_id, "herdev", archive=True)

    assert stopped.message == f"stopped: Hermes card {task_id} is archived, and no worker had started"
    events = hermes.call("GET", f"/tasks/{task_id}", live.slug)["events"]
    assert [event["kind"] for event in events[-3:]] == ["scheduled", "assigned", "archived"]


def test_a_mistyped_board_is_refused_and_not_created(live, hermes, project):
    files = live.files([task("work", "Work.")], board="no-such", board_id="no-such")

    assert "board 'no-such' does not exist" in project.run("submit", *files, code=2).stderr
    assert not (hermes.home / "kanban" / "boards" / "no-such").exists()


def test_a_wrong_token_is_refused(hermes, project):
    files = Live(project, hermes, "rest").files([task("work", "Work.")])

    refused = project.run("submit", *files, code=2, env={"HERMES_TOKEN": "yesterdays-token"})

    assert "does not accept the token in HERMES_TOKEN" in refused.stderr
