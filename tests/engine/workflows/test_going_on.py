"""`on_failure: continue`, and retrying what the run went on without."""

import pytest

from dispatch.model.workflow.evidence import EVIDENCE_SCHEMA
from dispatch.store.moves import bulk
from tests.chaos.counters import miscounts
from tests.engine.work import states

MARKED = "mark(card, 'start')\n"
# Odd items fail until the test releases them.
FLAKY = MARKED + (
    "is_mended = Path(card.params['marks']).with_name('release').exists()\n"
    "assert is_mended or card.item is not None and card.item % 2 == 0, 'odd'\n"
    "output = (card.item or 0) + 10"
)
ROWS = {
    "id": "rows",
    "for_each": [0, 1, 2, 3],
    "on_failure": "continue",
    "stages": [{"id": "first", "role": "quick"}, {"id": "second", "depends_on": ["first"], "code": FLAKY}],
    "result": "second.output",
}
TABLE = {
    "id": "table",
    "inputs": {"rows": "rows.output", "failed": "rows.errors"},
    "code": MARKED + "output = card.inputs",
}


def starts(work):
    return sorted(mark["path"] for mark in work.marks("start"))


def redone_by_retry(run, work, *stage, **options):
    before = len(work.marks("start"))
    run.retry(*stage, **options)
    run.wait(60)
    with run._store.read() as connection:
        assert list(miscounts(connection)) == []
    return sorted(mark["path"] for mark in work.marks("start")[before:])


def test_failed_items_are_null_and_listed_and_the_run_completes(project, work):
    polled = project.run("submit", *work.arguments(ROWS, TABLE), "--wait").stdout
    run = project.board().run("last")

    table = run.output("table")
    assert table["rows"] == [10, None, 12, None]
    assert [(each["card"], each["code"], each["item"]) for each in table["failed"]] == [
        ("rows/1", "CODE_RAISED", 1),
        ("rows/3", "CODE_RAISED", 3),
    ]
    assert table["failed"][0]["message"] == "second: AssertionError: odd"
    assert "completed with 2 errors" in polled
    assert f"dispatch retry {run.id} --errors" in polled
    assert "--errors" in project.run("retry", "last", code=2).stderr


@pytest.mark.parametrize(
    ("store_url", "chunk_cards"), [("sqlite", 2000), ("postgres", 2)], indirect=["store_url"]
)
def test_a_retry_redoes_the_failures_and_only_what_they_change(any_board, work, monkeypatch, chunk_cards):
    monkeypatch.setattr(bulk, "CHUNK_CARDS", chunk_cards)
    inner = {"id": "inner", "code": MARKED + "output = card.item"}
    run = work.finish(
        any_board,
        ROWS,
        TABLE,
        {"id": "each", "for_each": "rows.output", "stages": [inner], "result": "inner.output"},
        {"id": "sorry", "for_each": "rows.errors", "code": MARKED + "output = card.item['card']"},
        {"id": "warn", "when": "rows.errors", "code": MARKED + "output = 'some failed'"},
        {"id": "party", "when": "not rows.errors", "code": MARKED},
        {"id": "ordered", "depends_on": ["table"], "code": MARKED},
        {"id": "report", "type": "report", "depends_on": ["each", "sorry", "warn"]},
    )
    assert run.output("sorry") == ["rows/1", "rows/3"]

    assert redone_by_retry(run, work, errors=True) == ["rows/1/second", "rows/3/second"]
    assert run.poll().errors == 2

    work.release()
    assert redone_by_retry(run, work, "rows/1") == ["each/1/inner", "rows/1/second", "sorry/0", "table"]
    assert run.output("sorry") == ["rows/3"]

    assert redone_by_retry(run, work, errors=True) == ["each/3/inner", "party", "rows/3/second", "table"]
    view = run.poll()
    assert (view.status, view.errors) == ("completed", 0)
    assert run.output("table") == {"rows": [10, 11, 12, 13], "failed": []}
    assert (run.output("each"), run.output("sorry"), run.output("warn")) == ([10, 11, 12, 13], [], None)
    assert b"failed" not in run.artifact("report", "report.md").partition(b"## table")[0]
    keys = [mark["key"] for mark in work.marks("start")]
    assert len(keys) == len(set(keys))


def test_a_later_fan_out_that_failed_on_the_nulls_gets_the_new_items(board, work):
    run = work.finish(
        board, ROWS, {"id": "next", "for_each": "rows.output", "code": MARKED + "output = card.item + 1"}
    )
    assert run.summary().status == "failed"
    work.release()

    assert redone_by_retry(run, work, errors=True) == ["next/1", "next/3", "rows/1/second", "rows/3/second"]
    assert run.output("next") == [11, 12, 13, 14]


def test_a_single_stage_may_fail_and_its_dependents_get_null(any_board, work):
    extra = {"id": "extra", "on_failure": "continue", "code": FLAKY}
    use = {"id": "use", "inputs": {"n": "extra.output.n", "codes": "extra.errors.0.code"}, "role": "echo"}
    run = work.finish(any_board, extra, use)
    assert (run.summary().status, run.poll().errors) == ("completed", 1)
    assert run.output("use")["inputs"] == {"n": None, "codes": "CODE_RAISED"}

    run = work.finish(any_board, extra, {**use, "inputs": {"n": "extra.output"}})
    work.release()
    run.retry(errors=True)
    assert run.wait(60).counts == {"completed": 2}
    assert run.output("use")["inputs"] == {"n": 10}


@pytest.mark.parametrize("is_approved", [False, True])
def test_an_approval_does_not_cover_results_that_a_retry_changed(any_board, work, is_approved):
    draft = "output = [card.inputs['rows'], card.inputs.get('feedback')]"
    run = work.finish(
        any_board,
        ROWS,
        {"id": "draft", "inputs": {"rows": "rows.output"}, "code": draft},
        {"id": "review", "type": "human_gate", "revise": {"stage": "draft"}},
        {"id": "ship", "depends_on": ["review"], "inputs": {"draft": "draft.output"}, "role": "echo"},
    )
    run.reject("review", needs_changes=True, note="shorter")
    run.wait(60)
    if is_approved:
        run.approve("review")
        assert run.wait(60).status == "completed"
    work.release()
    run.retry(errors=True)

    assert run.wait(60).needs_person == ["review"]
    assert run.card("review").details["output"] == [[10, 11, 12, 13], None]
    run.approve("review")
    assert run.wait(60).status == "completed"
    assert run.output("ship")["inputs"] == {"draft": [[10, 11, 12, 13], None]}
    assert "left over" in run.card("review/try-2").why


def test_work_on_the_old_results_is_stopped_and_begun_anew(any_board, work):
    slow = MARKED + "None in card.inputs['rows'] and wait_for(card, 'never')\noutput = card.inputs['rows']"
    run = work.submit(any_board, ROWS, {"id": "slow", "inputs": {"rows": "rows.output"}, "code": slow})
    work.started(path="slow")
    work.release()
    run.retry(errors=True)

    assert run.wait(60).status == "completed"
    assert run.output("slow") == [10, 11, 12, 13]


def test_a_cancelled_item_is_an_error_too_but_a_cancelled_run_does_not_go_on(board, work):
    rows = {"id": "rows", "for_each": [1], "on_failure": "continue", "role": "held"}
    run = work.submit(board, rows, TABLE)
    work.started()
    run.cancel("rows/0")
    assert run.wait(60).status == "completed"
    assert [each["code"] for each in run.output("table")["failed"]] == ["CANCELLED"]

    run = work.submit(board, rows, TABLE)
    work.started(3)
    run.cancel()
    assert set(states(run).values()) == {"cancelled"}


def test_refresh_gives_the_failed_items_a_mended_row_and_a_mended_stage(project, work):
    def arguments(items, divisor):
        first = {"id": "first", "code": MARKED + "output = card.item"}
        second = {
            "id": "second",
            "inputs": {"n": "first.output"},
            "code": MARKED + f"output = 12 // ({divisor})",
        }
        return work.arguments({**ROWS, "for_each": items, "stages": [first, second]}, TABLE)

    project.run("submit", *arguments([1, "two", 0], "card.inputs['n']"), "--wait")
    run = project.board().run("last")
    assert run.output("rows") == [12, None, None]
    before = starts(work)

    arguments([1, 2, 0], "card.inputs['n'] or 4")
    project.run("retry", "last", "--errors", "--refresh", "--wait")

    assert run.output("table") == {"rows": [12, 6, 3], "failed": []}
    assert starts(work) == sorted([*before, "rows/1/first", "rows/1/second", "rows/2/second", "table"])


def test_on_failure_can_be_added_to_a_failed_run(board, work):
    ordered = {"id": "ordered", "depends_on": ["rows"], "code": MARKED}
    later = [{**TABLE, "inputs": {"rows": "rows.output"}}, ordered]
    work.arguments({key: value for key, value in ROWS.items() if key != "on_failure"}, *later)
    run = board.submit("workflow.json", "map.json")
    assert run.wait(60).status == "failed"
    work.arguments(ROWS, *later)
    redone_by_retry(run, work, refresh=True)
    assert run.output("table") == {"rows": [10, None, 12, None]}
    work.release()

    assert redone_by_retry(run, work, errors=True) == ["rows/1/second", "rows/3/second", "table"]
    assert run.output("table") == {"rows": [10, 11, 12, 13]}


def test_a_rerun_without_on_failure_still_brings_later_stages_up_to_date(board, work):
    table = {**TABLE, "inputs": {"rows": "rows.output"}}
    work.arguments(ROWS, table)
    earlier = board.submit("workflow.json", "map.json")
    earlier.wait(60)
    work.arguments({key: value for key, value in ROWS.items() if key != "on_failure"}, table)
    run = earlier.rerun("table")
    run.wait(60)
    work.release()

    redone_by_retry(run, work, errors=True)
    assert run.output("table") == {"rows": [10, 11, 12, 13]}


def test_a_try_that_a_retry_mends_is_checked_again(board, work):
    draft = {"id": "draft", "for_each": [0, 1], "on_failure": "continue", "code": FLAKY}
    verdict = (
        "mark(card, 'start')\noutput = {'passed': card.path.endswith('2'), 'saw': card.inputs['result']}"
    )
    run = work.finish(board, draft, {"id": "check", "revise": {"stage": "draft"}, "code": verdict})
    assert run.output("check/check-2")["saw"]["output"] == [10, None]
    work.release()

    assert redone_by_retry(run, work, "check/try-2/1") == ["check/check-2", "check/try-2/1"]
    assert run.output("check/check-2")["saw"]["output"] == run.output("check") == [10, 11]


def test_tries_that_are_asked_the_same_again_are_kept(board, work):
    verdict = MARKED + "output = {'passed': card.path.endswith('2'), 'feedback': 'shorter'}"
    check = {"id": "check", "depends_on": ["rows"], "revise": {"stage": "draft"}, "code": verdict}
    run = work.finish(board, ROWS, {"id": "draft", "code": MARKED}, check)
    work.release()

    assert redone_by_retry(run, work, errors=True) == ["rows/1/second", "rows/3/second"]


def test_what_a_failed_try_left_behind_is_not_handed_on_by_its_check(board, work):
    invalid = {"schema_version": EVIDENCE_SCHEMA, "fields": {"validation_status": "failed"}}
    draft = {"id": "draft", "on_failure": "continue", "code": f"output = {invalid}"}
    check = {"id": "check", "revise": {"stage": "draft"}, "code": "output = {'passed': True, **card.inputs}"}
    run = work.finish(board, draft, check)

    assert run.poll().errors == 1
    assert (run.output("check/check-1")["result"]["output"], run.output("check")) == (None, None)


def test_an_evaluation_is_of_the_adapter_that_it_is_now_handed(project, any_board, work):
    project.write(
        "agent.py",
        """
        from workers.pipelines import RunOutput

        def run(task, adapter):
            return RunOutput((adapter / "count.txt").read_text())
        """,
    )
    project.write("tasks.jsonl", {"id": "a", "question": "How many rows?", "answer": "4"})
    project.write("eval.yaml", {"agent": "agent.py:run", "data": {"tasks": "tasks.jsonl"}, "judge": "exact"})
    count = "(card.workdir / 'count.txt').write_text(str(sum(map(bool, card.inputs['rows']))))\n"
    build = {
        "id": "build",
        "inputs": {"rows": "rows.output"},
        "code": count + "card.attach('it', card.workdir)",
    }
    score = {"id": "score", "role": "scorer", "folders": {"adapter": "build.artifacts.it"}}
    run = work.finish(
        any_board, ROWS, build, score, scorer={"adapter": "eval", "config": {"config": "eval.yaml"}}
    )
    redone_by_retry(run, work, errors=True)
    assert (run.output("score")["mean_score"], run.card("score/a/1/act").source) == (0, "cache")
    work.release()

    redone_by_retry(run, work, errors=True)
    assert run.output("score")["mean_score"] == 1


def test_a_card_that_is_redone_loses_its_records_but_not_with_each_attempt(board, work):
    code = "output = card.records('notes').put(card.path, [card.inputs['rows'], card.attempt])\n"
    noted = {"inputs": {"rows": "rows.output"}, "retry": {"max": 1, "backoff_ms": 1}}
    run = work.finish(board, ROWS, {"id": "note", **noted, "code": code + "assert card.attempt != 2"})
    work.release()

    redone_by_retry(run, work, errors=True)
    assert run.output("note") == [[10, 11, 12, 13], 2]


def test_mending_a_try_that_a_later_check_rejected_does_not_make_it_stand(board, work):
    is_mended = "Path(card.params['marks']).with_name('release').exists()"
    draft = f"assert card.path != 'first/try-2' or {is_mended}\noutput = card.path"
    check = {"revise": {"stage": "draft"}, "code": "output = {'passed': card.path.endswith('check-2')}"}
    run = work.finish(
        board,
        {"id": "draft", "on_failure": "continue", "code": draft},
        {"id": "first", **check},
        {"id": "second", "depends_on": ["first"], **check},
    )
    accepted = run.output("draft")
    assert accepted.startswith("second/")
    work.release()

    redone_by_retry(run, work, errors=True)
    assert run.output("draft") == accepted
