"""Whose fault a failed run is, what is kept of it, and what redoes it."""

from tests.support.model_server import ModelServer, Status
from tests.support.servers import free_port

OVERLOADED = "raise Retryable('overloaded')"


def outcomes(lab):
    return [(row["status"], row["judge"]["score"]) for row in lab.rows()]


def test_the_three_kinds_of_error_are_told_apart_and_redone_apart(lab):
    lab.write([{}, {"says": "wrong"}, {"act": "1 / 0"}, {"judge": "{}['x']"}, {"act": OVERLOADED}])
    summary = lab.evaluate(code=1)
    assert outcomes(lab) == [("ok", 1), ("ok", 0), ("error", 0), ("judge_error", None), ("unscored", None)]
    *_, crashed, misjudged, _ = lab.rows()
    assert crashed["error"] == "ZeroDivisionError: division by zero"
    assert "agent.py" in crashed["traceback"]
    assert (misjudged["output"], misjudged["cost_usd"], misjudged["error"]) == ("right", 0.5, "KeyError: 'x'")
    expected = {
        "mean_score": None,
        "mean_score_without_failures": 1 / 2,
        "missing": 2,
        "errors": 3,
        "unscored": 1,
        "cost_usd": None,
        "known_cost_usd": 1.5,
        "unknown_cost_tasks": 2,
    }
    assert {name: summary[name] for name in expected} == expected
    assert lab.calls() == ["t0", "t1", "t2", "t3", "t4", "t4"]

    lab.fix()
    assert lab.retry()["missing"] == 1
    assert lab.calls() == ["t0", "t1", "t2", "t3", "t4", "t4", "t4"]

    lab.project.write("judge.py", "def score(task, output):\n    return output.output == 'right'")
    assert lab.retry(errors=True, refresh=True)["mean_score"] == 4 / 5
    assert lab.calls() == ["t0", "t1", "t2", "t2", "t3", "t4", "t4", "t4"]


def test_an_agent_that_exits_crashes_or_hangs_fails_only_its_own_run(lab):
    ways = {"sys.exit(3)": "SystemExit: 3", "os._exit(4)": "exited with code 4"}
    lab.write([{}, *({"act": way} for way in ways)])
    lab.evaluate()
    assert outcomes(lab) == [("ok", 1), ("error", 0), ("error", 0)]
    assert all(words in row["error"] for words, row in zip(ways.values(), lab.rows()[1:], strict=True))

    lab.write([{"act": "time.sleep(600)"}])
    (failure,) = lab.evaluate("agent.timeout_min=0.005", code=1)["failures"]
    assert (failure["status"], failure["error"]) == ("error", "TimeoutError: it was stopped after 0.3 s")


def test_a_runner_killed_from_outside_gets_one_more_try(lab):
    lab.write(
        [
            {
                "act": f"mark = outside / 'once{signal}'; mark.exists() or (mark.touch(), os.kill(os.getpid(), {signal}), time.sleep(600))"
            }
            for signal in (9, 15)
        ]
        + [{"act": "os.kill(os.getpid(), 9)"}]
    )
    lab.evaluate("eval.retries=5")
    assert outcomes(lab) == [("ok", 1), ("ok", 1), ("error", 0)]
    assert lab.calls() == ["t0", "t0", "t1", "t1", "t2", "t2"]


def test_provider_errors_inside_a_users_pipeline_are_the_infrastructures(lab):
    with ModelServer(lambda request: Status(int(request.prompt))) as server:
        ask = "messages=[{'role': 'user', 'content': '%d'}], model='m', max_tokens=9"
        by_openai = f"import openai; openai.OpenAI(base_url='{server.url}', api_key='k', max_retries=0).chat.completions.create({ask})"
        by_anthropic = f"import anthropic; anthropic.Anthropic(base_url='{server.root}', api_key='k', max_retries=0).messages.create({ask})"
        nobody = f"import httpx; httpx.get('http://127.0.0.1:{free_port()}')"
        acts = [by_openai % 429, by_anthropic % 529, nobody, by_openai % 400]
        lab.write([{}, *({"act": act} for act in acts)])
        lab.evaluate("agent.concurrency=1", code=1)
    assert [status for status, _ in outcomes(lab)] == ["ok", *["unscored"] * 3, "error"]
    assert lab.calls() == ["t0", "t1", "t1", "t2", "t2", "t3", "t3", "t4"]


def test_a_bad_key_stops_the_evaluation_early_and_a_retry_completes_it(lab):
    with ModelServer(
        lambda request: Status(401, message=f"bad key (request req_{len(server.requests)}x)")
    ) as server:
        lab.write(
            [{"question": "?", "answer": "ok"}] * 40, agent="react", model=server.model(), judge="exact"
        )
        stopped = lab.run("eval", "run.yaml", code=1)
        assert "access was refused" in stopped.stderr
        assert "bad key" in stopped.stderr
        assert len(server.requests) <= 8

        assert lab.retry()["stopped_early"]
        server.script = ["ok"]
        summary = lab.retry()
    assert (summary["runs"], summary["mean_score"], summary["stopped_early"]) == (40, 1, False)


def test_a_broken_judge_stops_the_spending_and_a_plain_retry_goes_on_regardless(lab):
    lab.write([{"judge": "None"}] * 5 + [{}] * 15)
    assert lab.evaluate(code=1)["stopped_early"]
    assert len(lab.calls()) == 8
    assert lab.retry(errors=True)["stopped_early"]
    summary = lab.retry()
    assert (summary["runs"], summary["judge_errors"], len(lab.calls())) == (20, 5, 20)


def test_different_failures_do_not_stop_it_but_it_exits_1_when_every_run_failed(lab):
    lab.write([{"act": "1 / 0"}, {"act": "[][0]"}] * 6)
    summary = lab.evaluate("--output", "out", code=1)
    assert (summary["runs"], summary["mean_score"], summary["stopped_early"]) == (12, 0, False)
    assert [each["runs"] for each in summary["failures"]] == [6, 6]
    assert (lab.project.folder / "out/results.jsonl").exists()


def test_the_budget_pauses_an_evaluation_and_loses_nothing(lab):
    lab.write([{}] * 10)
    assert lab.evaluate("--budget-usd", 2, code=3)["status"] == "waiting"
    assert len(lab.calls()) == 4
    assert lab.retry(budget_usd=5)["cost_usd"] == 5
    assert len(lab.calls()) == 10


def test_a_secret_in_an_error_reaches_neither_the_results_nor_the_terminal(lab):
    key = "'sk-' + 'proj-' + 'a1B2c3D4' * 5"
    lab.write([{}, {"act": f"raise ValueError('the key is ' + {key})"}])
    printed = lab.run("eval", "run.yaml", "--output", "out").output
    written = (lab.project.folder / "out/results.jsonl").read_text()
    assert "the key is" in printed
    assert "a1B2c3D4a1B2" not in printed + written
