"""Groups and conditions, in every mode."""

import random

import pytest

from dispatch import BadInput
from dispatch.testing import inline_board
from tests.engine.work import states

MARKED = "mark(card, 'start')\n"


def rows(**more):
    return {
        "id": "rows",
        "for_each": [1, 2, 3],
        "stages": [
            {
                "id": "double",
                "inputs": {"base": "base.output"},
                "code": "output = {'n': card.inputs['base'] * card.item}",
            },
            {
                "id": "ask",
                "when": "double.output.n > 4",
                "inputs": {"n": "double.output.n"},
                "code": "output = {'n': -card.inputs['n']}",
            },
        ],
        **more,
    }


BASE = {"id": "base", "code": "output = 2"}


def test_each_item_goes_through_its_group(any_board, work):
    table = {
        "id": "table",
        "inputs": {"last": "rows.output.2.ask.n", "none": "rows.output.0.ask"},
        "role": "echo",
    }
    run = work.finish(any_board, BASE, rows(), table)

    assert run.summary().status == "completed"
    assert run.output("rows") == [
        {"double": {"n": 2}, "ask": None},
        {"double": {"n": 4}, "ask": None},
        {"double": {"n": 6}, "ask": {"n": -6}},
    ]
    assert [states(run)[f"rows/{index}/ask"] for index in range(3)] == ["skipped", "skipped", "completed"]
    assert run.output("table")["inputs"] == {"last": -6, "none": None}


def test_result_is_the_groups_output(board, work):
    run = work.finish(board, BASE, rows(result="(ask.output.n or double.output.n) + base.output * item"))
    assert run.output("rows") == [4, 8, 0]


def test_a_skipped_stage_is_null_and_later_ones_run(any_board, work):
    run = work.finish(
        any_board,
        {"id": "run-tests", "code": "output = {'failures': 0}"},
        {"id": "fix", "when": "run-tests.output.failures > 0", "stages": [{"id": "inner", "code": MARKED}]},
        {"id": "gate", "type": "human_gate", "when": "fix.output is not none"},
        {"id": "each", "for_each": "fix.output.inner.files", "code": MARKED},
        {"id": "odd", "for_each": [1, 2, 3], "when": "item is odd", "role": "item"},
        {"id": "last", "depends_on": ["gate"], "inputs": {"fixed": "fix.output.inner.files"}, "role": "echo"},
    )

    assert run.summary().status == "completed"
    assert (states(run)["fix"], states(run)["gate"]) == ("skipped", "skipped")
    assert (run.output("fix"), run.output("each"), run.output("odd")) == (None, [], [1, None, 3])
    assert run.output("last")["inputs"] == {"fixed": None}
    assert work.marks() == []


def test_a_skipped_stage_needs_no_budget_and_no_turn_under_its_limit(board, work):
    stage = {"id": "each", "for_each": list(range(30)), "when": "item < 0", "role": "item"}
    run = work.finish(board, stage, budget_usd=0, item={"limits": {"per_minute": 1}, "cost_per_card_usd": 5})

    assert (run.summary().status, run.summary().cost_usd) == ("completed", 0)
    assert run.summary().counts == {"completed": 1, "skipped": 30}


@pytest.mark.parametrize(
    ("when", "said"),
    [("a.output.lable == 'x'", 'Did you mean "label"'), ("a.output.label", 'the text "false"')],
)
def test_a_condition_that_cannot_be_told_fails_its_stage_without_running_it(board, work, when, said):
    stage = {"id": "b", "when": when, "code": MARKED, "retry": {"max": 2, "backoff_ms": 0}}
    run = work.finish(board, {"id": "a", "code": "output = {'label': 'false'}"}, stage)
    run.retry()

    assert run.wait(60).status == "failed"
    assert run.card("b").error.code == "EXPRESSION_FAILED"
    assert said in run.card("b").error.message
    assert work.marks() == []


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        ([{"when": "bsae.output"}], 'Did you mean "base"'),
        ([{"when": "base.outptu"}], 'Did you mean "output"'),
        ([{"when": "base"}], "write base.output"),
        ([{"when": "parameters.n"}], 'unknown parameter "n"'),
        ([{"when": "item"}], 'no "item" here'),
        ([{"when": "item.nmae", "for_each": [{"name": 1}]}], 'Did you mean "name"'),
        ([{"when": "base.errors"}], "on_failure: continue"),
        ([{"if": "base.output"}], 'Did you mean "when"'),
        ([{"id": "a", "when": "a.output"}], "cycle"),
        ([{"result": "base.output"}], "output of a group"),
        ([rows(), {"inputs": {"n": "double.output"}}], 'inside the group "rows"'),
        ([rows(retry={"max": 1})], "Put it on the group's stages"),
        ([rows(result="dobule.output")], 'Did you mean "double"'),
        ([{"id": "g", "stages": [{"id": "a"}]}, {"inputs": {"n": "g.output.b"}}], 'unknown stage "b"'),
        ([{"id": "g", "stages": [{}]}, {"folders": {"f": "g.artifacts.f"}}], "has no artifacts"),
        ([{"id": "g", "stages": [{"inputs": {"n": "g.output"}}]}], "cycle"),
        ([{"stages": [{"revise": {"stage": "base"}}]}], "outside this group"),
        ([{"stages": [{"rol": "x"}]}], r"stages\[1\].stages\[0\].rol"),
        ([{"stages": []}], "at least 1"),
        ([{"revise": {"stage": "base"}, "on_failure": "continue"}], "Put the loop in a group"),
        ([{"for_each": [0] * 2000, "stages": [{"for_each": [0] * 2000}]}], "limit of 2,000,000"),
    ],
)
def test_a_mistake_is_refused_at_submit(board, work, stages, said):
    with pytest.raises(BadInput, match=said):
        work.submit(board, BASE, *stages)


def test_groups_three_deep_finish_on_one_slot_and_item_by_item(project, work, store_url):
    leaf = {
        "id": "leaf",
        "inputs": {"top": "top.output"},
        "code": MARKED + "output = [card.inputs['top'], card.item]",
    }
    third = {"id": "third", "for_each": "item.inner", "stages": [leaf], "result": "leaf.output"}
    top = {"id": "top", "code": "output = card.item['n']"}
    first = {
        "id": "first",
        "for_each": [{"n": 1, "inner": ["a", None]}, {"n": 2, "inner": []}],
        "stages": [{"id": "second", "stages": [third]}, top],
    }
    chain = [{"id": "a", "role": "quick"}, {"id": "b", "role": "quick", "depends_on": ["a"]}]
    chain.append({"id": "c", "code": MARKED, "depends_on": ["b"]})
    with inline_board(project.home, slots=1, store_url=store_url) as board:
        run = work.finish(board, first)
        assert run.output("first") == [
            {"top": 1, "second": {"third": [[1, "a"], [1, None]]}},
            {"top": 2, "second": {"third": []}},
        ]
        assert work.marks("start")[0]["path"] == "first/0/second/third/0/leaf"

        work.finish(board, {"id": "rows", "for_each": list(range(20)), "stages": chain})

    order = [mark["path"] for mark in work.marks("start")]
    assert order.index("rows/0/c") < order.index("rows/10/a")


FIX = "output = card.inputs.get('previous', {'output': 0})['output'] + 1"


def test_each_item_has_a_revise_loop_of_its_own(any_board, work):
    check = "output = {'passed': card.inputs['tested'] == card.item * 10, 'feedback': 'more'}"
    stages = [
        {"id": "fix", "code": FIX},
        {"id": "test", "inputs": {"n": "fix.output"}, "code": "output = card.inputs['n'] * 10"},
        {
            "id": "check",
            "inputs": {"tested": "test.output"},
            "revise": {"stage": "fix", "max": 2},
            "code": check,
        },
    ]
    run = work.finish(
        any_board, {"id": "rows", "for_each": [1, 3, 4], "on_failure": "continue", "stages": stages}
    )

    assert run.output("rows") == [
        {"fix": 1, "test": 10, "check": 1},
        {"fix": 3, "test": 30, "check": 3},
        None,
    ]
    assert run.card("rows/2").error.code == "REVISIONS_EXHAUSTED"


@pytest.mark.parametrize("for_each", [None, ["only"]])
def test_a_revised_group_gives_each_task_the_feedback_and_its_own_last_result(board, work, for_each):
    tell = "output = [card.inputs['n'], card.inputs.get('feedback'), card.inputs.get('previous', {}).get('output')]"
    stages = [{"id": "fix", "code": FIX}, {"id": "tell", "inputs": {"n": "fix.output"}, "code": tell}]
    run = work.finish(
        board,
        {"id": "work", "stages": stages, "result": "tell.output", "for_each": for_each},
        {"id": "review", "type": "human_gate", "revise": {"stage": "work"}},
        {"id": "ship", "depends_on": ["review"], "inputs": {"work": "work.output"}, "role": "echo"},
    )
    for note in ("one", "two"):
        run.reject("review", needs_changes=True, note=note)
        run.wait(60)
    run.approve("review")
    run.wait(60)

    accepted = [3, "two", [2, "one", [1, None, None]]]
    assert run.output("ship")["inputs"]["work"] == ([accepted] if for_each else accepted)


def test_a_dry_run_plans_what_it_cannot_rule_out_and_runs_nothing(board, work):
    never = {"id": "never", "when": "1 > 2", "inputs": {"rows": "rows.output"}, "role": "quick"}
    after = {"id": "after", "depends_on": ["never"], "role": "quick"}
    listed = {
        "id": "listed",
        "for_each": "base.output.files",
        "stages": [{"id": "a", "when": "item.size > 1"}],
    }
    stages = [BASE, rows(result="ask.output.n"), never, after, listed]
    run = work.finish(
        board, *stages, evaluate={"mode": "dry-run", "cost_per_card_usd": 1}, quick={"cost_per_card_usd": 0}
    )

    assert run.summary().status == "planned"
    assert {path: state for path, state in states(run).items() if state != "planned"} == {"never": "skipped"}
    assert run.summary().forecast.usd == 8
    assert "listed" in run.summary().forecast.not_counted[0]
    assert work.marks() == []


def test_a_mock_goes_through_every_stage_and_no_live_one_follows_it(board, work):
    after = {"id": "after", "inputs": {"n": "rows.output"}, "role": "echo"}
    run = work.finish(board, BASE, rows(result="ask.output.n"), after, mode="mock")
    assert set(states(run).values()) == {"completed"}

    group = {"id": "rows", "stages": [{"id": "made-up"}]}
    with pytest.raises(BadInput, match='after "rows/made-up"'):
        work.submit(board, group, after, evaluate={"mode": "mock"})


def test_a_replay_takes_the_same_way(board, work, tmp_path):
    failing = {
        "id": "fails",
        "for_each": [0, 1],
        "on_failure": "continue",
        "stages": [{"code": "output = 1 // card.item"}],
    }
    stages = [BASE, rows(), failing, {"id": "table", "inputs": {"failed": "fails.errors"}, "role": "echo"}]
    run = work.finish(board, *stages)
    recorded = run.export_fixtures(tmp_path / "recorded")

    replay = board.submit(work.files(*stages)[0], recorded)
    assert replay.wait(60).status == "completed"
    assert states(replay) == states(run)
    assert [replay.output(each) for each in ("rows", "table")] == [
        run.output(each) for each in ("rows", "table")
    ]

    failing["for_each"] = [0, 2]
    stale = board.submit(work.files(*stages)[0], recorded)
    assert stale.wait(60).status == "failed"
    assert stale.card("fails/1").error.code == "FIXTURE_STALE"


def test_a_cancel_stops_a_groups_stages_and_a_retry_goes_on_from_there(any_board, work):
    stages = [{"id": "a", "role": "quick"}, {"id": "b", "role": "held", "when": "a.output"}]
    stages.append({"id": "c", "role": "quick", "when": "b.output"})
    run = work.submit(any_board, {"id": "rows", "for_each": [1, 2], "stages": stages})
    work.started(path="rows/0/b")
    work.started(path="rows/1/b")

    assert run.cancel().counts == {"completed": 2, "cancelled": 7}
    work.release()
    run.retry()

    assert run.wait(60).counts == {"completed": 9}
    assert len(work.marks("start", "rows/0/a")) == 1


def random_stages(chance, depth, visible):
    """Stages that add up what they take. Some are skipped, some fail, and some are groups."""
    stages = []
    for number in range(chance.randint(1, 3)):
        stage = {"id": f"d{depth}s{number}", "x-own": chance.randint(0, 3)}
        earlier = visible + [each["id"] for each in stages]
        if earlier and chance.random() < 0.4:
            stage["x-unless-null"] = chance.choice(earlier)
            stage["when"] = f"{stage['x-unless-null']}.output is not none"
        if chance.random() < 0.4:
            stage["for_each"] = chance.sample(range(4), chance.randint(0, 2))
        if depth < 2 and chance.random() < 0.5:
            stage["stages"] = random_stages(chance, depth + 1, earlier)
        else:
            stage["inputs"] = {each: f"{each}.output" for each in earlier if chance.random() < 0.5}
            stage["on_failure"] = "continue"
            stage["code"] = f"assert card.item != {stage['x-own']}\noutput = [card.item, card.inputs]"
        stages.append(stage)
    return stages


def expected(stages, outer, item):
    """The outputs by id, worked out with no fleet."""
    outputs = {}

    def one(stage, item):
        if "stages" in stage:
            return expected(stage["stages"], outer | outputs, item)
        return (
            None
            if item == stage["x-own"]
            else [item, {each: (outer | outputs)[each] for each in stage["inputs"]}]
        )

    for stage in stages:
        if "when" in stage and (outer | outputs)[stage["x-unless-null"]] is None:
            outputs[stage["id"]] = None
        elif "for_each" in stage:
            outputs[stage["id"]] = [one(stage, each) for each in stage["for_each"]]
        else:
            outputs[stage["id"]] = one(stage, item)
    return outputs


def test_random_workflows_give_what_a_plain_loop_gives_also_after_a_retry(any_board, work):
    workflows = [random_stages(random.Random(seed), 0, []) for seed in range(16)]
    runs = [work.submit(any_board, {"id": "all", "stages": stages}) for stages in workflows]

    for run, stages in zip(runs, workflows, strict=True):
        view = run.wait(60)
        assert (view.status, run.output("all")) == ("completed", expected(stages, {}, None))
        assert view.errors == view.counts.get("failed", 0)
        if view.errors:
            run.retry(errors=True)
            assert run.wait(60).counts == view.counts
            assert run.output("all") == expected(stages, {}, None)


def test_a_mock_checks_the_tries_of_an_item_that_it_cannot_know(board, work):
    inputs = {"name": "item.name"}
    stages = [{"id": "draft", "inputs": inputs}, {"inputs": inputs, "revise": {"stage": "draft"}}]
    run = work.finish(board, {"id": "plan"}, {"for_each": "plan.output.files", "stages": stages}, mode="mock")

    assert run.summary().status == "completed"
