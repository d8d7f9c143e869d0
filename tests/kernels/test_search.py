"""Discovery, with only the model scripted."""

import json
import sqlite3
import threading
from contextlib import closing

import pytest

from dispatch import BadInput
from dispatch.compiler.compilation import compile_run
from dispatch.views import Graph, ViewRequest
from tests.kernels.support import DATASET, SAMPLES, features, in_this_process, one_stage
from tests.support.model_server import CALL_USD, Call, ModelServer, Status
from tests.support.waiting import until
from workers.kernels.policies import NICHES
from workers.kernels.results.view import view

SEARCH = {"data": DATASET, "allow_unsandboxed": True}


def explorer(request):
    """Submits a kernel that depends on the niche, verifies it, scores it and stops."""
    niche = next((index for index, each in enumerate(NICHES) if f"niche {each}" in request.prompt), 0)
    if request.turn == 0:
        program = features(
            "return np.concatenate([[1], np.sin(parameters['rate'] * x)])", f"waves{niche}", rate=1.0 + niche
        )
        _, is_revision, shown = request.prompt.partition("name it in parents:\n")
        parents = [json.loads(shown.split("\n")[0])["candidate_id"]] if is_revision else []
        return Call("submit_candidate", program.as_file() | {"parents": parents})
    which = {"candidate_id": json.loads(request.tool_results[0])["candidate_id"]}
    return (
        [Call("verify_candidate", which), Call("evaluate_candidate", which)] if request.turn == 1 else "Done."
    )


def test_a_search_scores_baselines_first_and_charges_each_call(fleet, tmp_path):
    (tmp_path / "notes.md").write_text("The second input matters less.")
    with ModelServer(explorer) as server:
        config = SEARCH | {
            "llm": server.model(),
            "baselines": ["standard"],
            "context_file": str(tmp_path / "notes.md"),
        }
        run = one_stage(fleet, "kernel-search", config, goal="Prefer few features.")
    output, first = run.output("s"), server.requests[0]
    assert (output["candidates"], output["best"]["name"], output["best_baseline"]["origin"]) == (
        11,
        "waves0",
        "baseline",
    )
    for told in (
        "40 points in 2 dimensions",
        "The second input matters less.",
        "Prefer few features.",
        "baseline_rbf",
    ):
        assert told in first.prompt
    assert first.tools == [
        "submit_candidate",
        "verify_candidate",
        "evaluate_candidate",
        "inspect_candidate",
        "query_archive",
    ]
    assert run.summary().cost_usd == pytest.approx(3 * CALL_USD)
    assert output["conversations"][0]["last_words"] == "Done."
    titles = [
        block.title for block in view(ViewRequest(fleet, run, run.card("s"))) if hasattr(block, "title")
    ]
    assert titles == [
        "Winner",
        "Conversations",
        "Each point, predicted from the others: waves0",
        "Ranking",
        "Score against runtime",
    ]
    said, winner, *_ = view(ViewRequest(fleet, run, run.card("s")))
    baseline = output["best_baseline"]
    assert said.text.startswith(f"The baseline {baseline['name']} wins")
    source = view(ViewRequest(fleet, run, run.card("s"), winner.values["Source"].query))[1]
    assert source.text == baseline["candidate"]["source"]


def test_a_spent_budget_pauses_a_conversation_and_no_turn_is_bought_twice(fleet):
    with ModelServer(explorer) as server:
        run = one_stage(fleet, "kernel-search", SEARCH | {"llm": server.model()}, budget_usd=1.5 * CALL_USD)
        assert (run.card("s/conversation-1").waiting_for, len(server.requests)) == ("budget", 2)
        run.retry(budget_usd=1)
        assert run.wait(240).status == "completed"
    assert [request.turn for request in server.requests] == [0, 1, 2]


def test_conversations_run_side_by_side_and_build_on_the_shared_archive_and_replay(fleet, tmp_path):
    together = threading.Barrier(2, timeout=120)

    def script(request):
        if request.turn == 0 and sum(each.turn == 0 for each in server.requests) <= 2:
            together.wait()
        return explorer(request)

    with ModelServer(script) as server:
        config = {
            "llm": server.model(),
            "ensemble": [{"model": "a"}, {"model": "b"}],
            "evolution": {"conversations": 6, "parallel": 2},
        }
        run = one_stage(fleet, "kernel-search", SEARCH | config)
    output = run.output("s")
    assert len({row["name"] for row in output["ranking"]}) == 6, "each conversation got an empty niche"
    assert sorted(each["model"] for each in output["conversations"][:4]) == ["a", "a", "b", "b"]
    assert "You have 10 replies" in server.requests[0].system
    assert any(isinstance(block, Graph) for block in view(ViewRequest(fleet, run, run.card("s"))))
    replay = fleet.submit({"stages": [{"id": "s", "role": "r"}]}, run.export_fixtures(tmp_path / "fixtures"))
    assert replay.wait(240).status == "completed"
    assert replay.output("s") == output


def test_a_recorded_search_replays_with_its_discoveries(fleet, tmp_path):
    with ModelServer(explorer) as server:
        config = SEARCH | {"llm": server.model(), "evolution": {"conversations": 2, "parallel": 1}}
        run = one_stage(fleet, "kernel-search", config)
    replay = fleet.submit({"stages": [{"id": "s", "role": "r"}]}, run.export_fixtures(tmp_path / "fixtures"))
    assert replay.wait(240).status == "completed"
    assert len(run.output("s")["ranking"]) == 2
    assert replay.output("s") == run.output("s")


def test_a_refusing_model_stops_the_search_and_a_retry_goes_on(fleet):
    with ModelServer([Status(401, message="bad key")]) as server:
        config = SEARCH | {"llm": server.model(), "evolution": {"conversations": 3, "parallel": 1}}
        run = one_stage(fleet, "kernel-search", config)
        assert "bad key" in run.card("s").error.message
        assert len(server.requests) == 1
        server.script = ["Nothing to add."]
        run.retry()
        assert run.wait(240).status == "completed"
    assert [each["state"] for each in run.output("s")["conversations"]] == ["completed"] * 3


def test_held_out_data_is_scored_afterwards_and_never_shipped_to_the_search(fleet, tmp_path):
    (tmp_path / "train.csv").write_text("a,y\n0,0\n1,1\n2,1.5\n")
    (tmp_path / "secret.csv").write_text("a,y\n0,7\n1,5\n2,3\n3,1\n")
    (tmp_path / "options.yaml").write_text("data: train.csv\nheld_out: {data: secret.csv}\n")
    with ModelServer(explorer) as server:
        config = {
            "llm": server.model(),
            "options_file": str(tmp_path / "options.yaml"),
            "allow_unsandboxed": True,
        }
        run = one_stage(fleet, "kernel-search", config)
    output, cards = run.output("s"), {card.role: card for card in run.cards()}
    assert cards["r.held-out"].output["evaluation"]["metadata"]["n"] == 4
    assert (
        output["held_out"]["best"]["score"] == cards["r.held-out"].output["score"] != output["best"]["score"]
    )
    assert cards["r.held-out"].started_at >= cards["r.conversation"].finished_at

    plan = compile_run(
        {"stages": [{"id": "s", "role": "r"}]},
        [{"roles": {"r": {"adapter": "kernel-search", "config": config}}}],
        goal="",
        mode="mock",
        settings=fleet._settings,
    ).plan
    knowing = {name for name, role in plan.roles.items() if "secret.csv" in role.model_dump_json()}
    assert knowing == {"r", "r.held-out"}
    assert plan.roles["r"].snapshot is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"task": "black-box", "options": {"split": "test"}}, 'only the split "train"'),
        ({"task": "blackbox"}, 'Did you mean "black-box"?'),
        ({"data": DATASET, "baselines": ["standart"]}, 'Did you mean "standard"?'),
        ({"data": DATASET, "llm": None}, "a search needs a model"),
        (
            {"data": DATASET, "llm": {"provider": "openai", "model": "m", "api_key_env": "NO_SUCH_KEY"}},
            "NO_SUCH_KEY is not set",
        ),
        ({"task": "forecast", "data": DATASET}, "has 40 values, but an episode needs"),
    ],
)
def test_a_search_that_cannot_work_is_refused_at_submit(fleet, config, message):
    scripted = {"llm": {"provider": "scripted", "replies": ["No."]}, "allow_unsandboxed": True}
    with pytest.raises(BadInput) as refusal:
        one_stage(fleet, "kernel-search", scripted | config)
    assert message in str(refusal.value)


@pytest.mark.parametrize(("mode", "status"), [("mock", "completed"), ("dry-run", "planned")])
def test_a_rehearsal_calls_no_model(fleet, mode, status):
    with ModelServer() as server:
        config = SEARCH | {"llm": server.model(), "baselines": ["standard"], "evolution": {}}
        run = one_stage(fleet, "kernel-search", config, mode=mode)
    assert (run.summary().status, server.requests) == (status, [])


def write_config(project, server):
    text = f'[llm]\nbase_url = "{server.url}"\nmodel = "tiny"\napi_key_env = "TINY_KEY"\n\n[execution]\nmax_output_bytes = 1000000\n'
    project.env["TINY_KEY"] = "a-dummy-key-of-some-length"
    return project.write("model.toml", text)


def test_a_live_model_is_refused_without_a_sandbox(project):
    with ModelServer() as server:
        arguments = ["kernels", "task-run", "--data", DATASET, "--config", write_config(project, server)]
        refusal = project.run(*arguments, code=2, env={"PATH": "/nonexistent"}).stderr
    assert "bubblewrap is not installed" in refusal
    assert "--allow-unsandboxed" in refusal
    assert server.requests == []


def test_evolution_goes_on_after_its_fleet_is_killed(project):
    """It also runs without a sandbox, as the user allows."""
    project.env |= {"DISPATCH_LEASE_SECONDS": "3", "PATH": "/nonexistent"}
    reached, killed = threading.Event(), threading.Event()

    def script(request):
        if request.turn == 1 and sum(each.turn == 0 for each in server.requests) == 2 and not killed.is_set():
            reached.set()
            killed.wait(200)
        return explorer(request)

    with ModelServer(script) as server:
        options = [
            "--data",
            SAMPLES / "dataset.json",
            "--config",
            write_config(project, server),
            "--allow-unsandboxed",
        ]
        options += ["--conversations", 3, "--parallel", 1, "--key", "once", "--archive", "out/archive.sqlite"]
        command = project.start("kernels", "task-run", *options)
        until(lambda: reached.is_set() or command.poll() is not None, 200)
        assert reached.is_set()
        command.kill()
        project.kill_fleet()
        del project.env["DISPATCH_LEASE_SECONDS"]
        killed.set()
        output = project.json("kernels", "task-run", *options, "--report", "report.html")

    assert [each["rounds"] for each in output["conversations"]] == [3, 3, 3]
    assert [request.turn for request in server.requests].count(0) == 3, "no finished turn was asked again"
    assert server.requests[0].headers["authorization"] == "Bearer a-dummy-key-of-some-length"
    assert "Isolation: process" in (project.folder / "report.html").read_text()

    # Writing the same run again adds nothing.
    in_this_process("archive", "last", "--output", "out/archive.sqlite")
    with closing(sqlite3.connect(project.folder / "out/archive.sqlite")) as database:
        tables = ("candidates", "evidence", "evaluations", "runs", "events")
        assert [database.execute(f"SELECT count(*) FROM {each}").fetchone()[0] for each in tables] == [
            3,
            3,
            3,
            3,
            21,
        ]
    read = ["archive", "out/archive.sqlite", "--json"]
    assert json.loads(in_this_process(*read).stdout)["ranking"] == output["ranking"]
    best = json.loads(in_this_process(*read, "--candidate", output["best"]["candidate_id"][:8]).stdout)
    assert best == output["best"]["candidate"]
