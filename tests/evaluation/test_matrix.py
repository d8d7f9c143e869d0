"""Several arms and several judges in one evaluation: their figures, their race, and what later ones reuse."""

import json
from collections import Counter, defaultdict
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from dispatch import Refused
from tests.support.model_server import CALL_USD, PRICE, ModelServer, Stop
from workers.evaluation.results.stored import Evaluation

# An arm passes the tasks whose `level` is below its `skill`.
AGENT = """
    import pathlib, time
    from dispatch import Retryable
    from workers.pipelines import RunOutput

    def run(task, adapter, params):
        outside = pathlib.Path(params["outside"])
        with (outside / "calls").open("a") as calls:
            calls.write(f"{params['skill']}:{task['id']}\\n")
        if not (outside / "fixed").exists():
            exec(task.get("act", ""))
        return RunOutput("right" if task["level"] < params["skill"] else "wrong", cost_usd=0.5)
"""


@pytest.fixture
def arms(lab):
    def write(skills, tasks, concurrency=4, **sections):
        lab.project.write("agent.py", AGENT)
        agent = {"name": "agent.py:run", "concurrency": concurrency, "params": {"outside": str(lab.outside)}}
        rows = [task if isinstance(task, dict) else {"level": task} for task in tasks]
        lab.write(rows, **{"agent": agent, "matrix": {"agent.params.skill": skills}} | sections)

    return write


def new_calls(lab):
    calls = lab.calls()
    (lab.outside / "calls").unlink(missing_ok=True)
    return calls


def retried(lab):
    run = lab.board.run("last")
    run.retry()
    run.wait(120)
    return run.card("eval").output


def means(matrix):
    return [arm["mean_score"] for arm in matrix["arms"]]


def test_models_by_prompts_give_one_table_whose_figures_equal_an_independent_calculation(lab):
    rows = [
        {"question": f"What is {n} + 1?", "answer": f"#### {n + 1}", "topic": "ab"[n % 2]} for n in range(4)
    ]
    asked, passed = Counter(), defaultdict(list)

    def script(request):
        model = request.body["model"]
        if "Be kind" in request.system + request.prompt:
            asked["judged by", model] += 1
            return json.dumps({"score": 1, "reason": "kind"})
        number = int(request.prompt.split()[2])
        tries = passed[model, request.system.strip(), number]
        tries.append(len(tries) < number - (model == "small") + (request.system.strip() == "steps"))
        return str(number + 1) if tries[-1] else ["I was about to", Stop("max_tokens")]

    for name, text in {"direct.md": "direct", "steps.md": "steps", "style.md": "Be kind."}.items():
        lab.project.write(name, text)
    lab.project.write("test.jsonl", "\n".join(map(json.dumps, rows)))
    with ModelServer(script) as server:
        config = {
            "data": {"tasks": "test.jsonl"},
            "agent": {"name": "react", "concurrency": 1},
            "backends": {
                "lab": {
                    "base_url": server.url,
                    "key_required": False,
                    "prices": dict.fromkeys(["small", "large"], PRICE),
                }
            },
            "matrix": {"model": ["lab/small", "lab/large"], "agent.params.prompt": ["direct.md", "steps.md"]},
            "judges": {
                "correct": "numeric",
                "style": {"name": "rubric", "rubric": "style.md", "fields": ["question"]},
            },
            "eval": {"repeats": 3, "pass_at": [1, 2], "group_by": "topic"},
        }
        lab.project.write("run.yaml", json.dumps(config))
        done = lab.run("eval", "run.yaml", "--json")
    assert "lab/small judges every arm" in done.stderr
    assert asked == {("judged by", "small"): 48}
    matrix = json.loads(done.stdout)
    assert matrix["ranking"]["best"] == "arm-4"
    assert len(matrix["arms"]) == 4
    for arm in matrix["arms"]:
        assert arm["settings"] == {"model": arm["model"], "agent.params.prompt": arm["prompt"]}
        tries = [passed[arm["model"][4:], arm["prompt"][:-3], number] for number in range(4)]
        for k in (1, 2):
            expected = fmean(fmean(map(any, combinations(each, k))) for each in tries)
            assert arm["pass_at"][str(k)] == pytest.approx(expected)
        groups = {topic: group["mean_score"] for topic, group in arm["groups"].items()}
        assert groups == pytest.approx({"a": np.mean(tries[::2]), "b": np.mean(tries[1::2])})
        judges = {name: judge["mean_score"] for name, judge in arm["judges"].items()}
        assert judges == pytest.approx({"correct": np.mean(tries), "style": 1})
        assert arm["cut_off"] == 12 - np.sum(tries)
        assert (arm["tokens"], arm["cost_usd"], arm["judge_cost_usd"]) == pytest.approx(
            (1320, *[12 * CALL_USD] * 2)
        )
        seconds = [row["wall_s"] for row in Evaluation.find(lab.board, f"last:{arm['stage']}").rows()]
        assert list(arm["latency_s"].values()) == pytest.approx(np.percentile(seconds, [50, 95]), abs=1e-5)
    table = lab.run("eval", "--collect", "last").stdout
    assert "Best: arm-4 (lab/large, steps.md)." in table
    assert "pass@2" in table
    assert "model lab/small, lab/large; prompt direct.md, steps.md" in lab.run("runs").stdout


def test_of_arms_with_the_same_score_none_is_called_best(lab, arms):
    arms([1, 2], [0])
    said = lab.run("eval", "run.yaml").stdout
    assert "No one arm is best. These score the same: arm-1 (1), arm-2 (2)." in said
    assert said.count("tied") == 2
    assert lab.board.run("last").card("eval").summary.startswith("2 of 2 arms share the top score")


def test_only_what_was_added_is_run_and_an_evaluation_that_adds_nothing_is_run_anew(lab, arms):
    tasks = [0, {"level": 0, "act": "1 / 0"}]
    arms([1], tasks)
    assert means(lab.evaluate()) == [0.5]
    new_calls(lab)
    # A second try at the crash would give the older arm a lead that it has not earned.
    lab.fix()
    arms([1, 2], [*tasks, 1])
    matrix = lab.evaluate()
    assert new_calls(lab) == ["1:t2", "2:t0", "2:t1", "2:t2"]
    assert means(matrix) == pytest.approx([1 / 3, 1])
    assert [(arm["reused"], arm["agent_errors"]) for arm in matrix["arms"]] == [(2, 1), (0, 0)]
    assert lab.board.run("last").poll().cost_usd == 2

    assert means(lab.evaluate()) == pytest.approx([2 / 3, 1])
    assert len(new_calls(lab)) == 6
    # The newest results stand.
    assert means(lab.evaluate("--repeats", 2)) == pytest.approx([2 / 3, 1])
    assert len(new_calls(lab)) == 6
    lab.evaluate("--limit", 1, "--fresh")
    assert new_calls(lab) == ["1:t0", "2:t0"]


def test_an_addition_that_was_stopped_reuses_as_much_when_started_again_and_no_crash_is_redone(lab, arms):
    arms([1], [{"level": 0, "act": "1 / 0"}, 0, 0], concurrency=1)
    lab.evaluate("--budget-usd", 0.5, code=3)
    assert new_calls(lab) == ["1:t0", "1:t1"]
    lab.fix()
    arms([1, 2], [{"level": 0, "act": "1 / 0"}, 0, 0], concurrency=1)
    lab.evaluate("--budget-usd", 0, code=3)
    assert means(lab.evaluate()) == pytest.approx([2 / 3, 1])
    assert new_calls(lab) == ["1:t2", "2:t0", "2:t1", "2:t2"]


def test_arms_of_different_evaluations_are_reused_when_they_are_put_together(lab, arms):
    for skills in ([1], [2], [1, 2]):
        arms(skills, [0])
        lab.evaluate()
    assert new_calls(lab) == ["1:t0", "2:t0"]


def test_a_refresh_cannot_give_an_arms_cards_the_settings_of_another(lab, arms):
    arms([1, 2], [0])
    lab.project.write("flow.yaml", {"stages": [{"id": "pick", "role": "evaluator"}]})
    lab.project.write(
        "map.yaml", {"roles": {"evaluator": {"adapter": "eval", "config": {"config": "run.yaml"}}}}
    )
    run = lab.board.submit("flow.yaml", "map.yaml", budget_usd=0)
    run.wait(60)
    arms([2, 1], [0])
    with pytest.raises(Refused, match="cannot change its arms or judges"):
        run.retry(refresh=True, budget_usd=9)
    arms([1, 2], [0], concurrency=2)
    run.retry(refresh=True, budget_usd=9)
    assert run.wait(60).status == "completed"


def test_a_new_models_entry_in_its_backend_ends_no_reuse_and_a_changed_one_only_its_own(lab):
    def evaluate(**models):
        backends = {"lab": {"base_url": "http://127.0.0.1:1/v1", "key_required": False, "models": models}}
        lab.write([{}], backends=backends, matrix={"model": [f"lab/{name}" for name in models]})
        return [arm["reused"] for arm in lab.evaluate()["arms"]]

    assert evaluate(small="s-1") == [0]
    assert evaluate(small="s-1", large="l-1") == [1, 0]
    assert evaluate(small="s-2", large="l-1") == [0, 1]


def test_an_edited_or_added_judge_keeps_the_answers_of_the_users_own_agent(lab):
    lab.write([{}])
    assert lab.evaluate()["mean_score"] == 1
    lab.project.write("judge.py", "def score(task, output): return 0.5")
    lab.project.write("style.md", "Is it neat?")
    style = {
        "name": "rubric",
        "rubric": "style.md",
        "model": {"provider": "scripted", "replies": ['{"score": 1}']},
    }
    lab.write([{}], judge=None, judges={"first": "judge.py:score", "style": style})
    summary = lab.evaluate()
    assert (summary["mean_score"], summary["reused"]) == (0.5, 1)


def test_it_says_when_a_new_file_beside_the_users_agent_has_ended_reuse(lab):
    lab.write([{}, {}, {}])
    lab.project.write(".gitignore", "ignored.txt")
    first = lab.evaluate("--limit", 1)["run_id"]
    # This run is not the one that is named, as it never completes.
    assert lab.evaluate("--limit", 3, "--repeats", 3, "--budget-usd", 0.1, code=3)["status"] == "waiting"
    lab.board.run("last").cancel()
    lab.project.write("notes.txt", "unrelated")
    said = lab.run("eval", "run.yaml", "--limit", 2).stderr
    assert f"Trials of {first} were not reused" in said

    lab.project.write("ignored.txt", "unrelated")
    summary = lab.evaluate()
    assert (summary["reused"], summary["agent_changed_since"]) == (2, None)


def test_an_agent_that_is_compared_with_itself_shares_no_trial(lab):
    lab.write([{}, {}])
    lab.evaluate("--limit", 1)
    lab.evaluate("--baseline", "none")
    assert lab.calls() == ["t0", "t0", "t0", "t1", "t1"]


def test_a_new_arms_file_ends_no_reuse_and_an_edited_one_only_its_own(lab):
    def evaluate(*notes):
        lab.write([{}], matrix={"agent.params.notes": list(notes)})
        return [arm["reused"] for arm in lab.evaluate()["arms"]]

    lab.project.write("a.md", "a")
    assert evaluate("a.md") == [0]
    lab.project.write("b.md", "b")
    assert evaluate("a.md", "b.md") == [1, 0]
    lab.project.write("a.md", "edited")
    assert evaluate("a.md", "b.md") == [0, 1]


def test_a_race_drops_arms_that_cannot_win_outlasts_an_outage_and_can_be_judged_again(lab, arms):
    # The first tasks in the file are those that every arm passes.
    outage = "if len((outside / 'calls').read_text().split()) > 30: raise Retryable('down')"
    arms([1, 9, 10], [{"level": level, "act": outage} for level in [0] * 3 + [5] * 17])
    assert "the race stopped" in lab.run("eval", "run.yaml", "--race", code=1).stderr
    lab.fix()
    matrix = retried(lab)
    assert [(arm["dropped_after"], arm["runs"]) for arm in matrix["arms"]] == [
        (10, 10),
        (None, 20),
        (None, 20),
    ]
    standings = matrix["ranking"]["standings"].values()
    assert [standing["verdict"] for standing in standings] == ["dropped", "best", "tied"]
    assert sum(call.startswith("1:") for call in new_calls(lab)) == 10
    assert "The race dropped 1 of 3 arms" in lab.run("eval", "--collect", "last").stdout

    lab.project.write("judge.py", "def score(task, output): return output.output == 'wrong'")
    rejudged = lab.json("rejudge", "last")
    assert means(rejudged) == pytest.approx([1 - mean for mean in means(matrix)])
    assert [arm["dropped_after"] for arm in rejudged["arms"]] == [10, None, None]
    alone = lab.json("rejudge", f"{matrix['run_id']}:eval/arm-2")
    assert (alone["settings"], alone["mean_score"]) == ({"agent.params.skill": 9}, 0)
    assert new_calls(lab) == []


def test_the_arms_share_the_agents_concurrency_and_the_maps_changes_and_replay_from_fixtures(lab, arms):
    alone = "lock = outside / 'lock'; lock.mkdir(); time.sleep(0.05); lock.rmdir()"
    arms([0, 1, 2], [{"level": 0, "act": alone}, {"level": 1, "act": alone}], concurrency=1)
    lab.project.write("map.yaml", {"roles": {"eval.act": {"queue": "gpu"}}})
    matrix = lab.evaluate("--map", "map.yaml")
    assert [(arm["mean_score"], arm["errors"]) for arm in matrix["arms"]] == [(0, 0), (0.5, 0), (1, 0)]
    assert {lab.board.run("last").card(f"eval/arm-{n}/t0/1/act").queue for n in (1, 2, 3)} == {"gpu"}
    lab.run("export", "last", "--fixtures", "fixtures")
    new_calls(lab)
    assert means(lab.evaluate("--map", "fixtures/runtime-map.json")) == [0, 0.5, 1]
    assert new_calls(lab) == []


def test_an_arm_or_a_second_judge_that_only_fails_stops_all_before_the_rest_is_paid_for(lab, arms):
    arms([1, "no number"], [0] * 12, concurrency=1)
    assert "in arm-2, the first five trials all failed alike" in lab.run("eval", "run.yaml", code=1).stderr
    assert len(new_calls(lab)) == 10

    lab.project.write("broken.py", "def score(task, output): raise ValueError('no style')")
    arms(
        [2],
        [0] * 12,
        concurrency=1,
        judge=None,
        judges={"right": {"path": "judge.py"}, "style": "broken.py:score"},
    )
    assert "ValueError: no style" in lab.run("eval", "run.yaml", code=1).stderr
    assert len(new_calls(lab)) == 5
    [arm] = retried(lab)["arms"]
    assert (arm["mean_score"], arm["judges"]["style"]["mean_score"]) == (1, None)
    assert 'the judge "style" gives no mean score' in lab.board.run("last").card("eval").error.message


def test_arms_with_different_judges_are_not_ranked(lab):
    lab.write([{"answer": "right"}] * 2, judge="exact", matrix={"judge.ignore_case": [True, False]})
    matrix = lab.evaluate("--output", "before")
    assert means(matrix) == [1, 1]
    assert (matrix["ranking"]["best"], matrix["ranking"]["no_verdict"]) == (
        None,
        "the arms have different judges",
    )
    again = lab.evaluate("--baseline", "before")
    assert [arm["comparison"]["difference"] for arm in again["arms"]] == [0, 0]


def test_an_arm_does_not_win_by_crashing_where_another_gets_a_negative_score(lab, arms):
    hard = {"level": 5, "judge": "-1", "act": "1 / (params['skill'] - 1)"}
    arms([1, 2], [0, hard])
    ranking = lab.evaluate()["ranking"]
    assert ranking["best"] is None and "judge.score_range" in ranking["no_verdict"]


TWO = {"agent.params.x": [1, 2]}


@pytest.mark.parametrize(
    ("sections", "arguments", "message"),
    [
        ({"matrix": {"model": "a/b"}}, [], "matrix.model: should be a list"),
        ({"matrix": {"agent": {"params": {"x": [1]}}}}, [], "Write the key in one piece"),
        ({"matrix": {"agent.params.x": [1, 1]}}, [], "has 1 twice"),
        ({"matrix": {"modle": ["a"]}}, [], 'Did you mean "model"'),
        ({"matrix": {"trainer.epochs": [1, 2]}}, [], "has no effect"),
        (
            {"matrix": {"agent.params.x": list(range(15)), "model": list("abcdefghijklmno")}},
            [],
            "225 combinations",
        ),
        ({"matrix": {"model": ["a", "b"]}}, ["agent.params.model=c"], "agent.params.model comes first"),
        ({"matrix": {"model": ["a", "b"]}, "agent": "judge.py:score"}, [], "would never see it"),
        ({"matrix": {"eval.repeats": [1, 2]}}, ["--repeats", "3"], "--repeats comes first"),
        ({"matrix": TWO}, ["agent.params.x=3"], "'matrix.agent.params.x=[VALUE]'"),
        ({"matrix": TWO}, ["--map", "same.yaml"], "the runtime map sets for every arm"),
        ({"matrix": TWO}, ["--baseline", "none"], "cannot go with an adapter as the baseline"),
        ({"matrix": TWO}, ["--race", "matrix.agent.params.x=[1]"], "two or more arms"),
        ({"matrix": {"data.filter": ["id == 't0'", "id == 't1'"]}}, ["--race"], "different tasks"),
        ({"judges": {"a": "exact"}}, [], "judge: cannot go with judges"),
        ({"judge": None, "judges": {"a": "judge.py:score", "b": "exact"}}, [], "judges.b: "),
        ({"judge": None, "judges": {"a/b": "exact"}}, [], "cannot name a judge"),
        ({"eval": {"pass_at": [2]}}, [], "pass@2 needs 2 repeats"),
        ({"eval": {"group_by": "topik"}}, [], 'Did you mean "topic"'),
    ],
)
def test_what_would_not_do_as_it_says_is_refused_before_a_run_exists(lab, sections, arguments, message):
    lab.write([{"topic": "a"}, {}], **sections)
    lab.project.write("same.yaml", {"roles": {"eval.act": {"config": {"params": {"x": 3}}}}})
    assert message in lab.run("eval", "run.yaml", *arguments, code=2).stderr
    assert lab.board.runs() == []
