import pytest

from dispatch import DispatchError
from tests.engine.stores import HandDriven, commit, completed, stages


def figures(spend):
    return spend.cost_usd, spend.estimated_usd, spend.unknown_cost_attempts


def test_spend_is_split_by_run_role_and_model_and_agrees_with_the_runs(any_board, work):
    two_models = "card.charge(0.5, model='large'); card.charge(0.125, model='small')"
    first = work.finish(
        any_board,
        {"code": two_models, "for_each": [1, 2]},
        {"role": "guessed", "code": "card.charge(0.25, model='small'); card.charge(None, model='local')"},
        {"role": "silent", "code": "1", "for_each": [1, 2, 3]},
        guessed={"function": "evaluate", "cost_per_card_usd": 1},
        silent={"function": "evaluate"},
    )
    second = work.finish(any_board, {"code": "card.charge(None, model='new')"})
    report = any_board.costs()
    assert figures(report) == (2.25, 0.75, 4)
    assert [(each.run_id, each.cost_usd, each.unknown_cost_attempts) for each in report.runs] == [
        (run.id, run.summary().cost_usd, run.summary().unknown_cost_attempts) for run in (first, second)
    ]
    assert {each.role: figures(each) for each in report.roles} == {
        "evaluate": (1.25, 0, 1),
        "guessed": (1, 0.75, 0),
        "silent": (None, 0, 3),
    }
    assert {each.model: figures(each) for each in report.models} == {
        "large": (1, 0, 0),
        "local": (0.75, 0.75, 0),
        "small": (0.5, 0, 0),
        "new": (None, 0, 1),
        None: (None, 0, 3),
    }
    assert figures(any_board.costs(second.id)) == (None, 0, 1)


def test_money_belongs_to_the_period_in_which_it_was_spent(any_board, work):
    run = work.finish(
        any_board,
        {"code": "card.charge(1)"},
        {"id": "review", "type": "human_gate", "depends_on": ["s0"]},
        {"code": "card.charge(2); card.charge(None)", "depends_on": ["review"]},
    )
    run.approve("review")
    run.wait(60)
    (approval,) = (event.at for event in run.events("review") if event.kind == "signalled")
    assert figures(any_board.costs(until=approval)) == (1, 0, 0)
    assert figures(any_board.costs(since=approval, workflow=run.summary().workflow_id)) == (2, 0, 1)
    assert (any_board.costs(until="1h").cost_usd, any_board.costs(until="1h").runs) == (0, [])
    with pytest.raises(DispatchError, match='unknown workflow "nihgtly"'):
        any_board.costs(workflow="nihgtly")


def test_no_name_of_a_model_loses_a_charge_or_breaks_the_report(any_board, work):
    work.finish(any_board, {"code": r"for name in ('a\0b', 'x' * 9000, 7, ''): card.charge(1, model=name)"})
    assert {each.model for each in any_board.costs().models} == {"a?b", "x" * 197 + "...", "7", None}


def test_attempts_of_unknown_cost_that_end_together_share_an_event(project):
    driven = HandDriven(f"sqlite:///{project.folder}/store.sqlite")
    run_id = driven.submit(stages("a", "b", "c"))
    node = driven.node()
    commit(node, completed(*commit(node, slots=3)))
    project.env["DISPATCH_STORE_URL"] = str(driven.store.database.url)
    events = project.board().run(run_id).events()
    assert [event.detail["attempts"] for event in events if event.kind == "cost_unknown"] == [3]
    driven.store.database.close()


def test_the_command_sums_the_rows_that_it_leaves_out_and_shows_no_unknown_cost_as_zero(project, board, work):
    work.finish(board, {"code": "card.charge(3, model='a'); card.charge(None, model='b')"})
    lines = [line.split() for line in project.run("costs", "--limit", 1).stdout.splitlines()]
    assert " ".join(lines[0]) == "Spent: $3.00. The cost of 1 attempt is unknown."
    assert lines[-2:] == [["a", "$3.00", "-", "-"], ["and", "1", "more", "unknown", "-", "1"]]


def test_a_dry_run_forecasts_what_the_live_run_then_spends(any_board, work):
    workflow = [{"code": "1", "for_each": [1, 2, 3]}, {"role": "quick", "depends_on": ["s0"]}]
    roles = {"evaluate": {"cost_per_card_usd": 0.5}, "quick": {"cost_per_card_usd": 0.25}}
    planned = work.finish(any_board, *workflow, mode="dry-run", **roles).poll()
    assert planned.forecast.model_dump() == {"usd": 1.75, "priced_cards": 4, "not_counted": []}
    assert (planned.cost_usd, any_board.costs().runs) == (0, [])
    live = work.finish(any_board, *workflow, **roles).poll()
    assert (live.cost_usd, live.forecast) == (1.75, None)


def test_a_forecast_says_what_it_could_not_count(project, board, work):
    run = work.finish(
        board,
        {"id": "plan", "code": "[1, 2]"},
        {"id": "each", "code": "1", "for_each": "plan.output"},
        {"id": "check", "code": "1", "revise": {"stage": "draft", "max": 2}},
        {"id": "draft", "role": "quick"},
        mode="dry-run",
        evaluate={"cost_per_card_usd": 0.5},
    )
    assert run.poll().forecast.model_dump() == {
        "usd": 1,
        "priced_cards": 2,
        "not_counted": [
            'the items of "each", which an earlier stage will list, at $0.50 each',
            'the tries of "draft" that "check" may ask for',
            '1 card of the role "quick", which has no cost_per_card_usd',
        ],
    }
    said = project.run("poll", "last").stdout
    assert "nothing spent" in said and "Forecast if run live: at least $1.00" in said and "$0.00" not in said
    assert work.finish(board, {"role": "quick"}, mode="dry-run").poll().forecast.usd is None
    listed = project.run("runs").stdout
    assert "forecast at least $1.00" in listed and "forecast unknown" in listed and "$0.00" not in listed
