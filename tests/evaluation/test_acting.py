"""What an acting pipeline is given, and what becomes of what it returns."""

import json
from pathlib import Path

import pytest

from dispatch.store.queries import run_queries
from tests.hermes.fake_hermes import TOKEN, FakeHermes
from tests.support.waiting import until
from workers.evaluation.results.stored import Evaluation


def test_each_run_has_its_own_folder_and_its_own_copy_of_the_adapter(lab):
    lab.project.write("adapter/ADAPTER.md", "right")
    lab.project.write(
        "messy.py",
        """
        import os
        from workers.pipelines import RunOutput

        def run(task, adapter):
            found = [os.listdir(), (adapter / "ADAPTER.md").read_text()]
            open("scratch", "w").close()
            (adapter / "ADAPTER.md").write_text("spoilt")
            return RunOutput(found)
        """,
    )
    lab.write([{}] * 3, agent={"name": "messy.py:run", "concurrency": 1})
    lab.evaluate("--adapter", "adapter")
    assert [row["output"] for row in lab.rows()] == [[[], "right"]] * 3
    assert Path("adapter/ADAPTER.md").read_text() == "right"


def test_objects_are_recognised_by_shape_and_odd_values_do_not_lose_a_result(lab):
    lab.project.write("notes/hint.txt", "from the config's folder")
    lab.project.write(
        "shapes.py",
        """
        import datetime, decimal
        from types import SimpleNamespace as Output

        class Agent:
            def __init__(self, params, base):
                self.hint = (base / params["hint"]).read_text()

            async def run(self, task, adapter):
                return eval(task["returns"])
        """,
    )
    returns = [
        "Output(output=self.hint, cost_usd=decimal.Decimal('0.25'), wall_s=7)",
        "Output(output={(1, 2): datetime.date(2026, 1, 2), 'x': float('nan')}, cost_usd=float('nan'), log='gone.txt')",
        "'bare text'",
    ]
    agent = {"name": "shapes:Agent", "params": {"hint": "notes/hint.txt"}}
    lab.write([{"returns": each} for each in returns], agent=agent)
    lab.evaluate()
    plain, odd, bare = lab.rows()
    assert (plain["output"], plain["cost_usd"], plain["wall_s"]) == ("from the config's folder", 0.25, 7)
    assert (odd["output"], odd["cost_usd"], odd["log"]) == ({"(1, 2)": "2026-01-02", "x": None}, None, None)
    assert bare["error"] == "TypeError: the pipeline returned str, not RunOutput"


def test_concurrency_is_a_limit_on_the_whole_evaluation(lab):
    crowd = "(mine := outside / f'in-{task[\"id\"]}').touch(); time.sleep(0.05); n = len(list(outside.glob('in-*'))); mine.unlink(); assert n <= 2"
    lab.write([{"act": crowd}] * 12)
    assert lab.evaluate("agent.concurrency=2")["errors"] == 0


def test_a_judge_on_another_node_gets_the_log_and_so_does_the_user(served):
    served.write(
        "both.py",
        """
        import os, pathlib
        from workers.pipelines import RunOutput

        def run(task, adapter):
            work = pathlib.Path("work").absolute()
            work.mkdir()
            (work / "steps.txt").write_text(os.environ["NODE"])
            return RunOutput("", log=work if task["id"] == "a/b" else "work/steps.txt", extra={"steps": str(work / "steps.txt")})

        def score(task, output):
            steps = output.log / "steps.txt" if output.log.is_dir() else output.log
            return {"score": pathlib.Path(output.extra["steps"]) == steps, "feedback": f"{steps.name}: {steps.read_text()}, {os.environ['NODE']}"}
        """,
    )
    served.write("tasks.jsonl", '{"id": "a/b"}\n{"id": "a_b"}')
    served.write(
        "run.yaml", {"data": {"tasks": "tasks.jsonl"}, "agent": "both.py:run", "judge": {"path": "both.py"}}
    )
    for queue in ("pipelines", "judges"):
        served.node(
            "--queues", queue, env={"NODE": queue, "DISPATCH_HOME": str(served.folder.parent / queue)}
        )
    assert served.json("eval", "run.yaml", "--output", "out", "--material", "material")["mean_score"] == 1
    folder, file = map(json.loads, Path("out/results.jsonl").read_text().splitlines())
    assert folder["judge"]["feedback"] == file["judge"]["feedback"] == "steps.txt: pipelines, judges"
    assert Path(folder["log"], "steps.txt").read_text() == Path(file["log"]).read_text() == "pipelines"
    records = [json.loads(each.read_text()) for each in Path("material/current/tasks").iterdir()]
    assert sorted(record["input"]["id"] for record in records) == ["a/b", "a_b"]
    assert all(Path("material/current", record["trajectory"], "steps.txt").is_file() for record in records)


def test_any_role_can_act_and_judge_and_the_actor_is_not_shown_the_answer(lab):
    lab.project.write(
        "steps.py",
        """
        def act(card):
            assert "crash" not in card.instruction
            return [card.instruction, card.item]

        def judge(card):
            return {"passed": card.item["answer"] == 2, "feedback": card.inputs["result"][0]}
        """,
    )
    roles = {
        name: {"adapter": "function", "config": {"function": f"steps.py:{name}"}} for name in ("act", "judge")
    }
    lab.project.write("map.yaml", {"roles": roles})
    agent = {"role": "act", "fields": ["level"], "params": {"prompt": "Solve {sum}"}}
    lab.write(
        [{"sum": "1+1", "level": 3, "answer": 2}, {"sum": "crash"}], agent=agent, judge={"role": "judge"}
    )
    lab.evaluate("--map", "map.yaml")
    solved, crashed = lab.rows()
    assert solved["output"] == ["Solve 1+1", {"id": "t0", "level": 3}]
    assert solved["judge"] == {"score": 1, "feedback": "Solve 1+1", "extra": {}}
    assert (crashed["status"], lab.board.run("last").card(crashed["card"]).attempt) == ("error", 1)


def test_a_role_is_held_to_the_configs_timeout(lab):
    lab.project.write(
        "map.yaml", {"roles": {"slow": {"adapter": "command", "config": {"argv": ["sleep", "600"]}}}}
    )
    lab.write([{"question": "?"}], agent={"role": "slow", "timeout_min": 0.002})
    assert lab.evaluate("--map", "map.yaml", code=1)["agent_errors"] == 1


@pytest.mark.parametrize(
    ("limits", "expected"), [({}, 4), ({"concurrency": 9}, 9), ({"name": "shared"}, None)]
)
def test_a_role_without_limits_gets_the_default_concurrency(lab, limits, expected):
    role = {"adapter": "command", "config": {"argv": ["true"]}, "limits": limits}
    lab.project.write("map.yaml", {"roles": {"own": role}})
    lab.write([{"question": "?", "answer": "!"}], agent={"role": "own"}, judge="exact")
    run_id = lab.evaluate("--map", "map.yaml", "--detach")["run_id"]
    with lab.board._store.read() as connection:
        roles = run_queries.roles_of(connection, run_id).values()
    assert [role.limits.concurrency for role in roles if role.name.endswith(".act")] == [expected]


@pytest.fixture
def hermes_token(monkeypatch):
    """Ask for it before `lab`: a node has the variables that it started with."""
    monkeypatch.setenv("HERMES_SESSION", TOKEN)


def test_a_hermes_profile_can_be_the_acting_agent(hermes_token, lab, tmp_path):
    hermes = FakeHermes(tmp_path)
    try:
        config = {
            "profile": "herwiki",
            "backend": "rest",
            "gateway_url": hermes.url,
            "token_env": "HERMES_SESSION",
        }
        role = {
            "adapter": "hermes-live",
            "mode": "live",
            "config": config | {"live_ack": True, "poll_interval_ms": 100},
        }
        lab.project.write("map.yaml", {"roles": {"wiki": role}})
        tasks = [
            {"question": "Capital of Peru?", "answer": "Lima"},
            {"question": "And of Mu?", "answer": "Lima"},
        ]
        lab.write(tasks, agent={"role": "wiki"}, judge="contains")
        run = lab.board.run(lab.evaluate("--map", "map.yaml", "--detach")["run_id"])
        until(lambda: len(hermes.cards) == 2)
        known, unknown = (
            until(lambda task=task: run.card(f"eval/{task}/1/act").external_id) for task in ("t0", "t1")
        )
        body = hermes.cards[known]["task"]["body"]
        assert "Capital of Peru?" in body
        assert "Lima" not in body
        hermes.complete(known, "It is Lima.")
        hermes.block(unknown, "no such place")
        run.wait(120)
    finally:
        hermes.close()
    assert [(row["status"], row["judge"]["score"]) for row in Evaluation(run).rows()] == [
        ("ok", 1),
        ("error", 0),
    ]


def test_as_a_stage_an_agent_is_told_its_inputs_and_hands_back_its_folders(lab):
    lab.project.write("draft/text.md", "old")
    lab.project.write(
        "editor.py",
        """
        import pathlib
        from workers.pipelines import RunOutput

        def run(task, adapter):
            pathlib.Path(task["folders"]["draft"], "text.md").write_text(task["tone"])
            return RunOutput(task["prompt"])
        """,
    )
    stage = {
        "id": "edit",
        "role": "editor",
        "inputs": {"tone": {"value": "warm"}},
        "folders": {"draft": "draft"},
    }
    role = {"adapter": "pipeline", "config": {"agent": "editor.py:run"}}
    run = lab.board.submit({"stages": [stage]}, {"roles": {"editor": role}}, goal="Rewrite it.")
    (card,) = run.wait(120).cards
    assert all(
        words in card.summary for words in ("Rewrite it.", 'The folder "draft" is at /', '"tone": "warm"')
    )
    assert run.artifact("edit", "draft/text.md") == b"warm"
