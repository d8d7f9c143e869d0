"""Neither a killed fleet nor a provider's refusals change a score."""

import json
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.support.model_server import CALL_USD, ModelServer
from tests.support.waiting import is_alive, until

AGENT = """
    import pathlib, time
    from workers.pipelines import RunOutput

    def run(task, adapter, params):
        outside = pathlib.Path(params["outside"])
        # While the file is there, the run gets no further than halfway.
        while (outside / "hold").exists() and len((outside / "calls").read_text().split()) >= 300:
            time.sleep(0.05)
        with (outside / "calls").open("a") as calls:
            calls.write(f"{task['id']}\\n")
        return RunOutput(100 // (task["id"] % 50), cost_usd=0.001)
"""
OWN_CLIENT = """
    import httpx
    from workers.pipelines import RunOutput

    def run(task, adapter, params):
        body = {"model": "tiny", "messages": [{"role": "user", "content": task["question"]}]}
        reply = httpx.post(params["model"]["base_url"] + "/chat/completions", json=body, verify=False).raise_for_status()
        return RunOutput(reply.json()["choices"][0]["message"]["content"], cost_usd=0.00022)
"""


def figures(summary):
    return {name: value for name, value in summary.items() if name not in ("run_id", "wall_s", "latency_s")}


def test_killing_the_whole_fleet_halfway_redoes_no_result_and_changes_no_figure(project):
    outside = project.folder.parent
    calls, hold = outside / "calls", outside / "hold"
    project.env["DISPATCH_LEASE_SECONDS"] = "3"
    project.write("agent.py", AGENT)
    project.write("judge.py", "def score(task, output):\n    return output.output % 3 / 2")
    project.write("tasks.jsonl", "\n".join(json.dumps({"id": number}) for number in range(200)))
    agent = {"name": "agent.py:run", "concurrency": 8, "params": {"outside": str(outside)}}
    project.write(
        "run.yaml", {"data": {"tasks": "tasks.jsonl"}, "agent": agent, "judge": {"path": "judge.py"}}
    )
    calls.touch()
    hold.touch()

    run_id = project.json("eval", "run.yaml", "--repeats", 3, "--detach")["run_id"]
    run = project.board().run(run_id)
    until(lambda: len(calls.read_text().split()) >= 300, timeout=200)
    runners = [
        each.pid for pid in project.fleet_pids() for each in psutil.Process(pid).children(recursive=True)
    ]
    project.kill_fleet()
    until(lambda: not any(map(is_alive, runners)))
    recorded = [card for card in run.cards(parent="eval") if card.state in ("completed", "failed")]
    acted = Counter(card.stage.split("/")[1] for card in recorded if card.stage.endswith("/act"))
    assert 280 <= acted.total() <= 310
    calls.write_text("")
    hold.unlink()
    # On a busy machine, the new node could lose so short a lease, and would then repeat a trial.
    del project.env["DISPATCH_LEASE_SECONDS"]

    resumed = project.json("eval", "--collect", run_id, "--output", "resumed")
    assert Counter(calls.read_text().split()) + acted == {str(number): 3 for number in range(200)}
    now = {card.stage: card for card in run.cards(parent="eval")}
    assert [now[card.stage] for card in recorded] == recorded

    undisturbed = project.json("eval", "run.yaml", "--repeats", 3, "--output", "undisturbed")
    assert figures(resumed) == figures(undisturbed)
    assert (resumed["runs"], resumed["agent_errors"], resumed["unscored"]) == (600, 12, 0)
    assert len(Path("resumed/results.jsonl").read_text().splitlines()) == 600


@pytest.mark.parametrize("agent", ["react", "own_client.py:run"])
def test_a_server_that_refuses_a_third_of_calls_changes_no_score(lab, agent):
    lab.project.write("own_client.py", OWN_CLIENT)
    tasks = [{"question": str(number), "answer": number % 4} for number in range(30)]
    with ModelServer(lambda request: str(int(request.prompt) % 3), refuse_share=1 / 3) as server:
        lab.write(
            tasks, agent=agent, model=server.model(), judge="exact", eval={"backoff_ms": 1, "retries": 20}
        )
        summary = lab.evaluate()
    assert server.refused > 5
    assert [row["judge"]["score"] for row in lab.rows()] == [number % 3 == number % 4 for number in range(30)]
    assert (summary["errors"], summary["cost_usd"]) == (0, pytest.approx(30 * CALL_USD))
