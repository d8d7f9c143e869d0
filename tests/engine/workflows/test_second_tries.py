"""Retries, refreshes and repeated calls on parents."""

import json

import pytest

from dispatch import BadInput, Refused
from dispatch.store.moves import lifecycle
from dispatch.store.queries import card_queries
from tests.engine.work import states
from tests.support.waiting import until


def test_an_item_retried_just_as_its_parent_wakes_is_not_dropped(served, work):
    node = served.node()
    run = work.submit(served.board(), {"role": "held", "for_each": [1]})
    work.started()
    node.terminate()
    node.wait(60)
    run.cancel("s0/0")
    assert states(run)["s0"] == "ready"
    run.retry("s0/0")
    assert run.card("s0").waiting_for == "children"
    work.release()
    served.node()
    run.wait(60)
    assert states(run) == {"s0": "completed", "s0/0": "completed"}


def test_refresh_takes_a_mended_row_and_new_params_for_the_items_that_failed(project, any_board, work):
    def write(rows, scale):
        project.write("rows.jsonl", "\n".join(map(json.dumps, rows)))
        stage = {
            "code": "output = card.params['scale'] / card.item",
            "params": {"scale": scale},
            "for_each": {"file": "rows.jsonl"},
        }
        return work.arguments(stage)[::2]

    run = any_board.submit(*write([1, 0], 1))
    assert run.wait(60).status == "failed"
    write([5, 4], 1)
    with pytest.raises(Refused, match="one that is done has changed"):
        run.retry(refresh=True)
    write([1, 4, 8], 2)
    run.retry(refresh=True)
    run.wait(60)
    assert run.output("s0") == [1, 0.5, 0.25]


def test_a_stages_deadline_is_for_each_item(board, work):
    run = work.finish(
        board,
        {"code": "time.sleep(600)", "for_each": [1, 2], "deadline_ms": 300},
        evaluate={"limits": {"concurrency": 1}},
    )
    assert [card.error.code for card in run.cards()] == [
        "CHILD_FAILED",
        "DEADLINE_EXCEEDED",
        "DEADLINE_EXCEEDED",
    ]


def test_a_request_for_changes_that_is_delivered_again_makes_no_second_try(board, work):
    run = work.finish(
        board, {"role": "item"}, {"id": "gate", "type": "human_gate", "revise": {"stage": "s0", "max": 1}}
    )
    signal = {"kind": "needs_changes", "by": "editor", "subject": run.card("gate").subject}
    run.reject("gate", needs_changes=True)
    run.wait(60)
    # As after a lease that was lost between the spawn and its record.
    with board._store.write(run.id) as transaction:
        lifecycle.wake(
            transaction,
            transaction.card(card_queries.find_card(transaction.connection, run.id, "gate")),
            signal=signal,
        )
    until(lambda: run.summary().status != "running")
    assert states(run) == {"s0": "completed", "gate": "waiting", "gate/try-2": "completed"}


def test_refresh_says_what_it_applied_and_refuses_when_there_is_nothing_to_do(project, board):
    def write(first, second):
        stages = [
            {"id": "a", "role": "echo", "params": {"instruction": first}},
            {
                "id": "b",
                "role": "check",
                "depends_on": ["a"],
                "retry": {"max": 0 if second == "false" else 1},
            },
        ]
        argv = {"echo": "true", "check": second}
        roles = {name: {"adapter": "command", "config": {"argv": [each]}} for name, each in argv.items()}
        project.write("flow.json", json.dumps({"stages": stages}))
        project.write("map.json", json.dumps({"roles": roles}))

    write("Old.", "false")
    run = board.submit("flow.json", "map.json")
    assert run.wait(60).status == "failed"
    write("New.", "true")
    run.retry(refresh=True)
    assert run.applied_edits == ['role "check": config.argv', 'stage "b": retry']
    assert run.warnings == ['not applied: stage "a": instruction (it has completed)']
    assert run.wait(60).status == "completed"
    write("New.", "echo")
    with pytest.raises(
        Refused, match=r'(?s)nothing to retry.*role "check": config.argv \(its cards have completed'
    ):
        run.retry(refresh=True)


def test_a_key_is_for_one_request(board):
    stage, role = {"id": "a", "role": "w"}, {"adapter": "manual"}

    def submit(stage=stage, role=role, goal="Ship.", **more):
        return board.submit({"stages": [stage]}, {"roles": {"w": role}}, goal=goal, key="k", **more)

    assert submit().id == submit(role=role | {"limits": {"concurrency": 2}}).id
    for other, said in [
        ({"goal": "Stop."}, "another goal"),
        ({"stage": stage | {"inputs": {"n": 2}}}, "another workflow"),
        ({"mode": "mock"}, "the mode live"),
        ({"role": role | {"config": {"deadline_ms": 5}}}, 'other settings for the role "w"'),
    ]:
        with pytest.raises(BadInput, match=said):
            submit(**other)
    assert len(board.runs()) == 1
